"""The transform that makes a classifier's scores probabilities, and the order of its class columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kblend.data.findings import Finding
from kblend.data.plan import AS_IS
from kblend.data.table import Column
from kblend.data.task import Task
from kblend.data.transforms import PROBABILITY_TOLERANCE, InputTransform
from kblend.loading.inference import statistics
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.models import ModelEvidence
from kblend.loading.inference.pairs import Model
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import sample_column, to_floats
from kblend.loading.questions import build_plan_choice
from kblend.utils.arrays import Array
from kblend.utils.errors import format_list

MAX_LOGIT = 30.0
"""Wider margins are divided down to this, so that their probabilities do not tie at 0 and 1."""
OVERSHOOT_RANGE = (-0.5, 1.5)
"""A linear model's probabilities stay within this, except for a few."""
OUTLIER_VALUE = 3.0
IMPOSSIBLE_PROBABILITY = 1e-6
NEARLY_PROBABILITIES = (None, "overshoot", "clipped", "shares")


def with_transform(candidate: Candidate, transform: InputTransform | None) -> Candidate:
    if not transform:
        return candidate
    divisor, offset = transform.divisor if transform.divisor != 1 else None, transform.offset or None
    return candidate.with_source(scale=transform.kind, divisor=divisor, offset=offset)


def format_transform_entry(transform: InputTransform) -> str:
    """Return the entries of a plan's source that state `transform`."""
    entries = [f'scale = "{transform.kind}"']
    entries += [f"divisor = {transform.divisor!r}"] if transform.divisor != 1 else []
    entries += [f"offset = {transform.offset!r}"] if transform.offset else []
    return ", ".join(entries)


def _get_sample(columns: Sequence[Column]) -> Array:
    return np.array([to_floats(sample_column(column)) for column in columns])


def _get_finite_bounds(column: Column) -> tuple[float, float]:
    if np.isfinite(column.bounds).all():
        return column.bounds
    values = to_floats(column)
    return (0.0, 0.0) if column.numbers is None or np.isnan(values).all() else (np.nanmin(values), np.nanmax(values))


def find_probability_transform(columns: Sequence[Column], task: Task) -> InputTransform | None:
    """Return the monotone transform that the range of the scores requires; None if they are probabilities."""
    bounds = np.array(list(map(_get_finite_bounds, columns)))
    minimum, maximum, row_count = bounds.min(), bounds.max(), len(columns[0])
    is_bounded = minimum >= 0 and maximum <= 1
    if is_bounded and not task.is_multiclass:
        return None
    values = _get_sample(columns)
    values = values[:, ~np.isnan(values).any(axis=0) & (values.any(axis=0) | (not task.is_multiclass))]
    if not values.size:
        return None
    if is_bounded:
        return InputTransform("shares") if np.abs(values.sum(axis=0) - 1).max() > 1e-3 else None
    # However they tie, ranks have a known mean.
    if (
        minimum >= 0
        and maximum <= row_count
        and to_floats(columns[0]).mean() in ((row_count - 1) / 2, (row_count + 1) / 2)
    ):
        return InputTransform("ranks", float(row_count))
    low, high = np.quantile(values, [0.02, 0.98])
    is_rounded = minimum > -PROBABILITY_TOLERANCE and maximum < 1 + PROBABILITY_TOLERANCE
    if is_rounded or (low >= 0 and high <= 1 and max(maximum, -minimum) > OUTLIER_VALUE):
        return InputTransform("clipped")
    if minimum >= 0 and high > OUTLIER_VALUE:
        return InputTransform("scaled", 100.0 if maximum <= 100 else float(maximum))
    is_mostly_positive = values.mean() > 0 and (np.median(values) > 0 or low > OVERSHOOT_RANGE[0] / 2)
    if low > OVERSHOOT_RANGE[0] and high < OVERSHOOT_RANGE[1] and is_mostly_positive:
        return InputTransform("overshoot")
    return InputTransform("logits", max(1.0, float(max(-low, high)) / MAX_LOGIT))


