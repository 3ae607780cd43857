from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import kblend
from kblend.data.target import Target
from kblend.data.task import Task
from kblend.metrics import resolve_metric
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset, read_csv, save_table

KAGGLE_METRIC_SOURCE = """
WEIGHT = "size"

def score(solution, submission, row_id_column_name, power=2):
    assert solution[row_id_column_name].equals(submission[row_id_column_name]) and solution.day.is_monotonic_increasing
    del solution[row_id_column_name], submission[row_id_column_name]
    submission["y"] -= solution["y"]
    return float((submission["y"].abs() ** power * solution[WEIGHT]).sum() / solution[WEIGHT].sum())
"""


def write_files_with_train_table(data):
    size, ids = np.arange(600) % 3 + 1, np.random.default_rng(0).permutation(600) + 1
    train = pd.DataFrame({"id": np.arange(600) + 1, "size": size, "other": 1.5, "y": data.y}).iloc[ids - 1]
    save_table(train.assign(day=np.arange(600)), "train.csv")
    for name in data.oof:
        save_table(pd.DataFrame({"id": np.arange(600) + 1, "pred": data.oof[name]}), f"oof/{name}.csv")
        save_table(pd.DataFrame({"id": np.arange(250), "y": data.sub[name]}), f"sub/{name}.csv")
    return size


def test_kaggle_metric_is_imported_from_a_file_with_an_argument(cli):
    data = make_dataset("regression")
    size = write_files_with_train_table(data)
    Path("contest_one.py").write_text(KAGGLE_METRIC_SOURCE)
    actual = cli("score --oof oof --target y --metric contest_one.py --metric-arg power=1 --json")
    assert actual["models"]["aaa"] == pytest.approx(sk.mean_absolute_error(data.y, data.oof["aaa"], sample_weight=size))
    assert not actual["greater_is_better"]
    cli("stack --oof oof --sub sub --metric contest_one:score -o a.csv --save a.json --report a.html")
    cli("apply a.json --sub sub -o b.csv")
    pd.testing.assert_frame_equal(read_csv("a.csv"), read_csv("b.csv"))
    assert "--metric" in cli("compare a.json aaa --oof oof --target y", status=2)


def test_kaggle_metric_that_scores_all_columns_gets_only_the_target():
    def compute_score(solution, submission, row_id_column_name):
        del solution[row_id_column_name], submission[row_id_column_name]
        return float(np.mean((solution.values - submission.values) ** 2))

    data = make_dataset("regression")
    write_files_with_train_table(data)
    actual = kblend.score(oof="oof", target="y", metric=compute_score).score["aaa"]
    assert actual == pytest.approx(sk.mean_squared_error(data.y, data.oof["aaa"]))


def test_kaggle_metric_gets_text_labels():
    def compute_score(solution, submission, row_id_column_name):
        return (
            sk.recall_score(solution["species"], submission["species"], average=None)[-1]
            + (solution["species"] == submission["species"]).mean()
        )

    data = make_dataset("multiclass").write_files()
    save_table(pd.DataFrame({"id": np.arange(250) + 100_000, "species": "ant"}), "sample.csv")
    blend = kblend.stack(oof="oof", sub="sub", sample="sample.csv", metric=compute_score)
    assert (blend.submission.species == "cat").mean() > (
        np.mean(list(data.sub.values()), axis=0).argmax(axis=1) == 2
    ).mean()


@pytest.mark.parametrize(
    ("task", "metric", "built_in", "sign"),
    [
        ("binary", sk.get_scorer("roc_auc"), "auc", 1),
        ("binary", "neg_log_loss", "logloss", -1),
        ("multiclass", "neg_log_loss", "logloss", -1),
        ("binary", sk.make_scorer(sk.fbeta_score, beta=2), "fbeta@2", 1),
        ("multiclass", sk.matthews_corrcoef, "mcc", 1),
        ("regression", "neg_mean_absolute_error", "mae", -1),
        ("regression", lambda y, y_pred: np.abs(y - y_pred).mean(), "mae", 1),
        ("binary", lambda y, y_pred: (y == y_pred).mean(), "accuracy", 1),
    ],
)
def test_callable_equivalent_of_a_built_in_metric_gives_the_same_blend(task, metric, built_in, sign):
    pool = make_dataset(task).load_pool()
    custom_blend, built_in_blend = (kblend.stack(pool, metric=choice) for choice in (metric, built_in))
    assert sign * custom_blend.cv_score == pytest.approx(built_in_blend.cv_score)
    assert get_submission_values(custom_blend) == pytest.approx(get_submission_values(built_in_blend))


