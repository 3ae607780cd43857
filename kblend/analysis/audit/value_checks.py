"""Checks for duplicate models, constant predictions, outliers and hard labels."""

from collections.abc import Iterator

import numpy as np

from kblend.analysis.audit.context import MIN_ROW_COUNT, MIN_Z_SCORE, AuditContext, SplitSample
from kblend.data.findings import Finding
from kblend.utils.arrays import Array

DUPLICATE_KEY_ROW_COUNT = 500
NEAR_DUPLICATE_CORRELATION = 0.9995
"""A rank correlation that two seeds of one model do not reach."""
MIN_ROWS_FOR_CONSTANT_CHECK = 6
OUTLIER_WARNING_DISTANCE = 1.5
"""Outlier distances are measured from the expected range, in multiples of its width."""
OUTLIER_ERROR_DISTANCES = {"OOF": 10.0, "test": 3.0}
"""The limit is stricter on the test split: a fit can compensate for OOF outliers, but not for test outliers."""
UNLABELED_OUTLIER_ERROR_DISTANCE = 100.0
"""The limit without a target, which would show the possible range."""
EXTREME_OUTLIER_DISTANCE = 1e5
"""The limit when the range cannot be estimated reliably."""
MAX_OUTLIER_FRACTION = 0.1
"""A larger fraction of out-of-range values indicates a different scale."""
MAX_AVERAGED_VOTE_VALUE_COUNT = 30
"""Hard labels averaged over folds take at most this many distinct values."""


def check_duplicates(context: AuditContext) -> Iterator[Finding]:
    """Detect identical models and, in a thorough audit, nearly identical ones. The later model is reported."""
    names = context.model_names
    splits_by_duplicate_pair: dict[tuple[int, int], list[str]] = {}
    for sample in context.samples:
        first_index_by_key: dict[bytes, int] = {}
        for index, name in enumerate(names):
            key = sample.values[index, :, :DUPLICATE_KEY_ROW_COUNT].tobytes()
            original = first_index_by_key.setdefault(key, index)
            predictions = sample.predictions
            if original != index and np.array_equal(predictions.take(name), predictions.take(names[original])):
                splits_by_duplicate_pair.setdefault((index, original), []).append(sample.split_name)
    for (index, original), split_names in splits_by_duplicate_pair.items():
        description = f"is identical to {names[original]} in its {' and '.join(split_names)} predictions"
        remedy = (
            "Keep one of them."
            if len(split_names) == len(context.samples)
            else "The other split differs, so one file may have been copied by mistake."
        )
        yield context.build_finding(index, "duplicate", "warning", description, remedy)

    if not context.thorough or context.samples[0].row_count < MIN_ROW_COUNT or context.task.has_label_predictions:
        return
    duplicate_indices = {index for index, _ in splits_by_duplicate_pair}
    correlations = np.tril(context.samples[0].correlations, -1)
    for index, nearest in enumerate(correlations.argmax(axis=1).tolist()):
        correlation = correlations[index, nearest]
        if correlation > NEAR_DUPLICATE_CORRELATION and index not in duplicate_indices:
            description = f"is a near-duplicate of {names[nearest]} (rank correlation {correlation:.6f})"
            yield context.build_finding(index, "near_duplicate", "warning", description, "Keep the better one.")


def check_constants(context: AuditContext) -> Iterator[Finding]:
    """Detect constant predictions. It is an error if only the test predictions are constant."""
    for index, name in enumerate(context.model_names):
        constant_samples = [
            sample
            for sample in context.samples
            if sample.distinct_counts[index] == 1
            and sample.row_count >= MIN_ROWS_FOR_CONSTANT_CHECK
            and not np.ptp(sample.predictions.get_bounds(name), axis=0).any()
        ]
        if not constant_samples:
            continue
        split_names = " and ".join(sample.split_name for sample in constant_samples)
        description = (
            f"has the constant value {constant_samples[0].values[index, 0, 0]:.6g} in its {split_names} predictions"
        )
        if constant_samples == [context.test] and _is_expected_to_vary(context, index):
            reference = "Its OOF predictions" if context.oof else "The other models"
            remedy = f"{reference} vary, so the test file is invalid: regenerate it."
            yield context.build_finding(index, "constant", "error", description, remedy)
        else:
            yield context.build_finding(index, "constant", "warning", description, "It cannot improve a blend.")


def _is_expected_to_vary(context: AuditContext, index: int) -> bool:
    """Return whether the model's OOF predictions are informative or, without any, at least half the models vary."""
    sample = context.samples[0]
    if sample.row_count < MIN_ROW_COUNT:
        return False
    if context.oof:
        return bool(context.z_scores[index] > MIN_Z_SCORE)
    return bool(2 * np.count_nonzero(sample.distinct_counts > 2) >= len(context.model_names))


