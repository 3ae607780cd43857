"""Whether a model's exact zeros are predictions, or OOF rows that were never filled."""

import math
from collections.abc import Mapping

import numpy as np

from kblend.data.table import Column
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.models import ModelEvidence
from kblend.loading.inference.pairs import Model
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import SIGNIFICANT_Z_SCORE, to_floats
from kblend.loading.questions import build_plan_choice
from kblend.utils.arrays import Array, find_run_starts
from kblend.utils.errors import format_list

IMPOSSIBLE_PROBABILITY = 1e-6
MIN_ZERO_COUNT = 5
MAX_LEAF_COUNT = 20
"""A model with no more distinct values than this is a tree or a vote, for which 0 is an ordinary value."""


def find_zero_rows(candidate: Candidate, width: int) -> Array | None:
    """Return the mask of the rows that are 0 in every output; None if there are none."""
    columns = candidate.columns[:width]
    if candidate.has_hard_labels or any(column.numbers is None or column.bounds[0] > 0 for column in columns):
        return None
    is_zero: Array = np.all([to_floats(column) == 0 for column in columns], axis=0)
    return is_zero if is_zero.any() else None


def infer_unfilled_zeros(
    models: Mapping[str, Model], evidence: ModelEvidence, folds: Column | None, request: InferenceRequest
) -> dict[str, Model]:
    """`folds` is in the reference's row order."""
    result, doubtful = dict(models), []
    for name, model in models.items():
        is_zero = None if model["oof"].source.zeros else find_zero_rows(model["oof"], len(evidence.task.outputs))
        if is_zero is None:
            continue
        are_unfilled = _are_zeros_unfilled(model, is_zero, evidence, folds)
        if are_unfilled:
            result[name] = model | {"oof": model["oof"].with_source(zeros="unfilled")}
        elif are_unfilled is None:
            doubtful.append(name)
    # Rows that another model has left unfilled are omitted whatever the answer is.
    if doubtful and not any(model["oof"].source.zeros == "unfilled" for model in result.values()):
        answer = request.questionnaire.ask(
            f"models.{doubtful[0]}",
            f"Some exact zeros in the OOF values of {format_list(doubtful)} look like unfilled rows, and others like"
            " predictions. What are they? If they are both, save NaN in the unfilled rows.",
            [(build_plan_choice(value, f'zeros = "{value}"'), value) for value in ("unfilled", "predictions")],
        )
        result |= {name: models[name] | {"oof": models[name]["oof"].with_source(zeros=answer)} for name in doubtful}
    return result


def _are_zeros_unfilled(model: Model, is_zero: Array, evidence: ModelEvidence, folds: Column | None) -> bool | None:
    """Return None if the evidence is for both readings."""
    oof, task = model["oof"], evidence.task
    if task.is_multiclass:
        return True
    rows = evidence.sample.alignment.rows.get(oof.profile.table)
    aligned = is_zero if rows is None else is_zero[rows] & (rows >= 0)
    file_blocks = _find_zero_blocks(is_zero, None)
    in_block = _find_zero_blocks(aligned, folds) | (file_blocks if rows is None else file_blocks[rows] & aligned)
    if (by_id := evidence.sample.alignment.sorted_rows) is not None:
        in_block[by_id] |= _find_zero_blocks(aligned[by_id], None)
    block_fraction = in_block.sum() / max(aligned.sum(), 1)
    test = model.get("sub")
    test_zeros = find_zero_rows(test, len(task.outputs)) if test else None
    has_test_zeros = test_zeros is not None and test_zeros.mean() > is_zero.mean() / 4
    values, y_true = oof.get_values(evidence.sample, task)[0], evidence.y_true[0]
    is_anomalous = _are_zeros_isolated(values) and not has_test_zeros
    if not block_fraction:
        # Clipping gives exact zeros only at the end of a range.
        is_interior = test is not None and is_zero.sum() >= MIN_ZERO_COUNT and np.nanmin(values) < 0 < np.nanmax(values)
        return is_anomalous and (bool(is_interior) or not _are_zeros_right(values, y_true))
    is_block_or_nonzero = in_block[evidence.sample.indices] | (values != 0)
    if not _are_zeros_right(values[is_block_or_nonzero], y_true[is_block_or_nonzero]):
        return True if block_fraction > 0.99 or is_anomalous else None
    if has_test_zeros:
        return False
    if (test and is_anomalous) or (block_fraction == 1 and (test or is_anomalous)):
        return True
    return None if block_fraction > 0.5 and np.nan_to_num(y_true[values == 0]).any() else False


def _find_zero_blocks(is_zero: Array, folds: Column | None) -> Array:
    """Return the mask of the zeros that fill whole folds, or runs of rows that are too long for chance."""
    starts = find_run_starts(is_zero)
    lengths = np.diff(starts, append=len(is_zero))
    longest = lengths[is_zero[starts]].max(initial=0)
    other_rate = (is_zero.sum() - longest + 1) / (len(is_zero) - longest + 2)
    min_length = max(math.log(IMPOSSIBLE_PROBABILITY / len(is_zero)) / math.log(other_rate), MIN_ZERO_COUNT)
    in_block = is_zero & np.repeat(lengths >= min_length, lengths)
    if folds:
        codes = folds.encode_categories()[0] + 1
        sizes = np.bincount(codes)
        in_block |= ((np.bincount(codes, is_zero) == sizes) & (sizes >= MIN_ZERO_COUNT))[codes]
    return in_block


def _are_zeros_isolated(values: Array) -> bool:
    """Return whether 0 is the only repeated value, or lies far from all other values. A tree's zeros are neither."""
    others = values[(values != 0) & ~np.isnan(values)]
    distinct_count = len(np.unique(others))
    return distinct_count > MAX_LEAF_COUNT and bool(
        distinct_count > 0.9 * len(others) or np.abs(others).min() > others.std()
    )


def _are_zeros_right(values: Array, y_true: Array) -> bool:
    """Return whether the target in the zero rows is about as near to 0 as in the rows with the nearest predictions."""
    is_known = ~np.isnan(values + y_true)
    values, y_true = values[is_known], y_true[is_known]
    zero_errors, others = y_true[values == 0], np.flatnonzero(values != 0)
    nearest_errors = y_true[others[np.argsort(np.abs(values[others]))[: max(len(others) // 5, 1)]]]
    if len(zero_errors) < 2 or len(nearest_errors) < 2:
        return True
    if np.abs(values[others]).min() > 2 * values[others].std() and zero_errors.all():
        return False
    zero_errors, nearest_errors = np.abs(zero_errors), np.abs(nearest_errors)
    standard_error = math.sqrt(zero_errors.var() / len(zero_errors) + nearest_errors.var() / len(nearest_errors))
    return bool(zero_errors.mean() - nearest_errors.mean() <= SIGNIFICANT_Z_SCORE * standard_error)
