"""Conversion of the cell types that libraries store or print to numbers, booleans or text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kblend.data.arrow import Arrow, combine_chunks, from_numpy, from_strings, to_numpy
from kblend.utils.arrays import Array, has_fractions

_NUMBER = r"[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan|inf)"
_SCALAR_REPR = rf"^(?:(?:tensor|array|np\.\w+)\(\[*|\[+)\s*({_NUMBER})\s*(?:\]+|\]*(?:, \w+=.*)?\))$"
"""Matches `tensor(0.25, device='cuda:0')`, `np.float64(0.25)` and `[0.25]`."""
_VECTOR_REPR_PREFIX = r"(b?')?(tensor\(|array\()?\["
_ID_SAMPLE_ROWS = 1000
_MIN_DISTINCT_ROW_FRACTION = 0.9


def to_primitive_array(array: Arrow) -> Arrow:
    """Return `array` as numbers, booleans or strings. Raise `pyarrow.ArrowException` if it cannot be converted."""
    array = combine_chunks(array)
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return to_primitive_array(array.dictionary).take(array.indices)
    if getattr(data_type, "extension_name", "") == "pandas.period":
        return from_strings(list(map(str, data_type.to_pandas_dtype().__from_arrow__(array))))
    if hasattr(data_type, "value_field") and not pa.types.is_floating(data_type.value_type):
        return pc.binary_join(array.cast(pa.list_(pa.string())), from_strings([" "])[0])
    if pa.types.is_float16(data_type):
        return from_numpy(to_numpy(array).astype(np.float32))
    if pa.types.is_floating(data_type) or pa.types.is_integer(data_type) or pa.types.is_boolean(data_type):
        return array
    if pa.types.is_timestamp(data_type):
        array = _to_coarsest_time_unit(array)
    text = array.cast(pa.string())
    if pa.types.is_decimal(data_type):
        # A decimal zero is printed as 0E-10.
        return pc.replace_substring_regex(text, r"^0E.*", "0")
    return _strip_scalar_reprs(text)


def _to_coarsest_time_unit(timestamps: Arrow) -> Arrow:
    """Drop a time of day or fractional seconds that no row has, as pandas does when it writes CSV."""
    time_zone = timestamps.type.tz
    coarser_types = [pa.timestamp("s", time_zone)] if time_zone else [pa.date32(), pa.timestamp("s")]
    for coarser_type in coarser_types:
        truncated = timestamps.cast(coarser_type, safe=False)
        if truncated.cast(timestamps.type).equals(timestamps):
            return truncated
    return timestamps


def _strip_scalar_reprs(text: Arrow) -> Arrow:
    if len(text) and re.match(_SCALAR_REPR, text[0].as_py() or ""):
        return pc.replace_substring_regex(text, _SCALAR_REPR, r"\1")
    return text


def split_vector_cells(array: Arrow) -> list[Array] | None:
    """Return one column per element of equally long numeric vectors, stored as lists or as text like `[0.2 0.8]`.

    Return None if the cells are anything else, including ranked lists of integer ids.
    """
    if not len(array):
        return None
    if array.type in (pa.string(), pa.binary()) and re.match(_VECTOR_REPR_PREFIX, str(array[0].as_py())):
        content = pc.replace_substring_regex(array.cast(pa.string()), r"(?s)^[^\[]*\[+\s*|\s*\].*$", "")
        array = pc.split_pattern_regex(content, r"[,\s]+")
    if not hasattr(array.type, "value_field") or array.null_count:
        return None
    array = combine_chunks(array)
    lengths = to_numpy(pc.list_value_length(array))
    if lengths.min() < lengths.max() or not lengths[0]:
        return None
    try:
        matrix = to_numpy(array.flatten().cast(pa.float64())).reshape(len(array), -1)
    except pa.ArrowException:
        return None
    return None if _are_id_lists(matrix) else list(matrix.T)


def _are_id_lists(matrix: Array) -> bool:
    """Whether the `(rows, elements)` matrix contains integers that rarely repeat within a row."""
    if matrix.shape[1] < 2 or has_fractions(matrix):
        return False
    has_distinct_elements = np.diff(np.sort(matrix[:_ID_SAMPLE_ROWS])).all(axis=1)
    return bool(matrix.max() > 1 and has_distinct_elements.mean() > _MIN_DISTINCT_ROW_FRACTION)
