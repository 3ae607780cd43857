import numpy as np
import pytest
from scipy import stats

import kblend
from tests.pools import make_dataset


def test_breakdown_marks_the_segments_where_the_blend_is_worse():
    data, is_in_segment = make_dataset("regression", row_count=2000), np.arange(2000) < 200
    data.oof["aaa"][is_in_segment] = data.y[is_in_segment]
    table = kblend.climb(oof=data.oof, labels=data.y).breakdown(is_in_segment)
    assert table["worse"].to_dict() == {"False": False, "True": True}


def test_secondary_metric_equals_the_score_under_it_as_primary_metric(cli):
    make_dataset().write_files()
    secondary_scores = cli("stack --oof oof --metric auc,logloss,accuracy --json")["other_metrics"]
    expected = cli("stack --oof oof --metric logloss --json")["cv_score"]
    assert secondary_scores[0]["blend"] == pytest.approx(expected)


def test_standard_error_of_an_accuracy_gain_matches_the_paired_standard_error():
    blend = kblend.avg(make_dataset(row_count=20_000).load_pool(), metric="accuracy")
    is_blend_correct, is_single_correct = (
        out_of_fold.metric_input[0] == out_of_fold.view.y_true[0]
        for out_of_fold in (blend.result.out_of_fold, blend.result.single_out_of_fold)
    )
    expected = stats.sem(is_blend_correct.astype(float) - is_single_correct)
    assert blend.gain["standard_error"] == pytest.approx(expected, rel=0.35)
