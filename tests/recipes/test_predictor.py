import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kblend
from tests.helpers import assert_raises_kind
from tests.pools import TASKS, get_submission_values, make_dataset

BLENDS = [
    (kblend.stack, {}),
    (kblend.stack, {"ranks": True}),
    (kblend.stack, {"meta": "gbm"}),
    (kblend.climb, {"space": "rank"}),
    (kblend.climb, {"metric": "f1"}),
    (kblend.climb, {"calibrate": "isotonic"}),
    (kblend.avg, {"method": "rank"}),
    (kblend.avg, {"method": "minmax"}),
    (kblend.avg, {"stretch": True}),
    (kblend.auto, {}),
]


def get_row(split, index):
    return {name: predictions[index] for name, predictions in split.items()}


@pytest.mark.parametrize(("command", "options"), BLENDS)
def test_a_row_gets_the_same_value_alone_as_in_any_batch(command, options):
    data = make_dataset()
    blend = command(data.load_pool(), folds=0, save="blend.json", **options)
    recipe = kblend.load_recipe("blend.json")
    batch = recipe.predict(data.sub)
    assert batch == pytest.approx(get_submission_values(blend), abs=0.01)
    assert [recipe.predict(get_row(data.sub, index))[0] for index in range(30)] == batch[:30].tolist()
    first_rows = {name: predictions[:3] for name, predictions in data.sub.items()}
    assert get_submission_values(kblend.apply("blend.json", sub=first_rows)) == pytest.approx(batch[:3])


@pytest.mark.parametrize("task", TASKS)
def test_every_form_of_input_gives_the_submission(task):
    data = make_dataset(task)
    blend = kblend.stack(data.load_pool(), folds=0)
    table = np.column_stack([data.sub[name] for name in blend.predictor.models])
    for x in (data.sub, table, *([pd.DataFrame(data.sub).iloc[:, ::-1]] if table.shape[1] == 4 else [])):
        assert blend.predict(x) == pytest.approx(get_submission_values(blend))


def test_ranks_keep_their_order_beyond_the_fitted_range():
    blend = kblend.avg(sub=make_dataset("regression").sub, method="rank")
    assert (np.diff(blend.predict(dict.fromkeys(blend.predictor.models, np.linspace(-20, 40, 500)))) > 0).all()


def test_predict_applies_decision_and_inverse_but_scores_does_not():
    data = make_dataset()
    blend = kblend.stack(oof=data.oof, sub=data.sub, labels=np.array(["no", "yes"])[data.y], metric="f1")
    scores, labels = blend.predictor.scores(data.sub), blend.predict(data.sub)
    assert (
        labels.tolist() == get_submission_values(blend).tolist()
        and scores[labels == "yes"].min() > scores[labels == "no"].max()
    )
    data = make_dataset("regression")
    blend = kblend.stack(data.load_pool(inverse="expm1"))
    assert blend.predict(data.sub) == pytest.approx(np.expm1(blend.predictor.scores(data.sub)))


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("invalid_value", [4.6e13, -np.inf, np.nan, None, "error"])
def test_invalid_value_falls_back_to_other_models(task, invalid_value):
    data = make_dataset(task)
    blend = kblend.stack(data.load_pool(), folds=0)
    expected = get_submission_values(kblend.apply(blend, sub=data.sub, drop="bbb"))
    assert blend.predict(get_row(data.sub, 0) | {"bbb": invalid_value}) == pytest.approx(expected[:1])
    assert blend.predictor.fallbacks == {"bbb": 1}
    assert np.isfinite(blend.predict(dict.fromkeys(data.sub, invalid_value))).all()


def test_missing_model_error_names_the_model():
    with assert_raises_kind("missing_model", "bbb", error_type=kblend.DataError):
        kblend.stack(make_dataset().load_pool(), folds=0).predict({"aaa": 0.5})


