"""Recording leaderboard scores: an output's in its recipe, and any other submission's in the directory's log file."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kblend.io.formats import get_recipe_path
from kblend.io.write import write_files
from kblend.loading import LeaderboardEntry
from kblend.recipes.schema import HistoryEntry
from kblend.recipes.serialization import read_recipe, save_recipe
from kblend.utils.codec import from_json_value, to_json
from kblend.utils.errors import DataError

LOG_FILE_NAME = ".kblend-leaderboard.json"
TIMESTAMP_RESOLUTION_SECONDS = 1


def read_other_submissions(directory: Path) -> list[LeaderboardEntry]:
    """Return the recorded submissions that are not outputs of kblend, oldest first."""
    path = directory / LOG_FILE_NAME
    if not path.exists():
        return []
    try:
        return list(from_json_value(json.loads(path.read_bytes()), list[LeaderboardEntry], "the list", {}))
    except (DataError, OSError, ValueError, RecursionError) as error:
        raise DataError(
            f"Cannot read {path}: {error}. Delete it, and record the scores again with `kblend history --lb`.",
            "leaderboard",
        ) from error


def record_other_submissions(directory: Path, new_entries: Sequence[LeaderboardEntry]) -> None:
    """Add `new_entries` to the log. One without a time corrects the latest entry of its name, and is dated now."""
    entries = read_other_submissions(directory)
    for entry in new_entries:
        previous_entries = [
            other
            for other in entries
            if Path(other.name).name == Path(entry.name).name and entry.timestamp in (None, other.timestamp)
        ]
        if previous_entries and previous_entries[-1].score == entry.score:
            continue
        if previous_entries:
            entries.remove(previous_entries[-1])
        entries.append(replace(entry, timestamp=entry.timestamp or time.time()))
    if new_entries:
        entries.sort(key=lambda entry: entry.timestamp or 0)
        write_files({directory / LOG_FILE_NAME: to_json(entries).encode()})


def find_submitted_version(entry: LeaderboardEntry, versions: Sequence[HistoryEntry]) -> int | None:
    """Return the index of the version of an output that `entry` scores; None if `entry` is older than all of them.

    `versions` are oldest first. An entry without a time scores the latest, unless an earlier one has its score.
    """
    if entry.timestamp is None:
        indices = [index for index, version in enumerate(versions) if version.leaderboard_score == entry.score]
        return max(indices, default=len(versions) - 1)
    deadline = entry.timestamp + TIMESTAMP_RESOLUTION_SECONDS
    return max((index for index, version in enumerate(versions) if version.get_timestamp() <= deadline), default=None)


def record_output_score(output: Path, score: float, version_index: int | None = None) -> None:
    """Store `score` in the recipe of `output`, for its version at `version_index`, by default the current one."""
    path = get_recipe_path(output)
    recipe = read_recipe(path)
    replaced_outputs = list(recipe.leaderboard.replaced_outputs or ())
    if version_index is None or version_index == len(replaced_outputs):
        notes = replace(recipe.leaderboard, score=score)
    else:
        replaced_outputs[version_index] = replace(replaced_outputs[version_index], leaderboard_score=score)
        notes = replace(recipe.leaderboard, replaced_outputs=replaced_outputs)
    if notes != recipe.leaderboard:
        save_recipe(replace(recipe, leaderboard=notes), path)
