import inspect
import json
from pathlib import Path

import pytest
from sklearn.model_selection import KFold

import kblend
from kblend.cli import main
from kblend.data.options import InputOptions
from kblend.pipeline.options import ApplyOptions, StackOptions
from tests.helpers import assert_raises_kind
from tests.pools import make_dataset


@pytest.mark.parametrize("name", main.commands)
def test_function_and_command_accept_the_same_options(name):
    keywords = set(inspect.signature(getattr(kblend, name)).parameters)
    command_options = {parameter.name for parameter in main.commands[name].params}
    assert command_options - {"as_json", "help_all", "pool"} == keywords - {"pool"}


@pytest.mark.parametrize("name", [name for name in kblend.__all__ if name.islower()])
def test_docstring_describes_every_parameter_and_the_return_value(name):
    function = getattr(kblend, name)
    docstring = inspect.getdoc(function)
    assert "\nParameters\n----------\n" in docstring
    assert "\nReturns\n-------\n" in docstring
    documented = {name for line in docstring.splitlines() if " : " in line for name in line.split(" : ")[0].split(", ")}
    assert set(inspect.signature(function).parameters) <= documented


def test_options_are_parsed_and_frozen():
    options = StackOptions(pin=["a=0.1,b=0.2"], folds="3", output="out.csv", metric="auc, f1", prune=False)
    assert (options.pin, options.folds, options.metric) == ((("a", 0.1), ("b", 0.2)), 3, ("auc", "f1"))
    assert options.output == Path("out.csv")
    assert "prune" not in options.explicit
    with pytest.raises(AttributeError):
        options.folds = 4


def test_convert_to_keeps_only_shared_options():
    options = ApplyOptions("blend.json", id="row", yes=True, drop="aaa").convert_to(InputOptions)
    assert (options.id, options.yes, options.labels) == (("row",), True, None)
    assert options.explicit == {"id": "row", "yes": True}


def test_misspelled_option_is_rejected_before_reading_files():
    with assert_raises_kind("choice", "'metrik'", "'metric'", error_type=kblend.UsageError):
        kblend.stack(oof="missing", metrik="auc")


@pytest.mark.parametrize(
    ("command", "keyword"), [("stack", "quiet"), ("apply", "labels"), ("plan", "force"), ("compare", "test")]
)
def test_option_that_the_command_does_not_accept_is_rejected(command, keyword):
    with assert_raises_kind("choice", repr(keyword), error_type=kblend.UsageError):
        getattr(kblend, command)(**{keyword: "value"})


def test_missing_required_option_is_rejected():
    with assert_raises_kind("missing_option", "period"):
        kblend.monitor("blend.json")


def test_extra_or_duplicate_positional_argument_raises_type_error():
    with pytest.raises(TypeError):
        kblend.load("oof", "sub", "labels.csv")
    with pytest.raises(TypeError):
        kblend.load("oof", oof="other")


def test_recipe_records_explicit_options_without_arrays():
    data = make_dataset()
    kblend.climb(data.load_pool(), folds=data.folds, cap={"aaa": 0.5}, negative=False, save="blend.json")
    recorded_options = json.loads(Path("blend.json").read_text())["options"]
    assert recorded_options == {"cap": {"aaa": 0.5}, "folds": "<ndarray>", "save": "blend.json"}


@pytest.mark.parametrize("container", [list, iter])
def test_blend_fitted_on_index_pairs_can_be_refitted(container):
    data = make_dataset()
    pool = data.load_pool()
    blend = kblend.stack(pool, folds=container(KFold(3).split(data.y)), stability=True, save="blend.json")
    assert blend.cv_score == kblend.stack(pool, folds=KFold(3)).cv_score
    assert kblend.compare("blend.json", "aaa", pool).score_a == pytest.approx(blend.cv_score, abs=0.02)
