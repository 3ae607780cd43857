"""Finding the block key of a long table: the columns that name models, outputs or quantile levels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from kblend.data.labels import normalize_name
from kblend.data.plan import Names
from kblend.data.table import Column, Table
from kblend.io import vocabulary
from kblend.io.vocabulary import has_token, is_index_name, is_label_name, is_model_name, is_prediction_name
from kblend.loading.inference.ids import is_repeat_column
from kblend.loading.inference.profiles import TableProfile, get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import MIN_ROW_COUNT, are_equal, are_permutations
from kblend.loading.keys import combine_key
from kblend.loading.pivot import find_joined_key, index_blocks
from kblend.loading.questions import build_option_choice, build_plan_choice
from kblend.utils.errors import DataError, format_list

MAX_BLOCKS = 2000
MIN_NAMES_PER_ID = 1.5
"""A column of true classes also contains the outputs' names, but only one for each id."""


def split_model_blocks(profile: TableProfile, request: InferenceRequest, target: Names) -> list[TableProfile]:
    """Return one table for each model of a long table, or else the table itself."""
    spec, statement = profile.table.spec, profile.file.statement
    if spec.where or spec.pivot or not profile.has_header or (statement and _has_stated_columns(profile)):
        return [profile]
    key_columns = find_model_key(profile, request, target)
    if not key_columns:
        return [profile]
    blocks = []
    for values in index_blocks(key_columns):
        where = tuple(f"{column.name}={value}" for column, value in zip(key_columns, values))
        blocks.append(replace(profile, table=request.cache.open(replace(spec, where=where))))
    for column in key_columns:
        request.diagnostics.assign_role(profile.label, column.name, "model name", "its blocks repeat the same rows")
    # A plan may name a model of a long table without `where`.
    return [block for block in blocks if statement and block.block_name == profile.file.model_name] or blocks


def _has_stated_columns(profile: TableProfile) -> bool:
    columns = profile.file.statement and profile.file.statement.columns
    return bool(columns and profile.table.table.select_columns(columns))


