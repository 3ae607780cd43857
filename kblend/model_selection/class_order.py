"""Check that text labels are in their ordinal order, which an ordinal metric depends on."""

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.predictions import SAMPLE_ROWS
from kblend.metrics import Metric
from kblend.metrics.confusion import compute_confusion_matrix, compute_quadratic_kappa
from kblend.utils.arrays import Array, find_top_class, get_sample_indices
from kblend.utils.errors import DataError, format_list

MIN_KAPPA_GAIN = 0.1
"""The difference between two equally plausible class orders is far smaller."""
MIN_Z_SCORE = 3


def validate_class_order(pool: Dataset, metric: Metric) -> None:
    """Raise `DataError` if another order of the alphabetically sorted classes has a clearly higher quadratic kappa."""
    classes = pool.task.classes
    has_text_labels = all(any(map(str.isalpha, label)) for label in classes)
    if not (metric.is_ordinal and pool.task.is_multiclass and has_text_labels):
        return
    oof, y_true = pool.require_labeled_oof()
    y_true = y_true[:, get_sample_indices(oof.row_count, SAMPLE_ROWS)]
    y_pred = np.mean([oof.get_sample(name) for name in oof.names], axis=0)
    order = _infer_class_order(y_true, y_pred)
    counts = compute_confusion_matrix(find_top_class(y_true)[None], find_top_class(y_pred)[None], None, len(classes))
    current_kappa = compute_quadratic_kappa(counts, metric.levels)
    reordered_kappa = compute_quadratic_kappa(counts, np.argsort(order).astype(float))
    if reordered_kappa - current_kappa > MIN_KAPPA_GAIN + MIN_Z_SCORE / np.sqrt(y_true.shape[1]):
        raise DataError(
            f"{metric.name} would order the classes as {format_list(classes, 20)}, but the predictions order them as"
            f" {format_list((classes[index] for index in order), 20)}, or the reverse. Encode the classes as numbers.",
            kind="class_order",
        )


def _infer_class_order(y_true: Array, y_pred: Array) -> Array:
    """Sort the classes by the Fiedler vector of the soft confusion matrix: adjacent classes are confused most often."""
    affinity = y_true @ y_pred.T + 1e-9
    affinity = affinity + affinity.T
    scale = affinity.sum(axis=0) ** -0.5
    eigenvectors = np.linalg.eigh(affinity * np.outer(scale, scale))[1]
    return np.argsort(eigenvectors[:, -2] * scale)
