"""Conversion between pyarrow and numpy via buffers. pyarrow's converters import pandas, which doubles a short run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kblend.utils.arrays import Array

Arrow = Any
"""A pyarrow object. pyarrow has no type annotations."""


def to_numpy(array: Arrow) -> Array:
    """Convert a numeric or boolean array. If it has nulls, the result is floating point with NaN for them."""
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([to_numpy(chunk) for chunk in array.chunks] or [np.empty(0)])
    if not len(array):
        return np.empty(0)
    validity, data = array.buffers()
    window = slice(array.offset, array.offset + len(array))

    def unpack_bits(buffer: Arrow) -> Array:
        return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")[window].view(bool)

    if pa.types.is_boolean(array.type):
        values = unpack_bits(data)
    else:
        values = np.frombuffer(data, _get_numpy_dtype(array.type), window.stop)[window]
    return np.where(unpack_bits(validity), values, np.nan) if array.null_count else values


def _get_numpy_dtype(arrow_type: Arrow) -> str:
    if pa.types.is_floating(arrow_type):
        return f"f{arrow_type.byte_width}"
    return f"{'i' if pa.types.is_signed_integer(arrow_type) else 'u'}{arrow_type.byte_width}"


def from_numpy(values: Array) -> Arrow:
    """Convert a numeric or boolean array. NaN becomes null."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    is_missing = np.isnan(values) if values.dtype.kind == "f" else np.False_
    validity = pa.py_buffer(np.packbits(~is_missing, bitorder="little")) if is_missing.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def from_strings(strings: Sequence[str]) -> Arrow:
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def combine_chunks(array: Arrow) -> Arrow:
    """Return a contiguous array. A single chunk is not copied."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
