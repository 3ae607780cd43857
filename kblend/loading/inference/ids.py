"""Which columns identify a row."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from kblend.data.labels import normalize_name
from kblend.data.plan import Names
from kblend.data.table import Column, Table
from kblend.io import vocabulary
from kblend.io.vocabulary import (
    has_token,
    is_default_index_name,
    is_fold_name,
    is_id_name,
    is_index_name,
    is_label_name,
    is_prediction_name,
)
from kblend.loading.inference.lists import has_list_cells
from kblend.loading.inference.profiles import TableProfile, get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import (
    MIN_ROW_COUNT,
    are_permutations,
    compute_r2,
    is_continuous,
    sample_column,
    to_floats,
)
from kblend.loading.keys import combine_key, find_first_occurrences
from kblend.utils.errors import UsageError, format_list

MAX_KEY_COLUMNS = 6
MAX_COMPARED_COLUMN_COUNT = 20
MAX_TINY_ROW_COUNT = 20
"""In a table this short, a range of integers may be chance, and a composite key may have no repeat."""
MIN_UNIQUE_FRACTION = 0.9
"""A few repeated ids are a fault to report, and no reason to find no id."""


class IdChoice(NamedTuple):
    names: Names
    reason: str


def assign_ids(
    profiles: Sequence[TableProfile], request: InferenceRequest, known_ids: Sequence[Names] = ()
) -> list[TableProfile]:
    """Give each table its id columns: the stated ones, else those that most tables have, else its own."""
    tables = [profile.table.table for profile in profiles]
    stated, target_keys = request.stated.id, set(map(normalize_name, request.stated.target or ()))
    if stated and not known_ids and tables[0].has_header and not any(table.select_columns(stated) for table in tables):
        raise UsageError(
            f"No file has the id column {format_list(stated)}. {tables[0].source} has: {format_list(tables[0].header)}."
        )
    forms = {profile: (tuple(table.header), table.row_count) for profile, table in zip(profiles, tables)}
    representatives = {form: profile.table.table for profile, form in reversed(forms.items())}
    own_choices = {form: find_id(table, tables, target_keys) for form, table in representatives.items()}
    votes = Counter(choice.names for form in forms.values() if (choice := own_choices[form]))
    shared = [names for names, _ in votes.most_common() if not is_index_name(names[0]) and names != ("0",)]
    universal = [names for names in votes if all(table.select_columns(names) for table in tables)]
    universal = [names for names in universal if not is_default_index_name(names[0]) and names != ("0",)]
    shared = [names for names in shared if names in universal] + universal + shared
    preferred = [IdChoice(stated, "stated")] if stated else []
    preferred += [IdChoice(names, "the other files have this id") for names in (*known_ids, *shared)]
    choices = {
        form: _choose_id(table, own_choices[form], preferred) if stated != () else None
        for form, table in representatives.items()
    }
    return [_with_id(profile, choices[forms[profile]], request) for profile in profiles]


def _choose_id(table: Table, own: IdChoice | None, preferred: Sequence[IdChoice]) -> IdChoice | None:
    if not table.has_header:
        return own
    for choice in preferred:
        if own and own.names == choice.names and choice.reason != "stated":
            return own
        columns = table.select_columns(choice.names)
        # A key that is repeated here is adopted only so that the repetition is reported.
        is_faulty_key = columns and not own and (is_id_name(choice.names[0]) or _is_unique(combine_key(columns), 0.5))
        if columns and (choice.reason == "stated" or is_faulty_key or _is_key(table, columns)):
            return choice
    return own


def _with_id(profile: TableProfile, choice: IdChoice | None, request: InferenceRequest) -> TableProfile:
    statement, spec, table = profile.file.statement, profile.table.spec, profile.table.table
    if statement and statement.id is not None:
        choice = IdChoice(statement.id, "stated")
    elif spec.id:
        choice = IdChoice(spec.id, "it identifies the rows of a long table")
    if not choice:
        return profile
    has_repeats = statement.has_repeats if statement else None
    if has_repeats is None:
        columns = table.select_columns(choice.names)
        has_repeats = bool(columns and has_uniform_repeats(table, columns))
    table_with_id = request.cache.open(replace(spec, id=choice.names, has_repeats=has_repeats))
    for name in choice.names:
        reason = f"{choice.reason}; its repeats are averaged" if has_repeats else choice.reason
        request.diagnostics.assign_role(profile.label, name, "id", reason)
    return replace(profile, table=table_with_id)


def _is_unique(key: Column, min_fraction: float = MIN_UNIQUE_FRACTION) -> bool:
    head = key.head
    return head.distinct_count >= min_fraction * len(head) and key.distinct_count >= min_fraction * len(key)


def _is_key(table: Table, columns: Sequence[Column]) -> bool:
    return _is_unique(combine_key(columns)) or has_uniform_repeats(table, columns)


def is_repeat_column(column: Column) -> bool:
    return (is_fold_name(column.name) or has_token(column.name, vocabulary.REPEAT_TOKENS)) and not column.is_fractional


def has_uniform_repeats(table: Table, ids: Sequence[Column]) -> bool:
    """Return whether every id occurs equally often, and fold, seed or repeat columns tell its rows apart."""
    counters = [column for column in table.columns if column not in ids and is_repeat_column(column)]
    if not counters or not 1 < (key := combine_key(ids)).distinct_count <= table.row_count / 2:
        return False
    counts = np.bincount(find_first_occurrences(key))
    is_uniform = counts.max() * key.distinct_count == table.row_count
    return bool(is_uniform) and combine_key([key, *counters]).distinct_count == table.row_count


def find_id(table: Table, others: Sequence[Table], target_keys: Collection[str]) -> IdChoice | None:
    """Return the first columns that tell the rows apart and that no name or value marks as a target or prediction."""
    if len(table.columns) < 2:
        return None
    return next(_iter_id_choices(table, others, target_keys), None)


def _iter_id_choices(table: Table, others: Sequence[Table], target_keys: Collection[str]) -> Iterator[IdChoice]:
    columns = table.columns if table.has_header else table.columns[:1]
    columns = [column for column in columns if column.key not in target_keys and not column.parse_error]
    indexes = [column for column in columns if table.has_header and is_index_name(column.name)]
    indexes = [column for column in indexes if not column.is_fractional]
    for column in sorted(columns, key=lambda column: column.key != "id"):
        is_list = column is table.columns[-1] and has_list_cells(column.head)
        is_numeric_value = not column.is_text and column.is_fractional and column.key != "id"
        if is_id_name(column.name) and not (is_list or is_numeric_value) and _is_key(table, [column]):
            yield IdChoice((column.name,), "it is named as an id, and tells the rows apart")
    eligible = [column for column in columns if column not in indexes and _can_identify(column, table, others)]
    first = next((column for column in table.columns if column not in indexes and not is_repeat_column(column)), None)
    is_tiny = table.row_count <= MAX_TINY_ROW_COUNT
    for column in eligible:
        is_range = column.integers is not None and not is_tiny and np.ptp(column.integers) == len(column) - 1
        is_text = column.numbers is None and not has_list_cells(column)
        is_last_label = column is table.columns[-1] and not any(other.is_fractional for other in table.columns)
        if (column is first or is_range or is_text) and not is_last_label and _is_key(table, [column]):
            yield IdChoice((column.name,), "it tells the rows apart, and is no target or prediction")
    # The parts of a key stand together. Features that are unique only by chance are among the values.
    runs = groupby(
        (column for column in table.columns if column in eligible or column.is_fractional), eligible.__contains__
    )
    parts = next((list(run) for is_eligible, run in runs if is_eligible), [])
    parts = [column for column in parts if column is not table.columns[-1] or is_id_name(column.name)]
    parts = [column for column in parts if column.distinct_count > 1 or is_id_name(column.name)]
    informative = [column for column in parts if column.distinct_count > 2 or column.numbers is None]
    for leading in (indexes if not any(map(_is_unique, indexes)) else [], informative, parts):
        for count in range(2, min(len(leading), MAX_KEY_COLUMNS) + 1):
            is_unique = combine_key(leading[:count]).distinct_count >= table.row_count - (0 if is_tiny else 1)
            if is_unique or has_uniform_repeats(table, leading[:count]):
                yield IdChoice(get_names(leading[:count]), "together they tell the rows apart")
    for column in sorted(indexes, key=_is_unnamed):
        if _is_key(table, [column]) and not (_is_unnamed(column) and _counts_rows(column)):
            yield IdChoice((column.name,), "it is a saved index")


def _is_unnamed(column: Column) -> bool:
    return not column.name or "unnamed" in column.key


def _can_identify(column: Column, table: Table, others: Sequence[Table]) -> bool:
    if is_repeat_column(column) or is_label_name(column.name) or is_prediction_name(column.name):
        return False
    if column.is_fractional:
        return _is_coordinate(column, table, others) and not _is_predicted(column, table)
    same_named = (other.get_column(column.name) for other in others[:MAX_KEY_COLUMNS] if table.has_header)
    if is_continuous(column) or any(other and other.is_fractional for other in same_named):
        return False
    return is_id_name(column.name) or not _is_predicted(column, table)


def _is_predicted(column: Column, table: Table) -> bool:
    """Integer prices can be unique too, but then another column predicts them."""
    if column.numbers is None or table.row_count < MIN_ROW_COUNT:
        return False
    values = to_floats(sample_column(column))
    predictions = (other for other in reversed(table.columns) if other is not column and other.is_fractional)
    samples = (to_floats(sample_column(other)) for other in islice(predictions, MAX_COMPARED_COLUMN_COUNT))
    return any(compute_r2(values, sample) > 0 for sample in samples)


def _is_coordinate(column: Column, table: Table, others: Sequence[Table]) -> bool:
    """Return whether fractional values, such as times or levels, lie on a grid and are in another table too."""
    if not table.has_header or column is table.columns[-1] or table.row_count < MIN_ROW_COUNT:
        return False
    same_named = (other.get_column(column.name) for other in others if other is not table)
    comparable = (other for other in same_named if other and len(other) == len(column))
    if not any(are_permutations(column, other) for other in islice(comparable, 2)):
        return False
    steps = np.diff(np.unique(to_floats(column)))
    is_grid = len(steps) > 0 and np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() >= MIN_UNIQUE_FRACTION
    return bool(is_grid) or (
        has_token(column.name, vocabulary.LEVEL_TOKENS) and len(steps) < len(column) / MIN_ROW_COUNT
    )


def _counts_rows(column: Column) -> bool:
    numbers = column.integers
    return numbers is not None and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
