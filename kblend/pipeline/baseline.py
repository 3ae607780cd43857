"""The held-out predictions of a saved blend: as stored or, if its models are unchanged, from a refit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kblend.data.dataset import Dataset
from kblend.data.options import EvaluationOptions
from kblend.data.plan import Source
from kblend.data.predictions import Predictions
from kblend.io.discover import expand_address, is_kblend_output
from kblend.loading import read_additional_model, reload_oof_dataset
from kblend.model_selection.task_coercion import coerce_task
from kblend.pipeline.held_out import HeldOutPredictions, build_held_out, get_held_out_path, read_held_out
from kblend.pipeline.options import BLEND_OPTIONS_BY_COMMAND, AvgOptions, BlendOptions, ConstraintOptions
from kblend.pipeline.prediction import predict_test_rows
from kblend.pipeline.recipe_builder import compute_model_digest
from kblend.pipeline.result import BlendResult
from kblend.pipeline.run import fit_blend
from kblend.recipes.schema import Recipe
from kblend.recipes.serialization import read_recipe
from kblend.utils.arrays import Array
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, KblendError, UsageError, format_list
from kblend.utils.options import UserInput, is_path


def refit_blend(pool: Dataset, options: BlendOptions) -> BlendResult:
    """Fit and cross-validate without test rows or messages."""
    return fit_blend(replace(pool, test=None, template=None), options, Notes(quiet=True))


def is_saved_blend(source: UserInput) -> bool:
    """Return whether `source` is a recipe file, or an output file with its recipe beside it."""
    return is_path(source) and (Path(source).suffix == ".json" or is_kblend_output(Path(source)))


def load_held_out(path: Path, pool: Dataset | None, scoring: EvaluationOptions) -> HeldOutPredictions:
    """Return the held-out predictions of the recipe or output at `path`.

    If none are stored, the recipe is refitted. The options that `scoring` leaves unset keep their saved values.
    """
    recipe = read_recipe(path)
    if held_out := read_held_out(get_held_out_path(path), recipe):
        return held_out
    scoring = recipe.provenance.restore_scoring_options(scoring, EvaluationOptions.get_declarations())
    return _refit_recipe(path, recipe, pool, scoring)


def load_baseline(path: Path, result: BlendResult, scoring: EvaluationOptions) -> HeldOutPredictions:
    """Return the held-out predictions of the recipe or output at `path`, if possible in the folds of `result`.

    In other folds, the variation between the fits would count as a difference between the blends.
    """
    recipe = read_recipe(path)
    stored = read_held_out(get_held_out_path(path), recipe)
    if not stored:
        return _refit_recipe(path, recipe, result.pool, scoring)
    if stored.provenance.fold_fingerprint == result.provenance.fold_fingerprint:
        return stored
    try:
        refitted = _refit_recipe(path, recipe, result.pool, scoring)
    except KblendError:
        result.notes.log_warning(
            f"{path} was validated on other folds and cannot be refitted, so the interval of the gain is too narrow."
        )
        return stored
    return replace(refitted, test_rows=stored.test_rows, test_predictions=stored.test_predictions)


def _refit_recipe(path: Path, recipe: Recipe, pool: Dataset | None, scoring: EvaluationOptions) -> HeldOutPredictions:
    dataset = _load_fitted_dataset(path, recipe, pool)
    held_out = build_held_out(refit_blend(dataset, _build_baseline_options(recipe, dataset.models, scoring)))
    provenance = replace(
        held_out.provenance, model_statistics=recipe.provenance.model_statistics, plan=recipe.provenance.resolve_plan()
    )
    return replace(held_out, provenance=provenance)


def validate_baseline(path: Path, pool: Dataset) -> None:
    """Raise the errors of `load_baseline` that need no fit."""
    recipe = read_recipe(path)
    _match_recipe_task(path, recipe, pool)
    if not read_held_out(get_held_out_path(path), recipe):
        _load_fitted_dataset(path, recipe, pool)


def reload_saved_dataset(held_out: HeldOutPredictions) -> Dataset | None:
    """Return the present content of the blend's OOF files and label tables, or None if no OOF file exists."""
    plan = held_out.provenance.resolve_plan()
    models = {name: model for name, model in plan.models.items() if model.oof and _has_files(model.oof)}
    return reload_oof_dataset(replace(plan, models=models), held_out.task) if models else None


def predict_saved_test_rows(recipe: Recipe, pool: Dataset) -> Array | None:
    """Apply the recipe, without `--mix`, to the pool's test rows. Return None if a test file is missing or changed."""
    blender = recipe.drop_models(list(recipe.model.external_weights)).model.fitted_blender
    names = blender.get_required_models()
    pool = _collect_models(recipe, pool, names, "sub")
    if not pool.test or set(pool.test.names) != names or _find_changed_models(recipe, pool, "sub"):
        return None
    return predict_test_rows(blender, pool)


def _match_recipe_task(path: Path, recipe: Recipe, pool: Dataset) -> Dataset:
    task = recipe.model.task
    if not pool.task.is_supported_by([task.kind]):
        pool = coerce_task(pool, recipe.provenance.metric)
    if not task.is_compatible_with(pool.task):
        raise DataError(
            f"{path} is a {task.kind} blend of {format_list(task.outputs)}. Pass a recipe of this pool's task.",
            "baseline",
        )
    return pool


