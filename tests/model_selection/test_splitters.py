import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset

ROWS = np.arange(600)
CV = KFold(4, shuffle=True, random_state=3)
PAIRS = list(CV.split(ROWS))
FOLD_IDS = sum(fold * np.isin(ROWS, validation) for fold, (_, validation) in enumerate(PAIRS))
PAIR_FORMS = {
    "arrays": lambda: PAIRS,
    "tuple": lambda: tuple(PAIRS),
    "lists": lambda: [[train.tolist(), validation.tolist()] for train, validation in PAIRS],
    "indexes": lambda: [(pd.Index(train), pd.Index(validation)) for train, validation in PAIRS],
    "masks": lambda: [(np.isin(ROWS, train), np.isin(ROWS, validation)) for train, validation in PAIRS],
    "generator": lambda: CV.split(ROWS),
}
INVALID_PAIRS = {
    "one split": PAIRS[:1],
    "repeated split": PAIRS + PAIRS[:1],
    "time series with a gap": list(TimeSeriesSplit(3, gap=5).split(ROWS)),
    "shuffle split": list(ShuffleSplit(4, test_size=0.25, random_state=0).split(ROWS)),
    "validation row in training": [(np.r_[train[1:], validation[0]], validation) for train, validation in PAIRS],
    "swapped": [(validation, train) for train, validation in PAIRS],
    "too few rows": list(CV.split(ROWS[:500])),
    "out of range": [(train + 1, validation + 1) for train, validation in PAIRS],
    "negative": [(train - 600, validation - 600) for train, validation in PAIRS],
    "floats": [(train * 1.0, validation * 1.0) for train, validation in PAIRS],
    "ragged": [([[0], [1, 2]], validation) for _, validation in PAIRS],
    "triples": [(train, validation, validation) for train, validation in PAIRS],
    "not a pair": [*PAIRS[:3], None],
}


def test_each_group_is_in_one_fold():
    groups = ROWS // 7
    view = kblend.stack(make_dataset().load_pool(), group=groups).result.out_of_fold.view
    assert pd.Series(view.row_folds).groupby(groups[view.row_indices]).nunique().max() == 1
    assert len(view.folds) == 5


@pytest.mark.parametrize("command", [kblend.climb, kblend.stack, kblend.auto])
def test_time_splits_train_only_on_earlier_rows(command):
    data, days = make_dataset("regression"), pd.date_range("2024-01-01", periods=60).repeat(10)
    y_changed = np.where(ROWS >= 300, data.y[::-1], data.y)
    before, after = (command(oof=data.oof, labels=y_true, time=days).oof for y_true in (data.y, y_changed))
    assert before[:100].isna().all()
    assert np.array_equal(before[100:400], after[100:400])
    assert not np.array_equal(before[400:], after[400:])


def test_holdout_scores_one_split():
    data = make_dataset("regression")
    blend = kblend.stack(data.load_pool(), holdout=0.25)
    is_validated = blend.oof.notna()
    assert is_validated.sum() == 150
    assert blend.cv_score == pytest.approx(np.sqrt(np.mean((blend.oof[is_validated] - data.y[is_validated]) ** 2)))


def test_holdout_with_time_validates_the_latest_rows():
    blend = kblend.stack(make_dataset("regression").load_pool(), holdout=0.25, time=ROWS)
    assert np.array_equal(np.flatnonzero(blend.oof.notna()), ROWS[450:])


def test_seed_determines_the_folds():
    pool = make_dataset().load_pool()
    first, repeated, other = (kblend.stack(pool, seed=seed).cv_score for seed in (1, 1, 2))
    assert first == repeated != other


def test_fold_count_is_applied():
    pool = make_dataset().load_pool()
    assert kblend.stack(pool, folds=3).gain["folds"] == 3
    assert kblend.stack(pool, folds=0).cv_score is None


