"""The effect of audit findings on a run: blocking findings raise `DataError`, and the others are logged."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kblend.analysis.audit import audit_dataset
from kblend.data.dataset import Dataset
from kblend.data.findings import Finding
from kblend.data.options import EvaluationOptions
from kblend.data.predictions import Predictions
from kblend.metrics import get_base_name
from kblend.metrics.names import TOP_K_METRICS
from kblend.pipeline.options import AvgOptions, BlendOptions, ClimbOptions
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import compute_doubled_ranks
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, format_list

MAX_ERRORS_PER_KIND = 4
MAX_SUGGESTED_EXCLUSIONS = 12
TOLERATED_KINDS_BY_METHOD = {
    "median": ("exploded",),
    "vote": ("exploded", "hard_labels"),
    "rank": ("exploded", "scale", "shift"),
    "minmax": ("scale",),
}
"""The finding kinds that each `avg` method is robust to."""
ALWAYS_LOGGED_KINDS = ("shift", "inverted")
"""Logged even when tolerated, because they can indicate another defect."""
SCALE_FREE_METRICS = ("pearson", "spearman", "auc", "gini", *TOP_K_METRICS)
"""The metrics that an increasing affine map of the predictions does not change."""
RANGE_PERCENTILES = (5, 50, 95)
MAX_RANGE_RATIO = 2
"""A model whose range is this many times the target's is in other units."""


def get_tolerated_kinds(options: BlendOptions) -> tuple[str, ...]:
    """Return the finding kinds that do not affect a run with this metric and method."""
    metric_name = get_base_name(options.metric[0]) if options.metric else None
    is_ranking_metric = options.per is not None and metric_name in ("pearson", "spearman", *TOP_K_METRICS)
    if metric_name == "pinball" or is_ranking_metric:
        return ("scale",)  # A high quantile exceeds the target by design, and a ranking has no units.
    if isinstance(options, AvgOptions):
        return TOLERATED_KINDS_BY_METHOD.get(options.method or "", ())
    return ("shift", "exploded") if isinstance(options, ClimbOptions) and options.space == "rank" else ()


def normalize_for_audit(pool: Dataset, options: EvaluationOptions) -> Dataset:
    """Return `pool` in the units that the audit expects. They differ only under a metric that ignores units."""
    if pool.y_true is None:
        return pool
    metric_name = get_base_name(options.metric[0]) if options.metric else None
    if options.event is not None or metric_name == "cindex":
        return _normalize_risk_scores(pool)
    if pool.task.is_regression and metric_name in SCALE_FREE_METRICS:
        return _convert_to_target_units(pool)
    return pool


def _convert_to_target_units(pool: Dataset) -> Dataset:
    """Move each model that is in other units into the target's range, by the same affine map in both splits.

    Other models are unchanged, so that findings quote their values. Percentiles keep outliers detectable.
    """
    oof, y_true = pool.require_labeled_oof()
    target_low, target_median, target_high = np.percentile(y_true, RANGE_PERCENTILES, axis=1, keepdims=True)
    target_range = np.maximum(target_high - target_low, y_true.std(axis=1, keepdims=True))
    affine_maps = {}
    for name in oof.names:
        low, median, high = np.percentile(oof.get_sample(name), RANGE_PERCENTILES, axis=1, keepdims=True)
        range_ratio = (high - low) / np.where(target_range > 0, target_range, np.inf)
        if ((median < target_low) | (median > target_high) | (range_ratio > MAX_RANGE_RATIO)).any():
            affine_maps[name] = median, np.maximum(range_ratio, 1)

    def convert_split(split: Predictions) -> Predictions:
        converted = {
            name: list((split.take(name) - median) / divisor + target_median)
            for name, (median, divisor) in affine_maps.items()
        }
        return Predictions(split.columns | converted)

    return replace(pool, oof=convert_split(oof), test=pool.test and convert_split(pool.test))