@pytest.mark.parametrize("command", [kblend.stack, kblend.auto])
def test_tuning_on_a_custom_metric_stays_within_the_call_limit(command):
    calls = []

    def compute_weighted_log_loss(y, y_pred):
        calls.append(len(y))
        return np.average(-np.log(np.where(y == 1, y_pred, 1 - y_pred)), weights=1 + 5 * y)

    data = make_dataset(row_count=2000, test_row_count=4000)
    blend, unweighted = (
        command(data.load_pool(), metric=compute_weighted_log_loss),
        get_submission_values(kblend.stack(data.load_pool())),
    )
    assert len(calls) < 1500
    assert compute_weighted_log_loss(data.y_test, get_submission_values(blend)) < 1.02 * compute_weighted_log_loss(
        data.y_test, 6 * unweighted / (1 + 5 * unweighted)
    )
    assert kblend.load_recipe(blend.save("r.json")).predict(data.sub) == pytest.approx(get_submission_values(blend))


def test_threshold_is_tuned_on_a_custom_label_metric():
    def compute_profit(y, labels):
        (_, false_positives), (_, true_positives) = sk.confusion_matrix(y, labels, labels=[0, 1])
        return (true_positives - 6 * false_positives) / len(y)

    blend = kblend.stack(make_dataset(row_count=3000).load_pool(), metric=compute_profit)
    assert blend.recipe.model.decision.thresholds[0][0] == pytest.approx(6 / 7, abs=0.06)


def test_tuning_finds_no_gain_in_noise():
    rng = np.random.default_rng(0)
    oof = {f"m{index}": rng.normal(size=1500) for index in range(8)}
    blend = kblend.stack(
        oof=oof, labels=rng.normal(size=1500), metric=lambda y, y_pred: np.mean(np.sign(y_pred) * y), force=True
    )
    assert abs(blend.cv_score) < 3 / np.sqrt(1500)


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
def test_predictions_stay_within_the_bounds_of_a_kaggle_metric(command):
    def compute_score(solution, submission, row_id_column_name):
        if not submission["prediction"].between(0, 2).all():
            raise ValueError("Position out of bounds")
        returns = submission["prediction"] * solution["target"]
        return returns.mean() / returns.std()

    rng = np.random.default_rng(0)
    signal = rng.normal(size=4000)
    returns, models = (
        0.003 * signal + rng.normal(0, 0.01, 4000),
        {
            name: np.clip(1 + 0.5 * (signal + noise * rng.normal(size=4000)), 0, 2)
            for name, noise in zip("abc", (1, 1, 6))
        },
    )
    blend = command(oof=models, sub=models, labels=returns, metric=compute_score, force=True)
    assert 0 <= get_submission_values(blend).min() < get_submission_values(blend).max() <= 2
    assert blend.cv_score > blend.single_cv_score - 0.005 and blend.weights["c"] < 0.2


def _score_first_model(metric, labels=None, task="binary", **options):
    data = make_dataset(task)
    labels = data.y if labels is None else np.array(labels)[data.y]
    return kblend.score(oof=data.oof, labels=labels, metric=metric, **options).score["aaa"]


@pytest.mark.parametrize(("labels", "label"), [([1, 2], 1), ([1, 2], 2), (["no", "yes"], "no"), ([-1, 1], -1)])
@pytest.mark.parametrize(
    "build_metric",
    [
        lambda label: sk.make_scorer(sk.f1_score, pos_label=label),
        lambda label: partial(sk.f1_score, pos_label=label),
        lambda label: lambda y, y_pred: sk.f1_score(y, y_pred, pos_label=label),
    ],
)
def test_metric_that_names_a_label_gets_the_original_labels(labels, label, build_metric):
    data = make_dataset()
    metric = resolve_metric(
        build_metric(label), Task.from_binary_targets(("y",), tuple(map(str, labels))), data.y[None]
    )
    class_codes = (data.oof["aaa"] > 0.5).astype(int)
    expected = sk.f1_score(data.y, class_codes, pos_label=labels.index(label))
    assert metric(Target(data.y[None]), class_codes[None]) == pytest.approx(expected)


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_probability_scorer_gets_the_column_of_its_label(positive):
    data = make_dataset()
    scorer = sk.make_scorer(sk.average_precision_score, response_method="predict_proba", pos_label="no")
    oof = data.oof if positive == "yes" else {name: 1 - values for name, values in data.oof.items()}
    scores = kblend.score(oof=oof, labels=np.where(data.y, "yes", "no"), positive=positive, metric=scorer)
    assert scores.score["aaa"] == pytest.approx(sk.average_precision_score(1 - data.y, 1 - data.oof["aaa"]))


