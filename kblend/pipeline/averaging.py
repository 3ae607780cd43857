"""`avg`: averages and votes with fixed weights, which need no labels."""

import re
from pathlib import Path
from typing import cast

import numpy as np

from kblend.blenders.averaging import FittedMedian, FittedVote, PrefitBlender, ScoreWeightedBlender
from kblend.blenders.fusion import FittedFusion
from kblend.blenders.linear import build_weighted_average
from kblend.blenders.min_max_scaling import FittedMinMaxScaler, MinMaxScalingBlender
from kblend.data.dataset import Dataset
from kblend.data.options import EvaluationOptions
from kblend.data.predictions import Predictions
from kblend.data.task import Task
from kblend.metrics import get_base_name
from kblend.metrics.names import TOP_K_METRICS, parse_name
from kblend.metrics.registry import get_input_kind
from kblend.model_selection.protocol import Blender, FittedBlender
from kblend.model_selection.spaces import Space, SpaceKind, compute_clip_epsilons
from kblend.model_selection.view import FitContext
from kblend.pipeline.options import AnalysisOptions, AveragingWeights, AvgOptions, ConstraintOptions
from kblend.utils.arrays import Array, has_fractions
from kblend.utils.errors import DataError, UsageError, format_list
from kblend.utils.options import format_flag

OPTIONS_REQUIRING_LABELS = {
    *EvaluationOptions.get_declarations(),
    *ConstraintOptions.get_declarations(),
    *AnalysisOptions.get_declarations(),
    "save_oof",
} - {"mix", "seed"}
MAX_LABEL_COUNT = 50
"""Integer predictions with at most this many distinct values may be class labels."""
MIN_LABEL_AGREEMENT = 0.1
"""Two models predict the same label on at least this fraction of the rows, and rarely the same regression value."""
MAJORITY_QUORUM = 0.5
WEIGHT_IN_FILE_NAME = re.compile(r"(?:^|_)w(\d+(?:\.\d+)?)_")


def resolve_average_options(options: AvgOptions, pool: Dataset) -> AvgOptions:
    """Return `options` with the defaults that depend on the data: `--method`, and `--metric` for a vote."""
    method = options.method or _infer_method(options, pool)
    if options.stretch and (pool.task.is_multiclass or method == "vote"):
        raise UsageError(
            "--stretch cannot be combined with a vote or with multiclass probabilities, which must sum to 1. Omit it.",
            "option_conflict",
        )
    if pool.y_true is None:
        _validate_unlabeled_options(options, pool)
    elif method == "vote" and not options.metric:
        options = options.replace_explicit(metric=_get_vote_metric(pool.task))
    return options.replace_explicit(method=method)


def get_requested_top_k(options: AvgOptions, pool: Dataset) -> int:
    """Return the k of a top-k metric such as `map@3`, or 0. It sets the output format, so it needs no labels."""
    is_rankable = pool.task.is_multiclass or pool.task.has_list_predictions
    if is_rankable and _get_metric_name(options) in TOP_K_METRICS:
        return int(sum(parse_name(str(options.metric[0])).parameters))
    return 0


def build_unscored_average(pool: Dataset, options: AvgOptions) -> FittedBlender:
    """Return the average for a pool without labels, ready to predict."""
    average = _build_average(pool, options, is_log_scale=_get_metric_name(options) == "rmsle")
    return FittedMinMaxScaler(average) if options.stretch else average


def build_average_blender(options: AvgOptions, context: FitContext) -> Blender:
    """Return the average as a blender, so that it is cross-validated like any other."""
    task, metric = context.pool.task, context.metric
    has_units = not (task.is_classification or task.has_list_predictions)
    if options.method in ("rank", "minmax") and has_units and metric.row_values:
        raise UsageError(
            f"--method {options.method} gives values from 0 to 1, but {metric.name} requires the labels' units."
            " Pass --method mean or --method median.",
            "option_conflict",
        )
    average = _build_average(context.pool, options, metric.is_log_scale)
    blender: Blender = ScoreWeightedBlender(average) if options.weights.by_score else PrefitBlender(average)
    return MinMaxScalingBlender(blender) if options.stretch else blender


