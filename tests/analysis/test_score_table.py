import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


def test_score_table_matches_sklearn_overall_by_fold_and_by_segment(cli):
    data = make_dataset()
    data.write_files(transform=lambda name, oof, sub: (oof.assign(fold=oof["id"] % 5, parity=oof["id"] % 2), sub))
    table = kblend.score(oof="oof", metric=["auc", "logloss"], by="parity")
    y_pred, folds = data.oof["ccc"], np.arange(1, 601) % 5
    fold_scores = [roc_auc_score(data.y[folds == fold], y_pred[folds == fold]) for fold in range(5)]
    assert table["score"].is_monotonic_decreasing
    assert table.loc["ccc"].to_dict() == pytest.approx(
        {
            "score": roc_auc_score(data.y, y_pred),
            "spread": np.std(fold_scores, ddof=1),
            "gap": table["score"].max() - roc_auc_score(data.y, y_pred),
            "logloss": log_loss(data.y, y_pred),
            "parity=0": roc_auc_score(data.y[1::2], y_pred[1::2]),
            "parity=1": roc_auc_score(data.y[::2], y_pred[::2]),
        }
    )
    assert "auc by parity" in cli("score --oof oof --metric auc,logloss --by parity")


def test_segment_column_with_too_many_values_is_rejected():
    with assert_raises_kind("segment_count", "600", error_type=kblend.UsageError):
        kblend.score(make_dataset().load_pool(), by=np.arange(600))
