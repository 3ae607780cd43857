"""The keys of recipes, plans, `--json` and DataFrames do not depend on Python class and field names.

`schema.txt` has a line for each JSON path. Add lines for new keys; changing or removing one breaks users' files and
scripts. `python -m tests.test_schema` prints the current schema.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import pytest

from kblend.analysis.correlation import ClosePair
from kblend.analysis.distributions import Overview
from kblend.analysis.history import History
from kblend.analysis.monitoring import MonitoringReport
from kblend.analysis.score_table import ScoreTable
from kblend.analysis.selection import SelectionResult
from kblend.analysis.significance import ComparisonResult
from kblend.analysis.summary import BlendSummary
from kblend.blenders.registry import FITTED_BLENDER_TYPES
from kblend.data.explanation import Explanation
from kblend.data.findings import CheckResult
from kblend.model_selection.protocol import FittedBlender
from kblend.recipes.schema import Recipe
from kblend.utils.codec import INLINE, UNSAVED, from_json_value, json_key, to_json_object, to_json_value

SNAPSHOT_PATH = Path(__file__).with_name("schema.txt")
RESULT_CLASSES = {
    "blend": BlendSummary,
    "check": CheckResult,
    "compare": ComparisonResult,
    "corr.pairs[]": ClosePair,
    "history": History,
    "monitor": MonitoringReport,
    "plan": Explanation,
    "pool": Overview,
    "score": ScoreTable,
    "select": SelectionResult,
}
SCALAR_TYPE_NAMES = {
    Any: "any",
    NoneType: "null",
    Path: "string",
    FittedBlender: "blender",
    bool: "boolean",
    float: "number",
    int: "integer",
    str: "string",
}


def describe_type(annotation, path):
    """Return the JSON type of `annotation`, and the dataclasses nested in it by JSON path."""
    if isinstance(annotation, TypeAliasType):
        return describe_type(annotation.__value__, path)
    if annotation in SCALAR_TYPE_NAMES:
        return SCALAR_TYPE_NAMES[annotation], {}
    if is_dataclass(annotation):
        return "object", {path: annotation}
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(sorted(map(json.dumps, arguments))), {}
    if origin in (Union, UnionType):
        members = [describe_type(argument, path) for argument in arguments]
        nested_classes = {key: cls for _, classes in members for key, cls in classes.items()}
        return " | ".join(sorted(name for name, _ in members)), nested_classes
    if origin in (dict, Mapping):
        name, nested_classes = describe_type(arguments[1], f"{path}.*")
        return f"map<{name}>", nested_classes
    assert origin in (list, tuple, Sequence), f"{path} has the unsupported type {annotation}"
    name, nested_classes = describe_type(arguments[0], f"{path}[]")
    return f"array<{name}>", nested_classes


def describe_presence(entry, is_stored):
    """A stored key is required or has a default; a reported key is always present or omitted when null."""
    if not is_stored:
        return "omitted if null" if entry.metadata["omit_none"] else "always"
    default = entry.default if entry.default_factory is MISSING else entry.default_factory()
    return "required" if default is MISSING else f"default {json.dumps(to_json_value(default))}"


def describe_class(cls, path, is_stored):
    """Yield a line for each key of the dataclass `cls` and of the dataclasses nested in it."""
    annotations = get_type_hints(cls)
    for entry in fields(cls):
        if entry.metadata == UNSAVED:
            continue
        if entry.metadata == INLINE:
            name, nested_classes = describe_type(annotations[entry.name], path)
            if not nested_classes:
                yield f"{path}.*: inline {name}"
        else:
            key_path = f"{path}.{entry.metadata['key']}"
            name, nested_classes = describe_type(annotations[entry.name], key_path)
            yield f"{key_path}: {name} ({describe_presence(entry, is_stored)})"
        for nested_path, nested_class in nested_classes.items():
            # The result of `plan` embeds the plan that recipes store.
            if nested_path != "plan.plan":
                yield from describe_class(nested_class, nested_path, is_stored)


def build_schema():
    # The parts of a recipe share one JSON object.
    stored_classes = [("recipe", part) for part in get_type_hints(Recipe).values()]
    stored_classes += [(f"blender[{kind}]", cls) for kind, cls in FITTED_BLENDER_TYPES.items()]
    lines = [line for path, cls in stored_classes for line in describe_class(cls, path, is_stored=True)]
    lines += [line for path, cls in RESULT_CLASSES.items() for line in describe_class(cls, path, is_stored=False)]
    return sorted(lines)


def test_schema_matches_snapshot():
    assert build_schema() == SNAPSHOT_PATH.read_text(encoding="utf-8").splitlines()


def test_key_is_independent_of_field_name():
    @dataclass
    class Example:
        epsilons: list[float] = field(metadata=json_key("pads"))

    assert to_json_value(Example([0.5])) == to_json_object(Example([0.5])) == {"pads": [0.5]}
    assert from_json_value({"pads": [0.5]}, Example, "example", {}) == Example([0.5])


@pytest.mark.parametrize("serialize", [to_json_value, to_json_object])
def test_serializing_a_field_without_a_key_raises(serialize):
    @dataclass
    class Example:
        epsilon: float

    with pytest.raises(TypeError, match=r"Example\.epsilon"):
        serialize(Example(0.5))


if __name__ == "__main__":
    print(*build_schema(), sep="\n")
