"""Arrays, Series and DataFrames as tables. Inputs are never modified, and copied only where necessary."""

import numpy as np
import pyarrow as pa

from kblend.data.table import Column, Table, build_array_column, build_array_table
from kblend.io.read import convert_arrow_table
from kblend.utils.errors import DataError, UsageError
from kblend.utils.options import UserInput


def to_column(values: UserInput, name: str) -> Column:
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biufUS":
        return build_array_column(name, np.asarray(values))
    try:
        return Column.from_arrow(name, pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError) as error:
        unsupported = next((value for value in values if not (np.isscalar(value) or _is_container(value))), None)
        if unsupported is not None and not hasattr(unsupported, "isoformat"):
            raise _build_type_error(f"The column {name!r}", unsupported) from error
        return build_array_column(name, np.array([str(value) for value in values]))


def _is_container(value: UserInput) -> bool:
    return value is None or isinstance(value, list | tuple | dict | set | np.ndarray) or repr(value) == "<NA>"


def _build_type_error(source: str, value: UserInput) -> UsageError:
    return UsageError(
        f"{source} has the unsupported type {type(value).__name__}. Pass a path, an array, a Series or a DataFrame.",
        "unsupported_type",
    )


def to_table(data: UserInput, source: str) -> Table:
    """Convert a pandas, polars or Arrow table, a tensor or an array. `source` names it in messages."""
    if hasattr(data, "iloc"):
        return _convert_pandas(data, source)
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        data = data.to_arrow()
    if isinstance(data, pa.Table):
        return Table(source, convert_arrow_table(data))
    if hasattr(data, "detach"):
        data = data.detach().cpu().tolist() if "bfloat" in str(data.dtype) else data.detach().cpu()
    try:
        array = np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except ValueError as error:
        raise DataError(f"{source} has rows of different lengths. Pass a rectangular array.", "shape") from error
    if array.ndim == 0:
        raise _build_type_error(source, data)
    if array.dtype == object and array.ndim <= 2:
        columns = enumerate(array.T if array.ndim == 2 else [array])
        return Table(source, [to_column(values, str(index)) for index, values in columns], has_header=False)
    return build_array_table(source, array)


def _convert_pandas(data: UserInput, source: str) -> Table:
    """The index becomes the leading columns, unless it is an unnamed range from 0."""
    frame = data.to_frame() if data.ndim == 1 else data
    columns = [to_column(frame.iloc[:, position], str(name)) for position, name in enumerate(frame.columns)]
    index = frame.index
    is_range = index.name is None and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
    levels = [] if is_range else list(enumerate(index.names))
    ids = [to_column(index.get_level_values(level), str(name or "")) for level, name in levels]
    ids = [column for column in ids if not column.name or column.name not in frame.columns]
    has_header = bool(ids) or list(frame.columns) != list(range(frame.shape[1]))
    return Table(source, ids + columns, has_header=has_header, has_range_index=is_range)
