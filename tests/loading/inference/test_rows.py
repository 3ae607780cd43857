"""Ids, folds, long tables, splits and row order."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kblend.data.plan import PartialPlan
from kblend.loading.inference import folds, ids, long_tables, nearby, order, reshaping, splits, submission_split
from kblend.loading.inference.profiles import get_names
from kblend.loading.inference.target import Target
from tests.helpers import assert_raises_kind
from tests.loading.inference.builders import (
    BINARY_TARGET,
    CLASS_COLUMNS,
    IDS,
    NOISE,
    PERMUTATION,
    PREDICTIONS,
    PROBABILITIES,
    REGRESSION_TARGET,
    ROW_COUNT,
    SIGNAL,
    make_columns,
    make_profile,
    make_request,
    make_sample,
)
from tests.pools import save_table


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"age": IDS[::-1], "PassengerId": IDS, "pred": SIGNAL}, ("PassengerId",)),
        ({"image": [f"img_{number}" for number in IDS], "pred": SIGNAL}, ("image",)),
        ({"store": IDS % 10, "week": IDS // 10, "pred": SIGNAL}, ("store", "week")),
        ({"price": 1000 * IDS, "pred": 1000 * IDS + SIGNAL}, None),
        ({"Unnamed: 0": IDS, "pred": SIGNAL}, None),
    ],
)
def test_find_id(columns, expected):
    table = make_profile(make_request(), columns, has_ids=False).table.table
    choice = ids.find_id(table, [table], ())
    assert (choice and choice.names) == expected


@pytest.mark.parametrize(("stated_id", "expected"), [(None, ("code",)), (("id",), ("id",)), ((), ())])
def test_assign_ids_prefers_the_stated_id_and_then_the_shared_one(stated_id, expected):
    request = make_request(PartialPlan(id=stated_id))
    first = make_profile(request, {"id": IDS, "code": 7 * IDS, "pred": SIGNAL}, has_ids=False)
    second = make_profile(request, {"code": 7 * IDS, "pred": NOISE}, "oof_b", has_ids=False)
    assert ids.assign_ids([first, second], request)[0].table.spec.id == expected


def test_repeats_need_a_counter_and_equal_counts():
    assert [ids.is_repeat_column(column) for column in make_columns(seed=IDS, run=SIGNAL, age=IDS)] == [
        True,
        False,
        False,
    ]
    frame = pd.DataFrame({"id": np.arange(ROW_COUNT) // 3, "seed": IDS % 3, "pred": SIGNAL})
    for variant, expected in ((frame, True), (frame[:-1], False), (frame.drop(columns="seed"), False)):
        table = make_profile(make_request(), variant, has_ids=False).table.table
        assert ids.has_uniform_repeats(table, table.columns[:1]) == expected


def test_folds_are_those_of_most_files():
    request = make_request()
    tables = [
        make_profile(request, {"id": IDS, "kfold": values, "pred": SIGNAL}, f"oof_{index}")
        for index, values in enumerate([IDS % 3, IDS % 5, 4 - IDS % 5, 0 * IDS])
    ]
    assert folds.find_fold_column(tables[0]).column.name == "kfold"
    assert folds.find_fold_column(tables[3]) is None
    assert folds.infer_folds([], tables, make_sample(request, *tables), request).profile is tables[1]
    assert [finding.kind for finding in request.diagnostics.findings] == ["folds_differ"]


def test_long_table_is_split_by_its_model_key():
    request = make_request()
    blocks = [
        pd.DataFrame({"id": IDS, "model": name, "y": BINARY_TARGET, "pred": values})
        for name, values in (("a", SIGNAL), ("b", NOISE))
    ]
    profile = make_profile(request, pd.concat(blocks, ignore_index=True), has_ids=False)
    assert get_names(long_tables.find_model_key(profile, request, ())) == ("model",)
    values = {
        block.block_name: block.get_column("pred").numbers
        for block in long_tables.split_model_blocks(profile, request, ())
    }
    assert list(values) == ["a", "b"] and np.array_equal(values["b"], NOISE)
    reshaped, _ = reshaping.reshape_tables([profile], [], [], (), request)
    assert [(block.row_count, block.table.spec.id) for block in reshaped] == [(ROW_COUNT, ("id",))] * 2


def test_pivot_output_blocks_needs_a_header_with_the_output_names():
    request = make_request()
    profile = make_profile(request, pd.DataFrame({"id": IDS, **CLASS_COLUMNS}).melt("id"), has_ids=False)
    assert long_tables.pivot_output_blocks(profile, [("id", "x", "y")], False, request) is profile
    wide = long_tables.pivot_output_blocks(profile, [("id", "a", "b", "c")], False, request)
    assert np.array_equal(wide.get_column("b").numbers, CLASS_COLUMNS["b"])


def test_reshape_tables_joins_folds_and_transposes_arrays():
    request, frame = make_request(), pd.DataFrame({"id": IDS, "pred": SIGNAL})
    tables = [
        make_profile(request, frame[fold::2].reset_index(drop=True), f"oof_a_fold{fold}", has_ids=False)
        for fold in (0, 1)
    ]
    tables.append(make_profile(request, np.array([SIGNAL, NOISE]), "oof_b", has_ids=False))
    assert [profile.row_count for profile in reshaping.reshape_tables(tables, [], [], (), request)[0]] == [
        ROW_COUNT
    ] * 2


def test_open_profile_assigns_no_id():
    request = make_request()
    profile = reshaping.open_profile(make_profile(request, {"id": IDS, "pred": SIGNAL}).file, request)
    assert (profile.table.ids, profile.table.table.header) == ([], ["id", "pred"])


@pytest.mark.parametrize(
    ("other_ids", "expected"), [(IDS[::-1], "SAME"), (IDS[:200], "PARTIAL"), (IDS[:200] + 1000, "NONE")]
)
def test_compare_rows(other_ids, expected):
    request = make_request()
    anchor = make_profile(request, {"id": IDS, "pred": SIGNAL})
    assert (
        splits.compare_rows(make_profile(request, {"id": other_ids, "pred": 0.5}, "b"), anchor, request).name
        == expected
    )


def test_assign_splits_groups_one_directory_by_rows():
    request, test_ids = make_request(), IDS[:100] + 1000
    ids_by_stem = {"oof_a": IDS, "b": IDS, "sub_a": test_ids, "sample_submission": test_ids, "scores": IDS[:3] + 500}
    oof, unnamed, test, sample, scores = tables = [
        make_profile(request, {"id": row_ids, "y": 0.5}, stem, ("oof", "sub")) for stem, row_ids in ids_by_stem.items()
    ]
    expected = splits.SplitTables({"oof": [oof, unnamed], "sub": [test]}, [sample], [scores])
    assert splits.assign_splits(tables, None, request) == expected


@pytest.mark.parametrize(("has_target_copy", "question_count"), [(True, 0), (False, 1)])
def test_align_profile_asks_unless_a_target_copy_proves_the_order(has_target_copy, question_count):
    request = make_request()
    labels = make_profile(request, {"id": IDS[PERMUTATION], "y": REGRESSION_TARGET[PERMUTATION]}, "train")
    profile = make_profile(request, {"pred": PREDICTIONS} | ({"y": REGRESSION_TARGET} if has_target_copy else {}))
    sample = make_sample(request, labels)
    evidence = order.build_oof_evidence(profile, Target(labels, labels.value_columns, ""), sample, request)
    assert order.align_profile(profile, sample, evidence, request) == "sorted ids"
    assert len(request.questionnaire.open_questions) == question_count
    assert np.array_equal(sample.get_values(profile, profile.value_columns[:1])[0], PREDICTIONS[PERMUTATION])


def test_build_peer_evidence_measures_the_rank_correlation():
    request = make_request()
    peer, profile = make_profile(request, {"id": IDS, "pred": SIGNAL}), make_profile(request, REGRESSION_TARGET, "b")
    measure_order = order.build_peer_evidence(profile, (), peer, make_sample(request, peer), request)
    assert measure_order(None) == pytest.approx(stats.spearmanr(SIGNAL, REGRESSION_TARGET).statistic * ROW_COUNT**0.5)
    assert measure_order(PERMUTATION) < 3


def test_validate_target_copy_rejects_another_order():
    request = make_request()
    labels = make_profile(request, {"id": IDS, "y": BINARY_TARGET}, "train")
    profile = make_profile(request, {"y": BINARY_TARGET[PERMUTATION], "pred": PROBABILITIES})
    with assert_raises_kind("row_order", "oof_a"):
        order.validate_target_copy(
            profile, Target(labels, labels.value_columns, ""), make_sample(request, labels, profile)
        )


def test_test_split_follows_the_sample_with_the_same_rows():
    request = make_request()
    test = make_profile(request, {"id": IDS, "y": SIGNAL}, "sub_a", ["sub"])
    other, sample = (
        make_profile(request, {"id": row_ids, "y": 0}, name)
        for name, row_ids in (("other", IDS + 1000), ("sample", IDS[::-1]))
    )
    tables = nearby.NearbyTables(request)
    assert submission_split.find_sample([test], [other, sample], tables, request) is sample
    split = submission_split.align_test_split([test], sample, None, tables, request)
    assert split.reference is sample
    assert np.array_equal(split.sample.get_values(test, test.value_columns)[0], SIGNAL[::-1])


def test_nearby_tables_are_found_by_name():
    stems = ["train", "train_labels", "train_preds", "train_fold0", "test", "test_preds"]
    assert list(filter(nearby.is_train_name, stems)) == ["train", "train_labels"]
    assert list(filter(nearby.is_test_name, stems)) == ["test"]
    for stem in stems:
        save_table(pd.DataFrame({"id": IDS, stem: SIGNAL}), f"data/{stem}.csv")
    tables = nearby.NearbyTables(make_request(search_directories=[Path()]))
    assert tables.list_headers(nearby.is_train_name) == [("id", "train_labels"), ("id", "train")]
    assert [path.name for path in tables.list_protected_paths()] == ["test.csv", "train.csv"]
