"""`--mix`: adds submissions that have no OOF predictions, at fixed weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kblend.blenders.mixture import mix_with_fixed_weights
from kblend.data.predictions import Predictions
from kblend.io.formats import split_file_name
from kblend.loading import read_additional_model
from kblend.pipeline.options import ExternalSubmission
from kblend.pipeline.result import BlendResult
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError, UsageError, format_list

MAX_RANK_DEVIATION = 0.2
"""A random uniform sample has a greater Kolmogorov-Smirnov statistic, except once in a trillion."""


def mix_external_submissions(result: BlendResult, submissions: Sequence[ExternalSubmission]) -> BlendResult:
    """Return `result` with the submissions added to its test predictions and to its model. Its scores do not change."""
    pool, submissions_by_name = result.pool, _assign_names(submissions)
    weights = {name: submission.weight for name, submission in submissions_by_name.items()}
    if not pool.test or not pool.task.has_numeric_predictions:
        raise UsageError("--mix needs numeric test predictions to mix into. Pass them with --sub.", "mix")
    if min(weights.values(), default=0) <= 0 or sum(weights.values()) >= 1:
        raise UsageError(
            "--mix weights must be above 0 and sum to less than 1, as in --mix public.csv=0.2;"
            f" got {format_list(weights.values())}.",
            "invalid_weights",
        )
    columns, origins = dict(pool.test.columns), dict(pool.origins["sub"])
    transforms, input_paths = dict(pool.transforms), pool.input_paths
    for name, weight in weights.items():
        if name in columns:
            raise UsageError(f"{name} is already in the pool. To fix its weight, pass --pin {name}={weight:g}.", "mix")
        values, loaded = read_additional_model(pool, submissions_by_name[name].source, name, "sub")
        transforms |= loaded.transforms
        if log_transform := pool.find_log_transform(pool.test, values):
            transforms[name], values = log_transform, np.array(log_transform(list(values), False))
        _validate_not_ranks(name, values[0], result)
        columns[name] = list(values)
        origins[name] = loaded.origins["sub"][loaded.models[0]]
        input_paths = (*input_paths, *loaded.input_paths)
        result.notes.log_warning(
            f"{name} is mixed in at {weight:.0%} without OOF predictions. That weight is unvalidated: the scores are"
            " those of the blend without it."
        )
    pool = replace(
        pool,
        test=Predictions(columns),
        origins={**pool.origins, "sub": origins},
        transforms=transforms,
        input_paths=input_paths,
    )
    mixture = mix_with_fixed_weights(result.model.fitted_blender, weights, pool.task)
    return replace(result, pool=pool, model=replace(result.model, fitted_blender=mixture, external_weights=weights))


def _validate_not_ranks(name: str, values: Array, result: BlendResult) -> None:
    """Ranks in [0, 1] look like probabilities, and would miscalibrate a blend whose values count."""
    pool, metric = result.pool, result.context.metric if result.context else None
    if not pool.test or not metric or metric.is_rank_based or result.model.fitted_blender.has_rank_output():
        return
    if _is_uniform(values) and not _is_uniform(pool.test.take(pool.models[0])[0]):
        raise DataError(
            f"{name} contains ranks, not predictions, so mixing it in would worsen the {metric.name}. Pass its"
            " unranked predictions to --mix.",
            "scale",
        )


def _is_uniform(values: Array) -> bool:
    """Return whether the sorted values are evenly spaced over [0, 1], far more closely than by chance."""
    deviations = np.abs(np.sort(values) - np.linspace(0, 1, len(values)))
    return bool(deviations.max() < MAX_RANK_DEVIATION / np.sqrt(len(values)))


def _assign_names(submissions: Sequence[ExternalSubmission]) -> dict[str, ExternalSubmission]:
    """Name each submission by its file stem, or by its path if stems repeat, as `submission.csv` often does."""
    stems = [submission.name or split_file_name(Path(submission.source).name)[0] for submission in submissions]
    return {
        stem if stems.count(stem) == 1 else submission.name or str(submission.source): submission
        for stem, submission in zip(stems, submissions)
    }