def _normalize_risk_scores(pool: Dataset) -> Dataset:
    """Make a survival dataset auditable as a regression.

    A risk score has no units and decreases with survival time. So each model is standardized, and the target is
    replaced by its reversed ranks with mean 0 and variance 1.
    """
    predictions, y_true = pool.require_labeled_oof()
    scales = {
        name: (np.median(predictions.get_sample(name)), predictions.get_sample(name).std() or 1.0)
        for name in predictions.names
    }

    def standardize_split(split: Predictions) -> Predictions:
        return Predictions({name: list((split.take(name) - median) / std) for name, (median, std) in scales.items()})

    reversed_ranks = (1 - compute_doubled_ranks(y_true[0])[None] / predictions.row_count) * 3**0.5
    test = pool.test and standardize_split(pool.test)
    return replace(pool, oof=standardize_split(predictions), test=test, y_true=reversed_ranks)


def _summarize_findings(findings: Sequence[Finding], max_per_kind: int = 1) -> Iterator[str]:
    """Yield the first `max_per_kind` messages of each kind; the last of them lists the remaining models."""
    for kind in dict.fromkeys(finding.kind for finding in findings):
        group = [finding for finding in findings if finding.kind == kind]
        messages = [finding.message for finding in group[:max_per_kind]]
        if remaining_models := format_list(dict.fromkeys(finding.model for finding in group[max_per_kind:])):
            messages[-1] += f" Also affected: {remaining_models}; run `kblend check` for details."
        yield from messages


def enforce_audit(
    pool: Dataset,
    notes: Notes,
    force: bool,
    tolerated_kinds: Collection[str] = (),
    extra_findings: Sequence[Finding] = (),
    exclude_flag: str = "--exclude",
) -> list[Finding]:
    """Audit `pool`, log the warnings to `notes`, and return all findings, including the loader's and `extra_findings`.

    Raise `DataError` for a blocking finding, unless `force` is set or its kind is in `tolerated_kinds`. The error
    suggests `exclude_flag` for removing the affected models.
    """
    findings = [*(finding for finding in pool.findings if finding.is_blocking), *extra_findings, *audit_dataset(pool)]
    errors = [
        finding for finding in findings if finding.is_blocking and finding.kind not in tolerated_kinds and not force
    ]
    warnings = [
        finding
        for finding in findings
        if finding not in errors and (finding.kind not in tolerated_kinds or finding.kind in ALWAYS_LOGGED_KINDS)
    ]
    for message in _summarize_findings(warnings):
        notes.log_warning(message)
    if errors:
        lines = [*_summarize_findings(errors, MAX_ERRORS_PER_KIND), _suggest_remedy(pool, errors, exclude_flag)]
        raise DataError("\n".join(lines), errors[0].kind)
    return [*(finding for finding in pool.findings if not finding.is_blocking), *findings]


def _suggest_remedy(pool: Dataset, errors: Sequence[Finding], exclude_flag: str) -> str:
    models = [name for name in dict.fromkeys(finding.model for finding in errors) if name in pool.models]
    if 0 < len(models) < len(pool.models):
        arguments = " ".join(f"{exclude_flag} {shlex.quote(name)}" for name in models[:MAX_SUGGESTED_EXCLUSIONS])
        remedy = f"Pass {arguments} to exclude {'it' if len(models) == 1 else 'them'}, or --force to override."
    else:
        remedy = "Pass --force to override."
    if not pool.oof and errors[0].kind == "exploded":
        remedy += " For an average, --method median is robust to a few outliers."
    return remedy


def audit_external_submissions(result: BlendResult) -> None:
    """Check the `--mix` submissions against the other test predictions, since they have no OOF predictions."""
    for finding in audit_dataset(replace(result.pool, oof=None, y_true=None, folds=None)):
        if finding.model in result.model.external_weights:
            if finding.is_blocking and not result.options.force:
                raise DataError(f"{finding.message} Remove it from --mix, or pass --force to override.", finding.kind)
            result.notes.log_warning(finding.message)
