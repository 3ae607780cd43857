"""The plots of a pool. matplotlib is slow to import, so `display.plots` is imported on first use."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kblend.analysis import correlation, distributions
from kblend.data.dataset import Dataset
from kblend.display.correlations import format_measure_title
from kblend.io.write import PLOT_FORMATS, require_writable, write_files
from kblend.utils.errors import UsageError
from kblend.utils.options import PathName

if TYPE_CHECKING:
    from kblend.display.plots import Plot

POOL_PLOT_KINDS = ("correlation", "diversity", "reliability", "distributions")
MAX_DISTRIBUTION_COUNT = 25
MAX_RELIABILITY_CURVE_COUNT = 5


def save_plot(figure: "Plot", file: PathName | None, pool: Dataset | None = None) -> "Plot":
    """Write `figure` to `file`, if that is set and is not an input of `pool`, and return `figure`."""
    if file:
        path = Path(file)
        require_writable(path, pool.input_paths if pool else (), PLOT_FORMATS)
        write_files({path: figure.to_bytes(path.suffix)})
    return figure


def plot_correlation(result: correlation.CorrelationResult) -> "Plot":
    from kblend.display import plots

    return plots.plot_heatmap(format_measure_title(result), result.models, result.matrix, result.method == "ks")


def plot_diversity(
    pool: Dataset, scores: dict[str, float], metric_name: str, used_models: set[str] | None = None
) -> "Plot":
    """Plot each model's score against its diversity, highlighting `used_models`."""
    from kblend.display import plots

    predictions, _ = pool.require_labeled_oof()
    diversity = correlation.compute_diversity(predictions, pool.task.has_list_predictions)
    return plots.plot_diversity(metric_name, scores, diversity, used_models or set())


def plot_reliability(
    pool: Dataset, model_names: list[str], leading_curves: Sequence[distributions.ReliabilityCurve] = ()
) -> "Plot":
    """Plot `leading_curves`, then the reliability curves of the first of `model_names`."""
    from kblend.display import plots

    _require_numeric_predictions(pool)
    predictions, y_true = pool.require_labeled_oof()
    model_curves = [
        distributions.compute_reliability_curve(name, y_true, predictions.take(name), pool.task)
        for name in model_names[: MAX_RELIABILITY_CURVE_COUNT - len(leading_curves)]
    ]
    return plots.plot_reliability([*leading_curves, *model_curves], pool.task.is_classification)


def plot_distributions(pool: Dataset) -> "Plot":
    """Plot the distribution of each model's OOF and test predictions, for the last output."""
    from kblend.display import plots

    _require_numeric_predictions(pool)
    model_distributions = distributions.compute_distributions(pool)
    title = "OOF against test predictions" if pool.oof and pool.test else "Predictions"
    if len(pool.task.outputs) > 1:
        title += f" of {pool.task.outputs[-1]}"
    if len(model_distributions) > MAX_DISTRIBUTION_COUNT:
        title += f": {MAX_DISTRIBUTION_COUNT} of {len(model_distributions)} models"
    return plots.plot_distributions(title, model_distributions[:MAX_DISTRIBUTION_COUNT])


def _require_numeric_predictions(pool: Dataset) -> None:
    if pool.task.has_list_predictions:
        raise UsageError(
            "This plot requires numeric predictions, but these are lists. Plot their correlation instead.",
            "unsupported_task",
        )
