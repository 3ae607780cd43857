"""Which columns are models, and how their two splits are paired and named."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from kblend.loading.inference import candidates, models, oof_split, outputs, pairs, profiles, submissions
from kblend.loading.inference.profiles import get_names
from kblend.loading.inputs import NamePatterns
from tests.helpers import assert_raises_kind
from tests.loading.inference.builders import (
    BINARY_TASK,
    CLASS_COLUMNS,
    CLASS_PROBABILITIES,
    CLASS_TARGET,
    IDS,
    MULTICLASS_TASK,
    NOISE,
    OTHER_NOISE,
    PREDICTIONS,
    PROBABILITIES,
    REGRESSION_TARGET,
    REGRESSION_TASK,
    SIGNAL,
    make_candidate,
    make_column,
    make_columns,
    make_evidence,
    make_profile,
    make_request,
    make_sample,
)


def test_output_names():
    assert {outputs.get_output_key(name) for name in ("true_height", "height_pred", "Height")} == {"height"}
    assert outputs.strip_shared_role_tokens(["prob_cat", "prob_dog"]) == ("cat", "dog")
    assert outputs.strip_shared_role_tokens(["oof_a", "test_a"]) == ("oof_a", "test_a")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["lgb_dog", "lgb_cat", "nn_cat", "nn_dog", "age"],
            {"lgb": ("lgb_cat", "lgb_dog"), "nn": ("nn_cat", "nn_dog")},
        ),
        (["p1", "p0"], {"p": ("p0", "p1")}),
        (["p0", "p1", "p2"], {}),
    ],
)
def test_match_outputs(names, expected):
    groups = outputs.match_outputs([make_column(SIGNAL, name) for name in names], ["cat", "dog"], allows_numbers=True)
    assert {name: get_names(columns) for name, columns in groups.items()} == expected


def test_find_probability_run():
    columns = make_columns(ratio=PROBABILITIES, **CLASS_COLUMNS, confidence=CLASS_PROBABILITIES.max(axis=1))
    assert get_names(outputs.find_probability_run(columns)) == ("a", "b", "c")
    assert outputs.find_probability_run(columns[:3]) == []


def test_eligible_columns_and_predictors():
    request = make_request(excluded=NamePatterns(("xgb",)), referenced_columns=("shop",))
    columns = dict.fromkeys(["oof_lgb", "oof_xgb", "shop", "age", "pred_std"], SIGNAL)
    profile = make_profile(request, {"id": IDS, "fold": IDS % 5, **columns})
    eligible = profiles.list_eligible_columns(profile, request)
    assert get_names(eligible) == ("oof_lgb", "age", "pred_std")
    assert get_names(profiles.select_predictors(profile, eligible)) == ("oof_lgb",)
    assert list(filter(profiles.is_diagnostic_name, columns)) == ["pred_std"]


@pytest.mark.parametrize(
    ("model_task", "columns", "expected_columns", "expected_scale"),
    [
        (BINARY_TASK, {"p1": PROBABILITIES, "p0": 1 - PROBABILITIES}, ("p1",), None),
        (BINARY_TASK, {"logit_0": -SIGNAL, "logit_1": SIGNAL}, ("logit_0", "logit_1"), "logit pair"),
        (MULTICLASS_TASK, dict(reversed(CLASS_COLUMNS.items())), ("a", "b", "c"), None),
        (MULTICLASS_TASK, {"pred": np.array(list("abc"))[CLASS_TARGET]}, ("pred",), "labels"),
        (REGRESSION_TASK, CLASS_COLUMNS, ("a", "b", "c"), "expected value"),
    ],
)
def test_group_columns(model_task, columns, expected_columns, expected_scale):
    profile = make_profile(make_request(), {"id": IDS, **columns})
    (candidate,) = candidates.group_columns(profile, profile.value_columns, model_task, ("1", "2", "3"))
    assert (candidate.source.columns, candidate.source.scale) == (expected_columns, expected_scale)


def test_build_candidate_keeps_a_stated_scale():
    candidate = make_candidate(make_request(), SIGNAL)
    file = replace(candidate.profile.file, statement=replace(candidate.source, scale="logits"))
    stated = candidates.build_candidate(replace(candidate.profile, file=file), candidate.columns, "", scale="labels")
    assert stated.source.scale == "logits"


@pytest.mark.parametrize(
    ("name", "values", "is_model", "question_count"),
    [
        ("oof_xgb", PREDICTIONS + OTHER_NOISE / 3, True, 0),
        ("residual", REGRESSION_TARGET - PREDICTIONS, False, 0),
        ("rank", stats.rankdata(PREDICTIONS), False, 0),
        ("age", 40 + OTHER_NOISE, False, 0),
        ("quote", PREDICTIONS + OTHER_NOISE / 3, False, 1),
        ("oof_other", 500 + OTHER_NOISE, False, 1),
    ],
)
def test_select_models_needs_names_and_values_to_agree(name, values, is_model, question_count):
    request = make_request()
    profile = make_profile(request, {"id": IDS, "oof_lgb": PREDICTIONS, name: values})
    evidence = make_evidence(request, REGRESSION_TASK, REGRESSION_TARGET, profile)
    grouped = candidates.group_columns(profile, profile.value_columns, REGRESSION_TASK)
    selected = models.ModelSelection(grouped, evidence, (), (), request).select_models()
    assert [model.name for model in selected] == (["oof_lgb", name] if is_model else ["oof_lgb"])
    assert len(request.questionnaire.open_questions) == question_count


@pytest.mark.parametrize(("patterns", "expected"), [(("xgb",), True), ((), False)])
def test_is_partial_selection(patterns, expected):
    request = make_request(excluded=NamePatterns(patterns))
    profile = make_profile(request, {"id": IDS, "lgb": SIGNAL, "xgb": NOISE})
    model = candidates.build_candidate(profile, profile.value_columns[:1], "lgb")
    assert oof_split.is_partial_selection(model, [model], request) == expected


def test_report_unusable_table_raises_only_for_predictions():
    request = make_request()
    scores, oof = (make_profile(request, {"id": IDS, "a": SIGNAL}, address) for address in ("scores", "oof_a"))
    oof_split.report_unusable_table(scores, scores.value_columns, MULTICLASS_TASK, request)
    assert request.diagnostics.roles["scores", ""].role == "ignored"
    with assert_raises_kind("columns", "oof_a"):
        oof_split.report_unusable_table(oof, oof.value_columns, MULTICLASS_TASK, request)


def test_list_unlabeled_columns_omits_features_and_decisions():
    request = make_request()
    tables = [
        make_profile(request, {"id": IDS, "age": OTHER_NOISE, "y": values, "sign": 1 * (values > 0)}, address)
        for address, values in (("a", SIGNAL), ("b", NOISE))
    ]
    columns = submissions.list_unlabeled_columns(tables, [], make_sample(request, *tables), request)
    assert list(map(get_names, columns.values())) == [("y",), ("y",)]


def test_select_test_candidates_prefers_a_prediction_to_the_target():
    request = make_request()
    profile = make_profile(request, {"id": IDS, "y": REGRESSION_TARGET, "pred": PREDICTIONS})
    grouped = candidates.group_columns(profile, profile.value_columns, REGRESSION_TASK)
    assert submissions.select_test_candidates(grouped, [], ["y"], request) == grouped[1:]


def test_merge_fold_files_unless_each_has_an_oof_model():
    request = make_request()
    tests = [make_candidate(request, SIGNAL, f"sub_a_fold{fold}") for fold in (0, 1)]
    (merged,) = submissions.merge_fold_files(tests, [make_candidate(request, SIGNAL)])
    assert merged.source.files == ("sub_a_fold0", "sub_a_fold1")
    oof = [make_candidate(request, SIGNAL, f"oof_a_fold{fold}") for fold in (0, 1)]
    assert submissions.merge_fold_files(tests, oof) == tests


def test_pair_models_by_name_and_not_by_position():
    request = make_request()
    oof = [make_candidate(request, SIGNAL, address) for address in ("oof_lightgbm_cv0.91", "oof_nn")]
    tests = [make_candidate(request, SIGNAL, address) for address in ("NN_submission", "sub_lgbm")]
    paired = pairs.Pairing(oof, tests, lambda _, candidate: candidate.columns[0].numbers, request).pair_models()
    assert {model["oof"].profile.label: model["sub"].profile.label for model in paired} == {
        "oof_lightgbm_cv0.91": "sub_lgbm",
        "oof_nn": "NN_submission",
    }


def test_models_get_the_shortest_distinct_names():
    request = make_request()
    oof = [
        make_candidate(request, SIGNAL, address) for address in ("runs/a/oof_lgb", "runs/b/oof_lgb", "runs/b/oof_nn")
    ]
    assert list(pairs.get_distinct_directories(oof).values()) == [("a",), ("b",), ("b",)]
    assert list(pairs.name_models([{"oof": candidate} for candidate in oof], False)) == ["a/lgb", "b/lgb", "nn"]
