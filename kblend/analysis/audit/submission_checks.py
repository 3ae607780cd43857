"""Checks of each model's test predictions against its OOF predictions and against the other models."""

from collections.abc import Iterator

import numpy as np

from kblend.analysis.audit.context import MAX_DISCRETE_VALUE_COUNT, MIN_Z_SCORE, AuditContext, SplitSample
from kblend.analysis.correlation import compute_ks_distance
from kblend.data.findings import Finding
from kblend.utils.arrays import Array, standardize_rows

MIN_SHIFT_DISTANCE = 0.15
"""The KS distance between OOF and test predictions, beyond sampling noise, that is reported as a shift."""
LARGE_SHIFT_DISTANCE = 2 * MIN_SHIFT_DISTANCE
MAX_ISOLATED_DRIFT_DISTANCE = 0.7
"""The largest KS distance that data drift explains when another model has shifted much less."""
MAX_DRIFT_DISTANCE = 0.85
"""The largest KS distance that data drift explains at all."""
KS_ESTIMATE_QUANTILE_COUNT = 100
MAX_ESTIMATED_KS_DISTANCE = 0.1

MIN_OOF_CORRELATION = 0.3
"""Pairs of models with a lower OOF correlation are not used to check the pairing."""
MIN_CORRELATION_RATIO = 0.4
"""The lowest plausible ratio of test correlation to OOF correlation."""
INVERTED_CORRELATION_RATIO = -0.5
MIN_CORRELATION_DROP = 0.12
LARGE_CORRELATION_DROP = 0.45
"""Drops from OOF to test are differences of Fisher z-transformed correlations."""
MAX_SWAP_MISMATCH_RATIO = 0.25
MIN_MISMATCH_PER_MODEL = 0.3

MIN_MEAN_PROBABILITY_RATIO = 0.35

MIN_CONSENSUS_CORRELATION = 0.5
MIN_INVERTED_CORRELATION = 0.25
MAX_SHUFFLED_CORRELATION = 0.1
MAX_PERMUTED_CORRELATION_RATIO = 0.8


