import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_sample_weight

import kblend
from kblend.metrics.names import METRIC_ALIASES
from tests.pools import get_submission_values, make_dataset


def compute_map_at_2(y, y_pred, sample_weight):
    ranks = [list(np.argsort(-row, kind="stable")).index(label) for label, row in zip(y, y_pred)]
    return np.average([1 / (rank + 1) if rank < 2 else 0 for rank in ranks], weights=sample_weight)


def compute_smape(y, y_pred, sample_weight):
    return np.average(2 * abs(y - y_pred) / (abs(y) + abs(y_pred)), weights=sample_weight)


def repeat_rows(function):
    """Emulate integer weights by repeating rows."""
    return lambda y, y_pred, sample_weight: function(
        *(np.repeat(values, 1 if sample_weight is None else sample_weight) for values in (y, y_pred))
    )


def on_labels(function, **options):
    def compute_score(y, y_pred, sample_weight):
        labels = y_pred.argmax(axis=1) if y_pred.ndim > y.ndim else (y_pred > 0.5).astype(int)
        return function(y, labels, sample_weight=sample_weight, **options)

    return compute_score


def average_columns(function):
    return lambda y, y_pred, sample_weight: np.mean(
        [function(*pair, sample_weight=sample_weight) for pair in zip(y.T, y_pred.T)]
    )


def compute_kaggle_log_loss(y, y_pred, sample_weight):
    probabilities = np.clip(y_pred / y_pred.sum(axis=1, keepdims=True), 1e-15, 1 - 1e-15)
    return np.average(-np.log(probabilities[np.arange(len(y)), y]), weights=sample_weight)


def compute_brier(y, y_pred, sample_weight):
    return np.average(((y_pred - np.eye(3)[y]) ** 2).sum(axis=1), weights=sample_weight)


def average_rows(function):
    return lambda y, y_pred, sample_weight: np.average(function(y, y_pred), weights=sample_weight)


def compute_balanced_log_loss(y, y_pred, sample_weight):
    weights = compute_sample_weight("balanced", y) * (1 if sample_weight is None else sample_weight)
    return (sk.log_loss if y_pred.ndim == 1 else compute_kaggle_log_loss)(y, y_pred, sample_weight=weights)


def compute_partial_auc(y, y_pred, sample_weight):
    return 0.02 + 0.18 * (2 * sk.roc_auc_score(1 - y, -y_pred, max_fpr=0.2, sample_weight=sample_weight) - 1)


def compute_amex(y, y_pred):
    def compute_gini_and_recall(scores):
        rows = sorted(zip(scores, y), key=lambda row: (-row[0], row[1]))
        total, cumulative_weight, true_positives, area, captured = sum(20 - 19 * label for _, label in rows), 0, 0, 0, 0
        for _, label in rows:
            cumulative_weight, true_positives = cumulative_weight + 20 - 19 * label, true_positives + label
            area += (true_positives / y.sum() - cumulative_weight / total) * (20 - 19 * label)
            captured += label * (cumulative_weight <= int(0.04 * total))
        return area, captured / y.sum()

    return (compute_gini_and_recall(y_pred)[0] / compute_gini_and_recall(y)[0] + compute_gini_and_recall(y_pred)[1]) / 2


def compute_concordance(y, y_pred, sample_weight):
    pair_weights = np.outer(*[np.ones(len(y)) if sample_weight is None else sample_weight] * 2) * (y[:, None] < y)
    return ((np.sign(y_pred[:, None] - y_pred) + 1) / 2 * pair_weights).sum() / pair_weights.sum()


def rank_true_class(y, y_pred):
    return np.array([list(np.argsort(-row, kind="stable")).index(label) + 1 for label, row in zip(y, y_pred)])