def _get_metric_name(options: AvgOptions) -> str | None:
    """Return the first metric's built-in name without parameters; None if it is custom or absent."""
    return get_base_name(options.metric[0]) if options.metric else None


def _get_vote_metric(task: Task) -> str:
    if task.has_list_predictions:
        return "f1_samples"
    return "hamming_accuracy" if task.is_multilabel else "accuracy"


def _validate_unlabeled_options(options: AvgOptions, pool: Dataset) -> None:
    names = OPTIONS_REQUIRING_LABELS & set(options.explicit)
    if options.lb is not None or get_requested_top_k(options, pool):
        names -= {"metric", "direction"}
    flags = [format_flag(name) for name in sorted(names)]
    if options.weights.by_score:
        flags.append("--weights score")
    if flags:
        raise UsageError(
            f"{flags[0]} needs labels and OOF predictions. Pass --oof, and --labels if those files contain no target.",
            "labels_required",
        )


def _infer_method(options: AvgOptions, pool: Dataset) -> str:
    """Return the default `--method`. Raise `UsageError` if the predictions allow two interpretations."""
    task, metric_name = pool.task, _get_metric_name(options)
    if options.lb is not None and metric_name and task.has_numeric_predictions:
        return "vote" if get_input_kind(str(options.metric[0])) == "labels" else "mean"
    if task.has_label_predictions:
        return "vote"
    split = pool.test or pool.oof
    assert split
    if task.has_list_predictions:
        return _infer_list_method(options, split)
    if not split.has_only_integers():
        if pool.y_true is None and not task.has_distribution_rows:
            _validate_no_label_column(split, task)
        return "mean"
    if task.is_classification:
        return "vote"
    is_scored_as_regression = pool.y_true is not None and options.metric
    if not is_scored_as_regression and _is_label_like([split.get_sample(name) for name in split.names]):
        raise _build_ambiguous_integers_error("Every file")
    return "mean"


def _infer_list_method(options: AvgOptions, split: Predictions) -> str:
    """Return "vote" for unordered sets of items and "rank" for ranked lists."""
    if options.metric:
        return "vote" if _get_metric_name(options) in ("f1", "f1_samples") else "rank"
    lengths = np.count_nonzero([split.get_sample(name) >= 0 for name in split.names], axis=1)
    if np.median(lengths) <= split.output_count / 2:
        raise UsageError(
            "The cells vary widely in length, so they could be ranked lists or sets. Pass --method rank to fuse"
            " lists, or --method vote to keep the items that most files contain.",
            "ambiguous_method",
        )
    return "rank"


def _validate_no_label_column(split: Predictions, task: Task) -> None:
    """Raise `UsageError` if an output that the models disagree on may be a class label, which has no mean."""
    for index, output in enumerate(task.outputs):
        columns = [split.get_sample(name)[index] for name in split.names]
        if not any(map(has_fractions, columns)) and np.ptp(columns, axis=0).any() and _is_label_like(columns):
            raise _build_ambiguous_integers_error(f"Column {output!r}")


def _is_label_like(samples: list[Array]) -> bool:
    """Return whether the integer predictions in `samples`, one array per model, may be class labels."""
    first, last = samples[0], samples[-1]
    return bool(len(np.unique(first)) <= MAX_LABEL_COUNT or (first == last).mean() >= MIN_LABEL_AGREEMENT)


def _build_ambiguous_integers_error(subject: str) -> UsageError:
    return UsageError(
        f"{subject} contains only integers, which could be class labels or regression values. Pass --method vote for"
        " labels, or --method mean.",
        "ambiguous_method",
    )


