"""Reading `.npy` and `.npz` files, without unpickling."""

import io
import math
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from kblend.data.table import Table, build_array_table, transpose_table
from kblend.io.limits import read_decompressed, require_memory
from kblend.io.vocabulary import get_split_from_name, is_id_name, is_label_name, list_model_tokens
from kblend.utils.arrays import Array
from kblend.utils.errors import DataError


def build_pickle_error(source: str, conversion_code: str) -> DataError:
    """Return the error for a pickled input. `conversion_code` is a Python statement that saves it in a safe format."""
    return DataError(
        f"{source} is a pickle, which can run code when opened. If you trust it, convert it with: {conversion_code}",
        "pickle",
    )


def read_npy(stream: IO[bytes], source: str) -> Array:
    """Read an array, after checking its header against the stream's size and the available memory."""
    stream_size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    shape, dtype = _read_header(stream)
    if dtype.hasobject:
        raise build_pickle_error(source, f"numpy.save('NAME.npy', numpy.load({source!r}, allow_pickle=True).tolist())")
    declared_size, actual_size = math.prod(shape) * dtype.itemsize, stream_size - stream.tell()
    if declared_size > actual_size:
        raise DataError(
            f"{source} is truncated: its header declares {declared_size:,} bytes of data, but it contains"
            f" {actual_size:,}. Save it again.",
            "unreadable",
        )
    require_memory(declared_size, f"Reading {source}")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return shape, dtype


def group_npz_members(archive: zipfile.ZipFile) -> list[tuple[str, ...]]:
    """Group the members of an `.npz` that describe the same rows. Predictions come first in each group."""
    members_by_length: dict[int, list[str]] = defaultdict(list)
    prediction_members = set()
    for member in archive.namelist():
        with archive.open(member) as stream:
            shape, dtype = _read_header(stream)
        array_name = get_array_name(member)
        if shape and (not dtype.hasobject or is_id_name(array_name)):
            members_by_length[max(shape[:2])].append(member)
            if dtype.kind == "f" and not is_label_name(array_name):
                prediction_members.add(member)
    groups = [group for members in members_by_length.values() for group in _group_by_split(members, prediction_members)]
    return [tuple(sorted(group, key=lambda member: member not in prediction_members)) for group in groups if group]


def _group_by_split(members: list[str], prediction_members: set[str]) -> list[list[str]]:
    """Separate OOF arrays from test arrays of the same length, by their names."""
    splits = {member: get_split_from_name(get_array_name(member)) for member in members}
    prediction_splits = {splits[member] for member in members if member in prediction_members}
    if len(prediction_splits) < 2:
        return [members]
    # Predictions with no split in their name belong to the split that the others do not name.
    default_prediction_split = "oof" if "sub" in prediction_splits else "sub"
    for member in members:
        if not splits[member]:
            splits[member] = default_prediction_split if member in prediction_members else "oof"
    return [[member for member in members if splits[member] == split] for split in ("oof", "sub")]


def get_array_name(member: str) -> str:
    return member.removesuffix(".npy")


def read_npz_table(archive: zipfile.ZipFile, members: Sequence[str], source: str, path: Path) -> Table:
    """Read `members` as one table. With several arrays, the columns are named after them, and ids come first."""
    tables = {}
    for member in members:
        with archive.open(member) as stream:
            content = read_decompressed(stream, archive.getinfo(member).compress_size, source)
        tables[get_array_name(member)] = build_array_table(source, read_npy(io.BytesIO(content), source), path)
    if len(tables) == 1:
        return tables.popitem()[1]
    row_count, columns = max(table.row_count for table in tables.values()), []
    for array_name, table in tables.items():
        array_columns = table.columns if table.row_count == row_count else transpose_table(table).columns
        prefix = "id" if list_model_tokens(array_name) in (("id",), ("ids",)) else array_name
        if len(array_columns) == 1:
            columns.append(array_columns[0].with_name(prefix))
        else:
            columns += [column.with_name(f"{prefix}_{column.name}") for column in array_columns]
    return Table(source, sorted(columns, key=lambda column: not is_id_name(column.name)), path)