@pytest.mark.parametrize(
    ("labels", "function"),
    [
        ([1, 2], lambda y, y_pred: np.mean((y - y_pred) ** 2)),
        ([1, 2], lambda y, y_pred: np.mean(((y == 2) - y_pred) ** 2)),
        (["no", "yes"], lambda y, y_pred: np.mean(((y == "yes") - y_pred) ** 2)),
    ],
)
def test_function_of_probabilities_gets_codes_unless_it_needs_labels(labels, function):
    assert _score_first_model(function, labels) == pytest.approx(_score_first_model("brier"))


def test_recall_without_queries_is_the_scorer():
    assert _score_first_model("recall") == _score_first_model(sk.make_scorer(sk.recall_score))


def test_metric_file_is_executed_afresh():
    for path, factor in (("a/metric.py", 1), ("b/metric.py", 2), ("a/metric.py", 3)):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(f"def score(y, y_pred): return {factor} * abs(y - y_pred).mean()")
        expected = factor * _score_first_model("mae", task="regression")
        assert _score_first_model(path, task="regression") == pytest.approx(expected)


def test_failed_import_names_the_missing_module():
    Path("metric.py").write_text("import kaggle_metric_utilities")
    with assert_raises_kind("metric_import", "Install the module kaggle_metric_utilities"):
        _score_first_model("metric.py")


def _score_with_weight_column(solution, submission, row_id_column_name, weights_column_name=None):
    weights = solution.pop(weights_column_name) if weights_column_name else None
    return sk.mean_absolute_error(solution.iloc[:, 1:], submission.iloc[:, 1:], sample_weight=weights)


def _score_with_weight_array(solution, submission, row_id_column_name, sample_weight=None):
    return sk.mean_absolute_error(solution["y"], submission["y"], sample_weight=sample_weight)


@pytest.mark.parametrize("function", [_score_with_weight_column, _score_with_weight_array])
def test_row_weights_reach_a_kaggle_metric(function):
    data = make_dataset("regression")
    size = write_files_with_train_table(data)
    actual = kblend.score(oof="oof", target="y", metric=function, row_weights="size").score["aaa"]
    assert actual == pytest.approx(sk.mean_absolute_error(data.y, data.oof["aaa"], sample_weight=size))


@pytest.mark.parametrize(
    "function",
    [
        lambda solution, submission, row_id_column_name: (solution["y"] - submission["y"]).abs().mean(),
        lambda y, y_pred, **kwargs: np.abs(y - y_pred).mean(),
    ],
)
def test_metric_that_ignores_row_weights_is_rejected(function):
    write_files_with_train_table(make_dataset("regression"))
    with assert_raises_kind("sample_weight"):
        kblend.score(oof="oof", target="y", metric=function, row_weights="size")


@pytest.mark.parametrize("is_optional", [False, True])
def test_columns_with_computed_names_are_found_by_trial(is_optional):
    def compute_score(solution, submission, row_id_column_name):
        weight_name, prediction_name = "ezis"[::-1], "tsacerof"[::-1]
        weights = None if is_optional and weight_name not in solution else solution.pop(weight_name)
        targets = solution.drop(columns=row_id_column_name)
        return sk.mean_absolute_error(targets, submission[prediction_name], sample_weight=weights)

    data = make_dataset("regression")
    size = write_files_with_train_table(data)
    actual = kblend.score(oof="oof", target="y", metric=compute_score).score["aaa"]
    assert actual == pytest.approx(sk.mean_absolute_error(data.y, data.oof["aaa"], sample_weight=size))


@pytest.mark.parametrize("metric", ["map@3", "recall@3", "ndcg@3"])
def test_repeated_true_item_counts_once(metric):
    target = [f"a{index} a{index} b{index}" for index in range(100)]
    oof = {"model": [f"a{index} b{index} c{index}" for index in range(100)]}
    assert kblend.score(oof=oof, labels=target, metric=metric, task="lists").score["model"] == pytest.approx(1)
