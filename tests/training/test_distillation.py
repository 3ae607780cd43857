import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import kblend
from tests.training.feature_datasets import DATASETS


@pytest.mark.parametrize(
    ("task", "student", "compute_score"),
    [
        ("binary", LogisticRegression(), roc_auc_score),
        ("multiclass", ExtraTreesRegressor(20), log_loss),
        ("regression", Ridge(), root_mean_squared_error),
    ],
)
def test_student_is_scored_only_on_holdout_rows(task, student, compute_score):
    (X, X_holdout), (y, y_holdout) = (np.split(array, [300]) for array in DATASETS[task])
    tree_type = DecisionTreeRegressor if task == "regression" else DecisionTreeClassifier
    for seed in range(6):
        tree = tree_type(max_depth=4, max_features=0.4, random_state=seed)
        kblend.cross_predict(tree, X, y, X_holdout, name=f"tree{seed}", folder=".")
    blend = kblend.stack(oof="oof")
    without_holdout = kblend.distill(blend, student, X)
    assert without_holdout.student_score is None
    assert without_holdout.predict(X).shape == blend.oof.shape

    output_count = blend.oof.size // len(X)
    model_predictions = {name: pd.read_csv(f"sub/{name}.csv").iloc[:, -output_count:] for name in blend.weights.index}
    result = kblend.distill(blend, student, X, holdout=(X_holdout, y_holdout, model_predictions))
    assert result.student_score == pytest.approx(compute_score(y_holdout, result.predict(X_holdout)))
    assert result.blend_score == pytest.approx(compute_score(y_holdout, blend.predict(model_predictions)))
