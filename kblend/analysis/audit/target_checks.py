"""Checks of the OOF predictions against the target."""

from collections.abc import Iterator

import numpy as np

from kblend.analysis.audit.context import MAX_DISCRETE_VALUE_COUNT, MIN_Z_SCORE, AuditContext
from kblend.analysis.audit.in_sample import check_in_sample_predictions
from kblend.analysis.correlation import compute_ks_distance
from kblend.data.findings import Finding
from kblend.metrics.formulas import compute_auc
from kblend.utils.arrays import Array, standardize_rows

CHANCE_Z_SCORE = 2.5
"""The z-score that one uninformative model can reach by chance."""
BEST_OF_MANY_CHANCE_Z_SCORE = 3.5
MAX_BASELINE_CORRELATION = 0.3
MIN_TEST_CORRELATION_INCREASE = 0.4
"""A model whose correlation with an informative model rises this much from OOF to test has shuffled OOF rows."""
MIN_ROWS_FOR_ALIGNMENT_CHECK = 200
MIN_CLASS_LABEL_STD = 0.1
MIN_CONSENSUS_CORRELATION = 0.5
MAX_AVERAGED_MODELS = 12

MAX_MEAN_OFFSET = 3
"""The largest plausible distance between the mean prediction and the mean target, in target standard deviations."""

MIN_ROWS_FOR_LEAKAGE_CHECK = 100
MIN_MINORITY_COUNT = 15
MAX_LEAKAGE_CANDIDATES = 4
LEAKAGE_ERROR_RATIO = 8
"""Without leakage, a model's error is almost never this many times smaller than the next model's."""
NEAR_PERFECT_ERROR = 0.02
PERFECT_ERROR = 3e-4
"""These errors are 1 - AUC for classification, and 1 - Pearson correlation otherwise."""
MIN_LEAKAGE_SHIFT = 0.15
"""Leakage is absent from test predictions, so their distribution or correlations shift by at least this much."""


def check_target_correlation(context: AuditContext) -> Iterator[Finding]:
    """Detect permuted class columns, inverted predictions and shuffled rows."""
    if context.y_true is None or not context.oof:
        return
    oof = context.oof
    for index, z_score in enumerate(context.z_scores):
        correlation = z_score / np.sqrt(oof.row_count)
        # A baseline that predicts each fold's training mean is negatively correlated with the target, and harmless.
        is_discrete = oof.distinct_counts[index] <= MAX_DISCRETE_VALUE_COUNT and not oof.has_hard_labels[index]
        if is_discrete and abs(correlation) < MAX_BASELINE_CORRELATION:
            continue
        if permutation := context.describe_column_permutation(context.target_correlations[index], oof.row_count):
            description = f"has its columns in the wrong order: {permutation}"
            remedy = "Name each column after its class, or reorder its `columns` in a plan (`kblend plan -o`)."
            yield context.build_finding(index, "permuted_classes", "error", description, remedy)
        elif z_score < -MIN_Z_SCORE:
            description = f"is inverted: its rank correlation with the labels is {correlation:.2f}"
            remedy = (
                "Save the other class's probability; if all models are inverted, pass --positive."
                if context.task.is_classification
                else "Check its sign. For survival risk scores, where higher means an earlier event, pass --event."
            )
            yield context.build_finding(index, "inverted", "error", description, remedy)
        elif z_score < CHANCE_Z_SCORE:
            yield from _check_shuffled_model(context, index, correlation)
    yield from _check_target_alignment(context)


def _check_shuffled_model(context: AuditContext, index: int, correlation: float) -> Iterator[Finding]:
    """Report a model at chance level: as an error if its test predictions are informative. It never blocks a run."""
    assert context.oof
    description = f"is no better than chance (rank correlation {correlation:.3f} with the labels)"
    remedy = "Its OOF rows are probably shuffled: save them with their ids."
    if context.test:
        increases = (context.test.correlations - context.oof.correlations)[index, context.z_scores > MIN_Z_SCORE]
        if increases.max(initial=0) > MIN_TEST_CORRELATION_INCREASE:
            description += ", although its test predictions correlate with the other models"
            yield context.build_finding(index, "shuffled", "error", description, remedy, can_block=False)
            return
    if context.thorough:
        yield context.build_finding(index, "shuffled", "warning", description, remedy)


def _check_target_alignment(context: AuditContext) -> Iterator[Finding]:
    """Report a target that no model predicts, which suggests a wrong column or row order."""
    assert context.oof and context.y_true is not None
    target_varies = context.y_true.std(axis=1).min() > (MIN_CLASS_LABEL_STD if context.task.is_classification else 0)
    is_at_chance = context.z_scores.max() < BEST_OF_MANY_CHANCE_Z_SCORE
    if not (is_at_chance and context.oof.row_count >= MIN_ROWS_FOR_ALIGNMENT_CHECK and target_varies):
        return
    # Correlated models have learned a signal, and without ids nothing else verifies the row order of the target.
    pair_correlations = context.oof.correlations[np.triu_indices(len(context.model_names), 1)]
    has_consensus = len(pair_correlations) > 0 and np.median(pair_correlations) > MIN_CONSENSUS_CORRELATION
    message = "No model is significantly better than chance. Check the target column and the row order of the labels."
    if has_consensus and context.pool.is_aligned_by_position and _is_mean_at_chance_on_all_rows(context):
        yield Finding("all models", "shuffled", "error", message, is_blocking=True)
    elif not context.thorough:
        yield Finding("all models", "shuffled", "warning", message)


