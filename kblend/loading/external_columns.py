"""Folds, groups, times and weights, which may also be a file or an array of their own."""

import os

from kblend.data.dataset import Dataset, RowSet
from kblend.data.plan import PartialPlan
from kblend.data.table import Column
from kblend.io.vocabulary import is_fold_name
from kblend.loading.alignment import validate_unique_ids
from kblend.loading.inference.ids import assign_ids
from kblend.loading.inference.profiles import get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.reshaping import open_profile
from kblend.loading.inputs import get_single_input
from kblend.loading.keys import is_permuted_range, locate_ids, sort_by_key
from kblend.loading.tables import InputTable, TableCache
from kblend.utils.errors import DataError, build_choice_error, format_list
from kblend.utils.options import UserInput


def get_oof_column(dataset: Dataset, value: UserInput, flag: str) -> Column:
    """Return the column of the OOF rows that `value` gives: the name of an input column, a file, or an array."""
    assert dataset.oof_rows
    if isinstance(value, str) and (column := dataset.oof_rows.find_column(value)):
        return column
    if isinstance(value, str) and not os.path.isfile(os.path.expanduser(value)):
        raise build_choice_error(f"column for {flag} called", value, dataset.oof_rows.list_column_names())
    request = InferenceRequest(PartialPlan(), (), TableCache())
    profile = open_profile(get_single_input(value, flag.lstrip("-"), request.cache), request)
    table = assign_ids([profile], request, [get_names(dataset.oof_rows.ids)] if dataset.oof_rows.ids else [])[0].table
    columns = [column for column in table.table.columns if column not in table.ids]
    columns = (
        [column for column in columns if is_fold_name(column.name)]
        or [column for column in columns if column.name]
        or columns
    )
    if len(columns) != 1:
        raise DataError(
            f"{table.label} has the columns {format_list(get_names(columns))}, and {flag} needs one.", "columns"
        )
    column = columns[0] if table.table.has_header else columns[0].with_name(flag.lstrip("-"))
    return _align_column(column, table, dataset.oof_rows, flag)


def _align_column(column: Column, table: InputTable, rows: RowSet, flag: str) -> Column:
    """Match by id if both have ids, and else by position."""
    if table.ids and rows.ids:
        validate_unique_ids(table)
        indices = locate_ids(rows.ids, table.ids)
        if indices is None:
            return column.take(rows.reference_indices)
        indices = indices if rows.reference_indices is None else indices[rows.reference_indices]
        if indices.min() < 0:
            row = rows.describe_row(int(indices.argmin()))
            raise DataError(f"{table.label} has no value for {row}. {flag} needs one for every OOF row.", "missing_ids")
        return column.take(indices)
    if table.row_count != rows.row_count:
        raise DataError(
            f"{table.label} has {table.row_count:,} rows, and {flag} needs one for each of the {rows.row_count:,} OOF"
            " rows.",
            "row_count",
        )
    labels = rows.sources[0]
    if labels.table.has_range_index and is_permuted_range(table.ids):
        column = column.take(sort_by_key(table.ids))
    # Without ids, it has the row order of the labels.
    return column.take(rows.reference_indices if labels.ids else labels.row_indices)
