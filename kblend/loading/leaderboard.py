"""Submissions and their public scores: a table of names and scores, or what Kaggle's command line prints."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePath

from kblend.data.labels import normalize_name
from kblend.data.table import Table
from kblend.io.formats import TEXT_SUFFIXES, split_file_name
from kblend.loading.inputs import get_single_input
from kblend.loading.tables import TableCache
from kblend.utils.codec import json_key
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, format_list
from kblend.utils.options import UserInput, is_path
from kblend.utils.parsers import parse_named_numbers

NAME_HEADERS = ("filename", "file", "output", "submission", "name", "model")
SCORE_HEADERS = ("publicscore", "public", "publiclb", "leaderboard", "lb", "lbscore", "score")
"""Normalized column names, in order of preference."""

type _Record = dict[str, str]
"""A row's cells by normalized column name."""


@dataclass(frozen=True)
class LeaderboardEntry:
    name: str = field(metadata=json_key("name"))
    score: float = field(metadata=json_key("score"))
    timestamp: float | None = field(default=None, metadata=json_key("timestamp"))
    """The time of submission, in seconds since 1970."""
    description: str | None = field(default=None, metadata=json_key("description"))


def read_leaderboard_scores(source: UserInput, paths: Mapping[str, str], notes: Notes) -> dict[str, LeaderboardEntry]:
    """Return the latest entry for each of `paths` that has one, by its key."""
    entries_by_key: dict[str, list[LeaderboardEntry]] = {}
    for entry in read_leaderboard_entries(source):
        if (key := match_submission_name(entry.name, paths)) is not None:
            entries_by_key.setdefault(key, []).append(entry)
    if repeated := [paths[key] for key, entries in entries_by_key.items() if len({row.score for row in entries}) > 1]:
        notes.log_warning(
            f"Submitted several times with different scores, of which the latest is used: {format_list(repeated)}."
        )
    return {key: entries[-1] for key, entries in entries_by_key.items()}


def match_submission_name(name: str, paths: Mapping[str, str]) -> str | None:
    """Return the key of the path that ends in `name`, or else whose stem or key is the stem of `name`."""
    parts, stem = PurePath(name).parts, split_file_name(PurePath(name).name)[0]
    keys = [key for key, path in paths.items() if PurePath(path).parts[-len(parts) :] == parts]
    keys = keys or [key for key, path in paths.items() if stem in (key, split_file_name(PurePath(path).name)[0])]
    if len(keys) > 1:
        raise DataError(
            f"The submission {name} could be any of {format_list(paths[key] for key in keys)}. Write its directory"
            " too.",
            "leaderboard",
        )
    return next(iter(keys), None)


def read_leaderboard_entries(source: UserInput) -> list[LeaderboardEntry]:
    """Return the scored submissions, oldest first. Failed and pending submissions are omitted."""
    if isinstance(source, Mapping):
        return [LeaderboardEntry(name, score) for name, score in parse_named_numbers(source, "--lb")]
    label = str(source) if is_path(source) else "--lb"
    records = _read_kaggle_listing(Path(source).expanduser()) if is_path(source) else None
    if records is None:
        cache = TableCache()
        records = _convert_table(cache.read(get_single_input(source, "lb", cache).address))
    entries = sorted(dict.fromkeys(_parse_records(records, label)), key=lambda entry: entry.timestamp or 0)
    if not entries:
        raise DataError(
            f"{label} contains no score of a finished submission. Save it again once they are scored.", "leaderboard"
        )
    undated_scores = {entry.name: entry.score for entry in entries if entry.timestamp is None}
    if repeated := {row.name for row in entries if row.timestamp is None and row.score != undated_scores[row.name]}:
        raise DataError(
            f"{label} gives {format_list(sorted(repeated))} several scores and no dates. Keep the score of the file"
            " that you have.",
            "leaderboard",
        )
    return entries


def _read_kaggle_listing(path: Path) -> list[_Record] | None:
    """Return the rows of all pages of Kaggle's CSV or JSON output, or None if `path` is another kind of file.

    The client also prints page tokens and warnings between the pages, so the file need not be a valid table.
    """
    if path.suffix.lower() not in (*TEXT_SUFFIXES, ".json") or not path.is_file():
        return None
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if page_starts := [match.start() for match in re.finditer(r"(?m)^\[(?=\s*\{)", text)]:
            return [
                {normalize_name(key): "" if value is None else str(value) for key, value in row.items()}
                for start in page_starts
                for row in json.JSONDecoder().raw_decode(text, start)[0]
                if isinstance(row, dict)
            ]
        header: list[str] = []
        records = []
        for cells in csv.reader(io.StringIO(text)):
            if {"filename", "publicscore"} <= set(names := list(map(normalize_name, cells))):
                header = names
            elif header:
                records.append(dict(zip(header, cells)))
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"Cannot read {path}: {error}. Save the list of submissions again.", "leaderboard") from error
    return records if header else None


def _convert_table(table: Table) -> list[_Record]:
    columns = {column.key: column for column in table.columns}
    if not (columns.keys() & NAME_HEADERS and columns.keys() & SCORE_HEADERS):
        if len(table.columns) != 2:
            raise DataError(
                f"{table.source} has the columns {format_list(table.header)}. For --lb, pass a table with the columns"
                " 'file' and 'score', or the output of `kaggle competitions submissions --csv`.",
                "leaderboard",
            )
        columns = dict(zip(("file", "score"), sorted(table.columns, key=lambda column: column.numbers is not None)))
    rows = zip(*(column.text.to_pylist() for column in columns.values()))
    return [{key: cell or "" for key, cell in zip(columns, row)} for row in rows]


def _parse_records(records: list[_Record], label: str) -> list[LeaderboardEntry]:
    entries = []
    for record in records:
        name, score_text = (
            next((record[header].strip() for header in headers if header in record), "")
            for headers in (NAME_HEADERS, SCORE_HEADERS)
        )
        score = math.nan
        with suppress(ValueError):
            score = float(score_text)
        if name and math.isfinite(score) and "complete" in record.get("status", "complete").lower():
            description = record.get("description") or record.get("message") or None
            entries.append(LeaderboardEntry(name, score, _parse_timestamp(record.get("date", ""), label), description))
    return entries


def _parse_timestamp(text: str, label: str) -> float | None:
    """Return an ISO 8601 time as seconds since 1970. The default zone is UTC, and a date alone is its last second."""
    if not (text := text.strip()):
        return None
    try:
        time = datetime.fromisoformat(text if len(text) > len("2024-01-31") else f"{text}T23:59:59")
    except ValueError as error:
        raise DataError(
            f"{label} has the date {text!r}. Use ISO 8601, such as 2024-01-31 18:30, or remove the column.",
            "not_a_time",
        ) from error
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
