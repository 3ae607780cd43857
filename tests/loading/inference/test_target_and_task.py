"""The target, the task and the output's layout."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from kblend.data.options import InputOptions
from kblend.loading.diagnostics import Diagnostics
from kblend.loading.inference import (
    layout,
    lists,
    nearby,
    oof_split,
    original_labels,
    planner,
    splits,
    target,
    task,
    unlabeled_task,
)
from kblend.loading.inference.profiles import get_names
from kblend.loading.inference.target import Target
from kblend.loading.request_builder import build_request
from tests.helpers import assert_raises_kind
from tests.loading.inference.builders import (
    BINARY_TARGET,
    BINARY_TASK,
    CLASS_COLUMNS,
    CLASS_TARGET,
    IDS,
    MULTICLASS_TASK,
    NOISE,
    PREDICTIONS,
    PROBABILITIES,
    REGRESSION_TARGET,
    SIGNAL,
    make_candidate,
    make_column,
    make_columns,
    make_profile,
    make_request,
    make_sample,
)
from tests.pools import make_dataset


def make_search(request, *tables):
    return target.TargetSearch(tables, (), nearby.NearbyTables(request), request)


@pytest.mark.parametrize("name", ["y", "actual", "price"])
def test_find_target_ignores_a_residual_and_a_feature(name):
    request = make_request()
    columns = {"id": IDS, "town": ["a", "b"] * 150, name: REGRESSION_TARGET, "pred": PREDICTIONS, "residual": NOISE / 2}
    assert make_search(request, make_profile(request, columns)).find_target(None, []).names == (name,)
    assert not request.questionnaire.open_questions


def test_assess_predictors_returns_the_best_skill():
    skill = target.assess_predictors(
        make_column(np.array(["no", "yes"])[BINARY_TARGET]), make_columns(a=NOISE, b=PROBABILITIES)
    )
    assert skill.score == pytest.approx(metrics.r2_score(BINARY_TARGET, PROBABILITIES))
    y_true, logs = make_column(np.expm1(REGRESSION_TARGET)), [make_column(PREDICTIONS)]
    assert target.assess_predictors(y_true, logs).score > 0 > target.assess_predictors(y_true, logs, False).score


@pytest.mark.parametrize(("changed_count", "expected"), [(5, True), (50, False)])
def test_agree_mostly(changed_count, expected):
    assert target.agree_mostly(*make_columns(a=BINARY_TARGET, b=BINARY_TARGET ^ (changed_count >= IDS))) == expected


def test_training_table_provides_the_original_labels():
    request = make_request()
    oof = make_profile(request, {"id": IDS, "y": BINARY_TARGET, "pred": PROBABILITIES})
    train = make_profile(request, {"id": IDS, "churn": np.array(["stay", "leave"])[BINARY_TARGET]}, "train")
    partial = make_profile(request, {"id": IDS[:100], "churn": 0}, "train_part")
    search, groups = (
        make_search(request, oof),
        splits.SplitTables({"oof": [oof], "sub": [oof]}, others=[partial, train]),
    )
    assert original_labels.list_train_tables(search, groups.others) == [train]
    original, _ = original_labels.consult_train_table(search, search.find_target(None, []), groups, request)
    assert (original.profile, original.names) == (train, ("churn",))


def test_oof_split_separates_target_copies_from_models():
    request = make_request()
    labels = make_profile(request, {"id": IDS, "y": REGRESSION_TARGET}, "train")
    frame = pd.DataFrame({"id": IDS, "fold": IDS % 5, "log_target": np.log(REGRESSION_TARGET), "pred": PREDICTIONS})
    profile, y_true = (
        make_profile(request, frame[::-1].reset_index(drop=True)),
        Target(labels, labels.value_columns, ""),
    )
    split = oof_split.align_oof_split([profile], y_true, None, [], request)
    assert split.folds.column.name == "fold"
    assert get_names(oof_split.find_target_copies(profile, y_true, split.sample, request)) == ("log_target",)
    (model,), evidence, _ = oof_split.infer_oof_models(split, (), (), request)
    assert evidence.task.kind == "regression"
    assert np.array_equal(model.get_values(split.sample, evidence.task)[0], PREDICTIONS)


@pytest.mark.parametrize(
    ("y_true", "columns", "expected_kind"),
    [
        (BINARY_TARGET, {"pred": PROBABILITIES}, "binary"),
        (CLASS_TARGET, CLASS_COLUMNS, "multiclass"),
        (CLASS_TARGET, {"pred": CLASS_TARGET + NOISE / 3}, "regression"),
        (REGRESSION_TARGET, {"q0.9": PREDICTIONS + 1, "q0.1": PREDICTIONS - 1}, "quantiles"),
    ],
)
def test_infer_labeled_task(y_true, columns, expected_kind):
    request = make_request()
    profile = make_profile(request, {"id": IDS, "y": y_true, **columns})
    y_column, *predictions = profile.value_columns
    result = task.infer_labeled_task(
        Target(profile, [y_column], ""), {profile: predictions}, (), make_sample(request, profile), request
    )
    assert result.kind == expected_kind


@pytest.mark.parametrize(
    ("columns", "expected_kind"),
    [
        ({"y": PROBABILITIES}, "binary"),
        ({"y": PREDICTIONS}, "regression"),
        (CLASS_COLUMNS, "multiclass"),
        ({"y": np.array(list("abc"))[CLASS_TARGET]}, "labels"),
    ],
)
def test_infer_unlabeled_task(columns, expected_kind):
    request = make_request()
    profile = make_profile(request, {"id": IDS, **columns})
    result = unlabeled_task.infer_unlabeled_task(
        {profile: profile.value_columns}, [], make_sample(request, profile), request
    )
    assert result.kind == expected_kind


def test_infer_distribution_task_orders_quantiles_by_name():
    request = make_request()
    profile = make_profile(request, {"id": IDS, "q0.9": PREDICTIONS + 1, "q0.1": PREDICTIONS - 1})
    result = task.infer_distribution_task(make_column(REGRESSION_TARGET), {profile: profile.value_columns}, request)
    assert result.outputs == ("q0.1", "q0.9")


def test_find_class_columns_follows_the_class_order():
    profile = make_profile(make_request(), {"id": IDS, "age": SIGNAL, **CLASS_COLUMNS})
    assert get_names(task.find_class_columns(profile, profile.value_columns, ["c", "a", "b"])) == ("c", "a", "b")


def test_infer_list_task_accepts_items_and_rejects_masks():
    request = make_request()
    profile = make_profile(request, {"id": IDS, "items": [f"a{row % 7} b{row % 5}" for row in IDS], "rle": "1 3 10 5"})
    items, masks = profile.value_columns
    assert task.infer_list_task({profile: [items]}, None, request).kind == "lists"
    with assert_raises_kind("not_a_number", "rle"):
        task.infer_list_task({profile: [masks]}, None, request)
    assert "1 3 10 5" in str(task.build_unsupported_cells_error(profile, masks, "masks"))


def test_list_cells():
    labels = make_column(["red round", "red", "ripe red", "ripe"] * 10)
    assert lists.has_list_cells(labels) and not lists.has_list_cells(make_column(["red", "ripe"] * 10))
    assert sorted(lists.list_distinct_items(labels, 3)) == ["red", "ripe", "round"]
    assert lists.list_distinct_items(labels, 2) == []
    assert lists.describe_unsupported_cells(labels) is None
    assert "boxes" in lists.describe_unsupported_cells(make_column(["0.9 10.5 20.5 3.0 4.0"] * 10))


def test_map_outputs():
    assert layout.map_outputs(make_columns(c=IDS, a=IDS, b=IDS), MULTICLASS_TASK, True) == {"a": 0, "b": 1, "c": 2}
    assert layout.map_outputs(make_columns(yes=IDS, no=IDS), BINARY_TASK, True) == {"yes": 0, "no": -1}
    assert layout.map_outputs(make_columns(a=IDS, b=IDS), MULTICLASS_TASK, True) is None


@pytest.mark.parametrize(
    ("values", "expected"), [(["FALSE"] * 2, ["FALSE", "TRUE"]), (["Yes", "No"], ["No", "Yes"]), ([0.5], None)]
)
def test_get_label_texts(values, expected):
    assert layout.get_label_texts(make_column(values), BINARY_TASK) == expected


def test_infer_layout_follows_the_sample_or_else_the_submissions():
    request = make_request()
    model, sample = make_candidate(request, PROBABILITIES), make_profile(request, {"won": 0.5, "id": IDS}, "sample")
    inference = layout.LayoutInference(BINARY_TASK, [model], make_sample(request, model.profile), True, None, request)
    assert inference.infer_layout(sample, sample).header == ["won", "id"]
    assert inference.infer_layout(None, model.profile).header == ["id", "pred"]


def test_infer_plan_states_every_decision():
    make_dataset(model_count=2).write_files()
    plan = planner.infer_plan(build_request(InputOptions(oof="oof", sub="sub"), Diagnostics())).plan.stored
    assert (plan.id, plan.target, plan.task, list(plan.models)) == (("id",), ("y",), "binary", ["aaa", "bbb"])
    assert (plan.models["bbb"].oof.columns, plan.models["bbb"].sub.files) == (("pred_y",), ("sub/bbb.csv",))
