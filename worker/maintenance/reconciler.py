"""Verifies Redis, and rebuilds it from Kafka after every outage. No transaction waits for this."""

import logging
import time
from collections.abc import Callable

from worker.capacity.pacing_state import PacingProvider
from worker.errors import ServiceError
from worker.identity.binder import RedisBinder
from worker.identity.kafka_binding import BindingWriteError
from worker.maintenance.config_synchronizer import ConfigSynchronizer
from worker.maintenance.heartbeat import RedisHeartbeat
from worker.maintenance.queue_synchronizer import QueueSynchronizer
from worker.redis.client import REDIS_ERRORS, RedisClient, is_configuration_error

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.2
_SETTINGS_CHECK_INTERVAL_S = 5


class RedisReconciler:
    """The only component that marks `redis` as ready. All its methods run on one thread."""

    def __init__(
        self,
        redis: RedisClient,
        binder: RedisBinder,
        heartbeat: RedisHeartbeat,
        config: ConfigSynchronizer,
        queue: QueueSynchronizer,
        pacing: PacingProvider,
        on_lost_writes: Callable[[], None],
    ) -> None:
        self._redis = redis
        self._binder = binder
        self._heartbeat = heartbeat
        self._config = config
        self._queue = queue
        self._pacing = pacing
        self._on_lost_writes = on_lost_writes
        self._is_initialized = False
        self._next_settings_check_s = 0.0

    def start(self, sleep: Callable[[float], None]) -> None:
        """Wait until Redis is ready. A deployment whose policy is in Kafka can start without it."""
        try:
            while not self._redis.is_ready:
                sleep(0 if self._verify_and_synchronize() else POLL_INTERVAL_S)
        except REDIS_ERRORS as error:
            if is_configuration_error(error) or not self._config.has_policy:
                raise self._redis.build_error(error) from None
            self._redis.report_outage(error)
        self._config.publish_changes()

    def poll(self) -> None:
        self._binder.check_binding()
        try:
            with self._redis.handle_errors():
                self._verify_and_synchronize()
        except BindingWriteError as error:
            self._redis.report_outage(error)
        self._queue.fill_queue()
        self._redis.try_call(self._config.report_persistence)
        self._config.publish_changes()

    def stop(self) -> None:
        """Hand over the state that only this worker has."""
        self._redis.try_call(self._synchronize)
        self._redis.try_call(self._heartbeat.publish_clock_offset)
        self._config.publish()

    def _verify_and_synchronize(self) -> bool:
        """Return False, with nothing synchronized, until Redis is verified as the active one."""
        if not self._binder.verify_redis(self._redis.suspend):
            return False
        if not self._is_initialized:  # The first contact with Redis may come long after the start.
            for warning in self._redis.check_settings():
                log.warning(warning)
            self._config.apply_file_policy()
            self._is_initialized = True
        self._report_changed_settings()
        self._reset_damaged_keys()
        self._synchronize()
        self._binder.send_heartbeat()
        return True

    def _report_changed_settings(self) -> None:
        """Log a setting that would have prevented the start. A running worker continues."""
        if time.monotonic() < self._next_settings_check_s:
            return
        self._next_settings_check_s = time.monotonic() + _SETTINGS_CHECK_INTERVAL_S
        try:
            self._redis.check_settings()
        except ServiceError as error:
            log.error("%s", error)

    def _reset_damaged_keys(self) -> None:
        self._queue.reset_damaged_queue()
        keys = self._redis.keys
        if self._redis.run_script("reset_state", [keys.meta, *keys.state]):
            log.warning(
                "Redis has lost keys of the config map, which is rebuilt from Kafka; "
                "check that maxmemory-policy is noeviction"
            )

    def _synchronize(self) -> None:
        reply = self._heartbeat.send(self._config.schedule)
        if reply.has_lost_writes:
            self._on_lost_writes()
            log.warning(
                "Redis has lost writes; no slot is allocated until it is rebuilt from Kafka"
            )
        self._config.synchronize(reply.revision)
        if not self._redis.is_ready and self._queue.rebuild_queue(reply.filled_to):
            self._pacing.restore(reply.window)
            self._heartbeat.adopt_epoch(reply)
            self._redis.mark_ready()
        if reply.outbox_length:
            self._queue.relay_verdicts()
