"""Probability scales, regression units, column order and unfilled zeros."""

import tomllib

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from kblend.data.transforms import InputTransform
from kblend.loading.inference import candidates, probabilities, units, zeros
from tests.loading.inference.builders import (
    BINARY_TARGET,
    BINARY_TASK,
    CLASS_PROBABILITIES,
    CLASS_TARGET,
    IDS,
    MULTICLASS_TASK,
    NOISE,
    PREDICTIONS,
    PROBABILITIES,
    REGRESSION_TARGET,
    REGRESSION_TASK,
    ROW_COUNT,
    SIGNAL,
    make_candidate,
    make_column,
    make_evidence,
    make_profile,
    make_request,
)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (PROBABILITIES, None),
        (3 * SIGNAL, InputTransform("logits")),
        (100 * PROBABILITIES, InputTransform("scaled", 100)),
        (stats.rankdata(SIGNAL), InputTransform("ranks", ROW_COUNT)),
        (1.2 * PROBABILITIES - 0.1, InputTransform("overshoot")),
        (np.append(PROBABILITIES, 999), InputTransform("clipped")),
    ],
)
def test_find_probability_transform(values, expected):
    assert probabilities.find_probability_transform([make_column(values)], BINARY_TASK) == expected


def test_transform_as_a_source_and_as_a_plan_entry():
    transform = InputTransform("divided", 5, -1)
    source = probabilities.with_transform(make_candidate(make_request(), SIGNAL), transform).source
    expected = {"scale": "divided", "divisor": 5, "offset": -1}
    assert {key: getattr(source, key) for key in expected} == expected
    assert tomllib.loads(f"oof = {{ {probabilities.format_transform_entry(transform)} }}")["oof"] == expected


@pytest.mark.parametrize(("test_values", "expected_scale"), [(NOISE, "logits"), (PROBABILITIES, None)])
def test_infer_probability_transforms(test_values, expected_scale):
    request = make_request()
    model = {"oof": make_candidate(request, 3 * SIGNAL), "sub": make_candidate(request, test_values, "sub_a")}
    result = probabilities.infer_probability_transforms("a", model, BINARY_TASK, request)
    assert (result["oof"].source.scale, result["sub"].source.scale) == ("logits", expected_scale)


def test_infer_column_orders_suggests_the_best_assignment():
    request = make_request()
    profile = make_profile(request, CLASS_PROBABILITIES[:, [1, 2, 0]])
    (candidate,) = candidates.group_columns(profile, profile.value_columns, MULTICLASS_TASK)
    evidence = make_evidence(request, MULTICLASS_TASK, np.eye(3)[CLASS_TARGET].T, profile)
    result = probabilities.infer_column_orders({"a": {"oof": candidate}}, evidence, request)
    assert result["a"]["oof"].source.columns == ("2", "0", "1")
    assert request.questionnaire.open_questions[0].suggestion


def test_get_level_sample_omits_zeros_and_missing_values():
    candidate = make_candidate(make_request(), np.r_[0, np.nan, PREDICTIONS[2:]])
    assert np.array_equal(units.get_level_sample(candidate), PREDICTIONS[2:])


@pytest.mark.parametrize(
    ("originals", "expected"), [(np.expm1(PREDICTIONS), True), (10 * PREDICTIONS, False), (PREDICTIONS, False)]
)
def test_is_log_of(originals, expected):
    assert units.is_log_of(PREDICTIONS, originals) == expected


def test_compute_log_error_matches_scikit_learn():
    error = units.compute_log_error(REGRESSION_TARGET, np.log1p(PREDICTIONS), InputTransform("expm1"))
    assert error == pytest.approx(metrics.mean_squared_log_error(REGRESSION_TARGET, PREDICTIONS))


def test_infer_units_converts_only_the_model_in_log_space():
    request = make_request()
    logged, original = make_candidate(request, PREDICTIONS), make_candidate(request, np.expm1(PREDICTIONS), "oof_b")
    evidence = make_evidence(request, REGRESSION_TASK, np.expm1(REGRESSION_TARGET), logged.profile, original.profile)
    result = units.infer_units({"a": {"oof": logged}, "b": {"oof": original}}, evidence, None, request)
    assert [model["oof"].source.scale for model in result.models.values()] == ["expm1", None]


@pytest.mark.parametrize(
    ("is_zero", "expected"), [(IDS <= 100, "unfilled"), (PROBABILITIES < 0.1, None)], ids=["block", "clipped"]
)
def test_infer_unfilled_zeros(is_zero, expected):
    request = make_request()
    candidate = make_candidate(request, np.where(is_zero, 0, PROBABILITIES))
    assert np.array_equal(zeros.find_zero_rows(candidate, 1), is_zero)
    evidence = make_evidence(request, BINARY_TASK, BINARY_TARGET, candidate.profile)
    assert (
        zeros.infer_unfilled_zeros({"a": {"oof": candidate}}, evidence, None, request)["a"]["oof"].source.zeros
        == expected
    )
