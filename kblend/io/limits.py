"""Memory and decompression limits, checked before an input is read."""

import sys
from typing import IO

from kblend.utils.cgroups import iter_memory_limits
from kblend.utils.errors import DataError

MAX_COMPRESSION_RATIO = 200
UNCHECKED_BYTES = 64 << 20
"""Inputs up to this size are always accepted."""


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, given the free RAM, its ulimit and its cgroup limits."""
    import psutil

    process = psutil.Process()
    available = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        address_limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_limit > 0:
            available.append(address_limit - process.memory_info().vms)
        available += [limit - process.memory_info().rss for limit in iter_memory_limits()]
    return max(min(available), 0)


def require_memory(byte_count: float, operation: str) -> None:
    """Raise `DataError` if `byte_count` exceeds the available memory. `operation` starts the message."""
    if byte_count > UNCHECKED_BYTES and byte_count > (available := get_available_memory()):
        raise DataError(
            f"{operation} requires about {byte_count / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB is"
            " available. Exclude models with --exclude, save them as float32 .npy files, or use a larger machine.",
            "too_large",
        )


def read_decompressed(stream: IO[bytes], compressed_size: int, source: str) -> bytes:
    """Read a decompressing `stream`. Raise `DataError` once it exceeds `MAX_COMPRESSION_RATIO` or the memory."""
    chunks, size = [], 0
    while chunk := stream.read(UNCHECKED_BYTES):
        chunks.append(chunk)
        size += len(chunk)
        if size > max(UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
            raise DataError(
                f"{source} expands to over {MAX_COMPRESSION_RATIO} times its compressed size, which exceeds the limit."
                " If the file is valid, decompress it first.",
                "too_large",
            )
        # Joining the chunks doubles the memory.
        require_memory(2 * size, f"Decompressing {source}")
    return b"".join(chunks)
