"""`monitor`: check a saved blend for degradation on new rows."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from kblend.analysis.monitoring import MonitoringReport, build_monitoring_report
from kblend.analysis.monitoring_data import MonitoringData
from kblend.api.blend import resolve_recipe
from kblend.api.command_decorator import command
from kblend.api.options import MonitorOptions
from kblend.data.dataset import Dataset
from kblend.data.options import METRIC_OPTIONS
from kblend.display import Renderable, results
from kblend.display.elements import Element
from kblend.loading import Diagnostics, get_oof_column
from kblend.pipeline.replay import convert_to_fitted_units, load_recipe_dataset
from kblend.recipes.serialization import save_recipe
from kblend.utils.codec import JsonObject, to_json_object
from kblend.utils.errors import DataError, format_list
from kblend.utils.options import is_path

if TYPE_CHECKING:
    import pandas as pd


class Monitoring(Renderable):
    """The result of `kblend.monitor`. Each key of `kblend monitor --json`, such as `action`, is an attribute."""

    def __init__(self, report: MonitoringReport) -> None:
        self._report = report
        vars(self).update(self.data())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with one row per period, and the scores of the blend and of each model."""
        from kblend.display.frames import build_frame

        periods = self._report.periods
        model_scores = {name: [period.models[name] for period in periods] for name in periods[0].models}
        return build_frame(periods).drop(columns="models").assign(**model_scores)

    def data(self) -> JsonObject:
        """Return the object that `kblend monitor --json` prints."""
        return to_json_object(self._report)

    @override
    def _build_elements(self) -> list[Element]:
        return results.describe_monitoring(self._report)


def run_monitor(options: MonitorOptions) -> MonitoringReport:
    """Score the recipe in each period of the new rows, and write the fallback recipe if requested."""
    recipe, diagnostics = resolve_recipe(options.recipe), Diagnostics()
    options = recipe.provenance.restore_scoring_options(options, set(METRIC_OPTIONS) - {"row_weights"})
    if not recipe.model.fallback:
        raise DataError(
            "The recipe has no fallback model, because it was fitted without labels. Refit it with --oof.",
            "labels_required",
        )
    required_models = recipe.model.fitted_blender.get_required_models() | {recipe.model.fallback.model}
    if isinstance(options.pool, Dataset):
        if missing_models := required_models - set(options.pool.models):
            raise DataError(
                f"The pool is missing {format_list(sorted(missing_models))}, which the blend or its fallback requires.",
                "missing_model",
            )
        pool = replace(options.pool, test=None).select_models(sorted(required_models))
        pool = convert_to_fitted_units(pool, recipe, diagnostics.notes)
    else:
        predictions = next((value for value in (options.pool, options.oof, options.sub) if value is not None), None)
        pool = load_recipe_dataset(
            recipe, required_models, predictions, "oof", options.replace_parsed(force=True), diagnostics
        )
    data = MonitoringData(recipe, pool, options, diagnostics.notes)
    report = build_monitoring_report(data, get_oof_column(pool, options.period, "--period"), options.patience)
    if not options.fallback:
        return report
    input_paths = list(pool.input_paths)
    if is_path(options.recipe):
        input_paths.append(Path(options.recipe))
    save_recipe(recipe.select_model(report.fallback), options.fallback, tuple(input_paths))
    return replace(report, fallback_recipe=str(options.fallback))


@command(MonitorOptions)
def monitor(options: MonitorOptions) -> Monitoring:
    """Check a saved blend for degradation on new rows, and recommend an action.

    Pass the models' new predictions as `pool` or `oof`.

    Returns
    -------
    Monitoring
        Its `action` is "keep", "retrain", "roll back" or "drop", and its `table` has the scores by period.
    """
    return Monitoring(run_monitor(options))
