import numpy as np
from sklearn import metrics as sk

import kblend
from tests.pools import get_submission_values, make_dataset


def test_f1_threshold_is_near_optimal():
    data = make_dataset(row_count=4000)
    is_positive = (data.y == 1) & (np.random.default_rng(1).random(4000) < 0.3)
    blend = kblend.stack(oof=data.oof, sub=data.sub, labels=is_positive.astype(int), metric="f1")
    precision, recall, _ = sk.precision_recall_curve(is_positive, blend.oof)
    assert blend.cv_score > np.max(2 * precision * recall / (precision + recall + 1e-12)) - 0.02
    assert set(get_submission_values(blend)) == {0, 1}


def test_class_multipliers_increase_balanced_accuracy():
    data = make_dataset("multiclass", row_count=6000)
    is_sampled, priors = (data.y == 0) | (np.arange(6000) % 12 == 0), np.array([12, 1, 1])
    oof = {
        name: y_pred[is_sampled] * priors / (y_pred[is_sampled] @ priors)[:, None] for name, y_pred in data.oof.items()
    }
    blend = kblend.climb(oof=oof, labels=data.y[is_sampled], metric="balanced_accuracy")
    assert blend.cv_score > sk.balanced_accuracy_score(data.y[is_sampled], blend.oof.to_numpy().argmax(axis=1)) + 0.08


def test_fitted_thresholds_score_higher_than_rounding():
    data = make_dataset("regression", row_count=2000)
    levels = np.clip(np.rint(data.y - 9), 1, 5)
    oof, sub = ({name: 3 + 0.3 * (y_pred - 12) for name, y_pred in split.items()} for split in (data.oof, data.sub))
    blend = kblend.climb(oof=oof, sub=sub, labels=levels, metric="qwk")
    assert blend.cv_score > sk.cohen_kappa_score(levels, np.rint(blend.oof), weights="quadratic") + 0.1
    assert set(get_submission_values(blend)) == {1, 2, 3, 4, 5}


def test_top_k_labels_are_joined_by_spaces():
    data = make_dataset("multiclass").write_files()
    blend = kblend.avg(oof="oof", sub="sub", metric="map@2")
    top_classes = np.argsort(-np.mean(list(data.sub.values()), axis=0), axis=1)[:, :2]
    assert list(blend.submission.columns) == ["id", "species"]
    assert list(blend.submission["species"]) == [" ".join(np.array(["ant", "bee", "cat"])[row]) for row in top_classes]
