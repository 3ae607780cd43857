"""A thread pool for numpy and pyarrow work, which releases the GIL."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from kblend.utils.cgroups import iter_cpu_quotas

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

MAX_THREADS = 8
MIN_PARALLEL_VALUES = 400_000
"""With fewer array elements in total, dispatching to threads costs more than it saves."""

_thread_state = threading.local()


def count_threads(root: Path = Path("/")) -> int:
    """Return the cores that this process may use, given its affinity and CPU quota; at most `MAX_THREADS`."""
    return min(os.process_cpu_count() or 1, MAX_THREADS, *map(math.ceil, iter_cpu_quotas(root)))


THREAD_COUNT = count_threads()


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of the process. A forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(THREAD_COUNT, initializer=lambda: setattr(_thread_state, "is_worker", True))


@cache
def _get_blas_controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. Its idle workers busy-wait, and would starve the executor's."""
    with _get_blas_controller().limit(limits=1):
        yield


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], value_count: float = MIN_PARALLEL_VALUES
) -> list[Result]:
    """Return `function` of each item, in order.

    `value_count` is the total number of array elements processed. Small workloads and nested calls run serially.
    """
    items = list(items)
    is_nested = getattr(_thread_state, "is_worker", False)
    if len(items) < 2 or value_count < MIN_PARALLEL_VALUES or THREAD_COUNT == 1 or is_nested:
        return [function(item) for item in items]
    with limit_blas_threads():
        return list(_get_executor(os.getpid()).map(function, items))