@pytest.mark.parametrize("form", PAIR_FORMS)
def test_index_pairs_equal_the_fold_ids_that_they_describe(form):
    pool = make_dataset("regression").load_pool()
    blend = kblend.stack(pool, folds=PAIR_FORMS[form]())
    assert blend.gain["folds"] == 4
    for equivalent_folds in (FOLD_IDS, FOLD_IDS.tolist(), CV):
        assert np.array_equal(blend.oof, kblend.stack(pool, folds=equivalent_folds).oof)


def test_index_pairs_refer_to_the_row_order_of_the_labels():
    data, order = make_dataset("regression"), np.random.default_rng(0).permutation(600)
    labels = pd.DataFrame({"id": ROWS + 1, "y": data.y}).iloc[order].assign(split=FOLD_IDS)
    oof = {name: pd.DataFrame({"id": ROWS + 1, "pred": y_pred}) for name, y_pred in data.oof.items()}
    pool = kblend.load(oof=oof, labels=labels, target="y")
    assert np.array_equal(kblend.stack(pool, folds=PAIRS).oof, kblend.stack(pool, folds="split").oof)


def test_index_pairs_include_rows_with_zero_weight():
    pool, weights = make_dataset("regression").load_pool(), ROWS % 3
    blend, expected = (kblend.stack(pool, folds=folds, row_weights=weights) for folds in (PAIRS, FOLD_IDS))
    assert blend.cv_score == expected.cv_score


@pytest.mark.parametrize("form", ["arrays", "lists"])
def test_index_pairs_can_be_reused_by_analyses_and_saved(form):
    data = make_dataset("regression")
    blend = kblend.stack(data.load_pool(), folds=PAIR_FORMS[form](), stability=True)
    assert np.array_equal(kblend.load_recipe(blend.save("recipe.json")).predict(data.sub), blend.predict(data.sub))
    difference = kblend.compare(blend, "aaa", data.load_pool())
    expected = kblend.compare(kblend.stack(data.load_pool(), folds=FOLD_IDS), "aaa", data.load_pool())
    assert difference.difference == expected.difference


def test_index_pairs_must_not_split_groups():
    pool, groups = make_dataset().load_pool(), ROWS // 7
    assert kblend.stack(pool, folds=list(GroupKFold(3).split(ROWS, groups=groups)), group=groups).gain["folds"] == 3
    with assert_raises_kind("split_groups", error_type=kblend.UsageError):
        kblend.stack(pool, folds=PAIRS, group=groups)


def test_index_pairs_conflict_with_time():
    with assert_raises_kind("option_conflict", "time", "folds", error_type=kblend.UsageError):
        kblend.stack(make_dataset().load_pool(), folds=PAIRS, time=ROWS)


@pytest.mark.parametrize("form", PAIR_FORMS)
def test_cross_predict_with_index_pairs_matches_sklearn(form):
    data = make_dataset("regression")
    X = pd.DataFrame(data.oof)
    oof = kblend.cross_predict(Ridge(), X, data.y, folds=PAIR_FORMS[form]()).oof
    assert oof["pred"].to_numpy() == pytest.approx(cross_val_predict(Ridge(), X, data.y, cv=PAIRS))
    assert np.array_equal(oof["fold"], FOLD_IDS)


@pytest.mark.parametrize("case", INVALID_PAIRS)
def test_invalid_index_pairs_are_rejected(case):
    data = make_dataset("regression")
    with assert_raises_kind("invalid_folds", "folds", error_type=kblend.UsageError):
        kblend.stack(data.load_pool(), folds=INVALID_PAIRS[case])
    with assert_raises_kind("invalid_folds", "folds", error_type=kblend.UsageError):
        kblend.cross_predict(Ridge(), pd.DataFrame(data.oof), data.y, folds=INVALID_PAIRS[case])


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3, gap=5), GroupKFold(3)], ids=["no partition", "no groups"])
def test_unusable_splitter_is_rejected(splitter):
    with assert_raises_kind("invalid_folds", type(splitter).__name__, error_type=kblend.UsageError):
        kblend.stack(make_dataset().load_pool(), folds=splitter)