def test_serving_imports_only_numpy():
    kblend.stack(make_dataset().load_pool(), folds=0, save="blend.json")
    code = "import kblend, sys; kblend.load_recipe('blend.json').predict([[0.5] * 4]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pyarrow", "pandas", "scipy", "sklearn", "lightgbm", "rich", "click", "psutil"} & set(loaded)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_columns_match_by_name_and_ambiguous_order_is_rejected(task):
    data = make_dataset(task).write_files(
        transform=lambda name, oof, sub: (oof, sub.iloc[:, ::-1] if name != "aaa" else sub)
    )
    blend = kblend.stack(oof="oof", sub="sub", folds=0, save="blend.json")
    recipe, tables = kblend.load_recipe("blend.json"), {name: pd.read_csv(f"sub/{name}.csv") for name in data.sub}
    assert recipe.predict(tables) == pytest.approx(get_submission_values(blend))
    assert recipe.predict({name: predictions.iloc[3] for name, predictions in tables.items()}) == pytest.approx(
        get_submission_values(blend)[3:4]
    )
    with assert_raises_kind("column_order", "bbb", error_type=kblend.DataError):
        recipe.predict(data.sub)


def test_array_columns_follow_the_order_in_the_plan():
    data = make_dataset("multiclass", model_count=2)
    data.oof["bbb"] = data.oof["bbb"][:, ::-1]
    for name, predictions in (data.oof | {"y": data.y}).items():
        np.save(name, predictions)
    Path("plan.toml").write_text(
        'labels = "y.npy"\n[models.aaa]\noof = "aaa.npy"\n'
        '[models.bbb]\noof = { file = "bbb.npy", columns = ["2", "1", "0"] }\n'
    )
    served = kblend.avg(plan="plan.toml").predict(data.sub | {"bbb": data.sub["bbb"][:, ::-1]})
    assert served == pytest.approx((data.sub["aaa"] + data.sub["bbb"]) / 2)


def test_records_and_shuffled_series_give_the_same_rows():
    data = make_dataset()
    blend, frame = kblend.stack(data.load_pool(), folds=0), pd.DataFrame(data.sub)
    expected = blend.predict(data.sub)
    assert blend.predict(frame.to_dict("records")) == pytest.approx(expected)
    series = dict(frame) | {"bbb": frame["bbb"].sample(frac=1, random_state=0)}
    assert blend.predict(series) == pytest.approx(expected)
    with assert_raises_kind("missing_ids", "bbb"):
        blend.predict(series | {"bbb": frame["bbb"].set_axis(frame.index + 1)})


@pytest.mark.parametrize(("task", "rescale"), [("binary", lambda x: 100 * x), ("regression", lambda x: x / 1000 - 50)])
def test_batch_on_another_scale_is_refused_unless_unchecked(task, rescale):
    data = make_dataset(task)
    kblend.stack(data.load_pool(), folds=0, save="blend.json")
    predictor, batch = kblend.load_recipe("blend.json"), data.sub | {"aaa": rescale(data.sub["aaa"])}
    with assert_raises_kind("batch_mismatch", "aaa"):
        predictor.predict(batch)
    assert np.isfinite(predictor.predict(batch, check_batch=False)).all()


def fit_with_feature(values, effect):
    random = np.random.default_rng(0)
    signal = random.normal(size=len(values))
    oof = {name: signal + random.normal(0, 0.3, len(values)) for name in ("aaa", "bbb")}
    labels = pd.DataFrame({"feature": values, "target": signal + effect - effect.mean()})
    kblend.stack(oof=oof, labels=labels, features="feature", folds=0, save="blend.json")
    return kblend.load_recipe("blend.json"), oof


def test_text_categories_stay_distinct_and_unseen_ones_are_counted():
    versions = np.resize(["5.1", "5.10", "beta"], 1500)
    predictor, oof = fit_with_feature(versions, 3.0 * (versions == "5.10"))
    first, second, _ = predictor.predict({"aaa": [0] * 3, "bbb": [0] * 3, "feature": ["5.1", "5.10", "new"]})
    assert second - first == pytest.approx(3, abs=0.5)
    assert predictor.fallbacks == {"feature": 1}
    with assert_raises_kind("batch_mismatch", "feature"):
        predictor.predict(oof | {"feature": np.arange(1500) % 3})


def test_invalid_date_changes_only_its_row():
    days = np.arange(1500) % 200
    dates = (np.datetime64("2024-01-01") + days).astype(str)
    predictor, oof = fit_with_feature(dates, 3.0 * (days > 100))
    expected = predictor.predict(oof | {"feature": dates})
    assert predictor.predict(oof | {"feature": [*dates[:-1], "unknown"]})[:-1] == pytest.approx(expected[:-1])
