"""Holds the brake's state and reports its trips. Each worker brakes on its own traffic."""

import logging
from collections import deque

import msgspec

from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from triage.safeguards.brake import BrakeState
from worker.clock import Clock
from worker.observability.metrics import Metrics
from worker.redis.client import RedisClient

log = logging.getLogger(__name__)

_MAX_EVENT_COUNT = 50
_TRIPPED_TTL_MS = 5000
"""Renewed while any worker's brake is tripped."""


class BrakeEvent(msgspec.Struct):
    at_ms: int
    tripped: bool
    decline_rate: float


class BrakeStatus(msgspec.Struct):
    """`events` are those of all workers, latest first."""

    tripped: bool
    events: list[BrakeEvent]


class BrakeReporter:
    def __init__(self, redis: RedisClient, clock: Clock, metrics: Metrics) -> None:
        self.state = BrakeState()
        self._redis = redis
        self._clock = clock
        self._metrics = metrics
        self._unreported_events: deque[BrakeEvent] = deque(maxlen=_MAX_EVENT_COUNT)

    def record_commit(self, state: BrakeState, decisions: Decisions) -> None:
        """`state` follows the batch `decisions`, within which the brake may trip and recover."""
        if state.tripped != self.state.tripped:
            self._record_event(state.tripped, state.rate)
        elif decisions.policy.brake and not state.tripped and Reason.BRAKE in decisions.reason:
            self._record_event(True, state.rate)
            self._record_event(False, state.rate)
        self.state = state
        self._metrics.brake_tripped.set(state.tripped)
        self._metrics.brake_rate.set(state.rate)

    def report(self) -> None:
        commands = self._redis.redis
        tripped_key, events_key = self._redis.keys.brake
        if self.state.tripped:
            commands.set(tripped_key, 1, px=_TRIPPED_TTL_MS)
        while self._unreported_events:
            commands.lpush(events_key, msgspec.json.encode(self._unreported_events[0]))
            self._unreported_events.popleft()
            commands.ltrim(events_key, 0, _MAX_EVENT_COUNT - 1)

    def _record_event(self, tripped: bool, decline_rate: float) -> None:
        self._unreported_events.append(BrakeEvent(self._clock.get_now_ms(), tripped, decline_rate))
        if tripped:
            self._metrics.brake_trips.inc()
            log.warning("the brake has tripped: the model declines too many transactions")
        else:
            log.warning("the brake has recovered, at a decline rate of %.3f", decline_rate)


def get_brake_status(redis: RedisClient) -> BrakeStatus:
    tripped_key, events_key = redis.keys.brake
    events = [
        msgspec.json.decode(event, type=BrakeEvent)
        for event in redis.redis.lrange(events_key, 0, -1)
    ]
    return BrakeStatus(bool(redis.redis.get(tripped_key)), events)
