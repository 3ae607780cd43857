"""Writing a table as CSV, TSV, gzipped CSV or Parquet."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kblend.data.arrow import from_numpy
from kblend.data.table import Column
from kblend.utils.threads import THREAD_COUNT, map_in_threads

_GZIP_LEVEL = 3
_ROW_COST = 4
"""The cost of formatting one row, in the array elements that `map_in_threads` counts."""


def serialize_table(path: Path, columns: Sequence[Column], has_header: bool = True) -> bytes:
    """Return the file content in the format of `path`'s suffix. Floats get the fewest digits that round-trip."""
    file_name = path.name.lower()
    if file_name.endswith(".parquet"):
        return _serialize_parquet(columns)
    content = _serialize_delimited(columns, "\t" if file_name.endswith(".tsv") else ",", has_header)
    if file_name.endswith(".gz"):
        return pa.Codec("gzip", compression_level=_GZIP_LEVEL).compress(content, asbytes=True)
    return content


def _serialize_parquet(columns: Sequence[Column]) -> bytes:
    from pyarrow import parquet

    arrays = [pa.array(column.to_typed_array()) for column in columns]
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(arrays, names=[column.name for column in columns]), sink)
    return sink.getvalue().to_pybytes()


def _serialize_delimited(columns: Sequence[Column], delimiter: str, has_header: bool) -> bytes:
    names = [column.name for column in columns]
    header = io.StringIO()
    if has_header:
        csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
    arrays = [
        column.text if column.is_text or column.values.dtype == bool else from_numpy(column.values)
        for column in columns
    ]
    # pyarrow's style "needed" quotes every string, so it is used only if some cell requires quotes.
    text_arrays = (array for array in arrays if array.type == pa.string())
    needs_quotes = any(pc.any(pc.match_substring_regex(text, f'["\r\n{delimiter}]')).as_py() for text in text_arrays)
    options = arrow_csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if needs_quotes else "none"
    )
    table = pa.Table.from_arrays(arrays, names=names)
    chunk_size = -(-len(table) // THREAD_COUNT)

    def serialize_chunk(start: int) -> bytes:
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(table.slice(start, chunk_size), sink, options)
        return sink.getvalue().to_pybytes()

    chunks = map_in_threads(serialize_chunk, range(0, len(table), chunk_size), _ROW_COST * len(table))
    return b"".join([header.getvalue().encode(), *chunks])