def _is_mean_at_chance_on_all_rows(context: AuditContext) -> bool:
    predictions, y_true = context.pool.require_labeled_oof()
    total = sum(predictions.take(name)[-1] for name in predictions.names[:MAX_AVERAGED_MODELS])
    correlation = standardize_rows(np.asarray(total)) @ standardize_rows(y_true[-1])
    return bool(correlation * np.sqrt(predictions.row_count) < CHANCE_Z_SCORE)


def check_target_scale(context: AuditContext) -> Iterator[Finding]:
    """Detect regression predictions that are all in other units than the target."""
    if context.y_true is None or not context.oof or context.task.is_classification:
        return
    y_true, sorted_values = context.y_true, context.oof.sorted_values
    trim_count = context.oof.row_count // 30
    low, high = np.sort(y_true)[:, [trim_count, -1 - trim_count]].T
    has_distant_mean = np.abs(sorted_values.mean(axis=2) - y_true.mean(axis=1)) > MAX_MEAN_OFFSET * y_true.std(axis=1)
    is_disjoint = ((sorted_values[..., -1 - trim_count] < low) | (sorted_values[..., trim_count] > high)) & (high > low)
    medians = (
        f"The median prediction is {np.median(sorted_values):,.6g} and the median label is {np.median(y_true):,.6g}"
    )
    # When several outputs describe one target, extreme quantiles lie outside its range by design.
    reduce_outputs = np.all if context.task.is_distributional else np.any
    if reduce_outputs(has_distant_mean | is_disjoint, axis=1).all():
        message = (
            f"{medians}. Select the correct column with --target, or convert them to the same units."
            " If only their order matters, pass a rank metric such as --metric spearman; if a custom metric expects"
            " other units, such as positions, pass --force."
        )
        yield Finding("all models", "scale", "error", message, is_blocking=True)


def check_target_leakage(context: AuditContext) -> list[Finding]:
    """Detect OOF predictions that contain the target. Each model gets only its most severe finding."""
    findings = [*_check_implausible_scores(context), *check_in_sample_predictions(context)]
    findings_by_model: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: not finding.is_blocking):
        findings_by_model.setdefault(finding.model, finding)
    return list(findings_by_model.values())


def _check_implausible_scores(context: AuditContext) -> Iterator[Finding]:
    """Detect a model that equals the target, or whose error is implausibly far below that of the other models."""
    if context.y_true is None or not context.oof or context.oof.row_count < MIN_ROWS_FOR_LEAKAGE_CHECK:
        return
    y_true, model_count, is_classification = context.y_true, len(context.model_names), context.task.is_classification
    if is_classification and np.minimum(y_true.sum(axis=1), (1 - y_true).sum(axis=1)).sum() < MIN_MINORITY_COUNT:
        return
    ranking = np.argsort(-context.z_scores, kind="stable").tolist()
    candidates, median_model = ranking[:MAX_LEAKAGE_CANDIDATES], ranking[model_count // 2]
    errors = np.array(
        [_compute_error(context.oof.values[index], y_true, is_classification) for index in (*candidates, median_model)]
    )
    for index, error in zip(candidates, errors):
        error_limit = LEAKAGE_ERROR_RATIO * error + 1e-9
        next_error = min(errors[errors > error_limit], default=None)
        equals_target = np.allclose(context.oof.values[index], y_true, atol=1e-9 * y_true.std())
        if equals_target and (next_error is not None or model_count == 1):
            remedy = "It is the target, not a prediction."
            yield context.build_finding(index, "labels_as_model", "error", "is identical to the labels", remedy)
        elif (
            next_error is not None
            and error < NEAR_PERFECT_ERROR
            and next_error > NEAR_PERFECT_ERROR / 4
            and (errors <= error_limit).sum() <= max(1, model_count // 2)
        ):
            is_perfect = error < PERFECT_ERROR and next_error > NEAR_PERFECT_ERROR
            severity = "error" if is_perfect or _has_leakage_shift(context, index) else "warning"
            description = (
                f"has suspected target leakage: its {'AUC' if is_classification else 'correlation'} is {1 - error:.5f},"
                f" and the next model's is {1 - next_error:.5f}"
            )
            remedy = "Check that its OOF predictions are not in-sample, and that no feature contains the target."
            yield context.build_finding(index, "too_good", severity, description, remedy)


def _compute_error(y_pred: Array, y_true: Array, is_classification: bool) -> float:
    """Return 1 - AUC or 1 - Pearson correlation, averaged over the outputs of `(outputs, rows)` arrays."""
    if is_classification:
        labels = (y_true > 0.5).astype(float)
        return float(1 - np.nanmean([compute_auc(*columns, None) for columns in zip(labels, y_pred)]))
    return float(1 - np.mean((standardize_rows(y_pred) * standardize_rows(y_true)).sum(axis=1)))


def _has_leakage_shift(context: AuditContext, index: int) -> bool:
    """Return whether, from OOF to test, the model shifts more than the others or becomes more correlated with them."""
    oof, test = context.oof, context.test
    if not (oof and test):
        return False
    distances = np.array(list(map(compute_ks_distance, oof.sorted_values[:, -1], test.sorted_values[:, -1])))
    excess_distance = distances[index] - np.median(np.delete(distances, index))
    correlation_increases = np.delete(test.correlations[index] - oof.correlations[index], index)
    return bool(excess_distance > MIN_LEAKAGE_SHIFT or np.median(correlation_increases) > MIN_LEAKAGE_SHIFT)
