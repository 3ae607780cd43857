from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn import metrics as sk

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

KAGGLE_HEADER = "ref,fileName,date,description,status,publicScore,privateScore"


def write_scored_submissions(task="regression", score=sk.root_mean_squared_error, public_rows=slice(None)):
    data = make_dataset(task, model_count=6, test_row_count=20_000)
    if task == "regression":
        data.sub["bbb"] = data.sub["aaa"] + np.random.default_rng(0).normal(0, 0.05, 20_000)
    for name, predictions in data.sub.items():
        save_table(pd.DataFrame({"id": np.arange(20_000), "y": predictions}), f"{name}.csv")
    return data, {
        f"{name}.csv": round(score(data.y_test[public_rows], predictions[public_rows]), 5)
        for name, predictions in data.sub.items()
    }


@pytest.mark.parametrize(
    ("metric", "score"),
    [("rmse", sk.root_mean_squared_error), ("mse", sk.mean_squared_error), ("rmsle", sk.root_mean_squared_log_error)],
)
def test_squared_errors_give_the_best_average_and_its_score(metric, score):
    data, scores = write_scored_submissions(score=score)
    save_table(pd.DataFrame(scores.items()), "scores.csv")
    blend, table = kblend.avg("*.csv", lb="scores.csv", metric=metric), np.column_stack(list(data.sub.values()))
    best = minimize(lambda w: score(data.y_test, table @ (w**2 / (w @ w))), np.ones(6)).fun
    assert score(data.y_test, get_submission_values(blend)) < 1.002 * best
    assert blend.expected_score == pytest.approx(score(data.y_test, get_submission_values(blend)), rel=0.003)


def test_kaggle_submission_list_is_parsed(cli):
    _, scores = write_scored_submissions(public_rows=slice(3000))
    rows = [
        f'{index},{name},2026-05-0{index + 2} 10:00:00.5,"try, again",SubmissionStatus.COMPLETE,{score},'
        for index, (name, score) in enumerate(scores.items())
        if name != "fff.csv"
    ]
    rows += [
        "7,fff.csv,2026-05-09 10:00:00.5,,SubmissionStatus.PENDING,,",
        "8,ccc.csv,2026-05-09 11:00:00.5,,SubmissionStatus.ERROR,,",
        "9,aaa.csv,2026-05-01 10:00:00.5,first,SubmissionStatus.COMPLETE,9.5,",
        "10,gone.csv,2026-05-01 10:00:00.5,,SubmissionStatus.COMPLETE,0.1,",
    ]
    Path("lb.csv").write_bytes("\r\n".join([KAGGLE_HEADER, *rows, ""]).encode())
    output = cli(f"avg {' '.join(scores)} lb.csv --lb lb.csv --metric rmse -o out.csv --json")
    assert output["models"] == {name[:3]: score for name, score in scores.items() if name != "fff.csv"}
    assert output["weights"]["fff"] == 0 and output["expected_score"] < min(scores.values())
    assert any("leaderboard" in note and "fff" in note for note in output["notes"])
    assert len(read_csv("out.csv")) == 20_000


def test_other_metrics_weight_only_the_best_four_files():
    data, scores = write_scored_submissions("binary", sk.roc_auc_score)
    blend = kblend.avg("*.csv", lb=scores, metric="auc")
    assert set(blend.weights[blend.weights > 0].index) == {"aaa", "bbb", "ccc", "ddd"} and blend.expected_score is None
    assert sk.roc_auc_score(data.y_test, get_submission_values(blend)) > max(scores.values())


def test_inconsistent_scores_and_missing_metric_are_rejected():
    _, scores = write_scored_submissions()
    with assert_raises_kind("leaderboard_scores", "bbb", "rmse", error_type=kblend.DataError):
        kblend.avg("*.csv", lb=scores | {"bbb.csv": 0.5}, metric="rmse")
    with pytest.raises(kblend.UsageError, match="metric"):
        kblend.avg("*.csv", lb=scores)


def test_label_files_with_similar_scores_get_equal_votes():
    labels = {name: (predictions > 0.5) * 1 for name, predictions in make_dataset().sub.items()}
    blend = kblend.avg(labels, lb=dict(zip(labels, [0.81, 0.808, 0.807, 0.7])), metric="f1")
    assert get_submission_values(blend).tolist() == ((labels["aaa"] + labels["bbb"] + labels["ccc"] > 1) * 1).tolist()
