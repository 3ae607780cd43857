from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import kblend
from kblend.pipeline.options import AVERAGING_METHODS as METHODS
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

WEIGHTS = np.array([3, 2, 2, 1]) / 8


REFERENCES = {
    "mean": lambda x: WEIGHTS @ x,
    "rank": lambda x: WEIGHTS @ (stats.rankdata(x, axis=1) - 0.5) / x.shape[1],
    "logit": lambda x: expit(WEIGHTS @ logit(x)),
    "geometric": lambda x: stats.gmean(x, weights=WEIGHTS[:, None]),
    "power": lambda x: stats.pmean(x, 2, weights=WEIGHTS[:, None]),
    "median": lambda x: np.median(np.repeat(x, [3, 2, 2, 1], axis=0), axis=0),
    "minmax": lambda x: WEIGHTS @ ((x - x.min(axis=1)[:, None]) / np.ptp(x, axis=1)[:, None]),
}


def write_submissions(**columns):
    for name, column in columns.items():
        save_table(pd.DataFrame({"id": range(1, len(column) + 1), "label": list(column)}), f"{name}.csv")


@pytest.mark.parametrize("method", REFERENCES)
def test_method_matches_reference_implementation(method):
    tied_predictions = {name: np.clip(p.round(2), 0.01, 0.99) for name, p in make_dataset().sub.items()}
    assert get_submission_values(kblend.avg(tied_predictions, method=method, weights=[3, 2, 2, 1])) == pytest.approx(
        REFERENCES[method](np.array(list(tied_predictions.values())))
    )


@pytest.mark.parametrize("method", METHODS)
def test_exact_zeros_are_safe_and_classes_sum_to_one(method):
    one_hot_predictions = {
        "a": np.eye(3)[[0, 1, 2, 0]],
        "b": np.eye(3)[[1, 1, 0, 2]],
        "c": np.array([[0.2, 0.3, 0.5]] * 3 + [[0, 1, 0]]),
    }
    assert get_submission_values(kblend.avg(one_hot_predictions, method=method)).sum(axis=1) == pytest.approx(1)
    blended = get_submission_values(kblend.avg({"a": [0, 1, 0.3], "b": [1, 1, 0.6]}, method=method))
    assert blended.min() >= 0 and blended.max() <= 1 and blended[1] == blended.max()


def test_vote_matches_worked_example(cli):
    write_submissions(a="1110001111", b="1010101111", c="0111110011")
    cli("avg a.csv b.csv c.csv --method vote -o out.csv")
    assert "".join(line[-1] for line in Path("out.csv").read_text().split()[1:]) == "1110101111"


def test_vote_matches_weighted_bincount():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(4, size=(7, 500)), rng.random(7)
    expected = [np.bincount(row, weights).argmax() for row in labels.T]
    assert (
        list(get_submission_values(kblend.avg(dict(zip("abcdefg", labels)), method="vote", weights=weights)))
        == expected
    )


def test_string_and_boolean_labels_default_to_vote(cli):
    write_submissions(a=["cat", "None", "NA"], b=["cat", "None", "cat"], c=["NA", "cat", "NA"])
    cli("avg a.csv b.csv c.csv -o out.csv")
    assert Path("out.csv").read_text() == "id,label\n1,cat\n2,None\n3,NA\n"
    write_submissions(a=["TRUE", "FALSE", "TRUE"], b=["yes", "yes", "no"], c=[0, 0, 1])
    cli("avg a.csv b.csv c.csv -o out.csv")
    assert Path("out.csv").read_text() == "id,label\n1,TRUE\n2,FALSE\n3,TRUE\n"
    with assert_raises_kind("unsupported_task", "vote", error_type=kblend.UsageError):
        kblend.avg(["a.csv", "b.csv"], method="mean")


def test_label_like_integers_require_explicit_method(cli):
    write_submissions(a=[1, 2, 3], b=[1, 2, 9])
    assert "--method vote" in cli("avg a.csv b.csv", 2)
    write_submissions(a=np.arange(100) * 10 + 1000, b=np.arange(100) * 10 + 1005)
    assert get_submission_values(kblend.avg(["a.csv", "b.csv"]))[0] == 1002.5


def test_weights_are_read_by_position_name_and_file_name(cli):
    write_submissions(b=[0.1, 0.2], a=[0.5, 0.6], _w3_c=[0.9, 0.1])
    assert cli("avg b.csv a.csv --weights 3,1 --json")["weights"] == {"a": 0.25, "b": 0.75}
    assert cli("avg b.csv a.csv --weights a=4,b.csv=1 --json")["weights"] == {"a": 0.8, "b": 0.2}
    assert cli("avg a.csv _w3_c.csv --json")["weights"] == {"a": 0.25, "_w3_c": 0.75}
    with assert_raises_kind("invalid_weights", "weights", 3, 2, error_type=kblend.UsageError):
        kblend.avg(["a.csv", "b.csv"], weights=[1, 2, 3])


def test_stretch_rescales_and_power_sets_exponent(cli):
    write_submissions(a=[0.4, 0.5, 0.6], b=[0.4, 0.6, 0.6])
    cli("avg a.csv b.csv --stretch -o out.csv")
    assert list(read_csv("out.csv")["label"]) == pytest.approx([0, 0.75, 1])
    cli("avg a.csv b.csv --method power --power 4 -o out.csv")
    assert read_csv("out.csv")["label"][1] == pytest.approx(stats.pmean([0.5, 0.6], 4))


def test_labels_enable_cv_score_and_score_weights():
    data = make_dataset("regression", row_count=3000)
    assert kblend.avg(data.load_pool()).cv_score == pytest.approx(
        np.sqrt(np.mean((np.mean(list(data.oof.values()), axis=0) - data.y) ** 2))
    )
    order = kblend.avg(data.load_pool(), weights="score").weights.sort_values(ascending=False).index
    assert list(order) == list(kblend.score(data.load_pool()).index)


@pytest.mark.parametrize(
    ("options", "kind", "fragment"),
    [
        ({"weights": [0, 0]}, "invalid_weights", "weights"),
        ({"weights": [2, -1], "method": "median"}, "invalid_weights", "-1"),
        ({"weights": "score"}, "labels_required", "weights"),
        ({"calibrate": "platt"}, "labels_required", "calibrate"),
        ({"method": "vote", "stretch": True}, "option_conflict", "stretch"),
        ({"method": "logit"}, "value_range", "logit"),
    ],
)
def test_invalid_options_without_labels_are_rejected(options, kind, fragment):
    with assert_raises_kind(kind, fragment):
        kblend.avg(make_dataset("regression", model_count=2).sub, **options)
