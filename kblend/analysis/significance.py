"""Paired significance tests of the score difference between two models."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kblend.data.target import PER_COLUMN, Target
from kblend.metrics import confusion
from kblend.model_selection.scoring import compute_difference_standard_error, compute_loss_covariance, score_by_fold
from kblend.model_selection.view import View
from kblend.pipeline.pairing import PairedPredictions
from kblend.utils.arrays import Array, find_run_starts
from kblend.utils.codec import json_key
from kblend.utils.console import track_progress
from kblend.utils.errors import UsageError
from kblend.utils.threads import map_in_threads

Z_95 = 1.9599639845400536
"""The half-width of a 95% normal confidence interval, in standard errors."""
SIGNIFICANCE_LEVEL = 0.05
MIN_RESAMPLE_CELLS = 20_000
MIN_RESAMPLE_RARE_CLASS_ROWS = 50
MIN_RESAMPLE_UNITS = 100
"""A bootstrap resample is the smallest fraction of the data that meets these three minimums."""
RESAMPLE_BATCH_COUNT = 10
RESAMPLE_COST_PER_CELL = 50


@dataclass(frozen=True)
class ComparisonResult:
    """The result of a paired significance test.

    Attributes
    ----------
    a, b : str
        The names of the two models.
    metric : str
        The name of the metric.
    score_a, score_b : float
        Their scores.
    difference : float
        `score_a` minus `score_b`; for the t-test, the mean difference over folds.
    interval : tuple of float
        The 95% confidence interval of `difference`.
    p_value : float
        The two-sided p-value.
    method : str
        "delong", "mcnemar", "ttest" or "bootstrap".
    folds_won, folds : int
        The number of folds in which `a` is better, and the number of folds.
    rows : int
        The number of rows compared.
    better : str or None
        The name of the better model; None unless `p_value` is below 0.05.
    """

    a: str = field(metadata=json_key("a"))
    b: str = field(metadata=json_key("b"))
    metric: str = field(metadata=json_key("metric"))
    score_a: float = field(metadata=json_key("score_a"))
    score_b: float = field(metadata=json_key("score_b"))
    difference: float = field(metadata=json_key("difference"))
    interval: tuple[float, float] = field(metadata=json_key("interval"))
    p_value: float = field(metadata=json_key("p_value"))
    method: str = field(metadata=json_key("method"))
    folds_won: int = field(metadata=json_key("folds_won"))
    folds: int = field(metadata=json_key("folds"))
    rows: int = field(metadata=json_key("rows"))
    better: str | None = field(metadata=json_key("better"))

    @property
    def verdict(self) -> str:
        """The conclusion as a sentence."""
        effect = f"{abs(self.difference):.3g} in {self.metric}"
        if self.better:
            worse = self.b if self.better == self.a else self.a
            return f"{self.better} is better than {worse} by {effect} (p = {self.p_value:.2g})."
        return (
            f"The difference of {effect} between {self.a} and {self.b} is not statistically significant"
            f" (p = {self.p_value:.2g})."
        )


class _TestResult(NamedTuple):
    interval: tuple[float, float]
    p_value: float


def compare_models(paired: PairedPredictions, method: str | None, resample_count: int) -> ComparisonResult:
    """Test the first model's score minus the second's. If `method` is None, the metric determines the test."""
    view, metric = paired.view, paired.view.metric
    names, (first, second) = list(paired.metric_inputs), paired.metric_inputs.values()
    score_a, score_b = metric(view.target, first), metric(view.target, second)
    difference = score_a - score_b
    fold_differences = score_by_fold(view, first) - score_by_fold(view, second)
    fold_differences = fold_differences[~np.isnan(fold_differences)]

    method = _resolve_test(view, method)
    if method == "delong":
        covariance = compute_loss_covariance(view, [first, second], pooled=True)
        test = _run_z_test(difference, compute_difference_standard_error(covariance))
    elif method == "mcnemar":
        y_true = metric.to_class_codes(view.y_true)
        test = _run_mcnemar_test(first == y_true, second == y_true)
    elif method == "ttest":
        test = _run_t_test(fold_differences)
        difference = float(fold_differences.mean())
    else:
        test = _run_z_test(difference, _bootstrap_standard_error(view, first, second, resample_count))
    better = names[1] if metric.sign * difference > 0 else names[0]
    return ComparisonResult(
        a=names[0],
        b=names[1],
        metric=metric.name,
        score_a=score_a,
        score_b=score_b,
        difference=difference,
        interval=test.interval,
        p_value=test.p_value,
        method=method,
        folds_won=int((metric.sign * fold_differences < 0).sum()),
        folds=len(fold_differences),
        rows=view.row_count,
        better=better if test.p_value < SIGNIFICANCE_LEVEL else None,
    )


def _resolve_test(view: View, method: str | None) -> str:
    """Return `method`, or the default test for the metric. Raise `UsageError` if the test's assumptions do not hold."""
    metric = view.metric
    is_accuracy = metric.confusion_formula is confusion.compute_accuracy and not metric.formula
    is_iid = view.context.splitter.groups is None and view.sample_weight is None and not view.task.is_multilabel
    supports_mcnemar = is_accuracy and is_iid
    if method == "delong" and not metric.influence:
        raise UsageError(
            f"--method delong requires the AUC metric, but got {metric.name}. Pass --method bootstrap.",
            "unsupported_method",
        )
    if method == "mcnemar" and not supports_mcnemar:
        raise UsageError(
            "--method mcnemar requires --metric accuracy on one target, without groups or row weights. Pass --method"
            " bootstrap.",
            "unsupported_method",
        )
    if method:
        return method
    if metric.influence:
        return "delong"
    return "mcnemar" if supports_mcnemar else "bootstrap"


