"""The transform that brings each regression model to the target's units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kblend.data.explanation import Choice
from kblend.data.plan import AS_IS
from kblend.data.table import Column
from kblend.data.transforms import INVERSES, MAX_LOG_VALUE, InputTransform
from kblend.loading.inference import statistics
from kblend.loading.inference.candidates import Candidate
from kblend.loading.inference.models import ModelEvidence
from kblend.loading.inference.pairs import Model
from kblend.loading.inference.probabilities import format_transform_entry, with_transform
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import compute_r2, mask_zeros, sample_column, select_complete, to_floats
from kblend.loading.questions import build_option_choice, build_plan_choice
from kblend.utils.arrays import Array
from kblend.utils.errors import UsageError, format_list

MIN_LOG_RATIO = 2.5
"""Values are taken for the logarithms of others by their level alone only if those are this many times as large."""
CERTAIN_RATIO = 20
"""No model is this many times smaller than its target."""
MAX_ERROR_RATIO = 0.8
"""A reading in other units is proposed only if it leaves less than this fraction of the error."""
MIN_LEVEL_ROW_COUNT = 30
MAX_CALIBRATION_ERROR = 0.3
MAX_LOG_BIAS = 0.03
MIN_COMPARABLE_MEDIAN = 1.5
"""Small values are close to their own log1p, so their level does not show their units."""
SAME_LEVEL_RATIOS = (0.8, 1.25)
EXP_ERROR_PENALTY = 1.01
DECISIVE_DISTANCE_RATIO = 4
"""Test values are clearly in the units whose quartiles are this many times closer to theirs."""

type Levels = Mapping[tuple[str, str], Array]
"""A sample of the values, by model and split."""


@dataclass(frozen=True)
class Units:
    models: Mapping[str, Model]
    inverse: str | None = None
    blend_in_logs: bool | None = None


def get_level_sample(candidate: Candidate) -> Array:
    values = mask_zeros(to_floats(sample_column(candidate.columns[0])))
    return values[~np.isnan(values)]


def is_log_of(logs: Array, originals: Array) -> bool:
    """Return whether `originals` are far larger than `logs`, and their logarithms are at the level of `logs`."""
    if not (len(logs) and len(originals)):
        return False
    low, large = np.quantile(originals, [0.02, 0.5])
    small = np.median(logs)
    if not (small > 0 and large > MIN_LOG_RATIO * small and low > -large / 10):
        return False
    return bool(abs(np.log1p(large) - small) < min(np.log(3), (large - small) / 4))


def _is_certain_log(logs: Array, originals: Array) -> bool:
    return is_log_of(logs, originals) and bool(np.median(originals) > CERTAIN_RATIO * np.median(logs))


def compute_log_error(y_true: Array, values: Array, transform: InputTransform | None) -> float:
    """Return the mean squared error in log space, where a skewed target's tail does not dominate."""
    y_true, values = select_complete(y_true, mask_zeros(values))
    values = transform([values], False)[0] if transform else values
    return float(np.mean((np.log1p(np.maximum(values, 0)) - np.log1p(y_true)) ** 2)) if len(values) else np.inf


def infer_units(
    models: Mapping[str, Model],
    evidence: ModelEvidence | None,
    sample_values_column: Column | None,
    request: InferenceRequest,
) -> Units:
    """`sample_values_column` is the sample submission's column of values, if it has one."""
    inverse: str | None = request.stated.inverse
    result = dict(models)
    if evidence:
        result = _convert_to_target_units(models, evidence, request)
        if request.stated.blend_in_logs is False:
            return Units(result, inverse, False)
        kinds = [
            model["oof"].source.scale
            for name, model in result.items()
            if inverse or not models[name]["oof"].source.scale
        ]
        if (kind := next((kind for kind in kinds if kind in INVERSES), None)) and not request.stated.blend_in_logs:
            return Units(result, inverse or kind, False)
    levels = _sample_levels(result, min_row_count=1 if inverse else MIN_LEVEL_ROW_COUNT)
    if not levels:
        if request.stated.blend_in_logs is not None:
            return Units(result, inverse, request.stated.blend_in_logs)
        return Units(result, inverse, True if inverse else None)
    if not evidence and (units := _convert_unlabeled(result, levels, request)):
        return units
    reference = evidence.y_true[0][~np.isnan(evidence.y_true[0])] if evidence else next(iter(levels.values()))
    originals = [
        (name, split)
        for (name, split), values in levels.items()
        if evidence and split == "sub" and is_log_of(levels.get((name, "oof"), reference), values)
    ]
    sample_values = np.empty(0)
    if sample_values_column:
        sample_values = np.nan_to_num(to_floats(sample_column(sample_values_column)))
    inverse = inverse or _infer_inverse(reference, [levels[key] for key in originals], sample_values, request)
    if not inverse:
        return Units(result)
    _validate_inverse(inverse, reference, sample_values, request)
    for name, split in originals:
        result[name] = result[name] | {split: with_transform(result[name][split], InputTransform(INVERSES[inverse]))}
    return Units(result, inverse, request.stated.blend_in_logs is not False)


