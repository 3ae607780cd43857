"""Select the columns of the training and test tables that a meta-model uses as features."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from kblend.data.dataset import Dataset
from kblend.data.features import Feature
from kblend.data.labels import normalize_name
from kblend.data.table import MISSING_TOKENS, Column
from kblend.io.vocabulary import is_fold_name, is_id_name, is_index_name
from kblend.loading import get_oof_column
from kblend.utils.console import Notes
from kblend.utils.errors import DataError, UsageError, format_list

MAX_FEATURES = 1000
MAX_CATEGORIES = 8000
MIN_CATEGORY_ROWS = 5
"""Rarer categories are encoded as missing."""
MAX_DISTINCT_FRACTION = 0.9
"""A text or id-named column with a larger fraction of distinct values is a row identifier."""
_AMBIGUOUS_DATES_MESSAGE = "The dates in {} could be day-first or month-first. Use the ISO format, as in 2024-01-31."


def select_features(
    pool: Dataset, names: Sequence[str], reserved_names: Collection[str], notes: Notes
) -> tuple[Feature, ...]:
    """Return the features that `names` lists; for `["all"]`, every usable column that is not in `reserved_names`."""
    target_keys = set(map(normalize_name, pool.plan.target or ()))
    if list(names) == ["all"]:
        return _select_all_features(pool, target_keys | set(map(normalize_name, reserved_names)), notes)
    columns = [get_oof_column(pool, name, "--features") for name in names]
    if target_names := [column.name for column in columns if column.key in target_keys]:
        raise UsageError(
            f"--features includes the target, {format_list(target_names)}. Remove it from --features.",
            kind="target_leakage",
        )
    _validate_feature_count(len(columns))
    for column in columns:
        if _has_ambiguous_dates(column):
            raise DataError(_AMBIGUOUS_DATES_MESSAGE.format(repr(column.name)), kind="ambiguous_dates")
    return tuple(_build_feature(column, pool) for column in columns)


def _select_all_features(pool: Dataset, excluded_keys: set[str], notes: Notes) -> tuple[Feature, ...]:
    """Return the informative columns that both the OOF rows and the test rows have, and log the omitted ones."""
    assert pool.oof_rows
    candidate_names = _list_candidate_names(pool, excluded_keys)
    _validate_feature_count(len(candidate_names))
    features, ambiguous_names = [], []
    for name in candidate_names:
        column = pool.oof_rows.find_column(name)
        if not column or (pool.test_rows and not pool.test_rows.find_column(name)):
            continue
        if _has_ambiguous_dates(column):
            ambiguous_names.append(name)
        elif _is_informative(column):
            features.append(_build_feature(column, pool))
    if ambiguous_names:
        notes.log_warning(_AMBIGUOUS_DATES_MESSAGE.format(format_list(ambiguous_names)) + " They are omitted.")
    if not features:
        raise DataError(
            "--features all found no usable column that both the training rows and the test rows have. Pass their"
            " tables with --labels and --test.",
            kind="no_features",
        )
    feature_names = [feature.name for feature in features]
    message = f"Features: {format_list(feature_names, 6)}."
    if omitted_names := [name for name in candidate_names if name not in feature_names + ambiguous_names]:
        message += f" Omitted as ids, constants or missing from the test rows: {format_list(omitted_names, 6)}."
    notes.log_info(message)
    return tuple(features)


def _list_candidate_names(pool: Dataset, excluded_keys: set[str]) -> list[str]:
    """Return the column names of the label tables, except ids, folds, indices and `excluded_keys`."""
    assert pool.oof_rows
    label_files = {file for source in (pool.plan.labels, pool.plan.train) if source for file in source.files}
    first_source, *other_sources = pool.oof_rows.sources
    sources = [first_source, *(source for source in other_sources if source.label in label_files)]
    excluded_keys = excluded_keys | {column.key for source in sources for column in source.ids}
    names = (
        column.name
        for source in sources
        for column in source.table.columns
        if column.key not in excluded_keys and not (is_fold_name(column.name) or is_index_name(column.name))
    )
    return list(dict.fromkeys(names))


def _validate_feature_count(column_count: int) -> None:
    if column_count > MAX_FEATURES:
        raise UsageError(
            f"--features accepts at most {MAX_FEATURES:,} columns, but there are {column_count:,}. Pass a subset.",
            kind="too_many_features",
        )


def _has_iso_dates(column: Column) -> bool:
    with suppress(DataError):
        if column.is_text and any(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in column.head.text.to_pylist()):
            return bool(len(column.parse_times(allow_missing=True)))
    return False


def _has_ambiguous_dates(column: Column) -> bool:
    return (
        column.is_text
        and all(
            re.match(r"\d\d?([/.-])\d\d?\1(19|20)\d\d\b", cell) or cell in MISSING_TOKENS
            for cell in column.head.text.to_pylist()
        )
        and column.numbers is None
    )


def _is_informative(column: Column) -> bool:
    """Test that the column is readable, not constant, and not a row identifier."""
    if column.parse_error or column.distinct_count <= 1:
        return False
    may_be_identifier = (column.numbers is None and not _has_iso_dates(column)) or is_id_name(column.name)
    return not (may_be_identifier and column.distinct_count > MAX_DISTINCT_FRACTION * len(column))


def _is_boolean(column: Column) -> bool:
    """Booleans are categories, since parquet stores them as such and CSV as text."""
    return set(column.head.text.to_pylist()) - {""} <= {"True", "False", "true", "false", "TRUE", "FALSE"}


def _build_feature(column: Column, pool: Dataset) -> Feature:
    """Return a numeric feature for numbers and dates, else a categorical one with the most frequent categories."""
    test_column = pool.get_test_column(column.name) if pool.test_rows else column
    is_numeric = column.numbers is not None and not any(map(_is_boolean, (column, test_column)))
    if is_numeric and test_column.numbers is None:
        row_index, reason = test_column.find_first_non_number()
        raise DataError(
            f"The feature {column.name!r} is numeric in the training rows, but in test row {row_index + 1:,} {reason}."
            " Use the same format in both tables.",
            kind="feature_type",
        )
    if is_numeric or _has_iso_dates(column):
        values = column.head.parse_times(allow_missing=True) if column.numbers is None else column.numbers
        values = values[np.isfinite(values)]
        # Without an offset, float32 would lose the differences between large values such as timestamps.
        # Quartiles ignore sentinels such as 0.
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75], method="lower") if len(values) else (0, 0, 0)
        return Feature(column.name, offset=float(median) if high - low < abs(median) / 100 else 0.0)
    codes, labels = column.encode_categories()
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    counts[[label in MISSING_TOKENS for label in labels]] = 0
    frequent_codes = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    return Feature(column.name, tuple(labels[code] for code in frequent_codes if counts[code] >= MIN_CATEGORY_ROWS))