def find_model_key(profile: TableProfile, request: InferenceRequest, target: Names) -> list[Column]:
    """Return the columns that split the table into one block of the same rows for each model."""
    table = profile.table.table
    targets = table.select_columns(target) or [column for column in table.columns if is_label_name(column.name)]
    discrete = [
        column
        for column in table.columns
        if not (column.is_fractional or column.parse_error or column in targets or is_prediction_name(column.name))
    ]
    stated_id_keys = set(map(normalize_name, request.stated.id or ()))
    candidates = [
        column
        for column in discrete
        if column.key not in stated_id_keys
        and not vocabulary.is_fold_name(column.name)
        and column.head.distinct_count <= MAX_BLOCKS // 2
        and 1 < column.distinct_count <= min(MAX_BLOCKS, table.row_count // MIN_ROW_COUNT)
    ]
    if not candidates:
        return []
    row_keys = sorted(discrete, key=lambda column: column.distinct_count, reverse=True)
    row_keys = [
        column for column in row_keys if not (is_index_name(column.name) and column.distinct_count == len(column))
    ]
    if row_keys[0].distinct_count == table.row_count:
        return []
    key_columns = []
    for column in candidates:
        row_key = next((other for other in row_keys if other is not column), None)
        is_named = has_token(column.name, vocabulary.EXPERIMENT_TOKENS) or _has_model_values(column)
        repeats_target = bool(targets) and _repeats_target(column, row_key, targets[0])
        if is_named and (repeats_target or (row_key and _repeats_rows(column, row_key))):
            key_columns.append(column)
        elif repeats_target and column.numbers is None and not (stated_id_keys or _is_row_key(column, row_key)):
            key_columns += _ask_for_block_role(profile, column, row_key, request)
    # A column that only describes the model, such as its family, adds no blocks.
    while (
        len(key_columns) > 1 and combine_key(key_columns[:-1]).distinct_count == combine_key(key_columns).distinct_count
    ):
        key_columns.pop()
    return key_columns


def _has_model_values(column: Column) -> bool:
    if column.numbers is not None:
        return False
    labels = column.encode_categories()[1]
    return 2 * sum(map(is_model_name, labels)) >= len(labels) > 0


def _is_row_key(column: Column, row_key: Column | None) -> bool:
    """Return whether the column is an id itself, or is named as a repeat or a time."""
    is_finest = row_key is not None and column.distinct_count > row_key.distinct_count > 2
    return is_finest or is_repeat_column(column) or has_token(column.name, vocabulary.TIME_TOKENS)


def _list_block_rows(column: Column) -> list[np.ndarray]:
    blocks = list(index_blocks([column]).values())
    return blocks if min(map(len, blocks)) >= MIN_ROW_COUNT else []


def _repeats_target(column: Column, row_key: Column | None, target: Column) -> bool:
    """Return whether the blocks of `column` have the same target sequence, or the same target for the same ids."""
    blocks = _list_block_rows(column)
    if not blocks or target.distinct_count < 2:
        return False
    length = min(map(len, blocks))
    first = target.take(blocks[0][:length])
    if first.distinct_count > 1 and all(are_equal(first, target.take(rows[:length])) for rows in blocks[1:]):
        return True
    if not row_key or combine_key([row_key, target]).distinct_count != row_key.distinct_count:
        return False
    return row_key.distinct_count >= MIN_ROW_COUNT and all(
        row_key.take(rows).distinct_count > row_key.distinct_count / 2 for rows in blocks
    )


def _repeats_rows(column: Column, row_key: Column) -> bool:
    blocks = _list_block_rows(column)
    return bool(blocks) and are_permutations(row_key.take(blocks[0]), row_key.take(blocks[-1]))


def _ask_for_block_role(
    profile: TableProfile, column: Column, row_key: Column | None, request: InferenceRequest
) -> list[Column]:
    values = column.encode_categories()[1]
    id_names = ",".join(get_names([*filter(None, [row_key]), column]))
    return request.questionnaire.ask(
        "models",
        f"{profile.label} repeats the same target values for each {column.name!r} ({format_list(values, 3)}).",
        [
            (build_plan_choice("each is a model", f'where = ["{column.name}={values[0]}"]'), [column]),
            (build_option_choice("they are different rows of one model", "--id", id_names), []),
        ],
        is_first_suggested=True,
    )


def pivot_output_blocks(
    profile: TableProfile, headers: Iterable[Sequence[str]], has_quantiles: bool, request: InferenceRequest
) -> TableProfile:
    """Pivot a table whose rows name the columns of one of `headers` or, if `has_quantiles`, quantile levels."""
    spec, table, statement = profile.table.spec, profile.table.table, profile.file.statement
    if spec.pivot or not profile.has_header or len(table.columns) < 2:
        return profile
    if statement and statement.long:
        headers = [statement.long]
    stated_id = statement.id if statement and statement.id else request.stated.id
    for column in table.columns[:-1]:
        for names in _list_output_names(column, table, headers, has_quantiles):
            ids = [column] if column.text[0].as_py() not in names else _find_block_ids(table, column, stated_id)
            if ids is None:
                continue
            try:
                pivoted = request.cache.open(replace(spec, id=get_names(ids), pivot=column.name, long=names))
            except DataError:
                continue
            if table.row_count >= MIN_NAMES_PER_ID * pivoted.row_count:
                request.diagnostics.assign_role(profile.label, column.name, "output name", "it names the outputs")
                return replace(profile, table=pivoted)
    return profile


def _list_output_names(
    column: Column, table: Table, headers: Iterable[Sequence[str]], has_quantiles: bool
) -> list[Names]:
    """Return the sets of names that the column's cells may contain."""
    if has_quantiles and has_token(column.name, vocabulary.LEVEL_TOKENS) and column.is_fractional:
        is_level = column.bounds[0] >= 0 and column.bounds[1] <= 1 and column.distinct_count <= len(column) / 2
        levels = sorted(set(column.text.to_pylist()), key=float) if is_level else []
        return [tuple(levels)] if len(levels) > 1 else []
    if not column.is_text or column.head.numbers is not None:
        return []
    first_cell, options = column.head.text[0].as_py(), []
    for header in headers:
        spellings = dict.fromkeys((*header, *map(vocabulary.strip_role_tokens, header)))
        names = [name for name in spellings if name and name not in table.header]
        if first_cell in names:
            present = set(column.encode_categories()[1])
            options.append(tuple(name for name in names if name in present))
        elif len(names) > 1 and (key := find_joined_key(first_cell, names)):
            cells = column.take(np.random.default_rng(0).integers(len(column), size=20 * len(names) + 200)).text
            text = "\n".join(["", *cells.to_pylist(), ""])
            forms = (f"\n{name}{key.separator}" if key.is_name_first else f"{key.separator}{name}\n" for name in names)
            options.append(tuple(name for name, form in zip(names, forms) if form in text))
    return [names for names in dict.fromkeys(options) if len(names) > 1]


def _find_block_ids(table: Table, name_column: Column, stated_id: Collection[str] | None) -> list[Column] | None:
    """Return the fewest leading columns that, with `name_column`, tell the rows apart."""
    if stated := table.select_columns(tuple(stated_id or ())):
        return [column for column in stated if column is not name_column] or None
    ids = []
    for column in table.columns[:-1]:
        is_value = column.is_fractional or is_label_name(column.name) or is_repeat_column(column)
        if column is not name_column and not is_value and 1 < column.distinct_count < table.row_count:
            ids.append(column)
            if combine_key([*ids, name_column]).distinct_count == table.row_count:
                return ids
    return None
