"""The ROC curves, the threshold curve and the confusion matrix of out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np

from kblend.metrics.confusion import compute_confusion_matrix
from kblend.model_selection.cross_validation import CrossValidationResult
from kblend.utils.arrays import Array, find_run_starts

MAX_ROC_POINTS = 300
THRESHOLD_COUNT = 60
MAX_CONFUSION_CLASSES = 30


@dataclass(frozen=True)
class RocCurve:
    name: str
    auc: float
    """Of all folds together, so it may differ slightly from `cv_score`."""
    false_positive_rates: Array
    true_positive_rates: Array


def compute_roc_curve(name: str, out_of_fold: CrossValidationResult, output: int) -> RocCurve | None:
    """Return the curve of the class or label at index `output` against the rest; None if its target is constant."""
    view, scores = out_of_fold.view, out_of_fold.predictions[output]
    order = np.argsort(-scores)
    y_true, weights = view.y_true[output, order], 1 if view.sample_weight is None else view.sample_weight[order]
    cuts = np.append(find_run_starts(scores[order]), len(order))
    false_positives, true_positives = (np.append(0, np.cumsum(y * weights))[cuts] for y in (1 - y_true, y_true))
    if not (false_positives[-1] and true_positives[-1]):
        return None
    x, y = false_positives / false_positives[-1], true_positives / true_positives[-1]
    kept = np.unique(np.searchsorted(x + y, np.linspace(0, 2, MAX_ROC_POINTS)))
    return RocCurve(name, float(np.trapezoid(y, x)), x[kept], y[kept])


@dataclass(frozen=True)
class ThresholdCurve:
    metric: str
    thresholds: Array
    scores: Array


def compute_threshold_curve(out_of_fold: CrossValidationResult) -> ThresholdCurve:
    """Score a binary task's label metric with one threshold for all folds, at quantiles of the predictions."""
    view, predictions = out_of_fold.view, out_of_fold.predictions
    # A rare positive class has its best threshold above almost all other rows.
    subsets = (predictions, predictions[view.y_true > 0.5])
    levels = np.linspace(0.01, 0.99, THRESHOLD_COUNT // 2)
    thresholds = np.unique([np.quantile(subset, levels) for subset in subsets if subset.size])
    scores = [view.metric(view.target, (predictions > threshold).astype(np.intp)) for threshold in thresholds]
    return ThresholdCurve(view.metric.name, thresholds, np.array(scores))


@dataclass(frozen=True)
class ConfusionMatrix:
    labels: list[str]
    counts: Array
    """Unweighted, by true class and then predicted class."""


def list_confusion_labels(out_of_fold: CrossValidationResult) -> list[str]:
    """Return the classes of the confusion matrix; none unless each row gets one of a few classes."""
    task, metric = out_of_fold.view.task, out_of_fold.view.metric
    if task.is_multiclass or (task.is_binary and out_of_fold.has_decision):
        labels = list(task.classes)
    elif task.is_single_target_regression and out_of_fold.has_decision:
        labels = [f"{level:g}" for level in metric.levels]
    else:
        labels = []
    return labels if len(labels) <= MAX_CONFUSION_CLASSES else []


def count_confusions(out_of_fold: CrossValidationResult) -> ConfusionMatrix:
    """Count the labels that each fold's decision gives or, without a decision, the most probable classes."""
    view, labels = out_of_fold.view, list_confusion_labels(out_of_fold)
    predicted_codes = out_of_fold.metric_input
    if not out_of_fold.has_decision:
        predicted_codes = view.task.predict_class_codes(out_of_fold.predictions)
    true_codes = view.metric.to_class_codes(view.y_true)
    return ConfusionMatrix(labels, compute_confusion_matrix(true_codes, predicted_codes, None, len(labels))[0])