def _run_z_test(difference: float, standard_error: float) -> _TestResult:
    if standard_error > 0:
        p_value = math.erfc(abs(difference) / standard_error / math.sqrt(2))
    else:
        p_value = float(abs(difference) < 1e-15)
    return _TestResult((difference - Z_95 * standard_error, difference + Z_95 * standard_error), p_value)


def _run_mcnemar_test(is_first_correct: Array, is_second_correct: Array) -> _TestResult:
    """Return the exact binomial p-value on the discordant rows, and the Wald interval of the accuracy difference."""
    from scipy.special import bdtr

    wins = int((is_first_correct & ~is_second_correct).sum())
    losses = int((is_second_correct & ~is_first_correct).sum())
    discordant_count, row_count = wins + losses, is_first_correct.size
    standard_error = math.sqrt(max(discordant_count - (wins - losses) ** 2 / row_count, 0)) / row_count
    p_value = min(1.0, 2 * float(bdtr(min(wins, losses), discordant_count, 0.5))) if discordant_count else 1.0
    return _TestResult(_run_z_test((wins - losses) / row_count, standard_error).interval, p_value)


def _run_t_test(fold_differences: Array) -> _TestResult:
    from scipy.special import stdtr, stdtrit

    fold_count = len(fold_differences)
    if fold_count < 2:
        raise UsageError(f"--method ttest requires at least 2 folds, but got {fold_count}. Increase --folds.", "folds")
    mean, standard_error = float(fold_differences.mean()), float(fold_differences.std(ddof=1) / math.sqrt(fold_count))
    margin = float(stdtrit(fold_count - 1, 0.975)) * standard_error
    p_value = 2 * float(stdtr(fold_count - 1, -abs(mean) / standard_error)) if standard_error else float(mean == 0)
    return _TestResult((mean - margin, mean + margin), p_value)


def _bootstrap_standard_error(view: View, first: Array, second: Array, resample_count: int) -> float:
    """Estimate the standard error of the score difference by a paired m-out-of-n bootstrap.

    The sampling unit is a group if there are groups, else a row. The caller uses a normal approximation, so a small
    p-value requires no additional resamples.
    """
    metric, y_true, splitter = view.metric, view.y_true, view.context.splitter
    if splitter.groups is None:
        row_order = unit_starts = np.arange(view.row_count)
    else:
        groups = splitter.groups[view.row_indices]
        row_order = np.argsort(groups, kind="stable")
        unit_starts = find_run_starts(groups[row_order])
    unit_count, unit_sizes = len(unit_starts), np.diff(unit_starts, append=view.row_count)
    required_fraction = max(
        MIN_RESAMPLE_CELLS / y_true.size,
        MIN_RESAMPLE_RARE_CLASS_ROWS / max(view.task.count_rarest_class_rows(y_true), 1),
        MIN_RESAMPLE_UNITS / unit_count,
    )
    fraction = min(1.0, required_fraction)
    draw_count = max(int(fraction * unit_count), 1)
    if draw_count < unit_count:
        unit_name = "rows" if splitter.groups is None else "groups"
        view.context.notes.log_info(
            f"Each resample draws {draw_count:,} of the {unit_count:,} {unit_name};"
            " the standard error is rescaled to the full size."
        )
    sample_weight = view.sample_weight
    if metric.row_values:
        row_values = [metric.row_values(y_true, metric_input) for metric_input in (first, second)]

    def compute_resampled_difference(resample_index: int) -> float:
        indices = np.random.default_rng([splitter.seed, resample_index]).integers(unit_count, size=draw_count)
        if splitter.groups is not None:
            # Expand each drawn group to the indices of its rows.
            sizes = unit_sizes[indices]
            offsets = np.repeat(unit_starts[indices] - (np.cumsum(sizes) - sizes), sizes)
            indices = row_order[offsets + np.arange(sizes.sum())]
        if metric.row_values:
            weights = None if sample_weight is None else sample_weight[indices]
            first_means, second_means = (
                np.average(values.take(indices, axis=1), axis=1, weights=weights) for values in row_values
            )
            return metric.aggregate_means(first_means) - metric.aggregate_means(second_means)
        target = view.target.take(indices)
        # If the metric's groups are no larger than the sampling units, a group that is drawn twice counts as two.
        if metric.is_grouped and splitter.groups is not None and view.target.grouping.sizes.size >= unit_count:
            target = _split_groups_by_draw(target, np.repeat(np.arange(draw_count), sizes))
        return metric(target, first.take(indices, axis=1)) - metric(target, second.take(indices, axis=1))

    # A custom metric may not be thread-safe.
    value_count = 0 if metric.is_custom else fraction * y_true.size * RESAMPLE_COST_PER_CELL
    differences = []
    for batch in track_progress(np.array_split(np.arange(resample_count), RESAMPLE_BATCH_COUNT), "Resampling"):
        differences += map_in_threads(compute_resampled_difference, batch.tolist(), value_count)
    return float(np.nanstd(differences, ddof=1)) * math.sqrt(draw_count / max(unit_count - 1, 1))


def _split_groups_by_draw(target: Target, draw_indices: Array) -> Target:
    """Return `target` with a separate `--per` group for each combination of draw and original group."""
    group_codes = target.columns[PER_COLUMN]
    combined_codes = draw_indices * (group_codes.max() + 1) + group_codes
    return replace(target, columns={**target.columns, PER_COLUMN: np.unique(combined_codes, return_inverse=True)[1]})
