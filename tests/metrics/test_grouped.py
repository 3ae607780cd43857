import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import get_submission_values, make_dataset


def sort_by_prediction(y, y_pred):
    """Return `y` by descending prediction, with the relevant rows last among ties."""
    return y[np.lexsort((y, -y_pred))]


def compute_average_precision_at_3(y, y_pred):
    hits = sort_by_prediction(y, y_pred)[:3]
    return sum(hit * hits[: index + 1].mean() for index, hit in enumerate(hits)) / min(y.sum(), 3)


def compute_recall_at_3(y, y_pred):
    tie_averages = pd.Series(y).groupby(y_pred).transform("mean").to_numpy()
    return tie_averages[np.argsort(-y_pred)][:3].sum() / y.sum()


REFERENCES = [
    ("binary", "auc", sk.roc_auc_score),
    ("binary", "logloss", lambda y, y_pred: sk.log_loss(y, y_pred, labels=[0, 1])),
    ("binary", "f1", lambda y, y_pred: sk.f1_score(y, y_pred > 0.5)),
    ("binary", "average_precision", sk.average_precision_score),
    ("binary", "ndcg@3", lambda y, y_pred: sk.ndcg_score([y], [y_pred], k=3)),
    ("binary", "map@3", compute_average_precision_at_3),
    ("binary", "recall@3", compute_recall_at_3),
    ("binary", "mrr@3", lambda y, y_pred: (sort_by_prediction(y, y_pred)[:3] / [1, 2, 3]).max()),
    ("regression", "ndcg@5", lambda y, y_pred: sk.ndcg_score([y], [y_pred], k=5)),
    ("regression", "pearson", lambda y, y_pred: stats.pearsonr(y, y_pred)[0]),
    ("regression", "spearman", lambda y, y_pred: stats.spearmanr(y, y_pred)[0]),
    ("regression", "rmse", sk.root_mean_squared_error),
    ("regression", "r2", sk.r2_score),
]


def score_groups(reference, y, y_pred, groups):
    return np.array([reference(y[groups == group], y_pred[groups == group]) for group in np.unique(groups)])


@pytest.mark.parametrize(
    ("task", "metric", "reference"), REFERENCES, ids=[f"{task}-{name}" for task, name, _ in REFERENCES]
)
def test_mean_group_score_matches_the_reference(task, metric, reference):
    data = make_dataset(task, row_count=900)
    groups, tied = (
        (30 * np.random.default_rng(0).random(900) ** 1.5).astype(int),
        np.round(data.oof["aaa"], 1).clip(0.01, None),
    )
    tied = tied.clip(max=0.99) if task == "binary" else tied
    actual = kblend.score(oof={"m": tied}, labels=data.y, metric=metric, per=groups, folds=0).score["m"]
    assert actual == pytest.approx(score_groups(reference, data.y, tied, groups).mean())


@pytest.mark.parametrize(
    ("metric", "combine", "expected"),
    [
        ("pearson", "mean-sd", lambda scores: scores.mean() - scores.std()),
        ("pearson", "mean/sd", lambda scores: scores.mean() / scores.std()),
        ("mae", "mean-sd", lambda scores: scores.mean() + scores.std()),
        ("mae", "log", lambda scores: np.log(scores).mean()),
    ],
)
def test_group_scores_are_combined_as_specified(metric, combine, expected):
    data, groups = make_dataset("regression"), np.arange(600) % 6
    reference = sk.mean_absolute_error if metric == "mae" else lambda y, y_pred: stats.pearsonr(y, y_pred)[0]
    actual = kblend.score(data.load_pool(), metric=metric, per=groups, combine=combine).score["aaa"]
    assert actual == pytest.approx(expected(score_groups(reference, data.y, data.oof["aaa"], groups)))


def make_grouped_pool(is_classification):
    """Model `level` predicts each date's mean, which the metric ignores. The others predict the order within a date."""
    rng, date = np.random.default_rng(0), np.repeat(np.arange(200), 40)
    level, signal = 2 * rng.normal(size=200)[date], rng.normal(size=8000)
    y = level + signal + rng.normal(size=8000)
    models = {"level": level + rng.normal(0, 0.5, 8000), **{name: signal + rng.normal(size=8000) for name in "ab"}}
    if is_classification:
        y, models = (y > 0) * 1, {name: expit(values) for name, values in models.items()}
    oof, sub = ({name: values[rows] for name, values in models.items()} for rows in (slice(4000), slice(4000, None)))
    return kblend.load(oof=oof, sub=sub, labels=y[:4000]), date[:4000], y[4000:], (sub["a"] + sub["b"]) / 2


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
@pytest.mark.parametrize("metric", ["pearson", "auc"])
def test_blend_is_optimized_within_groups(command, metric):
    pool, date, y, ideal = make_grouped_pool(metric == "auc")
    blend = command(pool, metric=metric, per=date)
    scores = kblend.score(
        oof={"blend": get_submission_values(blend), "ideal": ideal}, labels=y, metric=metric, per=date
    ).score
    assert scores["blend"] > scores["ideal"] - 0.01
    assert abs(blend.weights["level"]) < blend.weights["a"]
    view = blend.result.out_of_fold.view
    assert pd.Series(view.row_folds).groupby(date[view.row_indices]).nunique().max() == 1


def test_folds_are_stratified_by_a_small_number_of_groups():
    groups = np.arange(600) % 3
    view = kblend.stack(make_dataset("regression").load_pool(), metric="mae", per=groups).result.out_of_fold.view
    assert pd.Series(view.row_folds).groupby(groups[view.row_indices]).nunique().tolist() == [5, 5, 5]


def test_compare_resamples_groups():
    pool, date, _, _ = make_grouped_pool(False)
    split, y_true = pool.require_labeled_oof()
    first, second = (
        score_groups(lambda y, y_pred: stats.pearsonr(y, y_pred)[0], y_true[0], split.take(name)[0], date)
        for name in "ab"
    )
    low, high = kblend.compare("a", "b", pool, metric="pearson", per=date).interval
    assert (high - low) / 2 == pytest.approx(1.96 * stats.sem(first - second), rel=0.12)


def test_monitor_uses_the_grouped_metric_of_the_fit():
    data = make_dataset("regression")
    labels = pd.DataFrame({"y": data.y, "date": np.arange(600) // 20, "month": np.arange(600) // 100})
    pool = kblend.load(oof=data.oof, labels=labels, target="y")
    blend = kblend.stack(pool, metric="pearson", per="date")
    expected = score_groups(
        lambda y, y_pred: stats.pearsonr(y, y_pred)[0], data.y, blend.predict(data.oof), labels.date
    )
    assert kblend.monitor(blend, pool, period="month").table.iloc[0]["blend"] == pytest.approx(expected[:5].mean())


def test_top_k_metric_requires_a_query_column():
    with assert_raises_kind("missing_option", "per", error_type=kblend.UsageError):
        kblend.score(make_dataset().load_pool(), metric="ndcg@10")
