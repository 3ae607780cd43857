"""The OOF rows that have a label and a prediction from every model."""

import shlex
from collections import Counter
from collections.abc import Mapping
from functools import reduce

import numpy as np

from kblend.loading.diagnostics import Diagnostics
from kblend.loading.model_values import ModelValues
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, format_list

MAX_LOST_FRACTION = 0.1
"""Of a model's rows that may be dropped because other models do not predict them."""


def find_covered_rows(
    models: Mapping[str, ModelValues], y_true: Array | None, diagnostics: Diagnostics, max_lost_fraction: float
) -> Array | None:
    """Return the indices of the rows to keep, or None for all rows."""
    row_count = len(next(iter(models.values())).outputs[0])
    is_labeled = np.ones(row_count, bool) if y_true is None else ~np.isnan(y_true).any(axis=0)
    missing = {
        name: mask
        for name, (outputs, bounds) in models.items()
        if np.isnan(bounds).any() and (mask := reduce(np.logical_or, map(np.isnan, outputs)) & is_labeled).any()
    }
    if not missing and is_labeled.all() and row_count > 1:
        return None
    is_covered = is_labeled & ~np.any([*missing.values(), ~is_labeled], axis=0)
    if y_true is not None:
        _report_unlabeled_rows(y_true, is_labeled, diagnostics)
    # A model that is constant on the rows that the others omit has not predicted them either.
    is_dropped = is_labeled & ~is_covered
    for name, (outputs, _) in models.items():
        if name not in missing and is_dropped.sum() > 1 and not any(np.ptp(values[is_dropped]) for values in outputs):
            missing[name] = is_dropped
    labeled_count, covered_count = int(is_labeled.sum()), int(is_covered.sum())
    max_count = labeled_count - min(int(np.count_nonzero(missing.get(name, 0))) for name in models)
    if covered_count < max((1 - max_lost_fraction) * max_count, 2):
        _report_lost_rows(models, missing, covered_count, max_count, diagnostics)
    elif missing:
        message = (
            f"Using the {covered_count:,} of {labeled_count:,} OOF rows that every model predicts. The others are"
            f" missing or unfilled in: {format_list(missing)}."
        )
        severity = "info" if covered_count == max_count else "warning"
        diagnostics.add_finding(format_list(missing), "unfilled", message, severity)
    return np.flatnonzero(is_covered)


def _report_lost_rows(
    models: Mapping[str, ModelValues],
    missing: Mapping[str, Array],
    covered_count: int,
    max_count: int,
    diagnostics: Diagnostics,
) -> None:
    """Name the models whose rows differ from those of most models, or of the most complete ones."""
    patterns = {name: np.packbits(missing[name]).tobytes() if name in missing else b"" for name in models}
    votes = Counter(patterns.values())
    counts = {name: np.count_nonzero(missing.get(name, 0)) for name in models}
    usual = max(models, key=lambda name: (votes[patterns[name]] if covered_count < 2 else 0, -counts[name]))
    is_predicted = ~missing[usual] if usual in missing else np.True_
    costs = {name: np.count_nonzero(mask & is_predicted) for name, mask in missing.items()}
    names = [name for name, cost in costs.items() if cost > max(costs.values()) / 2]
    if not names:
        raise DataError("Fewer than two OOF rows have both a label and a prediction. Check --labels.", "unfilled")
    flags = shlex.join(word for name in names for word in ("--exclude", name))
    message = (
        f"Only {covered_count:,} OOF rows are predicted by every model, and {usual} predicts up to {max_count:,}: the"
        f" others are unfilled (missing, NaN or zero) in {format_list(names)}. Fill them in, or pass {flags}"
    )
    if covered_count < 2:
        raise DataError(f"{message}.", "unfilled")
    diagnostics.add_overridable_error(
        format_list(names), "unfilled", f"{message}. --force scores every model on the common rows only."
    )


def _report_unlabeled_rows(y_true: Array, is_labeled: Array, diagnostics: Diagnostics) -> None:
    unlabeled_count, labeled_count = np.count_nonzero(np.isnan(y_true).all(axis=0)), np.count_nonzero(is_labeled)
    if unlabeled_count:
        diagnostics.notes.log_info(f"{unlabeled_count:,} rows have no label or are in no OOF file, and are omitted.")
    if partial_count := len(is_labeled) - labeled_count - unlabeled_count:
        message = (
            f"{partial_count:,} OOF rows have labels for only some targets, and a blend of all targets can use only the"
            f" {labeled_count:,} that have them all. Blend one target at a time with --target"
        )
        if labeled_count < 2:
            raise DataError(f"{message}.", "unfilled")
        if partial_count > labeled_count:
            diagnostics.add_overridable_error("all models", "unfilled", f"{message}, or accept the loss with --force.")
        else:
            diagnostics.add_finding("all models", "unfilled", f"{message}.", "warning")
