"""Input tables, and the interpretations of a column: as numbers, text, categories or times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, from_numpy, from_strings, to_numpy
from kblend.data.cells import split_vector_cells, to_primitive_array
from kblend.data.labels import as_boolean, normalize_label, normalize_name, sort_labels
from kblend.utils.arrays import Array, has_fractions
from kblend.utils.errors import DataError

MISSING_TOKENS = ("", "NA", "N/A", "n/a", "na", "#N/A", "nan", "NaN", "NAN", "null", "NULL", "None", "<NA>")
HEAD_ROWS = 2000
MAX_OUTPUTS = 2000
"""A 2-D array with more columns than this, and more columns than rows, is read as transposed."""
_INTEGER_PROBE_ROWS = 50
_MAX_EXACT_INTEGER = 2**53
_MAX_BINCOUNT_VALUE = 1000
_MAX_QUOTED_LENGTH = 60
_AMBIGUOUS_DATE = r"\d\d?[/.-]\d\d?[/.-]"
"""Such dates may be day-first or month-first."""
_UNICODE_MINUS = "\u2212"


class _Notation(NamedTuple):
    """A way to write numbers."""

    pattern: str
    thousands_separators: str
    decimal_separator: str


_EXPONENT = r"([eE][-+]?\d+)?"
_STANDARD_NOTATION = _Notation(rf"[-+]?(\d*\.?\d+\.?{_EXPONENT}|(?i:inf|infinity))", "", ".")
_NOTATIONS = (
    _STANDARD_NOTATION,
    _Notation(r"[-+]?([1-9]\d{0,2}([,' \x{a0}\x{202f}]\d{3})+|\d+)(\.\d+)?", ",' \xa0\u202f", "."),
    _Notation(rf"[-+]?([1-9]\d{{0,2}}([.' \x{{a0}}\x{{202f}}]\d{{3}})+|\d*)(,\d+)?{_EXPONENT}", ".' \xa0\u202f", ","),
)
_ID_LIST = r"\d{3}( \d{3}){2,}"
"""Lists of three-digit ids. Numbers with thousands separators would not all have exactly nine digits, or twelve."""
_ROUND_TRIP_DECIMAL = r"-?(0|[1-9]\d{0,7})\.(0|\d{0,6}[1-9])"
"""Decimals whose text is unchanged by parsing and printing."""


class Column:
    """A name and its values: a numpy array of numbers or booleans, or a pyarrow array of strings."""

    def __init__(self, name: str, values: Arrow, parse_error: str = "") -> None:
        """`parse_error` describes values that could not be converted. It is reported only if the column is used."""
        self.name, self.key = name, normalize_name(name)
        self.values, self.parse_error = values, parse_error
        self.is_text = not isinstance(values, np.ndarray)

    @classmethod
    def from_arrow(cls, name: str, array: Arrow) -> "Column":
        """Convert a pyarrow array of any type. An unsupported type gives null values and a `parse_error`."""
        try:
            array = to_primitive_array(array)
        except pa.ArrowException:
            is_binary = pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)
            parse_error = "text that is not UTF-8" if is_binary else f"values of the type {array.type}"
            return cls(name, pa.nulls(len(array), pa.string()), parse_error)
        return cls(name, array if array.type == pa.string() else to_numpy(array))

    def __len__(self) -> int:
        return len(self.values)

    def with_name(self, name: str) -> "Column":
        return Column(name, self.values, self.parse_error)

    def take(self, row_indices: Array | None) -> "Column":
        """Return the given rows, or all for None. The index -1 gives a missing value."""
        if row_indices is None:
            return self
        if self.is_text:
            nullable_indices = from_numpy(np.where(row_indices < 0, np.nan, row_indices)).cast(pa.int64())
            return Column(self.name, self.values.take(nullable_indices))
        values = self.values[row_indices]
        if row_indices.min(initial=0) < 0:
            values = np.where(row_indices < 0, np.nan, values)
        return Column(self.name, values)

    @cached_property
    def head(self) -> "Column":
        return Column(self.name, self.values[:HEAD_ROWS])

    @cached_property
    def text(self) -> Arrow:
        """The values as trimmed strings. A missing value is the empty string."""
        if self.is_text:
            trimmed = pc.utf8_trim_whitespace(self.values)
            # Keeping an equal copy would double the memory of a file with long cells.
            text = self.values if trimmed.equals(self.values) else trimmed
        elif self.values.dtype == bool:
            text = from_strings(["False", "True"]).take(from_numpy(self.values.view(np.int8)))
        else:
            text = from_numpy(self.values if self.integers is None else self.integers).cast(pa.string())
        return pc.coalesce(text, from_strings([""])[0]) if text.null_count else text

    @cached_property
    def integers(self) -> Array | None:
        """The values as integers; None unless every value is one."""
        if self.is_text:
            return self._parse_integers()
        if self.values.dtype.kind != "f":
            return None if self.values.dtype == bool else self.values
        is_exact = not self.is_fractional and np.abs(self.values).max(initial=0) < _MAX_EXACT_INTEGER
        return self.values.astype(np.int64) if is_exact else None

    def _parse_integers(self) -> Array | None:
        """Parse text such as `7` or `7.0`."""
        if not _are_all_matching(Column("", self.values[:_INTEGER_PROBE_ROWS]).text, r"-?\d+(\.0+)?"):
            return None
        integers = _try_cast(self.text, pa.int64())
        if integers is None:
            integers = _try_cast(pc.replace_substring_regex(self.text, r"\.0+$", ""), pa.int64())
        return integers

    @cached_property
    def numbers(self) -> Array | None:
        """The values as floats, NaN where missing; None if any is not a number, or the notation is ambiguous."""
        if not self.is_text:
            return self.values if self.values.dtype.kind == "f" else self.values.astype(float)
        if self.parse_error or (len(self) > HEAD_ROWS and not self.head.notations):
            return None
        if (numbers := _try_cast(self._nullable_text, pa.float64())) is not None:
            return numbers
        candidates = [self._parse_numbers(*notation) for notation in self.notations]
        return candidates[0] if candidates and np.array_equal(candidates[0], candidates[-1], equal_nan=True) else None

    @property
    def _nullable_text(self) -> Arrow:
        """`text`, with null for the `MISSING_TOKENS`."""
        is_missing = pc.is_in(self.text, value_set=from_strings(MISSING_TOKENS))
        return pc.if_else(is_missing, pa.nulls(len(self), pa.string()), self.text)

    @cached_property
    def notations(self) -> list[tuple[str, str]]:
        """The (thousands separators, decimal separator) pairs under which every value is a number."""
        text = pc.replace_substring(self._nullable_text, _UNICODE_MINUS, "-")
        if text.null_count < len(text) and _are_all_matching(text, _ID_LIST):
            return []
        return [
            (notation.thousands_separators, notation.decimal_separator)
            for notation in _NOTATIONS
            if _are_all_matching(text, notation.pattern)
        ]

    def _parse_numbers(self, thousands_separators: str, decimal_separator: str) -> Array:
        """Parse the text in the given notation. If any value fails, all are NaN."""
        text = pc.replace_substring(self._nullable_text, _UNICODE_MINUS, "-")
        for separator in thousands_separators:
            text = pc.replace_substring(text, separator, "")
        numbers = _try_cast(pc.replace_substring(text, decimal_separator, "."), pa.float64())
        return np.full(len(self), np.nan) if numbers is None else numbers

    def find_first_non_number(self) -> tuple[int, str]:
        """Return the index of the first row that makes `numbers` None, and a description of its value."""
        if self.parse_error:
            return 0, self.parse_error
        if self.notations:
            valid_pattern, cause = r"^[^,]*$", "where the comma could mark decimals or thousands"
        else:
            valid_pattern, cause = f"^({_STANDARD_NOTATION.pattern})?$", "which is not a number"
        is_match = pc.match_substring_regex(self._nullable_text, valid_pattern)
        index = int(to_numpy(pc.coalesce(is_match, from_numpy(np.ones(1, bool))[0])).argmin())
        return index, f"{self.text[index].as_py()[:_MAX_QUOTED_LENGTH]!r}, {cause}"

    @cached_property
    def has_integer_keys(self) -> bool:
        """Whether the values can be compared as integers. `007` equals 7, unless the column contains both."""
        if self.integers is None or not self.is_text:
            return self.integers is not None
        integer_count = Column("", self.integers).distinct_count
        return integer_count == len(self) or integer_count == self.distinct_count

    @cached_property
    def is_fractional(self) -> bool:
        """Whether it is numeric with non-integer values, as predictions are, and ids, folds and labels are not."""
        if not self.is_text:
            return has_fractions(self.values)
        return self.integers is None and self.numbers is not None and has_fractions(self.numbers)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The minimum and the maximum; NaN if a value is missing, or the column is not numeric."""
        return (np.nan, np.nan) if self.numbers is None else (float(self.numbers.min()), float(self.numbers.max()))

    @cached_property
    def distinct_count(self) -> int:
        integers = self.integers
        if integers is not None and ((integers[1:] > integers[:-1]).all() or _is_permuted_range(integers)):
            return len(integers)
        if self._small_integer_encoding:
            return len(self._small_integer_encoding[1])
        return len(pc.unique(self.text if self.is_text else from_numpy(self.values)))

    @cached_property
    def _small_integer_encoding(self) -> "tuple[Array, Column] | None":
        """The (indices, dictionary) of small non-negative integers, which need no hashing; None for other values."""
        integers = None if self.is_text or not len(self) else self.integers
        if integers is None or integers.min() < 0 or integers.max() > _MAX_BINCOUNT_VALUE:
            return None
        is_present = np.bincount(integers.astype(np.intp, copy=False)) > 0
        indices = integers if is_present.all() else (np.cumsum(is_present) - 1)[integers]
        return indices, Column("", np.flatnonzero(is_present))

    def _encode_dictionary(self) -> "tuple[Array, Column]":
        encoded = pc.dictionary_encode(self.text if self.is_text else from_numpy(self.values), null_encoding="encode")
        return to_numpy(encoded.indices), Column.from_arrow(self.name, encoded.dictionary)

    def encode_categories(self) -> tuple[Array, list[str]]:
        """Return each row's code (-1 if missing) and the sorted labels. Variants such as `1` and `1.0` share a code."""
        indices, dictionary = self._small_integer_encoding or self._encode_dictionary()
        texts = dictionary.text.to_pylist()
        # "None" and "NA" are classes in a text column, and missing values in a numeric one.
        missing_tokens = MISSING_TOKENS if dictionary.numbers is not None else ("",)
        present_texts = [text for text in texts if text not in missing_tokens]
        to_key: Callable[[str], str | None] = str
        if all(map(as_boolean, present_texts)):
            to_key = as_boolean
        elif dictionary.is_fractional or any(text.endswith(".0") for text in present_texts):
            to_key = normalize_label
        labels_by_key: dict[str | None, str] = {}
        for text in sort_labels(present_texts):
            labels_by_key.setdefault(to_key(text), text)
        codes_by_key = {key: code for code, key in enumerate(labels_by_key)}
        codes = np.array([-1 if text in missing_tokens else codes_by_key[to_key(text)] for text in texts], np.int32)
        return codes.take(indices), list(labels_by_key.values())

    def parse_times(self, allow_missing: bool = False) -> Array:
        """Return numbers unchanged, and unambiguous dates as days since 1970. Raise `DataError` for other values."""
        times = self.numbers
        if times is None:
            import pandas as pd

            texts = self.text.to_pandas()
            has_one_reading = texts.str.contains(r"\d{4}") & ~texts.str.match(_AMBIGUOUS_DATE)
            timestamps = pd.to_datetime(texts.where(has_one_reading), format="mixed", errors="coerce", utc=True)
            times = ((timestamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
        is_invalid = np.isnan(times)
        if allow_missing:
            is_invalid &= to_numpy(pc.is_valid(self._nullable_text))
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise DataError(
                f"Column {self.name!r} contains {self.text[index].as_py()!r} in row {index + 1:,}, which is not a"
                " time. Use numbers, or ISO 8601 dates such as 2024-01-31.",
                "not_a_time",
            )
        return times

    def to_typed_array(self) -> Array:
        """Return the values for a DataFrame: numbers or booleans if they print as the original text, else strings."""
        if not self.is_text:
            return self.values
        if self.integers is not None and from_numpy(self.integers).cast(pa.string()).equals(self.values):
            return self.integers
        if self.numbers is not None and _are_all_matching(self.values, _ROUND_TRIP_DECIMAL):
            return self.numbers
        if _are_all_matching(self.values, "True|False"):
            return to_numpy(pc.starts_with(self.values, "T"))
        return self.values.to_numpy(zero_copy_only=False)


def _try_cast(text: Arrow, numeric_type: Arrow) -> Array | None:
    try:
        return to_numpy(text.cast(numeric_type))
    except pa.ArrowInvalid:
        return None


def _is_permuted_range(integers: Array) -> bool:
    """Whether `integers` contains each value between its minimum and maximum exactly once."""
    minimum = int(integers.min())
    if int(integers.max()) - minimum != len(integers) - 1:
        return False
    return bool(np.bincount(np.subtract(integers, minimum, dtype=np.int64, casting="unsafe")).all())


def _are_all_matching(text: Arrow, pattern: str) -> bool:
    """Whether every non-null value matches `pattern` in full."""
    return pc.all(pc.match_substring_regex(text, f"^({pattern})$")).as_py() is not False


@dataclass(eq=False)
class Table:
    source: str
    """The table's name in messages: a path, or a name passed in Python."""
    columns: list[Column]
    path: Path | None = None
    has_header: bool = True
    """False if the columns had no names, and are numbered from 0."""
    has_range_index: bool = False
    """Whether it had a default pandas index, which is not kept as a column."""
    is_transposed: bool = False
    """Whether it was transposed from an array with one column per sample."""
    dropped_rows: list[str] = field(default_factory=list)
    """Descriptions of the non-data rows that were dropped, such as a title."""
    row_count: int = field(init=False)
    header: list[str] = field(init=False)
    """The original column names. It is unchanged when entries of `columns` are released."""

    def __post_init__(self) -> None:
        self.header = [column.name for column in self.columns]
        self.row_count = len(self.columns[0]) if self.columns else 0
        if not self.row_count:
            raise DataError(f"{self.source} is empty: it has no rows of predictions. Save it again.", "empty")

    def get_column(self, name: str) -> Column | None:
        """Return the first column with exactly this name or, failing that, with the same normalized name."""
        exact_matches = (column for column in self.columns if column.name == name)
        key = normalize_name(name)
        return next(exact_matches, None) or next((column for column in self.columns if column.key == key), None)

    def select_columns(self, names: Sequence[str]) -> list[Column] | None:
        """Return the named columns, or None if any is missing. A repeated name selects successive duplicates."""
        unselected: dict[str, list[Column]] = defaultdict(list)
        for column in self.columns:
            unselected[column.name].append(column)
        matches = [unselected[name].pop(0) if unselected[name] else self.get_column(name) for name in names]
        return list(filter(None, matches)) if all(matches) else None


def build_array_table(source: str, array: Array, path: Path | None = None) -> Table:
    """Return a table of views of the array's columns.

    The array is structured, or has shape `(rows,)`, `(rows, outputs)` or `(seeds, rows, outputs)`. In the last case,
    the columns of one seed follow those of the previous.
    """
    if array.ndim > 2:
        array = array.reshape([size for size in array.shape if size != 1] or [1])
    if array.dtype.names and array.ndim == 1:
        return Table(source, [build_array_column(name, array[name]) for name in array.dtype.names], path)
    if array.ndim == 1:
        return _build_headerless_table(source, [array], path, is_transposed=False)
    if array.ndim == 2:
        is_transposed = array.shape[1] > max(len(array), MAX_OUTPUTS)
        return _build_headerless_table(source, array if is_transposed else array.T, path, is_transposed)
    if array.ndim == 3 and array.shape[1] > len(array):
        columns = [column for seed in array for column in seed.T]
        return _build_headerless_table(source, columns, path, is_transposed=True)
    raise DataError(f"{source} has shape {array.shape}. Save predictions as (rows,) or (rows, columns).", "shape")


def _build_headerless_table(source: str, arrays: Iterable[Array], path: Path | None, is_transposed: bool) -> Table:
    columns = [build_array_column(str(index), values) for index, values in enumerate(arrays)]
    return Table(source, columns, path, has_header=False, is_transposed=is_transposed)


def build_array_column(name: str, values: Array) -> Column:
    """Convert a 1-D array of any dtype. Numbers that pyarrow supports are not copied."""
    if values.dtype.kind == "M":
        return Column.from_arrow(name, pa.array(values))
    if values.dtype.kind in "Vcm":
        return Column(name, pa.nulls(len(values), pa.string()), f"values of the unsupported dtype {values.dtype}")
    if values.dtype.kind not in "biuf":
        return Column.from_arrow(name, from_strings(values.astype(str).tolist()))
    if not values.dtype.isnative or values.dtype.itemsize > 8 or values.dtype == np.float16:
        values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    return Column(name, values)


def transpose_table(table: Table) -> Table:
    """Swap the rows and columns of a numeric table."""
    array = np.array([column.numbers for column in table.columns], float)
    return _build_headerless_table(table.source, array.T, table.path, is_transposed=True)


def build_arrow_columns(name: str, array: Arrow, may_contain_vectors: bool) -> list[Column]:
    """Convert a pyarrow array. With `may_contain_vectors`, vector cells are split into `name_0`, `name_1` and so on."""
    if not (may_contain_vectors and (elements := split_vector_cells(array))):
        return [Column.from_arrow(name, array)]
    if len(elements) == 1:
        return [Column(name, elements[0])]
    return [Column(f"{name}_{index}", values) for index, values in enumerate(elements)]
