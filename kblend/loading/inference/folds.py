"""Which column says in which fold each OOF row was predicted."""

from collections.abc import Sequence
from typing import NamedTuple

from kblend.data.table import Column
from kblend.io.vocabulary import is_fold_name, strip_role_tokens
from kblend.loading.inference.profiles import AlignedSample, TableProfile
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import are_equivalent
from kblend.utils.errors import format_list


class FoldColumn(NamedTuple):
    profile: TableProfile
    column: Column


def find_fold_column(profile: TableProfile) -> FoldColumn | None:
    """Return a discrete column that is named as folds and has several values."""
    stated = profile.file.statement.columns if profile.file.statement and not profile.file.splits else None
    for column in profile.table.table.columns:
        is_named = column.name in stated if stated else is_fold_name(profile.get_name(column))
        if is_named and not column.is_fractional and 1 < column.distinct_count < profile.row_count / 2:
            return FoldColumn(profile, column)
    return None


def infer_folds(
    label_tables: Sequence[TableProfile],
    model_tables: Sequence[TableProfile],
    sample: AlignedSample,
    request: InferenceRequest,
) -> FoldColumn | None:
    """Return the folds of the labels, or else those of most OOF files."""
    groups: list[list[FoldColumn]] = []
    for profile in dict.fromkeys([*label_tables, *model_tables]):
        if profile.table not in sample.alignment.rows or not (folds := find_fold_column(profile)):
            continue
        column = sample.get_column(*folds)
        group = next((group for group in groups if are_equivalent(sample.get_column(*group[0]), column)), None)
        if group is None:
            groups.append([folds])
        else:
            group.append(folds)
    if not groups:
        return None
    chosen = max(groups, key=lambda group: (any(folds.profile not in model_tables for folds in group), len(group)))
    if files := [folds.profile.file for group in groups if group is not chosen for folds in group]:
        others = [file.model_name or strip_role_tokens(file.stem) or file.address for file in files]
        message = f"The folds of {format_list(others)} differ from those of {chosen[0].profile.label}, which are used."
        request.diagnostics.add_finding(format_list(others), "folds_differ", message, "warning")
    return max(chosen, key=lambda folds: folds.profile.row_count)
