"""The worker's shutdown request, and the failure that caused it."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_S = 25
"""Less than the 30 seconds that Kubernetes allows by default."""


class ShutdownRequested(Exception):
    """Interrupts a wait for a dependency during shutdown."""


class Lifecycle:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.failure: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        """Request a shutdown. The first `error` other than `ShutdownRequested` is kept."""
        if not isinstance(error, ShutdownRequested):
            self.failure = self.failure or error
        self.stopping.set()

    @contextmanager
    def handle_shutdown(self) -> Iterator[None]:
        """Stop on SIGTERM and SIGINT, and raise `failure` at the end of the block.

        A shutdown that exceeds `SHUTDOWN_TIMEOUT_S` ends the process, which is as safe as a crash.
        """
        finished = threading.Event()

        def enforce_timeout() -> None:
            self.stopping.wait()
            if not finished.wait(SHUTDOWN_TIMEOUT_S):
                log.critical(
                    "shutdown timed out after %d s; exiting",
                    SHUTDOWN_TIMEOUT_S,
                    exc_info=self.failure,
                )
                os._exit(1)

        for number in (signal.SIGTERM, signal.SIGINT):
            # On a thread, because a handler may interrupt code that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=self.stopping.set).start())
        threading.Thread(target=enforce_timeout, name="shutdown", daemon=True).start()
        try:
            yield
        except ShutdownRequested:
            pass
        finally:
            finished.set()
        if self.failure:
            raise self.failure
