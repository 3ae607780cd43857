"""Recipes that kblend 0.2.0 wrote keep giving the same submission.

Each subdirectory of `version1/` has a `recipe.json`, test files, the `arguments.txt` for `kblend apply`, and the
`expected.csv` that the same release wrote from them. In `classes` and `probability_scales` that is the fit's own
output, since `apply` in that release did not keep a stated scale. These files never change.
"""

import json
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TypeAliasType, get_args, get_type_hints

import pandas as pd
import pytest

from kblend.blenders.registry import FITTED_BLENDER_TYPES
from kblend.recipes.schema import Recipe
from kblend.recipes.serialization import read_recipe, serialize_recipe
from kblend.utils.codec import UNSAVED

FIXTURE_DIRECTORY = Path(__file__).parent / "version1"
CASE_RECIPE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*/recipe.json"))
LATER_RECIPE_PATHS = sorted(Path(__file__).with_name("later_fields").glob("*.json"))
"""Recipes with the optional fields that later releases added."""


def get_case_name(recipe_path):
    return recipe_path.parent.name


@pytest.mark.parametrize("recipe_path", CASE_RECIPE_PATHS, ids=get_case_name)
def test_apply_gives_the_stored_submission(cli, recipe_path):
    case_directory = recipe_path.parent
    shutil.copytree(case_directory, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("expected.csv"))
    result = cli(f"apply recipe.json {Path('arguments.txt').read_text()} -o output.csv --json")
    assert result["cv_score"] == json.loads(recipe_path.read_text()).get("cv_score")
    pd.testing.assert_frame_equal(pd.read_csv("output.csv"), pd.read_csv(case_directory / "expected.csv"), rtol=1e-6)


@pytest.mark.parametrize("recipe_path", CASE_RECIPE_PATHS + LATER_RECIPE_PATHS, ids=get_case_name)
def test_reading_and_saving_loses_no_entry(recipe_path):
    entries = json.loads(serialize_recipe(read_recipe(recipe_path), recipe_path))
    assert entries.pop("directory")
    assert entries == json.loads(recipe_path.read_text()) | {"version": 2}


def collect_declared_fields(annotation, labels_by_field):
    """Add the stored fields of every dataclass that `annotation` refers to, directly or not, to `labels_by_field`."""
    if isinstance(annotation, TypeAliasType):
        collect_declared_fields(annotation.__value__, labels_by_field)
    elif is_dataclass(annotation):
        for entry in fields(annotation):
            if entry.metadata != UNSAVED and entry not in labels_by_field:
                labels_by_field[entry] = f"{annotation.__name__}.{entry.name}"
                collect_declared_fields(get_type_hints(annotation)[entry.name], labels_by_field)
    for argument in get_args(annotation):
        collect_declared_fields(argument, labels_by_field)


FIELDS_ADDED_LATER = {"Layout.label_rate", "Layout.label_threshold", "Source.pivot", "Source.where", "Source.levels"}


def iterate_populated_fields(value):
    """Yield the fields that are not None in `value` and in the dataclasses nested in it."""
    if is_dataclass(value):
        for entry in fields(value):
            if (field_value := getattr(value, entry.name)) is not None:
                yield entry
                yield from iterate_populated_fields(field_value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_populated_fields(item)


def test_every_stored_field_occurs_in_a_fixture():
    labels_by_field = {}
    for cls in (Recipe, *FITTED_BLENDER_TYPES.values()):
        collect_declared_fields(cls, labels_by_field)
    recipes = [read_recipe(path) for path in (*FIXTURE_DIRECTORY.rglob("*.json"), *LATER_RECIPE_PATHS)]
    populated_fields = set(iterate_populated_fields(recipes))
    # The fixtures were written by 0.2.0. Fields that were added since are omitted from a recipe unless they are set.
    unpopulated = [entry for entry in labels_by_field if entry not in populated_fields]
    assert [labels_by_field[entry] for entry in unpopulated if labels_by_field[entry] not in FIELDS_ADDED_LATER] == []
