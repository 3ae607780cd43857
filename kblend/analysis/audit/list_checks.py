"""Checks of predictions that are ranked lists of items."""

from collections.abc import Iterator

import numpy as np

from kblend.analysis.audit.context import MIN_ROW_COUNT, QUICK_SAMPLE_SIZE
from kblend.analysis.correlation import compute_overlap_matrix
from kblend.data.dataset import Dataset
from kblend.data.findings import Finding
from kblend.data.predictions import Predictions
from kblend.utils.arrays import Array

TARGET_SAMPLE_SIZE = 100 * QUICK_SAMPLE_SIZE
MIN_OOF_OVERLAP = 0.15
"""A model with less OOF overlap with every other model is not checked for mispairing."""
MIN_OVERLAP_RATIO = 0.3
"""The lowest plausible ratio of test overlap to OOF overlap, relative to the median ratio."""


def check_lists(pool: Dataset) -> Iterator[Finding]:
    oof, test = (split and split.sample_rows(QUICK_SAMPLE_SIZE) for split in (pool.oof, pool.test))
    if oof:
        yield from _check_item_vocabulary(oof, "OOF", pool.y_true)
    if test:
        yield from _check_item_vocabulary(test, "test", None)
    if oof and test and len(pool.models) > 2 and test.row_count >= MIN_ROW_COUNT:
        yield from _check_pairing(oof, test)


def _check_item_vocabulary(predictions: Predictions, split_name: str, y_true: Array | None) -> Iterator[Finding]:
    """Detect a model with no item in common with `y_true` or, if that is None, with the other models."""
    if predictions.row_count < MIN_ROW_COUNT:
        return
    items = {name: np.unique(predictions.take(name)[predictions.take(name) >= 0]) for name in predictions.names}
    for name in predictions.names:
        if y_true is None:
            reference_items = [codes for other_name, codes in items.items() if other_name != name]
        else:
            reference_items = [np.unique(y_true[:, :TARGET_SAMPLE_SIZE])]
        if reference_items and not np.isin(items[name], np.concatenate(reference_items)).any():
            message = (
                f"The {split_name} lists of {name} have no item in common with the"
                f" {'other files' if y_true is None else 'labels'}. Format the items identically, including any"
                " leading zeros."
            )
            yield Finding(name, "items", "error", message, is_blocking=True)


def _check_pairing(oof: Predictions, test: Predictions) -> Iterator[Finding]:
    """Detect a model whose overlap with its nearest model is much lower on the test split than on the OOF split."""
    oof_overlaps, test_overlaps = _compute_max_overlaps(oof), _compute_max_overlaps(test)
    median_ratio = np.median(test_overlaps / (oof_overlaps + 1e-9))
    for name, oof_overlap, test_overlap in zip(oof.names, oof_overlaps, test_overlaps):
        if oof_overlap > MIN_OOF_OVERLAP and test_overlap < MIN_OVERLAP_RATIO * oof_overlap * median_ratio:
            message = (
                f"{name} overlaps with another model by {oof_overlap:.0%} in its OOF predictions, but by"
                f" {test_overlap:.0%} in its test predictions. The test file is probably shuffled: regenerate it."
            )
            yield Finding(name, "mispaired", "error", message, is_blocking=True)


def _compute_max_overlaps(predictions: Predictions) -> Array:
    """Return each model's largest overlap with another model."""
    overlaps = compute_overlap_matrix(predictions)
    return (overlaps - np.eye(len(overlaps))).max(axis=1)
