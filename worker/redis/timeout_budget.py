"""Limits the total time of one batch's Redis calls. `socket_timeout` limits only a single read."""

import time
from collections.abc import Callable
from concurrent.futures import Executor


class TimeoutBudget:
    """Runs calls on `executor`, and waits at most `timeout_s` for all of them together."""

    def __init__(self, executor: Executor, timeout_s: float) -> None:
        self._executor = executor
        self._timeout_s = self._remaining_s = timeout_s

    def run[T](self, call: Callable[[], T]) -> T:
        """Raise `TimeoutError` once the budget is spent. `call` may still take effect later."""
        start_s = time.monotonic()
        future = self._executor.submit(call)
        try:
            return future.result(max(self._remaining_s, 0))
        except TimeoutError:
            future.cancel()
            raise TimeoutError(f"a batch's calls timed out after {self._timeout_s} s") from None
        finally:
            self._remaining_s -= time.monotonic() - start_s
