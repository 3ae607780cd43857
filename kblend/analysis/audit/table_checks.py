"""Checks of the training table against the test table."""

from collections.abc import Iterator, Sequence

from kblend.analysis.adversarial import run_adversarial_validation
from kblend.data.dataset import Dataset
from kblend.data.findings import AdversarialValidation, Finding
from kblend.model_selection.groups import GroupColumn, find_group_columns, get_fold_group
from kblend.pipeline.grouping import describe_split_groups
from kblend.utils.errors import format_list

MAX_LISTED_COLUMNS = 8


def audit_tables(pool: Dataset) -> tuple[list[Finding], AdversarialValidation | None]:
    """Return the findings about groups and covariate shift, and the adversarial validation if it can run."""
    groups = find_group_columns(pool)
    findings = list(_check_groups(pool, groups))
    validation = run_adversarial_validation(pool, groups)
    if validation and validation.columns:
        columns = format_list(
            (f"{column.name!r} ({column.auc:.2f})" for column in validation.columns), MAX_LISTED_COLUMNS
        )
        message = (
            f"The test rows differ from the training rows (adversarial AUC {validation.auc:.3f}). The causes, each with"
            f" its own AUC: {columns}; without them the AUC is {validation.remaining_auc:.3f}. cv_score may not hold on"
            " the test rows: validate with --time if they are later, or try models without these columns."
        )
        findings.append(Finding("all models", "covariate_shift", "warning", message))
    return findings, validation


def _check_groups(pool: Dataset, groups: Sequence[GroupColumn]) -> Iterator[Finding]:
    if not groups:
        return
    group, fold_group = groups[0], get_fold_group(groups)
    message, severity = group.describe(), "warning"
    if other_names := [repr(other.name) for other in groups[1:]]:
        message += f" Likewise: {format_list(other_names, MAX_LISTED_COLUMNS)}."
    if not fold_group:
        message += " A model cannot use such a column to predict the test rows."
    elif not pool.folds:
        message += f" Train the models on folds that keep these groups whole, and blend with --group {group.name}."
    elif group.is_nested_in(pool.folds.encode_categories()[0]):
        message, severity = f"{message} The folds of {pool.folds.name!r} keep these groups whole.", "info"
    else:
        message += f" {describe_split_groups(group, pool.folds.name)}"
    yield Finding("all models", "groups", severity, message)
