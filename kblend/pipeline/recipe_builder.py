"""Builds a recipe from a `BlendResult`, adding the statistics of its inputs."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kblend.blenders.single_model import SingleModelBlender
from kblend.data.cell_format import CellFormat
from kblend.data.dataset import Dataset
from kblend.data.items import ItemEncoder, join_items
from kblend.data.predictions import Predictions, split_into_slices
from kblend.data.table import Column
from kblend.loading import are_identical
from kblend.model_selection.cross_validation import fit_blender
from kblend.pipeline.column_compression import compress_column
from kblend.pipeline.options import ApplyOptions
from kblend.pipeline.result import BlendResult
from kblend.recipes.schema import CompressedColumn, Fallback, ModelStatistics, Recipe
from kblend.utils.arrays import compute_doubled_ranks, get_sample_indices, standardize_rows
from kblend.utils.threads import map_in_threads

CORRELATION_ROW_COUNT = 500
"""Enough to distinguish a model that is correlated with the others from one that is not."""
QUANTILE_LEVELS = np.linspace(0.025, 0.975, 20)
DIGEST_CHUNK_ROW_COUNT = 1 << 17
"""Digests of several outputs depend on it, so a change would invalidate those in saved recipes."""


def build_recipe(result: BlendResult) -> Recipe:
    """Return the complete recipe: the result's model and provenance, a fallback model, and input statistics."""
    if isinstance(result.options, ApplyOptions):
        return Recipe(result.model, result.provenance, result.leaderboard)
    pool, fallback = result.pool, _fit_fallback(result)
    statistics = _compute_model_statistics(result, fallback)
    blender = result.model.fitted_blender
    if blender.requires_reference_quantiles():
        blender = blender.with_reference_quantiles(_get_reference_split(pool))
    plan_models = {name: model for name, model in pool.plan.models.items() if name in statistics}
    provenance = replace(
        result.provenance,
        row_counts={split_name: split.row_count for split_name, split in _get_splits(pool).items()},
        plan=replace(pool.plan, models=plan_models),
        model_statistics=statistics,
        id_columns=_compress_id_columns(result),
    )
    return Recipe(replace(result.model, fitted_blender=blender, fallback=fallback), provenance)


def compute_prediction_digest(split: Predictions, name: str) -> str:
    """Return the SHA-256 of the predictions of model `name`, as float64."""
    sha = hashlib.sha256()
    for chunk in split_into_slices(split.row_count, DIGEST_CHUNK_ROW_COUNT):
        for column in split.select_model_rows(name, chunk):
            sha.update(np.ascontiguousarray(column, float).data)
    return sha.hexdigest()


def compute_model_digest(split: Predictions, name: str, item_encoder: ItemEncoder | None) -> str:
    """Return the SHA-256 of the model's values or, because item codes are arbitrary, of the text of its lists."""
    if not item_encoder:
        return compute_prediction_digest(split, name)
    sha = hashlib.sha256()
    for chunk in split_into_slices(split.row_count, split.compute_block_size()):
        cells = join_items(CellFormat("|"), item_encoder.item_texts, split.take(name, chunk))
        sha.update("\n".join([*cells.to_pylist(), ""]).encode())
    return sha.hexdigest()


def compute_rank_correlations(split: Predictions, names: Collection[str]) -> dict[str, float]:
    """Return each model's rank correlation with the mean rank of the others, on a sample of the last output."""
    if len(names) < 2:
        return {}
    rows, models = get_sample_indices(split.row_count, CORRELATION_ROW_COUNT), sorted(names)
    ranks = standardize_rows(np.array([compute_doubled_ranks(split.take(name, rows)[-1]) for name in models], float))
    other_ranks = standardize_rows(ranks.sum(axis=0) - ranks)
    return dict(zip(models, (ranks * other_ranks).sum(axis=1).round(3).tolist()))


def _get_splits(pool: Dataset) -> dict[str, Predictions]:
    return {split_name: split for split_name, split in (("oof", pool.oof), ("sub", pool.test)) if split}


def _get_reference_split(pool: Dataset) -> Predictions:
    """Return the split that most resembles future input: the test predictions, if there are any."""
    split = pool.test or pool.oof
    assert split
    return split


def _fit_fallback(result: BlendResult) -> Fallback | None:
    """Return the best single model with its decision; None without labels."""
    if not result.context:
        return None
    single = fit_blender(result.context.view, SingleModelBlender())
    return Fallback(min(single.blender.get_required_models()), single.decision)


def _compute_model_statistics(result: BlendResult, fallback: Fallback | None) -> dict[str, ModelStatistics]:
    """Describe every model. Only the models that the blend or its fallback uses get their distribution stored."""
    pool, scores = result.pool, result.model_scores
    splits, reference_split = _get_splits(pool), _get_reference_split(pool)
    # The codes of list items are arbitrary, so they have no distribution.
    has_values = not pool.task.has_list_predictions
    blended_models = result.model.fitted_blender.get_required_models() if has_values else set()
    monitored_models = blended_models | {fallback.model} if fallback and has_values else blended_models
    rank_correlations = compute_rank_correlations(reference_split, blended_models)

    def describe_model(name: str) -> ModelStatistics:
        model_splits = {split_name: split for split_name, split in splits.items() if name in split.names}
        digests = {
            split_name: compute_model_digest(split, name, pool.item_encoder)
            for split_name, split in model_splits.items()
        }
        quantiles, min_median_max = None, None
        if name in monitored_models:
            min_median_max = _compute_min_median_max(list(model_splits.values()), name)
            if oof := model_splits.get("oof"):
                quantiles = np.quantile(oof.get_sample(name), QUANTILE_LEVELS, axis=1, method="nearest").T.tolist()
        return ModelStatistics(
            oof=pool.origins["oof"].get(name),
            sub=pool.origins["sub"].get(name),
            sha256=digests,
            conversion=pool.transforms.get(name),
            score=scores[name] if np.isfinite(scores.get(name, np.nan)) else None,
            quantiles=quantiles,
            rank_correlation=rank_correlations.get(name),
            min_median_max=min_median_max,
        )

    names, work_size = reference_split.names, sum(split.size for split in splits.values())
    return dict(zip(names, map_in_threads(describe_model, names, work_size)))


def _compute_min_median_max(splits: list[Predictions], name: str) -> list[list[float]]:
    """Return `(3, outputs)` values: the minimum of all splits, the median of the last, and the maximum of all."""
    bounds = np.array([split.get_bounds(name) for split in splits])
    median = np.median(splits[-1].get_sample(name), axis=1)
    return np.array([bounds[:, 0].min(axis=0), median, bounds[:, 1].max(axis=0)]).tolist()


def _compress_id_columns(result: BlendResult) -> list[CompressedColumn] | None:
    """Return the submission's id columns, or None if every test file that the blend uses has them in that order."""
    pool = result.pool
    if not (pool.template and pool.test_rows and pool.template.passthrough_columns):
        return None
    id_columns = pool.template.passthrough_columns
    required_models = result.model.fitted_blender.get_required_models()
    files = {file for name in required_models for file in pool.origins["sub"][name].files}
    sources = [source for source in pool.test_rows.sources if source.label in files]
    if len(sources) == len(files) and all(_has_equal_columns(source.ids, id_columns) for source in sources):
        return None
    return [compress_column(column) for column in id_columns]


def _has_equal_columns(actual: Sequence[Column], expected: Sequence[Column]) -> bool:
    return len(actual) == len(expected) and all(
        are_identical(first, second) or first.text.equals(second.text) for first, second in zip(actual, expected)
    )
