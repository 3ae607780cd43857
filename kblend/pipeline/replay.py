"""Loads new predictions for a saved recipe, for `apply` and `monitor`."""

from dataclasses import replace

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.options import InputOptions
from kblend.data.predictions import Predictions
from kblend.data.submission import SubmissionTemplate
from kblend.data.transforms import INVERSES, InputTransform, is_closer_after_inverse
from kblend.loading import Diagnostics, StoredModels, load_stored_models, locate_ids
from kblend.pipeline.column_compression import decompress_column
from kblend.recipes.schema import ModelStatistics, Recipe
from kblend.utils.arrays import Array, Index
from kblend.utils.console import Notes
from kblend.utils.errors import format_list
from kblend.utils.options import UserInput

MIN_UNIT_INFERENCE_ROW_COUNT = 30


def load_recipe_dataset(
    recipe: Recipe,
    names: set[str],
    predictions: UserInput,
    split_name: str,
    options: InputOptions,
    diagnostics: Diagnostics,
) -> Dataset:
    """Load the models `names` from `predictions` as split "oof" or "sub", in the units of the fit."""
    statistics = {name: ModelStatistics() for name in names} | recipe.provenance.model_statistics
    transforms = {name: model.conversion for name, model in statistics.items() if model.conversion}
    origins = {
        name: list(filter(None, (model.sub, model.oof) if split_name == "sub" else (model.oof, model.sub)))
        for name, model in statistics.items()
    }
    stored = StoredModels(
        recipe.model.task,
        recipe.model.layout,
        recipe.provenance.get_plan(),
        origins,
        transforms,
        [decompress_column(column) for column in recipe.provenance.id_columns or ()],
        names,
        recipe.model.fitted_blender.get_extra_columns(),
    )
    pool = load_stored_models(predictions, split_name, options, stored, diagnostics)
    return convert_to_fitted_units(pool, recipe, diagnostics.notes)


def convert_to_fitted_units(pool: Dataset, recipe: Recipe, notes: Notes) -> Dataset:
    """After a fit with `--inverse`, convert new labels and predictions to or from logarithms, to match the fit."""
    statistics = recipe.provenance.model_statistics
    transform_kinds = [model.conversion.kind for model in statistics.values() if model.conversion]
    candidates = (recipe.model.inverse, recipe.provenance.options.get("inverse"), *transform_kinds)
    inverse = next((kind for kind in candidates if kind in INVERSES), None)
    split = pool.oof or pool.test
    if not (inverse and split):
        return pool
    transform = InputTransform(INVERSES[inverse] if recipe.model.inverse else inverse)  # type: ignore[arg-type]

    def has_other_units(values: Array, model: ModelStatistics) -> bool:
        fitted_quantiles = np.array((model.quantiles or [[0]])[0])
        if recipe.model.inverse:
            return is_closer_after_inverse(fitted_quantiles, values[0], inverse)
        return is_closer_after_inverse(values[0], fitted_quantiles, inverse)

    profiled = {name: model for name, model in statistics.items() if name in split.names and model.quantiles}
    has_enough_rows = split.row_count >= MIN_UNIT_INFERENCE_ROW_COUNT
    names = [
        name
        for name, model in profiled.items()
        if name not in pool.transforms
        and (pool.oof or not model.sub)
        and (has_other_units(split.get_sample(name), model) if has_enough_rows else model.conversion)
    ]
    if names:
        notes.log_info(f"The predictions of {format_list(names)} are {transform.format_description()}.")
        split = Predictions(split.columns | {name: transform(split.columns[name], False) for name in names})
        pool = replace(pool, oof=split) if pool.oof else replace(pool, test=split)
    if pool.y_true is not None and profiled and has_other_units(pool.y_true, next(iter(profiled.values()))):
        notes.log_info(f"The labels are {transform.format_description()}.")
        pool = replace(pool, y_true=np.array(transform(list(pool.y_true), False)))
    return pool


def restore_output_rows(
    recipe: Recipe, pool: Dataset, template: SubmissionTemplate, is_same_input: bool, diagnostics: Diagnostics
) -> tuple[SubmissionTemplate, Index]:
    """If the test rows are those of the fit, return `template` with the saved ids, and the saved row order."""
    assert pool.test_rows
    saved_ids = [decompress_column(column) for column in recipe.provenance.id_columns or ()]
    ids, layout = pool.test_rows.ids, recipe.model.layout
    has_new_columns = not is_same_input and len(template.passthrough_columns) > len(ids)
    if saved_ids and layout and len(saved_ids[0]) == pool.test_rows.row_count and not has_new_columns:
        saved_template = SubmissionTemplate(layout, saved_ids, item_encoder=template.item_encoder)
        if not ids and is_same_input:
            return saved_template, slice(None)
        if ids and len(saved_ids) >= len(ids):
            id_keys = {column.key for column in ids}
            matching = [column for column in saved_ids if column.key in id_keys]
            order = locate_ids(matching if len(matching) == len(ids) else saved_ids[: len(ids)], ids)
            if order is None:
                return saved_template, slice(None)
            if order.min() >= 0:
                return saved_template, order
    if saved_ids and not ids:
        diagnostics.notes.log_warning(
            "These predictions have no ids, so the output has none. Pass --sample to add them."
        )
    return template, slice(None)