REFERENCES = [
    ("binary", "fbeta@2", on_labels(sk.fbeta_score, beta=2)),
    ("binary", "balanced_logloss", compute_balanced_log_loss),
    ("binary", "pauc@0.8", compute_partial_auc),
    ("binary", "kappa", on_labels(sk.cohen_kappa_score)),
    ("multiclass", "kappa", on_labels(sk.cohen_kappa_score)),
    ("multiclass", "fbeta@0.5", on_labels(sk.fbeta_score, beta=0.5, average="macro")),
    ("multiclass", "balanced_logloss", compute_balanced_log_loss),
    ("multiclass", "kl", average_rows(lambda y, y_pred: stats.entropy(np.eye(3)[y], y_pred, axis=1))),
    ("multiclass", "mrr@2", compute_map_at_2),
    ("multiclass", "recall@2", average_rows(lambda y, y_pred: rank_true_class(y, y_pred) <= 2)),
    (
        "multiclass",
        "ndcg@2",
        average_rows(lambda y, y_pred: np.array([0, 1, 1 / np.log2(3), 0])[rank_true_class(y, y_pred)]),
    ),
    ("multilabel", "accuracy", on_labels(sk.accuracy_score)),
    (
        "multilabel",
        "hamming_accuracy",
        lambda y, y_pred, **options: 1 - on_labels(sk.hamming_loss)(y, y_pred, **options),
    ),
    ("multilabel", "f1_samples", on_labels(sk.f1_score, average="samples", zero_division=0)),
    ("multilabel", "average_precision", sk.average_precision_score),
    (
        "regression",
        "rmspe",
        lambda y, y_pred, sample_weight: np.average((1 - y_pred / y) ** 2, weights=sample_weight) ** 0.5,
    ),
    ("regression", "cindex", compute_concordance),
    ("binary", "auc", sk.roc_auc_score),
    ("binary", "average_precision", sk.average_precision_score),
    (
        "binary",
        "gini",
        lambda y, y_pred, sample_weight: 2 * sk.roc_auc_score(y, y_pred, sample_weight=sample_weight) - 1,
    ),
    ("binary", "logloss", sk.log_loss),
    ("binary", "brier", sk.brier_score_loss),
    ("binary", "accuracy", on_labels(sk.accuracy_score)),
    ("binary", "balanced_accuracy", on_labels(sk.balanced_accuracy_score)),
    ("binary", "f1", on_labels(sk.f1_score)),
    ("binary", "f1_macro", on_labels(sk.f1_score, average="macro")),
    ("binary", "mcc", on_labels(sk.matthews_corrcoef)),
    ("multiclass", "logloss", compute_kaggle_log_loss),
    ("multiclass", "brier", compute_brier),
    (
        "multiclass",
        "auc",
        lambda y, y_pred, sample_weight: sk.roc_auc_score(np.eye(3)[y], y_pred, sample_weight=sample_weight),
    ),
    ("multiclass", "accuracy", on_labels(sk.accuracy_score)),
    ("multiclass", "balanced_accuracy", on_labels(sk.balanced_accuracy_score)),
    ("multiclass", "f1_macro", on_labels(sk.f1_score, average="macro")),
    ("multiclass", "f1_micro", on_labels(sk.f1_score, average="micro")),
    ("multiclass", "mcc", on_labels(sk.matthews_corrcoef)),
    ("multiclass", "qwk", on_labels(sk.cohen_kappa_score, weights="quadratic")),
    ("multiclass", "map@2", compute_map_at_2),
    ("multilabel", "auc", sk.roc_auc_score),
    ("multilabel", "logloss", average_columns(sk.log_loss)),
    ("multilabel", "f1_macro", on_labels(sk.f1_score, average="macro")),
    ("multilabel", "f1_micro", on_labels(sk.f1_score, average="micro")),
    ("regression", "rmse", sk.root_mean_squared_error),
    ("regression", "mse", sk.mean_squared_error),
    ("regression", "rmsle", sk.root_mean_squared_log_error),
    ("regression", "r2", sk.r2_score),
    ("regression", "mae", sk.mean_absolute_error),
    ("regression", "mape", sk.mean_absolute_percentage_error),
    ("regression", "smape", compute_smape),
    ("regression", "medae", repeat_rows(sk.median_absolute_error)),
    ("regression", "pinball@0.8", lambda y, y_pred, **options: sk.mean_pinball_loss(y, y_pred, alpha=0.8, **options)),
    ("regression", "pearson", repeat_rows(lambda y, y_pred: stats.pearsonr(y, y_pred)[0])),
    ("regression", "spearman", repeat_rows(lambda y, y_pred: stats.spearmanr(y, y_pred)[0])),
    ("multitarget", "mcrmse", average_columns(sk.root_mean_squared_error)),
    ("multitarget", "mae", sk.mean_absolute_error),
    ("multitarget", "r2", sk.r2_score),
]


REFERENCE_CASES = pytest.mark.parametrize(
    ("task", "metric", "reference"), REFERENCES, ids=[f"{task}-{name}" for task, name, _ in REFERENCES]
)


def test_every_metric_has_a_reference():
    assert {metric.partition("@")[0] for _, metric, _ in REFERENCES} == set(METRIC_ALIASES) - {
        "amex",
        "winkler",
        "crps",
    }


