"""Checks of new predictions against the statistics that a recipe recorded at fit time."""

from kblend.analysis.audit.submission_checks import MAX_DRIFT_DISTANCE, MIN_CORRELATION_RATIO, MIN_OOF_CORRELATION
from kblend.analysis.monitoring import compute_drift
from kblend.data.findings import Finding
from kblend.data.predictions import Predictions
from kblend.pipeline.recipe_builder import compute_rank_correlations
from kblend.recipes.schema import ModelStatistics, Recipe

MIN_NEW_ROW_COUNT = 100
"""A smaller batch can differ from the training distribution for legitimate reasons."""
WARNING_KS_DISTANCE = 0.5
ERROR_KS_DISTANCE = (1 + MAX_DRIFT_DISTANCE) / 2
MIN_RECORDED_CORRELATION = 2 * MIN_OOF_CORRELATION


def check_against_recipe(recipe: Recipe, predictions: Predictions) -> list[Finding]:
    """Detect models whose distribution, or rank correlation with the other models, has changed since the fit."""
    if predictions.row_count < MIN_NEW_ROW_COUNT or not recipe.model.task.has_numeric_predictions:
        return []
    findings = []
    correlations = compute_rank_correlations(predictions, predictions.names)
    for name in predictions.names:
        recorded = recipe.provenance.model_statistics.get(name, ModelStatistics())
        if recorded.quantiles and not recipe.model.fitted_blender.has_rank_output():
            distance = compute_drift(predictions.get_sample(name), recorded.quantiles)
            if distance > WARNING_KS_DISTANCE:
                message = (
                    f"The predictions of {name} have shifted since the fit (KS distance {distance:.2f})."
                    " Check their scale."
                )
                is_error = distance > ERROR_KS_DISTANCE
                findings.append(
                    Finding(name, "shift", "error" if is_error else "warning", message, is_blocking=is_error)
                )
        expected, actual = recorded.rank_correlation, correlations.get(name, 1)
        if expected and expected > MIN_RECORDED_CORRELATION and actual < MIN_CORRELATION_RATIO * expected:
            message = (
                f"{name} has a rank correlation of {actual:.2f} with the other models, down from {expected:.2f} at fit"
                " time. It is probably shuffled, inverted or constant: regenerate it."
            )
            findings.append(Finding(name, "mispaired", "error", message, is_blocking=True))
    return findings