def _load_fitted_dataset(path: Path, recipe: Recipe, pool: Dataset | None) -> Dataset:
    """Return the OOF predictions that the recipe was fitted on, from `pool` or from their saved paths."""
    provenance = recipe.provenance
    if provenance.fitted_by not in BLEND_OPTIONS_BY_COMMAND:
        raise UsageError(
            f"{path} was written by {provenance.fitted_by}, so it cannot be refitted. Pass a recipe from"
            f" {format_list(BLEND_OPTIONS_BY_COMMAND)}.",
            "baseline",
        )
    required_names = recipe.model.fitted_blender.get_required_models() - set(recipe.model.external_weights)
    names = {*provenance.model_statistics, *required_names} - set(recipe.model.external_weights)
    # A digest covers all rows of the fit, so a pool with other rows cannot supply a model.
    if not pool or pool.rows != provenance.row_counts.get("oof", pool.rows):
        plan = provenance.resolve_plan()
        models = {name: plan.models[name] for name in _find_existing_sources(recipe, names, "oof")}
        pool = reload_oof_dataset(replace(plan, models=models), recipe.model.task) if models else None
    dataset = pool and _collect_models(recipe, _match_recipe_task(path, recipe, pool), names, "oof")
    if missing_names := required_names - set(dataset.oof.names if dataset and dataset.oof else ()):
        raise DataError(
            f"{path} has no stored held-out predictions, and cannot be refitted: the OOF files of"
            f" {format_list(sorted(missing_names))} are neither in this pool nor at their saved paths. Add them to"
            " --oof.",
            "missing_model",
        )
    assert dataset
    if changed_names := _find_changed_models(recipe, dataset, "oof"):
        raise DataError(
            f"{path} has no stored held-out predictions, and cannot be refitted: the OOF predictions of"
            f" {format_list(changed_names)} have changed since its fit. Restore those files, or pass an output"
            " that has a .kblend.heldout file.",
            "changed_model",
        )
    return dataset


def _collect_models(recipe: Recipe, pool: Dataset, names: Collection[str], split_name: str) -> Dataset:
    """Return `pool` with those of `names` that are available, clipped as at the fit, and only the split `split_name`.

    A model comes from `pool` if it is unchanged there, and otherwise from its saved path.
    """

    def build_dataset(columns: Mapping[str, Sequence[Array]]) -> Dataset:
        split = Predictions(dict(sorted(columns.items()))) if columns else None
        oof, test = (split, None) if split_name == "oof" else (None, split)
        dataset = replace(pool, oof=oof, test=test, input_order=tuple(columns))
        return dataset.clip_predictions(recipe.model.clip_bounds) if recipe.model.clip_bounds else dataset

    split = pool.oof if split_name == "oof" else pool.test
    assert split
    columns = {name: split.columns[name] for name in split.names if name in names}
    changed_names = _find_changed_models(recipe, build_dataset(columns), split_name)
    unavailable_names = (set(names) - set(columns)) | set(changed_names)
    for name, source in _find_existing_sources(recipe, sorted(unavailable_names), split_name).items():
        columns[name] = list(read_additional_model(pool, source, name, split_name)[0])
    return build_dataset(columns)


def _find_changed_models(recipe: Recipe, pool: Dataset, split_name: str) -> list[str]:
    """Return the models whose digest differs from the recipe's. One without a saved digest counts as unchanged."""
    split, statistics = pool.oof if split_name == "oof" else pool.test, recipe.provenance.model_statistics
    if not split:
        return []
    digests = {name: statistics[name].sha256.get(split_name) for name in split.names if name in statistics}
    return [
        name
        for name, digest in digests.items()
        if digest and digest != compute_model_digest(split, name, pool.item_encoder)
    ]


def _build_baseline_options(recipe: Recipe, models: Collection[str], scoring: EvaluationOptions) -> BlendOptions:
    """Return the recipe's method and constraint options, with the evaluation options of `scoring`."""
    options_type = BLEND_OPTIONS_BY_COMMAND[recipe.provenance.fitted_by]
    names = set(options_type.get_declarations()) - set(BlendOptions.get_declarations())
    names |= set(ConstraintOptions.get_declarations()) - {"mix"}
    values = {name: value for name, value in recipe.provenance.options.items() if name in names}
    if options_type is AvgOptions and values.get("weights") != "score":
        weights = recipe.model.fitted_blender.get_model_weights() or {}
        values["weights"] = {name: weights.get(name, 0.0) for name in models}
    return options_type().copy_options_from(scoring, EvaluationOptions.get_declarations()).replace_explicit(**values)


def _find_existing_sources(recipe: Recipe, names: Iterable[str], split_name: str) -> dict[str, Source]:
    """Return the sources of those models in `names` whose files still exist at their saved paths."""
    models = recipe.provenance.resolve_plan().models
    sources = {name: models[name].by_split.get(split_name) for name in names if name in models}
    return {name: source for name, source in sources.items() if source and _has_files(source)}


def _has_files(source: Source) -> bool:
    return all(map(expand_address, source.files))
