"""The expected gain from training more seeds of a model.

The seeds of a model are a common prediction plus independent noise, so the blend's loss with the mean of `k` seeds is
`limit + noise_loss / k`. The blend's weights are held fixed, which is exact to first order.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kblend.data.predictions import LazyPredictions, Predictions
from kblend.io.vocabulary import strip_score
from kblend.model_selection.scoring import compute_cv_score, get_smooth_metric
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import Array
from kblend.utils.codec import json_key

MAX_EVALUATED_SEEDS = 10
MAX_DEVIATION_RATIO = 2.0
"""Seeds are exchangeable, so their root-mean-square deviations from their mean are within this factor."""


@dataclass(frozen=True)
class SeedGains:
    metric: str = field(metadata=json_key("seed_metric"))
    """The blend's metric, or the task's smooth metric if that takes labels."""
    next_seed_gain: float = field(metadata=json_key("next_seed_gain"))
    unlimited_seed_gain: float = field(metadata=json_key("unlimited_seed_gain"))


def estimate_seed_gains(result: BlendResult, models: Sequence[str]) -> SeedGains | None:
    """Return the gains in the blend's score from more seeds like `models`; None if those are not seeds of one model."""
    context, out_of_fold, _ = result.get_validation("--contributions")
    view, metric = out_of_fold.view, get_smooth_metric(out_of_fold.view)
    if not (view.task.has_numeric_predictions and _are_seeds(context.predictions, models)):
        return None
    if metric is not view.metric and out_of_fold.blenders[0].has_rank_output():
        return None  # The smooth metric takes probabilities, not ranks.
    evaluated_models = models[:MAX_EVALUATED_SEEDS]
    mean_predictions, losses = np.zeros_like(out_of_fold.predictions), []
    for seed_model in evaluated_models:
        predictions = _predict_with_one_seed(result, models, seed_model)
        losses.append(metric.sign * compute_cv_score(view, predictions, metric))
        mean_predictions += predictions / len(evaluated_models)
    averaging_gain = float(np.mean(losses)) - metric.sign * compute_cv_score(view, mean_predictions, metric)
    noise_loss = max(averaging_gain, 0.0) / (1 - 1 / len(evaluated_models))
    seed_count = len(models)
    return SeedGains(metric.name, noise_loss / (seed_count * (seed_count + 1)), noise_loss / seed_count)


def _are_seeds(predictions: Predictions, models: Sequence[str]) -> bool:
    """Test that the names differ only in numbers, and that all predictions are about equally far from their mean."""
    if len(models) < 2 or len({re.sub(r"\d+", "", strip_score(name)) for name in models}) > 1:
        return False
    samples = np.array([predictions.get_sample(name).ravel() for name in models])
    deviations = np.sqrt(((samples - samples.mean(axis=0)) ** 2).mean(axis=1))
    return bool(deviations.max() <= MAX_DEVIATION_RATIO * deviations.min())


def _predict_with_one_seed(result: BlendResult, models: Sequence[str], seed_model: str) -> Array:
    """Return the blend's out-of-fold predictions when `seed_model` replaces each of `models`."""
    context, out_of_fold, _ = result.get_validation("--contributions")
    base = context.predictions
    replaced = LazyPredictions(
        base, base.names, lambda name, rows: base.take(seed_model if name in models else name, rows)
    )
    fold_predictions = [
        validation.with_predictions(replaced).predict(blender)
        for (_, validation), blender in zip(context.cv_splits, out_of_fold.blenders)
    ]
    return np.concatenate(fold_predictions, axis=1)
