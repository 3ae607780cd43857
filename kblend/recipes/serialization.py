"""Reading and writing recipe files: versioned JSON, without pickles."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kblend.blenders.registry import FITTED_BLENDER_TYPES
from kblend.io.formats import get_recipe_path, split_file_name
from kblend.io.write import require_writable, write_files
from kblend.recipes.migrations import migrate_recipe
from kblend.recipes.schema import BlendModel, LeaderboardNotes, Provenance, Recipe
from kblend.recipes.validation import validate_recipe
from kblend.utils.codec import JsonObject, from_json_value, to_json, to_json_value
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError

FORMAT = "kblend recipe"
VERSION = 2

_PART_BY_KEY: dict[str, type] = {
    "command": Provenance,
    "options": Provenance,
    "seed": Provenance,
    "metric": Provenance,
    "cv_score": Provenance,
    "fit_score": Provenance,
    "single_cv_score": Provenance,
    "folds": Provenance,
    "expected_score": Provenance,
    "leaderboard": LeaderboardNotes,
    "replaced": LeaderboardNotes,
    "rewritten": LeaderboardNotes,
    "first_written": LeaderboardNotes,
    "sizes": Provenance,
    "scored": Provenance,
    "unvalidated": BlendModel,
    "rule": BlendModel,
    "clip": BlendModel,
    "decision": BlendModel,
    "depth": BlendModel,
    "inverse": BlendModel,
    "task": BlendModel,
    "layout": BlendModel,
    "fallback": BlendModel,
    "directory": Provenance,
    "models": Provenance,
    "plan": Provenance,
    "output": Provenance,
    "rows": Provenance,
}
"""The top-level keys in file order, which puts the scores and weights first and the long entries last."""
_DECODING_ERRORS = (DataError, ValueError, RecursionError, OverflowError, OSError)


def serialize_recipe(recipe: Recipe, path: Path) -> bytes:
    """Return the content of the recipe's file, which is to be written to `path`."""
    if not recipe.model.fitted_blender.is_serializable():
        raise UsageError(
            "A blend with your own estimator cannot be saved, because a recipe contains no pickle. Use a built-in"
            " meta-model, or write the submission with blend.write().",
            "not_serializable",
        )
    entries = to_json_value(recipe.model)
    directory = recipe.provenance.directory or os.getcwd()
    with suppress(ValueError):  # Windows has no relative path between drives.
        directory = os.path.relpath(directory, path.resolve().parent)
    fingerprint = _compute_model_fingerprint(entries)
    entries |= to_json_value(
        replace(recipe.provenance, model_fingerprint=fingerprint, directory=Path(directory).as_posix())
    )
    entries |= to_json_value(recipe.leaderboard)
    ordered = {key: entries[key] for key in sorted(entries, key=list(_PART_BY_KEY).index)}
    return to_json({"format": FORMAT, "version": VERSION, **ordered}).encode()


def save_recipe(recipe: Recipe, path: Path, inputs: tuple[Path, ...] = ()) -> None:
    """Write the recipe to `path`, which must not be one of `inputs`."""
    require_writable(path, inputs)
    write_files({path: serialize_recipe(recipe, path)})


def read_recipe(path: Path) -> Recipe:
    """Read, migrate and validate the recipe at `path`, or the one beside the submission at `path`."""
    if split_file_name(path.name)[1] and get_recipe_path(path).is_file():
        path = get_recipe_path(path)
    if not path.is_file():
        raise UsageError(f"There is no recipe {path}. Create one with --save.", "recipe_not_found")
    version, entries = _read_entries(path)
    recipe_directory = path.resolve().parent
    try:
        recipe = migrate_recipe(_decode_recipe(entries), version, recipe_directory)
        validate_recipe(recipe)
    except _DECODING_ERRORS as error:
        raise build_invalid_recipe_error(path, error) from error
    directory = os.path.normpath(recipe_directory / (recipe.provenance.directory or ""))
    provenance = replace(recipe.provenance, directory=directory)
    if provenance.fit_score is not None and provenance.model_fingerprint != _compute_model_fingerprint(entries):
        Notes().log_warning(f"{path} has been edited, so its saved scores no longer apply.")
        provenance = replace(provenance, cv_score=None, fit_score=None)
    return replace(recipe, provenance=provenance)


def build_invalid_recipe_error(path: object, cause: Exception | str) -> DataError:
    return DataError(
        f"{path} is not a valid recipe: {str(cause).rstrip('.')}. Undo any edit, or create it again with --save.",
        "invalid_recipe",
    )


def _read_entries(path: Path) -> tuple[int, JsonObject]:
    """Return the file's version, and its top-level entries other than "format" and "version"."""
    try:
        entries = json.loads(path.read_bytes())
    except _DECODING_ERRORS as error:
        raise build_invalid_recipe_error(path, error) from error
    if not isinstance(entries, dict) or entries.pop("format", None) != FORMAT:
        raise build_invalid_recipe_error(path, f'"format" is not "{FORMAT}"')
    version = entries.pop("version", None)
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{path} is a recipe of version {version}, and this kblend reads up to version {VERSION}. Upgrade kblend.",
            "recipe_version",
        )
    if type(version) is not int or version < 1:
        raise build_invalid_recipe_error(path, f'"version" is {json.dumps(version)[:40]}, expected 1 to {VERSION}')
    return version, entries


def _decode_recipe(entries: JsonObject) -> Recipe:
    if unknown_keys := entries.keys() - _PART_BY_KEY.keys():
        raise DataError(f"recipe has the unknown entry {min(unknown_keys)!r}", "invalid_recipe")

    def decode_part[Part](part: type[Part]) -> Part:
        part_entries = {key: value for key, value in entries.items() if _PART_BY_KEY[key] is part}
        return from_json_value(part_entries, part, "recipe", FITTED_BLENDER_TYPES)

    return Recipe(decode_part(BlendModel), decode_part(Provenance), decode_part(LeaderboardNotes))


def _compute_model_fingerprint(entries: JsonObject) -> str:
    """Return the SHA-256 of the "rule" and "decision" entries, ignoring key order and number formatting."""
    normalized = json.loads(json.dumps([entries["rule"], entries.get("decision")]), parse_int=float)
    return hashlib.sha256(json.dumps(normalized, sort_keys=True).encode()).hexdigest()