def _estimate_ks_distance(first: Array, second: Array) -> float:
    """Return the KS distance of two sorted samples: approximate if it is small, else exact."""
    estimate = compute_ks_distance(first[:: max(len(first) // KS_ESTIMATE_QUANTILE_COUNT, 1)], second)
    return compute_ks_distance(first, second) if estimate > MAX_ESTIMATED_KS_DISTANCE else estimate


def _is_rank_normalized(sample: SplitSample, model_name: str) -> bool:
    """Return whether the last output has exactly the mean (1/2) and variance (1/12) of ranks divided by their count."""
    values = sample.predictions.take(model_name)[-1]
    tolerance = 1.01 / len(values)
    return bool(abs(values.mean() - 0.5) < tolerance and abs(values.var() - 1 / 12) < tolerance / 4)


def check_distribution_shift(context: AuditContext) -> Iterator[Finding]:
    """Detect test predictions that are distributed unlike the OOF predictions. It is an error unless drift fits."""
    oof, test = context.oof, context.test
    if not (oof and test):
        return
    distances = np.array(
        [max(map(_estimate_ks_distance, *outputs)) for outputs in zip(oof.sorted_values, test.sorted_values)]
    )
    sampling_noise = 2 * np.sqrt(1 / oof.row_count + 1 / test.row_count)
    is_continuous = (oof.distinct_counts > MAX_DISCRETE_VALUE_COUNT) & (test.distinct_counts > 2)
    for index in np.flatnonzero((distances > MIN_SHIFT_DISTANCE + sampling_noise) & is_continuous).tolist():
        distance, name = distances[index], context.model_names[index]
        is_large = distance > LARGE_SHIFT_DISTANCE
        inverted_distance = compute_ks_distance(oof.sorted_values[index, -1], 1 - test.sorted_values[index, -1, ::-1])
        is_inverted = (
            context.task.has_binary_outputs and is_large and inverted_distance < min(sampling_noise, distance / 4)
        )
        is_ranked_in_one_split = is_large and _is_rank_normalized(oof, name) != _is_rank_normalized(test, name)
        excess_distance = distance - np.delete(distances, index).min(initial=1)
        is_isolated = distance > MAX_ISOLATED_DRIFT_DISTANCE and excess_distance > LARGE_SHIFT_DISTANCE
        is_invalid = is_inverted or is_ranked_in_one_split or is_isolated or distance > MAX_DRIFT_DISTANCE
        description = (
            f"has a distribution shift from OOF to test (KS distance {distance:.2f}; OOF median"
            f" {np.median(oof.values[index, -1]):.4g}, test median {np.median(test.values[index, -1]):.4g})"
        )
        if not (is_invalid and context.z_scores[index] > MIN_Z_SCORE):
            remedy = "Either the test data differ from the training data, or the two files were generated differently."
            yield context.build_finding(index, "shift", "warning", description, remedy)
        elif is_inverted:
            remedy = "The test predictions are inverted: save the probability of the same class in both files."
            yield context.build_finding(index, "inverted", "error", description, remedy)
        else:
            remedy = (
                "Save both files on the same scale, or convert one in a plan, for example"
                ' `oof = { file = "...", scale = "divided", divisor = 0.01 }` if the OOF is 100 times too small.'
            )
            yield context.build_finding(index, "shift", "error", description, remedy)


def check_pairing(context: AuditContext) -> Iterator[Finding]:
    """Detect a test file whose correlations with the other models differ from those of its OOF file."""
    oof, test = context.oof, context.test
    if not (oof and test) or len(context.model_names) < 2:
        return
    is_nonconstant = test.distinct_counts > 1
    min_correlation = max(MIN_OOF_CORRELATION, MIN_Z_SCORE / np.sqrt(test.row_count))
    is_reference = ~np.eye(len(is_nonconstant), dtype=bool) & (oof.correlations > min_correlation) & is_nonconstant
    mispaired_indices = []
    for index in np.flatnonzero(is_reference.any(axis=1) & is_nonconstant & ~test.has_hard_labels).tolist():
        oof_correlations = oof.correlations[index, is_reference[index]]
        test_correlations = test.correlations[index, is_reference[index]]
        median_ratio = np.sort(test_correlations / oof_correlations)[len(oof_correlations) // 2]
        if median_ratio >= MIN_CORRELATION_RATIO:
            continue
        mispaired_indices.append(index)
        if permutation := _describe_test_column_permutation(context, index):
            cause = f"has its columns in the wrong order ({permutation})"
        elif median_ratio < INVERTED_CORRELATION_RATIO:
            cause = "is inverted or has its class columns swapped"
        else:
            cause = "is shuffled or belongs to another model"
        description = (
            f"has a rank correlation with the other models of {np.median(oof_correlations):.2f} in its OOF predictions,"
            f" but {np.median(test_correlations):.2f} in its test predictions"
        )
        remedy = f"The test file probably {cause}: regenerate it."
        yield context.build_finding(index, "mispaired", "error", description, remedy)
    is_checkable = (test.distinct_counts > 2) & (oof.distinct_counts > 1)
    is_checkable[mispaired_indices] = False
    yield from _check_swapped_test_files(context, np.flatnonzero(is_checkable).tolist())


def _check_swapped_test_files(context: AuditContext, model_indices: list[int]) -> Iterator[Finding]:
    """Among `model_indices`, detect drops in correlation from OOF to test, and whether a file swap explains them.

    Only drops count: test predictions are usually averaged over folds, which can only increase their correlations.
    """
    assert context.oof and context.test
    model_count = len(model_indices)
    if model_count < 3:
        return
    oof_z, test_z = (
        np.arctanh(np.clip(sample.correlations[np.ix_(model_indices, model_indices)], -0.999, 0.999))
        for sample in (context.oof, context.test)
    )
    is_off_diagonal = ~np.eye(model_count, dtype=bool)
    changes = np.where(is_off_diagonal, test_z - oof_z, np.nan)
    if model_count > 3:
        common_change = min(np.nanmedian(changes), 0)
        drops = np.nanmean(np.maximum(common_change - changes, 0), axis=1)
    else:
        drops = np.nanmax(-changes, axis=1)
    for row in np.flatnonzero(drops > MIN_CORRELATION_DROP + 3 / np.sqrt(context.test.row_count)).tolist():
        # For each possible partner: the L1 distance between the OOF and test correlations of both models with all
        # remaining models, with the test files as given and with them swapped.
        is_remaining = is_off_diagonal & (np.arange(model_count) != row)
        mismatches = ((np.abs(test_z - oof_z) + np.abs(test_z[row] - oof_z[row])) * is_remaining).sum(axis=1)
        swapped_mismatches = ((np.abs(test_z[row] - oof_z) + np.abs(test_z - oof_z[row])) * is_remaining).sum(axis=1)
        partner = int(np.argmin((swapped_mismatches + 1e-9) / (mismatches + 1e-9)))
        is_large_mismatch = mismatches[partner] > MIN_MISMATCH_PER_MODEL * (model_count - 2)
        if is_large_mismatch and swapped_mismatches[partner] < MAX_SWAP_MISMATCH_RATIO * mismatches[partner]:
            description = (
                "has test predictions whose correlations with the other models match the OOF predictions of"
                f" {context.model_names[model_indices[partner]]}, and vice versa"
            )
            severity = "error" if model_count > 3 else "warning"
            remedy = "Their test files are probably swapped."
            yield context.build_finding(model_indices[row], "mispaired", severity, description, remedy)
        elif drops[row] > LARGE_CORRELATION_DROP:
            description = "is much less correlated with the other models in its test than in its OOF predictions"
            remedy = "Check that both files come from the same training run."
            yield context.build_finding(model_indices[row], "mispaired", "warning", description, remedy)


def _describe_test_column_permutation(context: AuditContext, index: int) -> str:
    """Describe how the model's test columns are permuted relative to the other models; "" if they are not."""
    test = context.test
    if not test or len(context.task.outputs) < 2:
        return ""
    consensus_ranks = standardize_rows(test.ranks.sum(axis=0) - test.ranks[index])
    return context.describe_column_permutation(test.ranks[index] @ consensus_ranks.T, test.row_count)


def check_scale_consistency(context: AuditContext) -> Iterator[Finding]:
    """Detect test predictions whose first output is on another scale than that of the median model."""
    test = context.test
    if not test or len(context.model_names) < 2:
        return
    if not context.task.is_classification:
        yield from _check_value_ranges(context, test)
    elif not context.oof:
        yield from _check_mean_probabilities(context, test)


def _check_mean_probabilities(context: AuditContext, test: SplitSample) -> Iterator[Finding]:
    means = test.sorted_values[:, 0].mean(axis=1)
    median = np.sort(means)[len(means) // 2]
    is_outlier = (means < MIN_MEAN_PROBABILITY_RATIO * median) | (MIN_MEAN_PROBABILITY_RATIO * means > median)
    for index in np.flatnonzero(is_outlier).tolist():
        description = f"has a mean of {means[index]:.3g}, and the median model has {median:.3g}"
        yield context.build_finding(index, "scale", "warning", description, "Check its scale, or average ranks.")


def _check_value_ranges(context: AuditContext, test: SplitSample) -> Iterator[Finding]:
    """Detect models whose range from the 5th to the 95th percentile is disjoint from the median model's."""
    percentile_indices = [test.row_count // 20, test.row_count // 2, -1 - test.row_count // 20]
    lows, medians, highs = test.sorted_values[:, 0, percentile_indices].T
    reference = np.argsort(medians)[len(medians) // 2]
    is_disjoint = (highs < lows[reference]) | (lows > highs[reference])
    has_range = highs > lows
    for index in np.flatnonzero(is_disjoint & has_range & has_range[reference]).tolist():
        description = (
            f"is on a different scale: its median test prediction is {medians[index]:,.6g}, and that of"
            f" {context.model_names[reference]} is {medians[reference]:,.6g}"
        )
        severity = "warning" if context.oof else "error"
        yield context.build_finding(index, "scale", severity, description, "Convert it to the same units.")


def check_mutual_correlation(context: AuditContext) -> Iterator[Finding]:
    """Without a target, detect test predictions that disagree with the others. Of two, the second is reported."""
    test, model_count = context.test, len(context.model_names)
    if not test or context.y_true is not None or model_count < 2:
        return
    off_diagonal = np.where(np.eye(model_count, dtype=bool), np.inf, test.correlations)
    median_correlations = np.sort(off_diagonal, axis=1)[:, (model_count - 1) // 2]
    has_consensus = median_correlations.max() > MIN_CONSENSUS_CORRELATION
    inversion_threshold = -max(MIN_INVERTED_CORRELATION, MIN_Z_SCORE / np.sqrt(test.row_count))
    is_pair = model_count == 2
    reference = context.model_names[0] if is_pair else "the other models"
    nonconstant_indices = np.flatnonzero(test.distinct_counts > 1).tolist()
    for index in nonconstant_indices[1:] if is_pair else nonconstant_indices:
        correlation = median_correlations[index]
        description = f"has a rank correlation of {correlation:.2f} with {reference}"
        may_be_permuted = is_pair or correlation < MAX_PERMUTED_CORRELATION_RATIO * median_correlations.max()
        if may_be_permuted and (permutation := _describe_test_column_permutation(context, index)):
            description = f"has a different column order than {reference}: {permutation}"
            remedy = "Name each column after its class."
            yield context.build_finding(index, "permuted_classes", "error", description, remedy)
        elif (has_consensus or is_pair) and correlation < inversion_threshold:
            remedy = "It is inverted or has its class columns swapped: regenerate it."
            yield context.build_finding(index, "inverted", "error", description, remedy)
        elif has_consensus and correlation < MAX_SHUFFLED_CORRELATION:
            description += ", which correlate with each other"
            remedy = "Its rows are probably shuffled: save them with their ids."
            yield context.build_finding(index, "shuffled", "warning", description, remedy)