def _sample_levels(models: Mapping[str, Model], min_row_count: int) -> Levels:
    """Sample the numeric predictions whose scale is not decided yet."""
    levels = {
        (name, split): get_level_sample(candidate)
        for name, model in models.items()
        for split, candidate in model.items()
        if candidate.source.scale is None and candidate.columns[0].numbers is not None
    }
    return {key: values for key, values in levels.items() if len(values) >= min_row_count}


def _infer_inverse(
    reference: Array, originals: list[Array], sample_values: Array, request: InferenceRequest
) -> str | None:
    """`originals` are the test predictions whose logarithms have the level of `reference`."""
    if originals and all(_is_certain_log(reference, values) for values in originals):
        return "expm1"
    if originals:
        subject, values = "their test predictions are", originals[0]
    elif is_log_of(reference, sample_values):
        subject, values = "the sample submission is", sample_values
    else:
        return None
    text = (
        f"The predictions are near {np.median(reference):,.4g}, as logarithms would be, and {subject} near"
        f" {np.median(values):,.6g}."
    )
    return _ask_for_inverse(text, "expm1" if _is_certain_log(reference, values) else None, request)


def _validate_inverse(inverse: str, reference: Array, sample_values: Array, request: InferenceRequest) -> None:
    median, prefix = np.median(reference), f"--inverse {inverse} does not apply: the predictions"
    if median > MAX_LOG_VALUE:
        raise UsageError(f"{prefix}, near {median:,.4g}, are not logarithms. Omit it.", "inverse")
    if len(sample_values) and median > MIN_COMPARABLE_MEDIAN:
        ratio = reference.mean() / (sample_values.mean() or np.inf)
        if SAME_LEVEL_RATIOS[0] < ratio < SAME_LEVEL_RATIOS[1]:
            message = f"{prefix} are in the sample's units already. Omit it."
            request.diagnostics.add_overridable_error("all models", "log_space", message)


def _build_inverse_choices() -> list[tuple[Choice, str | None]]:
    return [(build_option_choice(f"they are {INVERSES[kind]} values", "--inverse", kind), kind) for kind in INVERSES]


def _ask_for_inverse(evidence: str, suggestion: str | None, request: InferenceRequest) -> str | None:
    choices = sorted(_build_inverse_choices(), key=lambda choice: choice[1] != suggestion)
    unchanged = build_plan_choice("they are in the right units", f'scale = "{AS_IS}"')
    return request.questionnaire.ask(
        "inverse",
        f"{evidence} Which units do they have?",
        [*choices, (unchanged, None)],
        is_first_suggested=suggestion is not None,
    )


def _convert_unlabeled(models: Mapping[str, Model], levels: Levels, request: InferenceRequest) -> Units | None:
    """Without labels, only the other files show that some are in log space, and nothing can verify it."""
    reference = max(levels.values(), key=np.median)
    logged = [key for key, values in levels.items() if is_log_of(values, reference)]
    if not logged:
        return None
    names = [name for name, _ in logged]
    inverse: str | None = request.stated.inverse
    if not inverse:
        exclusion = [word for name in names for word in ("--exclude", name)]
        inverse = request.questionnaire.ask(
            "inverse",
            f"The predictions of {format_list(names)} are near {np.median(levels[logged[0]]):,.4g}, as logarithms would"
            f" be, and the others near {np.median(reference):,.6g}. What should be done with them?",
            [(build_option_choice("omit them", *exclusion), None), *_build_inverse_choices()],
        )
    if not inverse:
        return Units({name: model for name, model in models.items() if name not in names})
    result = dict(models)
    for name, split in logged:
        result[name] = result[name] | {split: result[name][split].with_source(scale=inverse)}
    return Units(result, inverse, False)