def test_amex_metric_matches_the_reference():
    data = make_dataset()
    tied = np.round(data.oof["aaa"], 2)
    assert kblend.score(oof={"m": tied}, labels=data.y, metric="amex").score["m"] == pytest.approx(
        compute_amex(data.y, tied)
    )


@pytest.mark.filterwarnings("ignore:No positive class")
def test_average_precision_counts_a_label_without_positives():
    data = make_dataset("multilabel")
    data.y[:, 1] = 0
    actual = kblend.score(data.load_pool(), metric="average_precision").score["aaa"]
    assert actual == pytest.approx(sk.average_precision_score(data.y, data.oof["aaa"]))


@pytest.mark.parametrize("seed", range(5))
def test_concordance_handles_censoring_and_ties(seed):
    rng = np.random.default_rng(seed)
    time, event, risk = rng.integers(1, 30, 300) + 0.5, rng.random(300) < 0.6, rng.integers(40, size=300) / 7
    is_comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    actual = kblend.score(oof={"m": risk}, labels=time, event=event).score["m"]
    assert actual == pytest.approx(((np.sign(risk[:, None] - risk) + 1) / 2)[is_comparable].mean())


@REFERENCE_CASES
@pytest.mark.parametrize("weighted", [False, True])
def test_score_matches_the_reference_with_ties(task, metric, reference, weighted):
    data = make_dataset(task)
    tied = np.round(data.oof["aaa"], 1) + 0.01 * (data.oof["aaa"] < 0.05) - 0.01 * (np.round(data.oof["aaa"], 1) == 1)
    tied = tied / tied.sum(axis=1, keepdims=True) if task == "multiclass" else tied
    weights = np.random.default_rng(0).integers(1, 5, len(tied)) if weighted else None
    # Without folds no thresholds are fitted, so labels are decided as the references decide them.
    table = kblend.score(oof={"m": tied}, labels=data.y, metric=metric, row_weights=weights, folds=0)
    assert table.loc["m", "score"] == pytest.approx(reference(data.y, tied, sample_weight=weights), abs=1e-12)


@REFERENCE_CASES
def test_metric_is_optimized_by_every_command(task, metric, reference):
    data = make_dataset(task, row_count=400)
    pool = data.load_pool(labels=30 - data.y) if metric == "cindex" else data.load_pool()
    model_scores = kblend.score(pool, metric=metric)["score"]
    sign = np.sign(model_scores.iloc[0] - model_scores.iloc[-1])
    climbed = kblend.climb(pool, metric=metric, folds=0)
    assert sign * climbed.fit_score >= sign * model_scores.iloc[0] - 1e-12
    for blend in (kblend.stack(pool, metric=metric), kblend.auto(pool, metric=metric, folds=2)):
        assert sign * blend.cv_score > sign * model_scores.iloc[-1]
        assert blend.submission.shape[0] == 250 and (blend.submission.nunique() > 1).all()


def test_kappa_counts_unobserved_levels():
    y, y_pred = np.array([1, 2, 5, 5, 1, 2]), np.array([1.2, 4.9, 5.1, 2.1, 0.7, 1.9])
    expected = sk.cohen_kappa_score(y, np.rint(y_pred), labels=range(1, 6), weights="quadratic")
    assert kblend.score(oof={"m": y_pred}, labels=y, metric="qwk", folds=0)["score"].item() == pytest.approx(expected)


def test_smape_counts_zero_over_zero_as_zero():
    table = kblend.score(oof={"m": [0.0, 3.0, 2.5]}, labels=[0.0, 1.0, 2.5], metric="smape", folds=0)
    assert table["score"].item() == pytest.approx(1 / 3)


def test_log_loss_accepts_soft_labels():
    data = make_dataset()
    soft = data.oof.pop("ddd")
    table = kblend.score(oof=data.oof, labels=soft, metric="logloss")
    y_pred = data.oof["aaa"]
    assert table.loc["aaa", "score"] == pytest.approx(-np.mean(soft * np.log(y_pred) + (1 - soft) * np.log(1 - y_pred)))
    blend = kblend.stack(oof=data.oof, labels=soft, metric="logloss")
    assert blend.cv_score < blend.single_cv_score


def test_rmsle_blends_in_log_space():
    data = make_dataset("regression")
    blend = kblend.climb(data.load_pool(), metric="rmsle")
    assert get_submission_values(blend) == pytest.approx(
        np.expm1(sum(w * np.log1p(data.sub[name]) for name, w in blend.weights.items()))
    )
