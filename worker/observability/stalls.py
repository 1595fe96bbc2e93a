"""Reports agents whose work waits without a commit: in gauges, in the log and in Redis.

The console and `doctor` read Redis, because the stalled worker may be any of the deployment's.
A stall does not fail /healthz: most causes are outside the worker, and a restart would not help.
"""

import logging
from collections.abc import Mapping

import msgspec

from triage.formatting import format_duration
from worker.kafka.session import TransactionalSession
from worker.observability.metrics import Metrics
from worker.redis.client import RedisClient

log = logging.getLogger(__name__)

MAX_WAIT_S = 60
AGENTS = ("decisions", "verdicts")
_REPORT_TTL_MS = 5000
"""Renewed while the stall lasts."""


class Stall(msgspec.Struct, frozen=True):
    agent: str
    worker_id: str
    duration_ms: int
    cause: str

    def format_message(self) -> str:
        duration = format_duration(self.duration_ms)
        return f"{self.agent} have stalled for {duration} on worker {self.worker_id}: {self.cause}"


class StallReporter:
    """`sessions` has this worker's session for each name in `AGENTS`."""

    def __init__(
        self,
        sessions: Mapping[str, TransactionalSession],
        worker_id: str,
        input_topic: str,
        redis: RedisClient,
        metrics: Metrics,
    ) -> None:
        self._sessions = sessions
        self._worker_id = worker_id
        self._input_topic = input_topic
        self._redis = redis
        self._metrics = metrics
        self._deleted_count = 0
        self._stalled_agents: set[str] = set()

    def get_local_stalls(self) -> list[Stall]:
        waits = {agent: session.progress.get_wait() for agent, session in self._sessions.items()}
        return [
            Stall(agent, self._worker_id, int(wait.duration_s * 1000), wait.cause)
            for agent, wait in waits.items()
            if wait.duration_s > MAX_WAIT_S
        ]

    def update_gauges(self) -> None:
        metrics = self._metrics
        for agent, session in self._sessions.items():
            metrics.commit_wait.labels(agent).set(session.progress.get_wait().duration_s)
            metrics.batch_limit.labels(agent).set(session.batch_size.max_count)
            metrics.throttle_time.labels(agent).set(session.producer.get_throttle_time_s())
        deleted_count = sum(session.consumer.deleted_count for session in self._sessions.values())
        metrics.deleted_unread.inc(deleted_count - self._deleted_count)
        self._deleted_count = deleted_count
        progress = self._sessions["decisions"].progress
        metrics.lag.set(sum(progress.lag.values()))
        metrics.lag_time.set(progress.get_lag_s())
        metrics.partitions.set(sum(topic == self._input_topic for topic, _ in progress.lag))

    def log_stalls(self) -> None:
        """Log the start and the end of each stall."""
        stalls = {stall.agent: stall for stall in self.get_local_stalls()}
        if new_agents := sorted(stalls.keys() - self._stalled_agents):
            log.error("; ".join(stalls[agent].format_message() for agent in new_agents))
        for agent in self._stalled_agents - stalls.keys():
            log.info("%s have resumed", agent)
        self._stalled_agents = set(stalls)

    def publish_stalls(self) -> None:
        for stall in self.get_local_stalls():
            key = self._redis.keys.get_stall_key(stall.agent)
            self._redis.redis.set(key, msgspec.json.encode(stall), px=_REPORT_TTL_MS)


def fetch_stalls(redis: RedisClient) -> list[Stall]:
    """Return, for each agent, the stall that a worker has published last, if it persists."""
    values = [redis.redis.get(redis.keys.get_stall_key(agent)) for agent in AGENTS]
    return [msgspec.json.decode(value, type=Stall) for value in values if value]