def _resolve_weights(pool: Dataset, requested: AveragingWeights) -> dict[str, float]:
    """Return each model's unnormalized weight, sorted by model name."""
    names = pool.input_order
    if requested.by_name is not None:
        weights = dict.fromkeys(names, 1.0)
        weights |= {pool.resolve_model_name(name): weight for name, weight in requested.by_name}
    elif requested.by_position is not None:
        if len(requested.by_position) != len(names):
            raise UsageError(
                f"--weights has {len(requested.by_position)} numbers for {len(names)} models:"
                f" {format_list(names, 20)}. Pass one for each.",
                "invalid_weights",
            )
        weights = dict(zip(names, requested.by_position))
    else:
        weights = _parse_file_name_weights(pool)
    if (weight_sum := sum(weights.values())) <= 0:
        raise UsageError(f"--weights must sum to more than 0, got {weight_sum:g}.", "invalid_weights")
    return dict(sorted(weights.items()))


def _parse_file_name_weights(pool: Dataset) -> dict[str, float]:
    """Return the weight in each model's file name (3 for `_w3_lgb.csv`), or 1 if there is none."""
    files = {name: origin.files[0] for origins in pool.origins.values() for name, origin in origins.items()}
    weights = {}
    for name in pool.input_order:
        # A source with brackets is the label of an in-memory value, not a path.
        source = files.get(name, name)
        match = WEIGHT_IN_FILE_NAME.search(name if "[" in source else Path(source).name)
        weights[name] = float(match[1]) if match else 1.0
    return weights


def _build_average(pool: Dataset, options: AvgOptions, is_log_scale: bool) -> FittedBlender:
    """Return the fitted blender for `--method`. With `is_log_scale`, a mean is taken of `log1p` values."""
    task, method = pool.task, options.method or "mean"
    weights = _resolve_weights(pool, options.weights)
    _validate_method(method, task, min(weights.values()))
    if task.has_list_predictions:
        return FittedFusion(weights, quorum=MAJORITY_QUORUM if method == "vote" else None)
    if method == "vote":
        return FittedVote(weights, task.is_multiclass, task.is_classification)
    if method == "median":
        return FittedMedian(weights, task.is_multiclass, task.is_classification)

    splits = [split for split in (pool.oof, pool.test) if split]
    if method in ("logit", "geometric", "power"):
        _validate_value_range(method, splits)
    space_kind = {"mean": "log1p" if is_log_scale else "raw", "geometric": "log"}.get(method, method)
    is_bounded = method == "logit" or (method == "geometric" and task.is_classification)
    epsilons = compute_clip_epsilons(splits) if is_bounded else {}
    power = options.power if method == "power" else 1.0
    space = Space(cast(SpaceKind, space_kind), task.is_multiclass, epsilons, is_bounded, power)
    weight_sum = sum(weights.values())
    return build_weighted_average({name: weight / weight_sum for name, weight in weights.items()}, space, task)


def _validate_method(method: str, task: Task, min_weight: float) -> None:
    if task.has_label_predictions and method != "vote":
        raise UsageError(
            f"--method {method} needs numbers, but the files contain labels such as {task.classes[0]!r}."
            " Pass --method vote.",
            "unsupported_task",
        )
    if task.has_list_predictions and method not in ("rank", "vote"):
        raise UsageError(
            f"--method {method} needs numbers, but the files contain lists. Pass --method rank for ranked lists, or"
            " --method vote for sets.",
            "unsupported_task",
        )
    if min_weight < 0 and (task.has_list_predictions or method not in ("mean", "rank", "logit")):
        raise UsageError(
            f"--weights must be 0 or more for --method {method} here, got {min_weight:g}.", "invalid_weights"
        )


def _validate_value_range(method: str, splits: list[Predictions]) -> None:
    """Raise `DataError` if a model has values outside the domain of the method's transform."""
    for split in splits:
        for name in split.names:
            minima, maxima = split.get_bounds(name)
            minimum, maximum = minima.min(), maxima.max()
            if minimum < 0 or (method == "logit" and maximum > 1):
                expected = "probabilities" if method == "logit" else "values of 0 or more"
                raise DataError(
                    f"--method {method} needs {expected}, but {name} ranges from {minimum:g} to {maximum:g}."
                    " Pass --method mean or --method rank.",
                    "value_range",
                )
