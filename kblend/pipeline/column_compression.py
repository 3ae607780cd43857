"""Compresses the id columns that a recipe stores."""

import base64
import gzip
import json
import zlib
from io import BytesIO

import numpy as np

from kblend.data.arrow import from_strings
from kblend.data.table import Column
from kblend.io.limits import read_decompressed
from kblend.recipes.schema import CompressedColumn

GZIP_WINDOW_BITS = 31
"""Makes zlib write a gzip stream without a timestamp, so equal columns give equal bytes."""
SIZE_ALLOWANCE_FACTOR = 10
"""Consecutive ids compress far better than the tables that the decompression limit is set for."""


def compress_column(column: Column) -> CompressedColumn:
    """Return the column as compressed JSON: consecutive differences for integers, else the text of each cell."""
    values = None if column.integers is None else column.to_typed_array()
    if values is not None and values.dtype.kind == "i":
        is_integer, items = True, np.diff(values, prepend=0).tolist()
    else:
        is_integer, items = False, column.text.to_pylist()
    compressed = zlib.compress(json.dumps(items).encode(), level=1, wbits=GZIP_WINDOW_BITS)
    return CompressedColumn(column.name, is_integer, base64.b64encode(compressed).decode())


def decompress_column(column: CompressedColumn) -> Column:
    """Invert `compress_column`, within the limit on decompressed sizes."""
    size, description = SIZE_ALLOWANCE_FACTOR * len(column.data), f"The recipe's column {column.name!r}"
    with gzip.open(BytesIO(base64.b64decode(column.data))) as stream:
        items = json.loads(read_decompressed(stream, size, description))  # type: ignore[arg-type]
    return Column(column.name, np.cumsum(np.array(items, np.int64)) if column.is_integer else from_strings(items))
