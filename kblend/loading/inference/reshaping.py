"""From input files to tables with one row for each id: transposing, joining folds or targets, and pivoting."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from kblend.data.plan import Names
from kblend.data.table import Table
from kblend.io.vocabulary import build_pairing_key, list_model_tokens, split_tokens, strip_fold_number
from kblend.loading.inference.ids import assign_ids, find_id
from kblend.loading.inference.long_tables import pivot_output_blocks, split_model_blocks
from kblend.loading.inference.profiles import TableProfile, get_names
from kblend.loading.inference.request import InferenceRequest
from kblend.loading.inference.statistics import is_sum_one
from kblend.loading.inputs import InputFile
from kblend.loading.keys import locate_ids
from kblend.loading.resolved_plan import TableSpec

MAX_SEED_COUNT = 50
"""No array has more seeds or folds of one model than this."""


def open_profile(file: InputFile, request: InferenceRequest) -> TableProfile:
    """Open a file in the shape that the plan states, but without its id."""
    spec = TableSpec.from_source(file.statement) if file.statement else TableSpec((file.address,))
    spec = replace(spec, files=spec.files[:1] if file.splits == {"sub"} else spec.files, has_repeats=False)
    if not spec.pivot:
        spec = replace(spec, id=(), long=())
    if spec.targets:
        spec = replace(spec, id=_find_shared_id(spec.files, request))
    return TableProfile(file, request.cache.open(spec))


def reshape_tables(
    predictions: Sequence[TableProfile],
    others: Sequence[TableProfile],
    nearby_headers: Sequence[Names],
    target: Names,
    request: InferenceRequest,
) -> tuple[list[TableProfile], list[TableProfile]]:
    """Return the tables that may contain predictions, and the stated `others`, in wide form and with their ids."""
    everything = [*predictions, *others]
    predictions = [_orient_array(profile, everything, request) for profile in predictions]
    predictions = _join_target_files(_join_fold_files(predictions, request), others, request)
    headers = dict.fromkeys([*(tuple(profile.table.table.header) for profile in everything), *nearby_headers])
    if request.task:
        headers[request.task.outputs] = None
    has_quantiles = request.stated.task == "quantiles" or (
        not request.stated.task and any("oof" in profile.file.splits for profile in predictions)
    )
    blocks = [block for profile in predictions for block in split_model_blocks(profile, request, target)]
    blocks = [block for block in blocks if not (block.block_name and request.excluded.match(block.block_name))]
    wide = [pivot_output_blocks(profile, headers, has_quantiles, request) for profile in (*blocks, *others)]
    with_ids = assign_ids(wide, request) if wide else []
    return with_ids[: len(blocks)], with_ids[len(blocks) :]


def _orient_array(profile: TableProfile, tables: Sequence[TableProfile], request: InferenceRequest) -> TableProfile:
    """Transpose an array that is as wide as another table is long, or too wide to have a column for each class."""
    table, statement = profile.table.table, profile.file.statement
    width = len(table.columns)
    if table.has_header or width <= table.row_count or (statement and statement.is_transposed is not None):
        return profile
    upright = [
        other.table.table for other in tables if other.has_header or other.row_count >= len(other.table.table.columns)
    ]
    widths = {len(other.columns) - id_count for other in upright for id_count in (0, 1, 2)}
    widths |= {len(request.task.outputs)} if request.task else set()
    is_too_wide = width > MAX_SEED_COUNT >= table.row_count and width not in widths and not is_sum_one(table.columns)
    if is_too_wide or any(other.row_count == width for other in upright):
        return replace(profile, table=request.cache.open(replace(profile.table.spec, is_transposed=True)))
    return profile


def _join_fold_files(profiles: Sequence[TableProfile], request: InferenceRequest) -> list[TableProfile]:
    """Concatenate the files that differ only in a fold number and contain different rows."""
    groups: dict[Hashable, list[TableProfile]] = defaultdict(list)
    for profile in profiles:
        file = profile.file
        names = tuple(map(strip_fold_number, file.names))
        if file.statement or (file.model_name is None and names == file.names):
            groups[profile].append(profile)
        else:
            groups[file.splits, names if file.model_name is None else file.model_name].append(profile)
    joined = []
    for group in groups.values():
        first = group[0]
        if len(group) == 1 or not _are_fold_parts(first, group[1]):
            joined += group
            continue
        *directories, stem = map(strip_fold_number, first.file.names)
        spec = replace(first.table.spec, files=tuple(profile.file.address for profile in group))
        joined.append(
            TableProfile(replace(first.file, stem=stem, directories=tuple(directories)), request.cache.open(spec))
        )
    return joined


def _are_fold_parts(first: TableProfile, second: TableProfile) -> bool:
    tables = first.table.table, second.table.table
    choice = find_id(tables[0], tables, ()) if tables[0].header == tables[1].header else None
    if choice and choice.reason != "it is a saved index":
        rows = locate_ids(*(table.select_columns(choice.names) or [] for table in tables))
        return rows is not None and bool(rows.max() < 0)
    splits = first.file.splits
    is_oof = splits == {"oof"} or ("oof" in splits and first.file.named_split == "oof")
    is_named_as_fold = first.file.model_name is not None or "fold" in "".join(first.file.names).casefold()
    return is_oof and is_named_as_fold and tables[0].header == tables[1].header


def _join_target_files(
    profiles: Sequence[TableProfile], others: Sequence[TableProfile], request: InferenceRequest
) -> list[TableProfile]:
    """Set OOF files side by side if their names differ only in the targets that a submission has as columns."""
    oof = [profile for profile in profiles if "oof" in profile.file.splits and profile.file.model_name is None]
    tables = [profile.table.table for profile in (*profiles, *others) if profile.has_header] if len(oof) > 1 else []
    for targets in dict.fromkeys(map(_list_output_columns, {tuple(table.header): table for table in tables}.values())):
        if not 1 < len(targets) <= len(oof):
            continue
        groups: dict[tuple[Names, str], dict[str, TableProfile]] = defaultdict(dict)
        for profile in oof:
            tokens = split_tokens(profile.file.stem)
            for target in targets:
                if (target_tokens := set(list_model_tokens(target))) and target_tokens <= set(tokens):
                    stem = "_".join(token for token in tokens if token not in target_tokens)
                    groups[profile.file.directories, stem][target] = profile
        joined: dict[TableProfile, TableProfile] = {}
        for (_, stem), parts in groups.items():
            if len(set(parts.values())) == len(targets) and build_pairing_key(stem):
                files = tuple(parts[target].file.address for target in targets)
                spec = TableSpec(files, _find_shared_id(files, request), targets=targets)
                first = parts[targets[0]]
                joined |= dict.fromkeys(
                    parts.values(), TableProfile(replace(first.file, stem=stem), request.cache.open(spec))
                )
        if joined:
            return list(dict.fromkeys(joined.get(profile, profile) for profile in profiles))
    return list(profiles)


def _list_output_columns(table: Table) -> Names:
    """Return the fractional columns of a table that has only these and an id."""
    columns = [column for column in table.columns if column.is_fractional]
    return get_names(columns) if len(table.columns) - len(columns) <= 1 else ()


def _find_shared_id(files: Names, request: InferenceRequest) -> Names:
    tables = [request.cache.read(address) for address in files]
    choice = find_id(tables[0], tables, ())
    return choice.names if choice else ()
