"""Named arrays of different lengths and a JSON header, as one Arrow IPC file."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from kblend.data.arrow import Arrow, from_numpy, to_numpy
from kblend.utils.codec import JsonObject


def serialize_arrays(header: JsonObject, arrays: Mapping[str, Arrow]) -> bytes:
    """Return the file's content. Each array is a numpy array of any shape, or a pyarrow array of strings."""
    shapes = {name: values.shape for name, values in arrays.items() if isinstance(values, np.ndarray)}
    flat_arrays = [from_numpy(values.ravel()) if name in shapes else values for name, values in arrays.items()]
    # The table has one row, whose cells are the arrays.
    cells = [pa.LargeListArray.from_arrays(from_numpy(np.array([0, len(flat)])), flat) for flat in flat_arrays]
    metadata = {"header": json.dumps(header), "shapes": json.dumps(shapes)}
    batch = pa.RecordBatch.from_arrays(cells, list(arrays), metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def read_arrays(path: Path) -> tuple[JsonObject, dict[str, Arrow]]:
    """Return the header and the arrays. Raise `ValueError` if `serialize_arrays` did not write the content."""
    try:
        batch = pa.ipc.open_file(path.read_bytes()).get_batch(0)
        batch.validate(full=True)
        header, shapes = (json.loads(batch.schema.metadata[key]) for key in (b"header", b"shapes"))
        arrays = {name: cell.flatten() for name, cell in zip(batch.schema.names, batch.columns)}
        return header, arrays | {name: to_numpy(arrays[name]).reshape(shape) for name, shape in shapes.items()}
    except (pa.ArrowException, OSError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(str(error)) from error
