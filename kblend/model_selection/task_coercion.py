"""Reinterpret a numeric target as soft labels or as classes when the metric requires it."""

from dataclasses import replace

import numpy as np

from kblend import metrics
from kblend.data.dataset import Dataset
from kblend.data.options import MetricChoice
from kblend.data.predictions import Predictions
from kblend.data.task import Task
from kblend.metrics.registry import MAX_LEVELS, get_input_kind
from kblend.utils.arrays import Array, has_fractions, to_one_hot
from kblend.utils.errors import UsageError

MAX_MEDIAN_MODELS = 9


def coerce_task(pool: Dataset, choice: MetricChoice | None) -> Dataset:
    """Return `pool` with the task and target that the metric `choice` implies. Raise `UsageError` if ambiguous."""
    oof, y_true = pool.require_labeled_oof()
    if pool.task.has_scale_output:
        return replace(pool, y_true=_add_scale_target(oof, y_true))
    if not pool.task.is_regression or (choice is not None and not metrics.is_built_in(choice)):
        return pool
    input_kind = get_input_kind(choice) if isinstance(choice, str) else None
    if input_kind == "probabilities" and y_true.min() >= 0 and y_true.max() <= 1:
        return replace(pool, task=Task.from_binary_targets(pool.task.outputs, target=pool.task.target))
    # Quadratic kappa keeps the regression task, and fits thresholds between the levels.
    may_take_classes = input_kind in (None, "labels", "top") and metrics.get_base_name(choice) != "qwk"
    if not may_take_classes or not _has_label_predictions(oof, y_true):
        return pool
    if pool.test and not pool.test.has_only_integers():
        raise UsageError(
            "The OOF predictions are integers but the test predictions are not, as when the folds' labels are averaged."
            " Pass --task multiclass for classes, or --metric rmse for regression.",
            kind="ambiguous_task",
        )
    if input_kind is None:
        raise UsageError(
            "The target and the predictions are integers, so the task could be classification or regression. Pass"
            " --metric accuracy or --metric rmse.",
            kind="ambiguous_task",
        )
    return _convert_to_multiclass(pool, y_true)


def _add_scale_target(oof: Predictions, y_true: Array) -> Array:
    """Return the target and, as the target of the scale output, sqrt(2) times the median model's absolute error.

    The standard deviation of a Laplace distribution is sqrt(2) times its mean absolute deviation.
    """
    y_median = np.median([oof.take(name)[0] for name in oof.names[:MAX_MEDIAN_MODELS]], axis=0)
    return np.array([y_true[0], np.sqrt(2) * np.abs(y_true[0] - y_median)])


def _has_label_predictions(oof: Predictions, y_true: Array) -> bool:
    """Test whether there is one target with few integer levels, and every model predicts only those levels."""
    if len(y_true) > 1 or has_fractions(y_true) or not oof.has_only_integers():
        return False
    levels = np.unique(y_true)
    return len(levels) <= MAX_LEVELS and all(np.isin(oof.get_sample(name), levels).all() for name in oof.names)


def _convert_to_multiclass(pool: Dataset, y_true: Array) -> Dataset:
    """One-hot encode the target and the predictions, and make the submission contain labels."""
    levels = np.unique(y_true)
    classes = tuple(f"{level:.0f}" for level in levels)

    def encode_split(split: Predictions | None) -> Predictions | None:
        if split is None:
            return None
        return Predictions(
            {name: list((split.take(name) == levels[:, None]).astype(np.float32)) for name in split.names}
        )

    template = pool.template
    if template:
        template = replace(template, layout=replace(template.layout, label_texts=list(classes), expects_labels=True))
    return replace(
        pool,
        task=Task.from_classes(classes, pool.task.target),
        y_true=to_one_hot(np.searchsorted(levels, y_true[0]), len(levels)),
        oof=encode_split(pool.oof),
        test=encode_split(pool.test),
        template=template,
    )
