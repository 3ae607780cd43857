"""How each table's rows are aligned. An order is applied unasked only if ids or a copy of the target prove it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from kblend.data.plan import BY_FOLD, BY_ID, BY_POSITION, BY_ROW_NUMBER, BY_SORTED_ID, FIRST_ROWS
from kblend.data.table import Column
from kblend.io.vocabulary import is_index_name, is_label_name
from kblend.loading.inference.profiles import AlignedSample, TableProfile, list_eligible_columns, select_predictors
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import (
    SIGNIFICANT_Z_SCORE,
    are_equivalent,
    are_permutations,
    compute_z_score,
    to_floats,
)
from kblend.loading.inference.target import Target, assess_predictors
from kblend.loading.keys import is_permuted_range
from kblend.loading.questions import build_plan_choice
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError

type Evidence = Callable[[Array | None], float]
"""From a table's rows to the z-score with which its values support them; infinite if they prove them."""
MAX_PREDICTOR_COUNT = 40
MIN_ALTERNATIVE_Z_SCORE = 2.5
"""Another order with this much support raises a question, though not yet a suggestion."""


def align_profile(
    profile: TableProfile, sample: AlignedSample, evidence: Evidence | None, request: InferenceRequest
) -> str | None:
    """Add the table to the sample's alignment, and return its `order` if that is not the default."""
    alignment, table, statement = sample.alignment, profile.table, profile.file.statement
    if table is alignment.reference:
        return None
    if (
        table.table.has_range_index
        and table.row_count == alignment.row_count
        and is_permuted_range(alignment.reference.ids)
    ):
        alignment.rows[table] = alignment.locate_rows(table, BY_SORTED_ID)
        return BY_SORTED_ID
    default = BY_ID if table.ids else BY_POSITION
    rows_by_order: dict[str, Array | None] = {}
    for order in [statement.order] if statement and statement.order else _list_orders(profile, sample):
        with suppress(DataError):
            rows = alignment.locate_rows(table, order)
            is_new = not any(_are_same_rows(rows, other) for other in rows_by_order.values())
            if is_new and (rows is None or rows.max() >= 0):
                rows_by_order[order] = rows
    if not rows_by_order:
        return statement.order if statement else None
    order = next(iter(rows_by_order))
    is_stated = bool(statement and statement.order)
    is_unverified = order != default and order != BY_ROW_NUMBER
    if evidence and not is_stated and (len(rows_by_order) > 1 or is_unverified):
        z_scores = {name: evidence(rows) for name, rows in rows_by_order.items()}
        best = max(z_scores, key=z_scores.__getitem__)
        if z_scores[best] == math.inf:
            order = best
        elif z_scores[best] > MIN_ALTERNATIVE_Z_SCORE and (z_scores[order] < z_scores[best] / 2 or order == FIRST_ROWS):
            order = _ask_for_order(profile, sample, (best, order), z_scores[best] > SIGNIFICANT_Z_SCORE, request)
            is_stated = True
        elif is_unverified and z_scores[order] < SIGNIFICANT_Z_SCORE:
            return None
    elif is_unverified and not is_stated:
        return None
    alignment.rows[table] = rows_by_order[order]
    return order if is_stated or order != default else None


def _list_orders(profile: TableProfile, sample: AlignedSample) -> list[str]:
    """Return the orders that the table may have, the conventional one first."""
    alignment, ids = sample.alignment, profile.table.ids
    if not (ids and alignment.reference.ids):
        other_orders = {id(rows): table.spec.files[0] for table, rows in alignment.rows.items() if table.ids}
        orders = [BY_POSITION, BY_SORTED_ID, BY_FOLD, *list(other_orders.values())[:5], FIRST_ROWS]
        return [BY_ROW_NUMBER, *orders] if ids else orders
    rows = alignment.match_ids(profile.table)
    is_same_key = [column.key for column in ids] == [column.key for column in alignment.reference.ids]
    if rows is None or (is_same_key and rows.min() >= 0):
        return [BY_ID]
    if is_index_name(ids[0].name) and not is_same_key:
        return [BY_ROW_NUMBER, BY_ID, BY_POSITION]
    return [BY_ID, BY_ROW_NUMBER, BY_POSITION]


def _are_same_rows(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        other = second if first is None else first
        return other is None or bool(other[0] == 0 and (np.diff(other) == 1).all())
    return np.array_equal(first, second)


def _ask_for_order(
    profile: TableProfile,
    sample: AlignedSample,
    orders: tuple[str, str],
    is_significant: bool,
    request: InferenceRequest,
) -> str:
    return request.questionnaire.ask(
        "models",
        f"No ids match the rows of {profile.label} with those of {sample.alignment.reference.label}, and its values"
        f" fit best in the order {orders[0]!r}. Which order do its rows have?",
        [(build_plan_choice(order, f'order = "{order}"'), order) for order in dict.fromkeys(orders)],
        is_first_suggested=is_significant,
    )


def _list_predictors(profile: TableProfile, request: InferenceRequest) -> list[Column]:
    columns = list_eligible_columns(profile, request)
    columns = [column for column in columns if not is_label_name(profile.get_name(column))] or columns
    return select_predictors(profile, columns)[:MAX_PREDICTOR_COUNT]


def _find_target_copy(profile: TableProfile, target: Target) -> Column | None:
    """Return a column that is named as the target, and has its values in some order."""
    if len(profile.value_columns) < 2:
        return None
    for column in profile.value_columns:
        is_named = column.key == target.columns[0].key or is_label_name(profile.get_name(column))
        if is_named and (are_permutations(column, target.columns[0]) or len(column) != len(target.columns[0])):
            return column
    return None


def build_oof_evidence(
    profile: TableProfile, target: Target, sample: AlignedSample, request: InferenceRequest
) -> Evidence:
    def measure_order(rows: Array | None) -> float:
        y_true, copy = sample.get_column(target.profile, target.columns[0]), _find_target_copy(profile, target)
        if copy and are_equivalent(sample.take_rows(copy, rows), y_true):
            return math.inf
        predictors = [sample.take_rows(column, rows) for column in _list_predictors(profile, request)]
        return abs(assess_predictors(y_true, predictors).z_score) if predictors else 0.0

    return measure_order


def build_peer_evidence(
    profile: TableProfile,
    columns: Sequence[Column],
    peer: TableProfile,
    sample: AlignedSample,
    request: InferenceRequest,
) -> Evidence:
    """Judge the order of `columns` of `profile` by the predictions of the aligned table `peer`."""

    def measure_order(rows: Array | None) -> float:
        predictors = [sample.get_column(peer, column) for column in _list_predictors(peer, request)]
        values = columns or _list_predictors(profile, request)
        if not (predictors and values):
            return 0.0
        first = sample.take_rows(values[0], rows)
        if first.is_fractional:
            return max(abs(compute_z_score(to_floats(first), to_floats(other))) for other in predictors)
        return abs(assess_predictors(first, predictors).z_score)

    return measure_order


def validate_target_copy(profile: TableProfile, target: Target, sample: AlignedSample) -> None:
    """Raise if a table without ids has the target's values in another order than the labels."""
    if profile.table.ids or profile.table not in sample.alignment.rows or profile is target.profile:
        return
    copy = _find_target_copy(profile, target)
    if (
        copy
        and len(copy) == len(target.columns[0])
        and not are_equivalent(sample.get_column(profile, copy), sample.get_column(target.profile, target.columns[0]))
    ):
        raise DataError(
            f"{profile.label} has no ids, and its target {copy.name!r} is in another row order than that of"
            f" {target.profile.label}. Save both with an id column.",
            "row_order",
        )
