"""Screening of the candidates of `auto` on the first CV split, by running time and by loss."""

import time

from kblend.blenders.fold_averaging import (
    FoldAveragingBlender,
    get_selection_splits,
    is_nested_cv,
    predict_out_of_fold,
    prefit_tree_blenders,
    unwrap_fold_averaging,
)
from kblend.blenders.method_ensemble import Candidate, compute_pairwise_z_scores
from kblend.blenders.trees import BoostingBlender
from kblend.model_selection.view import View
from kblend.utils.console import track_progress

NESTED_COST_FACTOR, FLAT_COST_FACTOR = 2.5, 1.5
"""The running time per outer fit, in multiples of one timed fit, with and without nested cross-validation."""
TREE_COST_FACTOR, TREE_STARTUP_SECONDS = 4, 1.5
MAX_Z_SCORE = 3.0
"""A candidate whose loss on one fold is this many standard errors above another's would get no weight."""
LARGE_ROW_COUNT = 5000
"""With this many informative rows, a more constrained linear blender must beat "stack" by a standard error."""


def select_within_time_limit(
    view: View, candidates: list[Candidate], time_limit: float, start_time: float
) -> list[Candidate]:
    """Return the candidates whose estimated running times fit in `time_limit` seconds. The first is always selected.

    `start_time` is the value of `time.monotonic()` from which the limit counts.
    """
    cv_splits = view.ensure_inner_folds().get_cv_splits(None)
    fit_count = (len(cv_splits) + 1) * (NESTED_COST_FACTOR if is_nested_cv(view) else FLAT_COST_FACTOR)
    selected: list[Candidate] = []
    reserved_seconds = measured_seconds = 0.0

    def can_afford(seconds: float) -> bool:
        return not selected or time.monotonic() - start_time + reserved_seconds + seconds <= time_limit

    for candidate in track_progress(candidates, "Timing the methods"):
        # Until a candidate has been timed, its running time is estimated from that of the previous one.
        estimated_seconds = measured_seconds
        if isinstance(candidate.blender, FoldAveragingBlender):
            estimated_seconds = TREE_STARTUP_SECONDS + TREE_COST_FACTOR * measured_seconds
        if not can_afford(estimated_seconds):
            continue
        fit_start_time = time.monotonic()
        if cv_splits:
            predict_out_of_fold(cv_splits[:1], candidate.blender)
        measured_seconds = (time.monotonic() - fit_start_time) * fit_count
        if can_afford(measured_seconds):
            selected.append(candidate)
            reserved_seconds += measured_seconds
    return selected


def screen_candidates(view: View, candidates: list[Candidate]) -> list[Candidate]:
    """Return the candidates that are competitive on the first split, including at most the best boosting variant.

    Under nested cross-validation all are returned, so that no selection depends on a validation row.
    """
    if is_nested_cv(view):
        return candidates
    cv_splits = get_selection_splits(view)
    if len(cv_splits) < 2:
        return candidates
    names = [candidate.name for candidate in candidates]
    blenders = [candidate.blender for candidate in candidates]
    boosting_indices = [
        index for index, blender in enumerate(blenders) if isinstance(unwrap_fold_averaging(blender), BoostingBlender)
    ]
    # Two tree fits run in parallel, so a single boosting candidate gets its second split at no extra cost.
    prefit_tree_blenders(cv_splits[:1] if len(boosting_indices) > 1 else cv_splits[:2], blenders)
    out_of_fold = [predict_out_of_fold(cv_splits[:1], blender) for blender in blenders]
    z_scores = compute_pairwise_z_scores(cv_splits[:1], out_of_fold)
    must_beat_stack = "stack" in names and view.task.count_informative_rows(view.y_true) >= LARGE_ROW_COUNT

    def is_competitive(index: int) -> bool:
        if names[index] == "stack":
            return True
        if index in boosting_indices and z_scores[index, boosting_indices].max() > 0:
            return False
        is_linear = not isinstance(blenders[index], FoldAveragingBlender)
        if is_linear and must_beat_stack and z_scores[index, names.index("stack")] > -1:
            return False
        return z_scores[index].max() < MAX_Z_SCORE

    return [candidate for index, candidate in enumerate(candidates) if is_competitive(index)] or candidates
