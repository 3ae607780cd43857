"""Checks that detect invalid, misaligned or leaky predictions in a dataset."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kblend.analysis.audit import list_checks, submission_checks, target_checks, value_checks
from kblend.analysis.audit.context import MIN_ROW_COUNT, AuditContext
from kblend.data.dataset import Dataset
from kblend.data.findings import Finding
from kblend.data.predictions import Predictions

STATISTICAL_CHECKS = (
    target_checks.check_target_correlation,
    target_checks.check_target_scale,
    target_checks.check_target_leakage,
    value_checks.check_hard_labels,
    submission_checks.check_distribution_shift,
    submission_checks.check_pairing,
    submission_checks.check_scale_consistency,
    submission_checks.check_mutual_correlation,
)
"""The checks that require `MIN_ROW_COUNT` rows in every split."""


def audit_dataset(pool: Dataset, thorough: bool = False) -> list[Finding]:
    """Run every check that applies to the task. `thorough` uses a larger sample and also reports minor findings."""
    if pool.task.has_list_predictions:
        return list(list_checks.check_lists(pool))
    pool = _reduce_to_point_predictions(pool)
    context = AuditContext(pool, thorough)
    checks: list[Callable[[AuditContext], Iterable[Finding]]] = [
        value_checks.check_duplicates,
        value_checks.check_constants,
    ]
    if not pool.task.has_label_predictions:
        checks.append(value_checks.check_outliers)
        if min(sample.row_count for sample in context.samples) >= MIN_ROW_COUNT:
            checks += STATISTICAL_CHECKS
    return [finding for check in checks for finding in check(context)]


def _reduce_to_point_predictions(pool: Dataset) -> Dataset:
    """Return `pool` with each predicted distribution reduced to one value; unchanged for other tasks."""
    task, point_task = pool.task, pool.task.to_point_task()
    if point_task is task:
        return pool
    oof, test = (
        split and Predictions({name: list(task.to_point_predictions(split.take(name))) for name in split.names})
        for split in (pool.oof, pool.test)
    )
    y_true = None if pool.y_true is None else task.to_point_predictions(pool.y_true)
    return replace(pool, task=point_task, oof=oof, test=test, y_true=y_true)
