"""The scores of the individual models, overall and by segment."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from kblend.data.table import Column
from kblend.model_selection.model_scores import compute_model_scores, has_fitted_decisions
from kblend.model_selection.scoring import score_models_by_fold
from kblend.model_selection.surrogates import replace_metric
from kblend.model_selection.view import FitContext, View
from kblend.utils.arrays import Array
from kblend.utils.codec import INLINE, json_key
from kblend.utils.errors import UsageError

MAX_SEGMENT_COUNT = 200


@dataclass(frozen=True)
class ModelScore:
    model: str = field(metadata=json_key("model"))
    score: float = field(metadata=json_key("score"))
    std: float = field(metadata=json_key("spread"))
    """The sample standard deviation over folds."""
    difference_from_best: float = field(metadata=json_key("gap"))
    secondary_scores: dict[str, float] = field(metadata=INLINE)
    """By metric, for each `--metric` after the first."""


@dataclass(frozen=True)
class SegmentScores:
    segment: str = field(metadata=json_key("segment"))
    row_count: int = field(metadata=json_key("rows"))
    models: dict[str, float] = field(metadata=json_key("models"))


@dataclass(frozen=True)
class ScoreTable:
    metric: str = field(metadata=json_key("metric"))
    greater_is_better: bool = field(metadata=json_key("greater_is_better"))
    row_count: int = field(metadata=json_key("rows"))
    cv_description: str = field(metadata=json_key("folds"))
    models: dict[str, float] = field(metadata=json_key("models"))
    """Each model's score, best first. `table` and each segment have the same order."""
    table: list[ModelScore] = field(metadata=json_key("table"))
    by: str | None = field(default=None, metadata=json_key("by", omit_none=True))
    """The name of the column that defines `segments`."""
    segments: list[SegmentScores] | None = field(default=None, metadata=json_key("segments", omit_none=True))


def build_score_table(context: FitContext, by: Column | None = None) -> ScoreTable:
    """Score each model on all OOF rows and, if `by` is given, on the rows of each of its values."""
    view, metric = context.view, context.metric
    scores = compute_model_scores(view)
    order = np.argsort(metric.sign * scores, kind="stable").tolist()

    def to_ranked_dict(values: Array) -> dict[str, float]:
        return {view.models[index]: float(values[index]) for index in order}

    if has_fitted_decisions(view):
        fold_scores = np.array([compute_model_scores(view, np.r_[rows]) for rows in view.get_fold_slices()])
    else:
        fold_scores = score_models_by_fold(view)
    fold_scores = fold_scores[~np.isnan(fold_scores).any(axis=1)]
    stds = fold_scores.std(axis=0, ddof=1) if len(fold_scores) > 1 else np.full(len(scores), np.nan)
    secondary_scores = {
        secondary.name: compute_model_scores(replace_metric(view, secondary)) for secondary in context.other_metrics
    }
    table = [
        ModelScore(
            model=view.models[index],
            score=float(scores[index]),
            std=float(stds[index]),
            difference_from_best=abs(float(scores[index]) - float(scores[order[0]])),
            secondary_scores={name: float(values[index]) for name, values in secondary_scores.items()},
        )
        for index in order
    ]
    log_default_decision(context)
    segments = None
    if by:
        segments = [
            SegmentScores(label, len(indices), to_ranked_dict(compute_model_scores(view, indices)))
            for label, indices in iter_segments(view, by)
        ]
    return ScoreTable(
        metric=metric.name,
        greater_is_better=metric.greater_is_better,
        row_count=view.row_count,
        cv_description=context.cv_description,
        models=to_ranked_dict(scores),
        table=table,
        by=by.name if by else None,
        segments=segments,
    )


def iter_segments(view: View, column: Column) -> Iterator[tuple[str, Array]]:
    """Yield each value of `column` that occurs in `view`, with the indices of its rows within the view."""
    codes, labels = column.encode_categories()
    if len(labels) > MAX_SEGMENT_COUNT:
        raise UsageError(
            f"Column {column.name!r} has {len(labels):,} distinct values, but at most {MAX_SEGMENT_COUNT} segments are"
            " supported. Bin its values first.",
            "segment_count",
        )
    codes = codes[view.row_indices]
    for code, label in [*enumerate(labels), (-1, "(missing)")]:
        if len(indices := np.flatnonzero(codes == code)):
            yield label, indices


def log_default_decision(context: FitContext) -> None:
    """Log that a label metric is applied to continuous predictions without fitting a decision."""
    if context.metric.input_kind != "labels" or has_fitted_decisions(context.view):
        return
    if not (context.pool.test or context.pool.require_labeled_oof()[0]).has_only_integers():
        context.notes.log_info(
            "Predictions are converted to labels by the default decision: a threshold of 0.5, the most probable class,"
            " or the nearest level. A blend fits the decision instead."
        )
