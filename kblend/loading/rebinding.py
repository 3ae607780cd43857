"""Finding a recipe's models among new files, and reading each as the fit did."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from kblend.data.origin import Origin
from kblend.data.plan import AS_IS, BY_ID, BY_POSITION, LABELS, LOGIT_PAIR, Source
from kblend.data.table import Table
from kblend.data.task import Task
from kblend.io.formats import split_file_name
from kblend.io.vocabulary import build_pairing_key, has_token, strip_fold_number, strip_score
from kblend.loading.inference.outputs import match_outputs
from kblend.loading.inference.probabilities import find_probability_transform
from kblend.loading.inputs import InputFile
from kblend.loading.tables import TableCache
from kblend.utils.errors import DataError


def _get_stored_stem(address: str) -> str:
    name, _, member = PurePath(address).name.partition(":")
    stem = split_file_name(name)[0]
    return f"{stem}_{split_file_name(member)[0]}" if member.endswith(".npy") else stem


def _get_retrained_key(name: str) -> str:
    """A model that was trained again differs only in its score or date."""
    return build_pairing_key(strip_score(strip_fold_number(name)))


@dataclass(frozen=True)
class FileMatcher:
    files: Sequence[InputFile]
    origins: Mapping[str, Sequence[Origin]]
    """Of all the recipe's models, since one model's file must never stand in for another's."""
    split: str

    def find_files(self, name: str) -> list[InputFile]:
        """Return the files of the best match, which may be one for each fold."""
        ranks = {file: self._rank_match(name, file) for file in self.files}
        for rank in sorted({rank for rank in ranks.values() if rank is not None}):
            found = [file for file in self.files if ranks[file] == rank and not self._is_claimed(file, name, rank)]
            found = [file for file in found if file.named_split == self.split] or found
            if len({strip_fold_number(file.address) for file in found}) == 1 or (found and rank == 0):
                return found
        if len(self.files) == 1:
            return list(self.files)
        raise build_missing_model_error(name, "no single file or column has that name")

    def _is_claimed(self, file: InputFile, name: str, rank: int) -> bool:
        others = (self._rank_match(other, file) for other in self.origins if other != name)
        return any(other_rank is not None and other_rank < rank for other_rank in others)

    def _rank_match(self, name: str, file: InputFile) -> int | None:
        """Return how directly `file` matches the model, from 0 for the most direct; None if it does not."""
        stored = [address for origin in self.origins[name] for address in origin.files]
        stems = [name, *map(_get_stored_stem, stored)]
        directory = file.path.absolute().parent.name if file.path else ""

        def has_stored_path(depth: int) -> bool:
            return PurePath(file.address).parts[-depth:] in {PurePath(address).parts[-depth:] for address in stored}

        def has_model_key(text: str) -> bool:
            return build_pairing_key(text) == build_pairing_key(name) != ""

        def has_stored_key(get_key: Callable[[str], str], text: str) -> bool:
            return get_key(text) in set(map(get_key, stems)) - {""}

        tests: list[Callable[[], bool]] = [
            lambda: file.model_name == name,
            lambda: has_stored_path(3),
            lambda: has_stored_path(2),
            lambda: has_model_key(f"{directory} {file.stem}"),
            lambda: has_model_key(file.stem),
            lambda: has_stored_key(build_pairing_key, file.stem),
            lambda: has_model_key(directory),
            lambda: has_stored_key(_get_retrained_key, file.stem),
            lambda: file.stem in stems,
        ]
        return next((rank for rank, is_match in enumerate(tests) if is_match()), None)

    def is_named_for(self, name: str, file: InputFile) -> bool:
        rank = self._rank_match(name, file)
        return rank is not None and not self._is_claimed(file, name, rank)


def build_missing_model_error(name: str, cause: str) -> DataError:
    return DataError(
        f"The blend needs the model {name!r}, and {cause}. Add it, or continue without it: --drop {name}.",
        "missing_model",
    )


def restate_source(stored: Source, files: Sequence[InputFile], cache: TableCache, task: Task) -> Source:
    """Return `stored` for the new `files`. Its scale always holds, and the rest as far as they have its columns."""
    addresses = tuple(file.address for file in files)
    table = cache.read(addresses[0])
    has_new_labels = stored.scale is None and task.has_classes and _has_only_labels(table)
    source = Source(addresses)
    if stored.scale not in (LABELS, LOGIT_PAIR) and not has_new_labels:
        source = replace(
            source, scale=stored.scale or AS_IS, divisor=stored.divisor, offset=stored.offset, levels=stored.levels
        )
    has_stored_shape = table.row_count == len(stored.columns or ()) or len(table.columns) > table.row_count
    if stored.is_transposed and not table.has_header and has_stored_shape:
        return replace(source, is_transposed=True, order=stored.order)
    if stored.pivot and table.select_columns([stored.pivot, *(stored.id or ())]):
        return replace(stored, files=addresses, scale=source.scale, zeros=None)
    if stored.where and table.select_columns([condition.partition("=")[0] for condition in stored.where]):
        source = replace(source, where=stored.where)
    ids = stored.id if stored.id and table.select_columns(stored.id) else None
    is_same_form = table.has_header == any(not name.isdigit() for name in (*(stored.columns or ()), *(stored.id or ())))
    if not (stored.columns and table.select_columns(stored.columns) and is_same_form) or stored.targets:
        return replace(source, id=ids)
    order = stored.order if (ids or not stored.id) and stored.order not in (BY_ID, BY_POSITION) else None
    scale = stored.scale or source.scale
    if scale == "ranks" and table.row_count not in (stored.divisor, (stored.divisor or 0) - 1):
        # Ranks within the new rows are divided by their number.
        transform = find_probability_transform(table.select_columns(stored.columns) or [], task)
        source = replace(source, divisor=transform.divisor) if transform and transform.kind == "ranks" else source
    return replace(
        source,
        columns=stored.columns,
        id=ids,
        order=order,
        has_repeats=stored.has_repeats if ids else None,
        scale=scale,
    )


def _has_only_labels(table: Table) -> bool:
    return not any(column.is_fractional for column in table.columns)


def find_model_columns(names: Sequence[str], table: Table, task: Task) -> tuple[str, ...] | None:
    """Return the columns of a table of several models that have one of a model's `names`."""
    columns = [column for column in table.columns if not has_token(column.name, {"id"})]
    if len(task.outputs) > 1:
        groups = match_outputs(columns, task.outputs, allows_numbers=True)
    else:
        groups = {column.name: [column] for column in columns}
    for get_key in (str, build_pairing_key):
        keys = set(map(get_key, names)) - {""}
        matching = [group for name, group in groups.items() if get_key(name) in keys]
        if len(matching) == 1:
            return tuple(column.name for column in matching[0])
    return None