def _estimate_expected_range(context: AuditContext, sample: SplitSample, bounds: Array) -> tuple[Array, Array]:
    """Return the lower and upper limit of each output: the range of a typical model, extended to cover the target.

    `bounds` has each model's minimum and maximum, as `(models, 2, outputs)`.
    """
    if context.task.is_classification:
        return np.zeros(bounds.shape[2]), np.ones(bounds.shape[2])
    low = np.quantile(bounds[:, 0], 0.6, axis=0, method="nearest")
    high = np.quantile(bounds[:, 1], 0.4, axis=0, method="nearest")
    # Most models may have outliers, so the range is capped relative to the 2nd and 98th percentiles.
    percentile_indices = [sample.row_count // 50, -1 - sample.row_count // 50]
    percentiles = np.median(sample.sorted_values[:, :, percentile_indices], axis=0).T
    margin = EXTREME_OUTLIER_DISTANCE * (percentiles[1] - percentiles[0] + np.abs(percentiles).max(axis=0) + 100)
    low, high = np.maximum(low, percentiles[0] - margin), np.minimum(high, percentiles[1] + margin)
    if (y_true := context.pool.y_true) is None:
        return low, high
    return np.minimum(low, y_true.min(axis=1)), np.maximum(high, y_true.max(axis=1))


def _get_outlier_thresholds(context: AuditContext, sample: SplitSample) -> tuple[float, float]:
    """Return the outlier distances above which a warning and an error are reported."""
    if context.task.is_classification:
        return 0.0, 0.0
    if sample.row_count < MIN_ROW_COUNT:
        return EXTREME_OUTLIER_DISTANCE, EXTREME_OUTLIER_DISTANCE
    if context.pool.y_true is None:
        return OUTLIER_WARNING_DISTANCE, UNLABELED_OUTLIER_ERROR_DISTANCE
    return OUTLIER_WARNING_DISTANCE, OUTLIER_ERROR_DISTANCES[sample.split_name]


def check_outliers(context: AuditContext) -> Iterator[Finding]:
    """Detect values far outside the expected range, and report each model's most extreme one in each split."""
    for sample in context.samples:
        bounds = np.array([sample.predictions.get_bounds(name) for name in context.model_names])
        lows, highs = _estimate_expected_range(context, sample, bounds)
        warning_distance, error_distance = _get_outlier_thresholds(context, sample)
        widths = np.where(highs > lows, highs - lows, np.abs(bounds).max(axis=(0, 1)) + 1)
        distances = np.array([lows - bounds[:, 0], bounds[:, 1] - highs]) / widths  # (below or above, models, outputs)
        for index in np.flatnonzero(distances.max(axis=(0, 2)) > warning_distance).tolist():
            is_above, output = np.unravel_index(distances[:, index].argmax(), (2, len(widths)))
            values = sample.predictions.take(context.model_names[index])[output]
            low, high, width = lows[output], highs[output], widths[output]
            is_error = distances[:, index].max() > error_distance
            if not is_error and not low - width <= np.median(values) <= high + width:
                continue  # The scale checks report a model that is shifted as a whole.
            row = int(values.argmax() if is_above else values.argmin())
            location = sample.row_set.describe_row(row) if sample.row_set else row
            description = (
                f"has the {sample.split_name} value {values[row]:,.7g} at {location}, outside the expected range of"
                f" {low:,.6g} to {high:,.6g}"
            )
            remedy = (
                "Correct the outliers, or pass --clip."
                if np.mean((values < low) | (values > high)) < MAX_OUTLIER_FRACTION
                else "Many values are out of range, so check its scale."
            )
            yield context.build_finding(index, "exploded", "error" if is_error else "warning", description, remedy)


def check_hard_labels(context: AuditContext) -> Iterator[Finding]:
    """Detect 0/1 predictions where the model's other split, or the other models, have probabilities."""
    if not context.task.is_classification:
        return
    oof, test = context.oof, context.test
    if oof and test:
        is_hard_in_test_only = test.has_hard_labels & (oof.distinct_counts > 2)
        is_hard_in_oof_only = oof.has_hard_labels & (test.distinct_counts > MAX_AVERAGED_VOTE_VALUE_COUNT)
        for index in np.flatnonzero(is_hard_in_test_only | is_hard_in_oof_only).tolist():
            hard_split, soft_split = ("test", "OOF") if test.has_hard_labels[index] else ("OOF", "test")
            description = f"has hard labels in its {hard_split} file and probabilities in its {soft_split} file"
            remedy = (
                "Save probabilities in both files, or run `kblend avg --method vote` with these options for a"
                " cross-validated vote."
            )
            yield context.build_finding(index, "hard_labels", "error", description, remedy)
    elif not context.samples[0].has_hard_labels.all():
        for index in np.flatnonzero(context.samples[0].has_hard_labels).tolist():
            description = "contains hard labels, while other models contain probabilities"
            yield context.build_finding(index, "hard_labels", "warning", description, "Probabilities blend better.")
