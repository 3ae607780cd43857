"""Memoization in a cache that belongs to the function's first argument."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Concatenate, Protocol, cast

Cache = dict[Hashable, object]


class SupportsCache(Protocol):
    @property
    def cache(self) -> Cache: ...

    @property
    def cache_scope(self) -> Hashable:
        """Distinguishes this object from the others that share its cache."""


def memoize[Owner: SupportsCache, **Parameters, Result](
    function: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """Store results in the first argument's `cache`, keyed by the function, `cache_scope` and the other arguments."""
    assert not function.__closure__, "a closure's variables would be missing from the cache key"

    def wrapper(owner: Owner, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        key = (function, owner.cache_scope, args, *kwargs.items())
        if key not in owner.cache:
            owner.cache[key] = function(owner, *args, **kwargs)
        return cast(Result, owner.cache[key])

    return wraps(function)(wrapper)
