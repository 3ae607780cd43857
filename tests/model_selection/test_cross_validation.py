import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import kblend
from tests.pools import TASKS, make_dataset

CONFIGURATIONS = [
    ("avg", {"weights": "score"}),
    ("avg", {"method": "rank", "stretch": True}),
    ("climb", {}),
    ("climb", {"metric": "logloss", "space": "logit", "negative": True}),
    ("climb", {"space": "rank", "max_models": 2}),
    ("climb", {"bags": 3}),
    ("climb", {"metric": "f1"}),
    ("climb", {"pin": {"ddd": 0.2}, "cap": {"aaa": 0.2}}),
    *(
        ("stack", {"meta": meta})
        for meta in ("logistic", "ridge", "lasso", "nonneg", "gbm", "mlp", LogisticRegression())
    ),
    ("stack", {"ranks": True}),
    *(("climb", {"calibrate": method}) for method in ("platt", "isotonic", "temperature")),
    ("stack", {"by": "segment"}),
    ("stack", {"gate": "level"}),
    ("stack", {"prune": True}),
    ("auto", {}),
    ("auto", {"metric": "mcc"}),
]


def cross_validate(command, data, y_true, **options):
    """Return the out-of-fold predictions, and the metric's input for fold 2."""
    labels = pd.DataFrame(y_true).add_prefix("y")
    targets = list(labels)
    labels = labels.assign(segment=np.arange(len(y_true)) % 3, level=np.sin(np.arange(len(y_true))))
    blend = getattr(kblend, command)(oof=data.oof, labels=labels, target=targets, folds=data.folds, **options)
    out_of_fold = blend.result.out_of_fold
    return blend.oof.to_numpy(), out_of_fold.metric_input[:, out_of_fold.view.row_folds == 2]


def assert_no_label_leakage(command, data, **options):
    """Shuffling a fold's labels must change only the other folds' predictions."""
    is_in_fold, y_shuffled = data.folds == 2, data.y.copy()
    y_shuffled[is_in_fold] = np.random.default_rng(0).permutation(y_shuffled[is_in_fold])
    before, metric_input_before = cross_validate(command, data, data.y, **options)
    after, metric_input_after = cross_validate(command, data, y_shuffled, **options)
    assert np.array_equal(before[is_in_fold], after[is_in_fold])
    assert np.array_equal(metric_input_before, metric_input_after)
    assert options.get("stretch") or not np.array_equal(before[~is_in_fold], after[~is_in_fold])


@pytest.mark.parametrize(("command", "options"), CONFIGURATIONS, ids=str)
def test_validation_labels_do_not_leak_with_any_blender(command, options):
    assert_no_label_leakage(command, make_dataset(), **options)


@pytest.mark.parametrize("command", ["climb", "stack", "auto"])
@pytest.mark.parametrize("task", TASKS[1:])
def test_validation_labels_do_not_leak_with_any_task(command, task):
    assert_no_label_leakage(command, make_dataset(task, row_count=400))


@pytest.mark.parametrize("command", ["climb", "stack", "auto"])
def test_cv_score_of_noise_is_at_chance_level(command):
    rng = np.random.default_rng(0)
    blend = getattr(kblend, command)(oof=rng.random((2000, 200)), labels=rng.integers(2, size=2000))
    assert blend.cv_score == pytest.approx(0.5, abs=0.04)
    assert blend.single_cv_score == pytest.approx(0.5, abs=0.04)
    assert blend.fit_score > 0.56
    assert abs(blend.gain["gain"]) < 1.96 * blend.gain["standard_error"]


def test_cv_score_is_the_score_of_the_out_of_fold_predictions():
    data = make_dataset()
    auc_blend = kblend.stack(data.load_pool(), folds=data.folds, metric="auc")
    fold_scores = [roc_auc_score(data.y[data.folds == fold], auc_blend.oof[data.folds == fold]) for fold in range(5)]
    assert auc_blend.cv_score == pytest.approx(np.mean(fold_scores))
    log_loss_blend = kblend.stack(data.load_pool(), folds=data.folds, metric="logloss")
    assert log_loss_blend.cv_score == pytest.approx(log_loss(data.y, log_loss_blend.oof))


def test_best_single_model_is_selected_on_the_training_folds():
    data = make_dataset("regression")
    # Each model is perfect on one fold, so the best on any four folds is the worst on the fifth.
    oof = {f"m{fold}": np.where(data.folds == fold, data.y, data.y + 1) for fold in range(5)}
    assert kblend.climb(oof=oof, labels=data.y, folds=data.folds, metric="mae").single_cv_score == pytest.approx(1.0)
