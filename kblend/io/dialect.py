"""Detection of a delimited file's delimiter, header and column types from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from kblend.data.arrow import Arrow
from kblend.data.table import MISSING_TOKENS
from kblend.io.vocabulary import is_id_name
from kblend.utils.errors import DataError

MAX_SAMPLE_BYTES = 1 << 26
MIN_SAMPLE_LINES = 8
MAX_SAMPLE_LINES = 60
MAX_SAMPLE_CELL_LENGTH = 1000
"""Longer cells are replaced by a placeholder in the sample, since the csv module rejects very long fields."""
MIN_NUMERIC_FRACTION = 0.6
_MIN_INCREASING_ROWS = 8
_MAX_TITLE_LENGTH = 40
NUMBER_PATTERN = re.compile(r"[-+\u2212]?([\d.,' ]*\d\.?([eE][-+]?\d+)?|inf)")
_FLOAT_PATTERN = re.compile(r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d+[eE]-\d+)")
# The quote precedes the lookbehind, so that the regex engine can skip ahead to it.
_QUOTED_CELL_PATTERN = re.compile(rb'"(?<=[,;\t|\n]")(?:[^"]++|"")*+(?:"|\Z)')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    skipped_line_count: int
    """The number of lines before the first data row."""
    column_names: list[str]
    has_header: bool
    is_float_column: list[bool]
    """Which columns are parsed while reading. The others stay text, so that the id `007` does not become 7."""
    has_quotes: bool
    dropped_rows: list[str]
    """A description of the title above the header, if there is one."""


class _Row(NamedTuple):
    last_line: int
    """The one-based number of the line on which the row ends."""
    cells: list[str]


class _ParsedSample(NamedTuple):
    delimiter: str
    column_count: int
    rows: list[_Row]


def detect_dialect(source: str, stream: Arrow, min_sample_bytes: int) -> Dialect:
    """Infer the dialect from the start of `stream`. Raise `DataError` if it is empty or is not UTF-8 text."""
    sample, is_complete = _read_sample(stream, min_sample_bytes)
    if sample.startswith(b"version https://git-lfs"):
        raise DataError(f"{source} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.", "lfs_pointer")
    if b"\0" in sample:
        raise _build_encoding_error(source)
    lines = _split_lines(sample, is_complete)
    delimiter, column_count, rows = _detect_delimiter(lines)
    rows = [row for row in rows if len(row.cells) == column_count]
    # Types are inferred from the second half of the rows, which is below any title or header.
    columns = list(zip(*(row.cells for row in rows[len(rows) // 2 :])))
    is_numeric = [_is_numeric_column(cells) for cells in columns]
    while len(rows) > 2 and _is_title(rows[0].cells, rows[1].cells, is_numeric):
        rows.pop(0)
    if not rows:
        raise _build_empty_error(source)
    first_row_end, first_cells = rows[0]
    if len(rows) == 1:
        if len(lines) > MIN_SAMPLE_LINES and not any(is_numeric) and not any(map(is_id_name, first_cells)):
            # A header of predictions without ids, whose first values are all missing.
            is_float_column = [column_count > 1] * column_count
            return Dialect(delimiter, first_row_end, first_cells, True, is_float_column, True, [])
        if not any(is_numeric) or _is_id_header(first_cells[0]):
            raise _build_empty_error(source)
    has_header = _is_header(first_cells, columns, is_numeric)
    if "\ufffd" in "".join(first_cells):
        raise _build_encoding_error(source)
    if has_header:
        names = [first_cells[0].removeprefix("# "), *first_cells[1:]]
    else:
        names = [str(index) for index in range(column_count)]
    is_float_column = [
        is_number and not is_id_name(name) and _is_float_column(cells)
        for name, cells, is_number in zip(names, columns, is_numeric)
    ]
    if has_header and column_count > 1 and _are_increasing_floats(columns[0]):
        # These may be timestamps used as ids, so `0.10` must not become `0.1`.
        is_float_column[0] = False
    skipped_line_count = first_row_end if has_header else first_row_end - 1
    dropped_rows = _describe_title(lines[: first_row_end - 1])
    return Dialect(delimiter, skipped_line_count, names, has_header, is_float_column, b'"' in sample, dropped_rows)


def _build_encoding_error(source: str) -> DataError:
    return DataError(f"{source} is not UTF-8 text. Save it again as a UTF-8 CSV file.", "unreadable")


def _build_empty_error(source: str) -> DataError:
    return DataError(f"{source} is empty: it has no rows. Save it again.", "empty")


def _read_sample(stream: Arrow, min_bytes: int) -> tuple[bytes, bool]:
    """Return enough bytes for `MIN_SAMPLE_LINES` lines, and whether they are the complete file."""
    sample = stream.read(min_bytes)
    while _count_line_breaks(sample) < MIN_SAMPLE_LINES and len(sample) < MAX_SAMPLE_BYTES:
        if not (continuation := stream.read(3 * len(sample))):
            break
        sample += continuation
    return sample, not stream.read(1)


def _count_line_breaks(sample: bytes) -> int:
    text = _replace_long_quoted_cells(sample)
    return text.count(b"\r") + text.count(b"\n")


def _replace_long_quoted_cells(sample: bytes) -> bytes:
    """Replace long and multi-line quoted cells, the last of which may be truncated, with a placeholder."""

    def replace_cell(match: re.Match[bytes]) -> bytes:
        cell = match[0]
        return b'"text"' if len(cell) > MAX_SAMPLE_CELL_LENGTH or cell.count(b"\n") > MIN_SAMPLE_LINES else cell

    return _QUOTED_CELL_PATTERN.sub(replace_cell, sample) if b'"' in sample else sample


def _replace_long_cells(line: str) -> str:
    if len(line) <= MAX_SAMPLE_CELL_LENGTH:
        return line
    return re.sub(rf'[^",;\t|\n]{{{MAX_SAMPLE_CELL_LENGTH},}}', "text", line)


def _split_lines(sample: bytes, is_complete: bool) -> list[str]:
    """Decode the first lines of `sample`. Unless `is_complete`, the last one may be truncated, and is dropped."""
    text = _replace_long_quoted_cells(sample).decode("utf-8-sig", "replace")
    lines = list(islice(io.StringIO(text, newline=None), MAX_SAMPLE_LINES + 1))
    if not is_complete and len(lines) > 1:
        lines.pop()
    return [_replace_long_cells(line) for line in lines]


def _parse_rows(lines: list[str], delimiter: str) -> list[_Row]:
    """Return the non-blank rows, with stripped cells."""
    reader = csv.reader(lines, delimiter=delimiter)
    return [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]


def _detect_delimiter(lines: list[str]) -> _ParsedSample:
    """Parse `lines` with the delimiter that gives the fewest rows of a deviating length; as one column if none fits."""
    text = "".join(lines)
    candidates: list[tuple[int, _ParsedSample]] = []
    for delimiter in "\t;|, ":
        if delimiter not in text or not (rows := _parse_rows(lines, delimiter)):
            continue
        # Spaces also occur in text, so they delimit only numbers, and only if nothing else does.
        if delimiter == " " and (candidates or not _is_numeric_column(rows[-1].cells)):
            continue
        # The last row may be truncated inside a multi-line cell.
        complete_rows = rows[:-1] if len(rows) > 2 else rows
        column_count, match_count = Counter(len(row.cells) for row in reversed(complete_rows)).most_common(1)[0]
        if column_count > 1 and 2 * match_count >= len(complete_rows):
            candidates.append((len(complete_rows) - match_count, _ParsedSample(delimiter, column_count, rows)))
    if candidates:
        _, best = min(candidates, key=lambda candidate: candidate[0])
        if not (best.delimiter == "," and best.column_count == 2 and _is_decimal_comma_column(best.rows)):
            return best
    return _ParsedSample("\t", 1, _parse_rows(lines, "\t"))


def _is_decimal_comma_column(rows: list[_Row]) -> bool:
    """Whether two comma-separated columns are the integer and fractional parts of one, as in `0,25`."""
    pairs = [row.cells for row in rows if len(row.cells) == 2]
    if not all(re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", ",".join(pair)) for pair in pairs):
        return False
    integer_parts, fractional_parts = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    return len(rows[0].cells) == 1 or len(integer_parts) < len(fractional_parts) / 2


def _is_numeric_column(cells: Sequence[str]) -> bool:
    """Whether at least `MIN_NUMERIC_FRACTION` of the non-missing cells are numbers."""
    present = [cell for cell in cells if cell not in MISSING_TOKENS]
    return sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in present) >= MIN_NUMERIC_FRACTION * len(present)


def _is_float_column(cells: Sequence[str]) -> bool:
    """Whether a numeric column has non-integer values, and no commas, whose meaning needs the whole column."""
    if any("," in cell for cell in cells):
        return False
    return any(_FLOAT_PATTERN.fullmatch(cell) and not cell.endswith(".0") for cell in cells)


def _are_increasing_floats(cells: Sequence[str]) -> bool:
    if len(cells) < _MIN_INCREASING_ROWS or not all(map(_FLOAT_PATTERN.fullmatch, cells)):
        return False
    return bool((np.diff(np.array(cells, float)) > 0).all())


def _has_text_in_numeric_column(cells: list[str], is_numeric: list[bool]) -> bool:
    return any(
        expects_number and cell not in MISSING_TOKENS and not NUMBER_PATTERN.fullmatch(cell)
        for cell, expects_number in zip(cells, is_numeric)
    )


def _is_id_header(cell: str) -> bool:
    return cell.isalpha() and is_id_name(cell)


def _is_title(cells: list[str], next_cells: list[str], is_numeric: list[bool]) -> bool:
    """Whether the row `cells` is a title, judging by whether the next row can be the header."""
    is_single_text_cell = len(cells) > 1 and not any(cells[1:]) and not NUMBER_PATTERN.fullmatch(cells[0])
    if is_single_text_cell:
        return _has_text_in_numeric_column(next_cells, is_numeric) or is_id_name(next_cells[0]) or not any(is_numeric)
    # One invalid cell in the first data row must not make that row the header.
    if any(map(NUMBER_PATTERN.fullmatch, next_cells)):
        return False
    return _has_text_in_numeric_column(next_cells, is_numeric) and not any(map(is_id_name, cells))


def _is_header(cells: list[str], columns: list[tuple[str, ...]], is_numeric: list[bool]) -> bool:
    """Whether the row `cells` is a header for the sampled data `columns`."""
    has_unnamed_index = len(cells) > 1 and not cells[0] and all(columns[0])
    if has_unnamed_index or _has_text_in_numeric_column(cells, is_numeric):
        return True
    if not any(is_numeric):
        return not any(cell in column for cell, column in zip(cells, columns))
    if any(map(_is_id_header, cells)):
        return True
    # pandas writes default column names as 0, 1, 2, and float values as 0.0, 1.0, 2.0.
    numeric_columns = [(cell, column) for cell, column, is_number in zip(cells, columns, is_numeric) if is_number]
    are_names_distinct = len({cell for cell, _ in numeric_columns}) == len(numeric_columns)
    return are_names_distinct and all(
        cell.isdigit() and all(map(_FLOAT_PATTERN.fullmatch, filter(None, column))) for cell, column in numeric_columns
    )


def _describe_title(lines_above_table: list[str]) -> list[str]:
    """Return a description of the first non-blank line, or an empty list."""
    for line in lines_above_table:
        if title := line.strip(" \t,;\n"):
            return [f"the title {title[:_MAX_TITLE_LENGTH]!r}"]
    return []
