"""Thread heartbeats, and outages of Kafka and the Schema Registry. `RedisClient` tracks Redis."""

import logging
import threading
import time

from worker.lifecycle import Lifecycle, ShutdownRequested

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 60


class HealthMonitor:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._heartbeats: dict[str, float] = {}
        self._outage_reporters: dict[str, set[str]] = {"kafka": set()}

    @property
    def dependencies(self) -> dict[str, bool]:
        """Whether each dependency that has been used is up."""
        return {name: self.is_up(name) for name in list(self._outage_reporters)}

    def record_heartbeat(self) -> None:
        """Mark the calling thread as live. /healthz watches it from its first heartbeat."""
        self._heartbeats[threading.current_thread().name] = time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Wait before a retry, which is not a stall. Raise `ShutdownRequested` on shutdown."""
        if threading.current_thread().name in self._heartbeats:
            self.record_heartbeat()
        if self._lifecycle.stopping.wait(seconds):
            raise ShutdownRequested

    def get_stalled_threads(self) -> list[str]:
        cutoff_s = time.monotonic() - STALL_TIMEOUT_S
        return [name for name, time_s in self._heartbeats.copy().items() if time_s < cutoff_s]

    def is_up(self, dependency: str) -> bool:
        return not self._outage_reporters.get(dependency)

    def report_outage(self, dependency: str, cause: object, reporter: str = "") -> None:
        """Mark `dependency` as down until every `reporter` has reported its recovery."""
        self._outage_reporters.setdefault(dependency, set()).add(reporter)
        log.warning("%s is unavailable: %s", dependency, cause)

    def report_recovery(self, dependency: str, reporter: str = "") -> None:
        reporters = self._outage_reporters.setdefault(dependency, set())
        if reporters == {reporter}:
            log.info("%s is available again", dependency)
        reporters.discard(reporter)