def _convert_to_target_units(
    models: Mapping[str, Model], evidence: ModelEvidence, request: InferenceRequest
) -> dict[str, Model]:
    """Convert each model by what its copy of the target shows, by what is stated, or by a question."""
    y_true, stated_inverse = evidence.y_true[0], request.stated.inverse
    transforms: dict[str, InputTransform] = {}
    doubtful: dict[str, InputTransform] = {}
    y_level = y_true[~np.isnan(y_true)]
    is_log = is_log_of if stated_inverse else _is_certain_log
    for name, model in models.items():
        oof = model["oof"]
        if oof.source.scale is not None or oof.columns[0].numbers is None:
            continue
        values = oof.get_values(evidence.sample, evidence.task)[0]
        if transform := _find_transform_by_copy(oof, values, evidence, request):
            transforms[name] = transform
        elif not request.stated.blend_in_logs and (transform := _find_log_transform(y_true, values, stated_inverse)):
            if stated_inverse or _is_certain_log(get_level_sample(oof), y_level):
                transforms[name] = transform
            else:
                doubtful[name] = transform
        elif is_log(y_level, get_level_sample(oof)):
            transforms[name] = InputTransform(INVERSES[stated_inverse or "expm1"])
    result = dict(models)
    if doubtful:
        text = f"The predictions of {format_list(doubtful)} fit the target far better as logarithms."
        inverse = _ask_for_inverse(text, next(iter(doubtful.values())).kind, request)
        for name in doubtful:
            if inverse:
                transforms[name] = InputTransform(inverse)  # type: ignore[arg-type]
            else:
                result[name] = {split: candidate.with_source(scale=AS_IS) for split, candidate in models[name].items()}
    for name, transform in transforms.items():
        result[name] = _convert_model(name, models[name], transform, evidence, request)
    return result


def _find_transform_by_copy(
    oof: Candidate, values: Array, evidence: ModelEvidence, request: InferenceRequest
) -> InputTransform | None:
    """Return the exact transform from the copy of the target that the model predicts, if it has one."""
    y_true, copies = evidence.y_true[0], evidence.target_copies.get(oof.profile, ())
    for column, copy in zip(copies, evidence.sample.get_values(oof.profile, copies)):
        if column.numbers is None or len(evidence.y_true) > 1 or statistics.are_close(copy, y_true):
            continue
        transform = statistics.find_exact_transform(copy, y_true)
        if transform:
            masked = mask_zeros(values)
            converted = transform([masked], False)[0]
            if np.nanmean(np.abs(converted - y_true)) < np.nanmean(np.abs(masked - y_true)):
                return transform
        elif column.is_fractional and compute_r2(copy, values) > max(compute_r2(y_true, values), 0):
            message = (
                f"The target in column {column.name!r} of {oof.profile.label} is in other units than the labels, and no"
                " --inverse converts them. Save its OOF and test predictions in the labels' units."
            )
            request.diagnostics.add_overridable_error("all models", "units", message)
    return None