def infer_probability_transforms(name: str, model: Model, task: Task, request: InferenceRequest) -> Model:
    """Give the test split the OOF split's transform, unless its values cannot be on that scale."""
    width = len(task.outputs)
    transforms = {
        split: find_probability_transform(candidate.columns[:width], task)
        for split, candidate in model.items()
        if candidate.source.scale is None
    }
    if transforms.keys() == {"oof", "sub"}:
        oof_transform, test_transform = transforms["oof"], transforms["sub"]
        oof_kind, test_kind = (transform and transform.kind for transform in (oof_transform, test_transform))
        if {oof_kind, test_kind} <= set(NEARLY_PROBABILITIES):
            if "overshoot" in (oof_kind, test_kind):
                transforms = dict.fromkeys(transforms, InputTransform("overshoot"))
        elif oof_transform and test_kind in (None, "clipped", "shares"):
            return {
                "oof": with_transform(model["oof"], oof_transform),
                "sub": _resolve_bounded_test(name, model, oof_transform, test_transform, width, request),
            }
        elif (
            oof_kind not in NEARLY_PROBABILITIES
            and test_kind != "ranks"
            and (test_kind == "scaled") == (oof_kind in ("scaled", "ranks"))
        ):
            transforms["sub"] = oof_transform
    for split, transform in transforms.items():
        if transform and transform.kind == "clipped":
            _report_outlier(name, model[split], request)
    return {split: with_transform(candidate, transforms.get(split)) for split, candidate in model.items()}


def _resolve_bounded_test(
    name: str,
    model: Model,
    oof_transform: InputTransform,
    own: InputTransform | None,
    width: int,
    request: InferenceRequest,
) -> Candidate:
    """The OOF values are not probabilities, and all the test values are between 0 and 1."""
    oof_values, test = _get_sample(model["oof"].columns[:width]), model["sub"]
    chance = np.mean((oof_values >= 0) & (oof_values <= 1)) ** (width * test.profile.row_count)
    if chance < IMPOSSIBLE_PROBABILITY:
        return with_transform(test, own)
    return request.questionnaire.ask(
        f"models.{name}",
        f"The OOF values of {name} are {oof_transform.kind}, and its few test values are all between 0 and 1. Which"
        " scale do they have?",
        [
            (
                build_plan_choice("that of the OOF values", format_transform_entry(oof_transform)),
                with_transform(test, oof_transform),
            ),
            (build_plan_choice("probabilities", f'scale = "{AS_IS}"'), test.with_source(scale=AS_IS)),
        ],
    )


def _report_outlier(name: str, candidate: Candidate, request: InferenceRequest) -> None:
    for column in candidate.columns:
        distances = np.nan_to_num(np.abs(to_floats(column) - 0.5))
        if distances.max() > 0.5 + PROBABILITY_TOLERANCE:
            row, table = int(distances.argmax()), candidate.profile.table
            message = (
                f"{name} ({table.label}) has the value {to_floats(column)[row]:,.7g} at {table.describe_row(row)},"
                " among probabilities. Correct it, or pass --clip."
            )
            request.diagnostics.findings.append(Finding(name, "exploded", "error", message, is_blocking=True))
            return


def infer_column_orders(
    models: Mapping[str, Model], evidence: ModelEvidence, request: InferenceRequest
) -> dict[str, Model]:
    """Ask about unnamed output columns that predict the outputs far better in another order."""
    task, names_by_order = evidence.task, defaultdict(list)
    for name, model in models.items():
        if model["oof"].is_positional:
            values = model["oof"].get_values(evidence.sample, task)
            order = statistics.find_best_assignment(evidence.y_true, values)
            gains = [
                statistics.compute_z_score(y_true, values[column]) - statistics.compute_z_score(y_true, values[index])
                for index, (column, y_true) in enumerate(zip(order, evidence.y_true))
                if index != column
            ]
            if gains and np.mean(gains) > statistics.SIGNIFICANT_Z_SCORE:
                names_by_order[tuple(order)].append(name)
    result = dict(models)
    for order_key, names in names_by_order.items():
        order = list(order_key)
        columns = models[names[0]]["oof"].source.columns or ()
        entries = (str(list(listed)).replace("'", '"') for listed in ([columns[index] for index in order], columns))
        is_reordered = request.questionnaire.ask(
            f"models.{names[0]}",
            f"The columns of {format_list(names)} are not named after {format_list(task.outputs)}, and predict them"
            " better in another order. Which order do they have?",
            [
                (build_plan_choice(description, f"columns = {entry}"), value)
                for description, entry, value in zip(("that order", "their own order"), entries, (True, False))
            ],
            is_first_suggested=True,
        )
        if is_reordered:
            for name in names:
                result[name] = {split: _reorder_columns(candidate, order) for split, candidate in models[name].items()}
    return result


def _reorder_columns(candidate: Candidate, order: Sequence[int]) -> Candidate:
    if not candidate.is_positional:
        return candidate
    columns = [
        candidate.columns[start + index] for start in range(0, len(candidate.columns), len(order)) for index in order
    ]
    return replace(candidate, columns=columns).with_source(columns=tuple(column.name for column in columns))
