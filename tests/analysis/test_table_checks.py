import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import kblend
from kblend.model_selection.groups import find_group_columns
from tests.pools import get_submission_values, save_table

TRAIN_ROWS, TOTAL_ROWS, GROUP_SIZE = 3000, 5000, 10
GROUP_COUNT = TOTAL_ROWS // GROUP_SIZE


@pytest.fixture
def patients():
    """Ten rows for each patient, who all have the same target. No patient is in both splits."""
    random = np.random.default_rng(0)
    patient = np.repeat(random.permutation(GROUP_COUNT), GROUP_SIZE)
    signal = 1.5 * random.normal(size=GROUP_COUNT)[patient]
    return pd.DataFrame(
        {
            "patient": patient,
            "age": random.normal(size=TOTAL_ROWS),
            "ward": random.choice(["east", "west", "north"], TOTAL_ROWS),
            "y": (random.random(GROUP_COUNT)[patient] < expit(signal)).astype(int),
            **{name: expit(signal + random.normal(0, 0.6, TOTAL_ROWS)) for name in ("lgb", "xgb")},
        }
    )


def build_options(table):
    train, test = table[:TRAIN_ROWS], table[TRAIN_ROWS:].reset_index(drop=True)
    return {
        "oof": {name: train[name].to_numpy() for name in ("lgb", "xgb")},
        "sub": {name: test[name].to_numpy() for name in ("lgb", "xgb")},
        "labels": train.drop(columns=["lgb", "xgb"]),
        "test": test.drop(columns=["lgb", "xgb", "y"]),
        "target": "y",
        "id": "none",
    }


def write_files(table, fold_ids):
    table = table.assign(id=range(TOTAL_ROWS))
    train, test = table[:TRAIN_ROWS], table[TRAIN_ROWS:]
    save_table(train.drop(columns=["lgb", "xgb"]), "train.csv")
    save_table(test.drop(columns=["lgb", "xgb", "y"]), "test.csv")
    for name in ("lgb", "xgb"):
        save_table(train[["id", "y"]].assign(fold=fold_ids, pred=train[name]), f"oof/{name}.csv")
        save_table(test[["id"]].assign(y=test[name]), f"sub/{name}.csv")


def list_group_names(options):
    return [group.name for group in find_group_columns(kblend.load(**options))]


@pytest.mark.parametrize("features", ["all", "patient,age"])
@pytest.mark.parametrize("format_id", [int, "p{}".format])
def test_group_identifier_defines_the_folds_and_is_not_a_feature(patients, features, format_id):
    patients["patient"] = patients.patient.map(format_id)
    blend = kblend.stack(**build_options(patients), features=features, save="blend.json")
    options = json.loads(Path("blend.json").read_text())["options"]
    assert options["group"] == "patient"
    assert "age" in options["features"]
    assert "patient" not in options["features"]
    assert blend.cv_score < roc_auc_score(patients.y[TRAIN_ROWS:], get_submission_values(blend)) + 0.05


def test_detected_group_gives_the_result_of_the_explicit_option(patients):
    options = build_options(patients[["patient", "y", "lgb", "xgb"]])
    expected = kblend.stack(**options | {"test": None}, group="patient")
    assert kblend.stack(**options, features="all").cv_score == expected.cv_score


def test_measurement_of_a_group_is_a_feature_only_under_grouped_folds(patients):
    patients["weight"] = np.random.default_rng(1).random(GROUP_COUNT)[patients.patient]
    for folds, is_kept in ((3, True), (np.arange(TRAIN_ROWS) % 3, False)):
        kblend.stack(**build_options(patients), features="all", folds=folds, save=f"{is_kept}.json")
        assert ("weight" in json.loads(Path(f"{is_kept}.json").read_text())["options"]["features"]) == is_kept


def test_coarsest_nested_group_is_first(patients):
    patients["household"] = np.arange(TOTAL_ROWS) // (2 * GROUP_SIZE)
    patients["year"] = np.arange(TOTAL_ROWS) // 1000
    assert list_group_names(build_options(patients)) == ["household", "patient", "year"]


@pytest.mark.parametrize("value_count", [2, 100, 3000, 20_000])
def test_values_that_recur_in_the_test_rows_are_not_groups(patients, value_count):
    patients["patient"] = np.random.default_rng(0).integers(value_count, size=TOTAL_ROWS)
    assert list_group_names(build_options(patients)) == []


def test_different_format_of_the_test_table_is_not_a_group(patients):
    options = build_options(patients.assign(age=patients.age.round(1) + 0.01).drop(columns="patient"))
    options["test"] = options["test"].assign(
        age=lambda test: test.age.astype("float32"), ward=lambda test: test.ward.str.upper()
    )
    assert list_group_names(options) == []


@pytest.mark.parametrize(("rows_per_block", "severity"), [(1, "warning"), (GROUP_SIZE, "info")])
def test_check_reports_whether_the_folds_split_the_groups(cli, patients, rows_per_block, severity):
    write_files(patients, np.arange(TRAIN_ROWS) // rows_per_block % 5)
    result = cli("check --oof oof --sub sub --json")
    assert [(finding["kind"], finding["severity"]) for finding in result["findings"]] == [("groups", severity)]
    assert result["adversarial_validation"]["auc"] < 0.55
    assert result["adversarial_validation"]["columns"] == []


def test_adversarial_auc_matches_the_normal_shift_and_names_correlated_causes(patients):
    random, is_test = np.random.default_rng(1), np.arange(TOTAL_ROWS) >= TRAIN_ROWS
    patients["age"] += 1.5 * is_test
    patients["age_proxy"] = patients.age + random.normal(0, 0.5, TOTAL_ROWS)
    patients["height"] = random.normal(size=TOTAL_ROWS)
    findings = kblend.check(**build_options(patients.drop(columns="patient")))
    validation = findings.attrs["adversarial_validation"]
    assert list(findings.kind) == ["covariate_shift"]
    assert validation["auc"] == pytest.approx(norm.cdf(1.5 / np.sqrt(2)), abs=0.02)
    assert [column["name"] for column in validation["columns"]] == ["age", "age_proxy"]
    assert validation["remaining_auc"] < 0.55


@pytest.mark.parametrize(
    "build_column",
    [
        lambda is_test, random: np.where(is_test & (random < 0.5), "new", "old"),
        lambda is_test, random: np.where(is_test & (random < 0.5), np.nan, 1.0),
        lambda is_test, random: pd.date_range("2020-01-01", periods=TOTAL_ROWS, freq="h").astype(str),
    ],
    ids=["category", "missing", "time"],
)
def test_shifted_column_of_any_type_is_named(patients, build_column):
    patients["cause"] = build_column(np.arange(TOTAL_ROWS) >= TRAIN_ROWS, np.random.default_rng(1).random(TOTAL_ROWS))
    validation = kblend.check(**build_options(patients.drop(columns="patient"))).attrs["adversarial_validation"]
    assert [column["name"] for column in validation["columns"]] == ["cause"]


def test_no_adversarial_validation_without_a_test_table(patients):
    assert kblend.check(**build_options(patients) | {"test": None}).attrs["adversarial_validation"] is None


def test_time_column_stays_a_named_feature(patients):
    patients["day"] = np.arange(TOTAL_ROWS) // 50
    kblend.stack(**build_options(patients), features="day,age,patient", time="day", save="blend.json")
    options = json.loads(Path("blend.json").read_text())["options"]
    assert options["features"] == ["day", "age"]
    assert "group" not in options