def _find_log_transform(y_true: Array, values: Array, stated_inverse: str | None) -> InputTransform | None:
    """Return the exponential under which the model fits the target better: at all if it is stated, and else by far."""
    if (y_true < 0).any() or np.nanmax(np.nan_to_num(values)) > MAX_LOG_VALUE:
        return None
    kinds = [stated_inverse] if stated_inverse else list(INVERSES)
    errors = {kind: compute_log_error(y_true, values, InputTransform(kind)) for kind in kinds}  # type: ignore[arg-type]
    # For large targets the two differ by rounding only, and log1p is by far the more common.
    kind = min(errors, key=lambda kind: errors[kind] * (1 if kind == "expm1" else EXP_ERROR_PENALTY))
    max_error = compute_log_error(y_true, values, None) * (1 if stated_inverse else MAX_ERROR_RATIO)
    if errors[kind] >= max_error:
        return None
    transform = InputTransform(kind)  # type: ignore[arg-type]
    if stated_inverse or errors[kind] < max_error / CERTAIN_RATIO:
        return transform
    # A smooth model of a skewed count also gains from an exponential, but is not calibrated in log space.
    y_true, converted = select_complete(y_true, transform([mask_zeros(values)], False)[0])
    expected, actual = np.log1p(y_true), np.log1p(np.maximum(converted, 0))
    is_calibrated = abs(np.mean(expected - actual)) < MAX_CALIBRATION_ERROR * expected.std()
    return transform if is_calibrated and statistics.assess_regression(y_true, converted).score > 0 else None


def _convert_model(
    name: str, model: Model, transform: InputTransform, evidence: ModelEvidence, request: InferenceRequest
) -> Model:
    """Convert the test split too, unless its level shows that its owner has converted it already."""
    converted = {"oof": with_transform(model["oof"], transform)}
    if not (test := model.get("sub")):
        return converted
    if test.source.scale is not None or test.columns[0].numbers is None:
        return converted | {"sub": test}
    raw = get_level_sample(model["oof"])
    quantiles = [0.25, 0.5, 0.75]
    test_quantiles, raw_quantiles = np.quantile(get_level_sample(test), quantiles), np.quantile(raw, quantiles)
    converted_quantiles = transform([raw_quantiles], False)[0]
    to_raw, to_converted = (np.abs(test_quantiles - other).mean() for other in (raw_quantiles, converted_quantiles))
    # A shift between the splits moves the level by up to about the interquartile range.
    interquartile_range = min(np.ptp(raw_quantiles), np.ptp(converted_quantiles))
    is_distinct = np.abs(raw_quantiles - converted_quantiles).mean() > 2 * interquartile_range
    may_be_logs = transform.kind in INVERSES and to_converted > to_raw / DECISIVE_DISTANCE_RATIO
    if is_distinct:
        is_near_raw = test_quantiles[1] < raw_quantiles[2] + np.ptp(raw_quantiles)
        is_raw = to_raw < to_converted or (may_be_logs and is_near_raw)
    elif request.stated.inverse and transform.kind in INVERSES:
        is_raw = may_be_logs
    else:
        choices = [
            (build_plan_choice("those of its OOF values", format_transform_entry(transform)), True),
            (build_plan_choice("the target's", f'scale = "{AS_IS}"'), False),
        ]
        is_raw = request.questionnaire.ask(
            f"models.{name}",
            f"The OOF values of {name} are {transform.format_description()}. Which units do its test values have?",
            choices if to_raw < to_converted else choices[::-1],
            is_first_suggested=bool(min(to_raw, to_converted) < max(to_raw, to_converted) / DECISIVE_DISTANCE_RATIO),
        )
    if is_raw:
        return converted | {"sub": with_transform(test, transform)}
    if transform.kind in INVERSES:
        _validate_unshifted(name, model["oof"], transform, evidence, request)
    return converted | {"sub": test if is_distinct else test.with_source(scale=AS_IS)}


def _validate_unshifted(
    name: str, oof: Candidate, transform: InputTransform, evidence: ModelEvidence, request: InferenceRequest
) -> None:
    """A test file that its owner has converted matches the OOF only if `transform` is what they used."""
    logs = InputTransform(INVERSES[transform.kind])([evidence.y_true[0]], False)[0]
    errors = mask_zeros(oof.get_values(evidence.sample, evidence.task)[0]) - logs
    errors = errors[np.isfinite(errors)]
    if not len(errors):
        return
    margin_of_error = statistics.SIGNIFICANT_Z_SCORE * errors.std() / np.sqrt(len(errors))
    if min(errors.mean(), np.median(errors)) > max(margin_of_error, MAX_LOG_BIAS):
        message = (
            f"After {transform.kind}, the OOF values of {name} are {np.expm1(np.median(errors)):.0%} above the target,"
            " as if they were log(y + a constant), while its test values are converted already. Save both in the"
            " target's units."
        )
        request.diagnostics.add_overridable_error(name, "units", message)
