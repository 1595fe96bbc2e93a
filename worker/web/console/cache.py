"""Caches a result for 100 times its CPU time, so that open pages cannot slow decisions."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import wraps

from cachetools import TLRUCache, cached

_TTL_PER_CPU_SECOND = 100
_MAX_ENTRY_COUNT = 32


def cache_by_cost[**P, T](compute: Callable[P, T]) -> Callable[P, T]:
    """Cache `compute` by its arguments. A result that took 50 ms has a time to live of 5 s."""
    cache = TLRUCache[Hashable, tuple[T, float]](
        _MAX_ENTRY_COUNT, lambda _, entry, now_s: now_s + entry[1], time.monotonic
    )

    @cached(cache, condition=threading.Condition())
    def compute_with_ttl(*args: P.args, **kwargs: P.kwargs) -> tuple[T, float]:
        start_s = time.thread_time()
        return compute(*args, **kwargs), _TTL_PER_CPU_SECOND * (time.thread_time() - start_s)

    return wraps(compute)(lambda *args, **kwargs: compute_with_ttl(*args, **kwargs)[0])
