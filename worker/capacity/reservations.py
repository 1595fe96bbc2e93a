"""Releases slots that were allocated but never got a case.

A new slot is *reserved* until its lease expires. If its id has no case by then, the slot is
*revoked*: it still counts against the limit, but no worker's pre-commit confirmation finds it.
A transaction confirmed before the revocation had already flushed its cases to NAME.reviews, so
once that topic has been read to its end, the outcome is known. Only then is a slot without a case
*released*. Safety depends on this order, not on the lease duration or on any clock.
"""

import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from worker.cases.index import CaseIndex
from worker.messages import CASE_RETENTION_MS
from worker.redis.client import REDIS_ERRORS, RedisClient, ScriptArgument
from worker.redis.keys import SLOT_RETENTION_MS

log = logging.getLogger(__name__)

RECONCILE_INTERVAL_S = 0.5
_CHUNK_SIZE = 2000


@dataclass(frozen=True, slots=True)
class _Reservation:
    id: str
    version: bytes
    allocated_ms: int


class SlotReconciler:
    """Any number of workers may reconcile concurrently, and may crash between any two steps.

    `wait_for_cases` returns True once `cases` reflects every Kafka transaction that had written to
    NAME.reviews before the call, and False on a timeout.
    """

    def __init__(
        self,
        redis: RedisClient,
        cases: CaseIndex,
        wait_for_cases: Callable[[], bool],
        get_now_ms: Callable[[], int],
    ) -> None:
        self._redis = redis
        self._cases = cases
        self._wait_for_cases = wait_for_cases
        self._get_now_ms = get_now_ms

    def reconcile_slots(self) -> None:
        """Advance each expired reservation and each revocation by one state."""
        with suppress(*REDIS_ERRORS):  # The heartbeat reports the outage; the next call retries.
            while self._reconcile_chunk() >= _CHUNK_SIZE:
                pass

    def _reconcile_chunk(self) -> int:
        """Return the number of entries processed."""
        keys = self._redis.keys
        expired, revoked = (
            [_Reservation(id.decode(), version, int(ms)) for id, version, ms in entries]
            for entries in self._redis.run_script(
                "reservations_read", keys.slot_sets, [_CHUNK_SIZE]
            )
        )
        if not expired and not revoked:
            return 0
        # Waiting before a revocation is not needed for safety. It spares a slow commit a retry.
        if (revoked or not all(map(self._may_have_case, expired))) and not self._wait_for_cases():
            return 0
        arguments: list[ScriptArgument] = [
            secrets.token_hex(8),
            self._get_now_ms() - SLOT_RETENTION_MS,
        ]
        for slot in revoked:
            arguments += (
                "restore" if self._may_have_case(slot) else "release",
                slot.id,
                slot.version,
            )
        for slot in expired:
            arguments += "keep" if self._may_have_case(slot) else "revoke", slot.id, slot.version
        if count := self._redis.run_script(
            "reservations_settle", [*keys.slot_sets, keys.meta], arguments
        ):
            log.info("released %d review slots that had no case", count)
        return len(expired) + len(revoked)

    def _may_have_case(self, slot: _Reservation) -> bool:
        """After `CASE_RETENTION_MS`, a case may be evicted, so its absence proves nothing."""
        case = self._cases.get(slot.id)
        if case is not None and case.retained_until_ms > slot.allocated_ms:
            return True
        return self._get_now_ms() >= slot.allocated_ms + CASE_RETENTION_MS
