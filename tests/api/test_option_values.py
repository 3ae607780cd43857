"""Every value of every option with fixed choices runs, and gives a valid result."""

import sys

import numpy as np
import pytest

import kblend
from kblend.api.blend_plots import BLEND_PLOT_KINDS
from kblend.api.options import OPTIONS_CLASSES
from kblend.pipeline.options import BLEND_OPTIONS_BY_COMMAND
from kblend.utils.parsers import ChoiceParser
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset

ROW_COUNT = 300
RANK_TOLERANCE = 0.005
"""A recipe interpolates ranks between stored quantiles."""
PERIODS = np.arange(ROW_COUNT) % 3
TESTED_WITH_THE_LOADER = {"task", "inverse"}
"""Their values describe the input files, so tests/loading has a data set for each."""
COMPANIONS = {
    "combine": {"per": PERIODS},
    "combine=log": {"per": PERIODS, "metric": "logloss"},
    "direction=max": {"metric": lambda y, y_pred: -np.mean((y - y_pred) ** 2)},
    "direction=min": {"metric": lambda y, y_pred: np.mean((y - y_pred) ** 2)},
    "method=mcnemar": {"metric": "accuracy"},
    "method=power": {"power": 2},
}
"""The options that an option, or one of its values, requires."""


def _list_choices():
    """Return each (command, option, value) once. An option that commands share is run with the first of them."""
    choices = {}
    for options_class in sorted(OPTIONS_CLASSES, key=lambda options_class: options_class.command != "stack"):
        for name, option in options_class.get_declarations().items():
            if isinstance(option.parse, ChoiceParser) and name not in TESTED_WITH_THE_LOADER:
                for value in option.parse.choices:
                    choices.setdefault((id(option), value), (options_class.command, name, value))
    return list(choices.values())


def _load_pool(name, value):
    if value == "overlap":
        lists = {model: [f"a{row} {model}{row}" for row in range(ROW_COUNT)] for model in ("b", "c")}
        return kblend.load(sub=lists, task="lists")
    return make_dataset("multiclass" if name == "weight_by" else "binary", ROW_COUNT, 3).load_pool()


@pytest.mark.parametrize(("command", "name", "value"), _list_choices())
def test_choice_gives_a_valid_result(command, name, value):
    pool = _load_pool(name, value)
    options = {name: value, **COMPANIONS.get(f"{name}={value}", COMPANIONS.get(name, {}))}
    if command == "compare":
        assert 0 <= kblend.compare("aaa", "bbb", pool, **options).p_value <= 1
    elif command == "corr":
        matrix = np.asarray(kblend.corr(pool, **options))
        assert np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
    else:
        blend = getattr(kblend, command)(pool, **options)
        assert np.isfinite(blend.cv_score)
        expected = blend.submission.to_numpy(float).squeeze()
        assert kblend.load_recipe(blend.save("blend.json")).predict(_get_test_predictions(pool)) == pytest.approx(
            expected, abs=RANK_TOLERANCE
        )


def _get_test_predictions(pool):
    return {name: pool.test.take(name).T.squeeze() for name in pool.models}


@pytest.mark.parametrize("kind", BLEND_PLOT_KINDS)
def test_plot_kind_draws_an_axis(kind):
    options = {
        "time": {"time": np.arange(ROW_COUNT)},
        "pruning": {"prune": True},
        "threshold": {"metric": "f1"},
        "confusion": {"metric": "f1"},
    }.get(kind, {})
    assert kblend.climb(make_dataset(row_count=ROW_COUNT).load_pool(), **options).plot(kind).axes


@pytest.mark.parametrize("method", BLEND_OPTIONS_BY_COMMAND)
def test_estimator_method_beats_the_worst_model(method):
    data = make_dataset("regression", ROW_COUNT)
    train, test = (np.column_stack(list(models.values())) for models in (data.oof, data.sub))
    errors = kblend.BlendRegressor(method=method).fit(train, data.y).predict(test) - data.y_test
    assert errors.std() < (test[:, -1] - data.y_test).std()
    labels = data.y > data.y.mean()
    assert (
        kblend.BlendClassifier(method=method).fit(train - data.y.mean(), labels).score(train - data.y.mean(), labels)
        > 0.7
    )


def test_lightgbm_that_cannot_load_is_a_user_error(monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('Library not loaded: libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with assert_raises_kind("missing_library", "libomp"):
        kblend.auto(make_dataset(row_count=ROW_COUNT).load_pool())
