"""The review queue in Redis: cases copied from NAME.reviews, and their leases."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from triage.durations import MINUTE_MS
from worker.cases.index import CaseIndex
from worker.errors import ServiceError
from worker.messages import Case, Verdict, encode
from worker.redis.client import RedisClient, ScriptArgument
from worker.redis.keys import MAX_OUTBOX_LENGTH, SLOT_RETENTION_MS

LEASE_MS = 5 * MINUTE_MS
_FILL_CHUNK_SIZE = 200
"""Cases per script call, few enough that a rebuild does not delay slot allocation."""
_POLLS_PER_SECOND = 50


class Queued(Case, kw_only=True):
    """A case, and its lease if it has one.

    `expiry_action` is `two_way_action`, or a decline while one of the case's values is blocked.
    """

    holder: str | None = None
    lease_until_ms: int | None = None
    expiry_action: str | None = None


def make_queued_case(case: Case) -> Queued:
    return Queued(**asdict(case.strip_pass_through()))


class ReviewQueue:
    def __init__(self, redis: RedisClient) -> None:
        self.filled_to = 0
        """The offset that Redis last confirmed. If it reports a lower one, it has lost writes."""
        self._redis = redis
        self._fill_lock = threading.Lock()

    def claim(
        self, actor: str, now_ms: int, lease_ms: int = LEASE_MS, skipped_ids: Sequence[str] = ()
    ) -> Queued | None:
        reply = self._run_script("claim", [actor, lease_ms, now_ms, *skipped_ids])
        return _decode_queued_case(reply[0], actor.encode(), reply[1]) if reply else None

    def renew(self, case_id: str, actor: str, lease_ms: int = LEASE_MS) -> int | None:
        """Return the lease's new end, or None if `actor` has none. A `lease_ms` of 0 releases."""
        until_ms = self._run_script("lease", [case_id, actor, lease_ms])
        return int(until_ms) if until_ms else None

    def get(self, case_id: str) -> Queued | None:
        return next(iter(self._read_cases([case_id])[1]), None)

    def get_page(self, offset: int, limit: int) -> tuple[int, list[Queued]]:
        """Return the number of open cases, and `limit` of them from `offset`, by falling gain."""
        return self._read_cases([offset, offset + limit - 1])

    def close_through_worker(self, verdict: Verdict, timeout_s: int = 25) -> Queued:
        """Put `verdict` in the outbox that workers relay to Kafka, and return the closed case."""
        client = self._redis.redis
        outbox_key = self._redis.keys.outbox
        for _ in range(timeout_s):
            client.lrem(outbox_key, 0, encode(verdict))
            client.lpush(outbox_key, encode(verdict))
            client.ltrim(outbox_key, 0, MAX_OUTBOX_LENGTH - 1)
            for _ in range(_POLLS_PER_SECOND):
                time.sleep(1 / _POLLS_PER_SECOND)
                if (case := self.get(str(verdict.id))) and case.final:
                    return case
        client.lrem(outbox_key, 0, encode(verdict))
        raise ServiceError("no worker has committed the verdict; check that one runs, and retry")

    def fill(self, index: CaseIndex, redis_filled_to: int | None = None) -> bool:
        """Copy the cases of `index` that Redis lacks. Return False if Redis has lost writes."""
        with self._fill_lock:
            start_offset = self.filled_to if redis_filled_to is None else redis_filled_to
            changes, end_offset = index.get_changes_since(start_offset)
            # Without any change, one call still stores the offset.
            for first in range(0, max(len(changes), end_offset > start_offset), _FILL_CHUNK_SIZE):
                chunk = changes[first : first + _FILL_CHUNK_SIZE]
                next_offset = chunk[-1][0] if first + len(chunk) < len(changes) else end_offset
                arguments = [value for _, case in chunk for value in _build_fill_arguments(case)]
                if self._run_script("fill", [start_offset, next_offset, *arguments]) < next_offset:
                    return False
                start_offset = next_offset
            self.filled_to = start_offset
            return True

    def evict_cases(self, now_ms: int) -> None:
        while self._run_script("forget", [now_ms, now_ms - SLOT_RETENTION_MS]):
            pass

    def reset_if_damaged(self) -> bool:
        """Empty the queue and return True if Redis has lost some of its keys, as by eviction."""
        return bool(self._run_script("reset", []))

    def clear(self) -> None:
        keys = self._redis.keys
        self._redis.redis.unlink(*(key for key in keys.queue if key != keys.meta))
        self._redis.redis.hdel(keys.meta, "filled_to")

    def _read_cases(self, selection: list[ScriptArgument]) -> tuple[int, list[Queued]]:
        """Read by `selection`, which is one case ID, or the first and the last rank."""
        open_count, *values = self._run_script("read", selection)
        cases = map(_decode_queued_case, values[::3], values[1::3], values[2::3], strict=False)
        return int(open_count), list(cases)

    def _run_script(self, name: str, arguments: list[ScriptArgument]) -> Any:
        return self._redis.run_script(f"queue_{name}", self._redis.keys.queue, arguments)


def _decode_queued_case(case_json: bytes, holder: bytes, until_ms: bytes) -> Queued:
    case = msgspec.json.decode(case_json, type=Queued)
    return replace(case, holder=holder.decode(), lease_until_ms=int(until_ms)) if holder else case


def _build_fill_arguments(case: Case) -> tuple[ScriptArgument, ...]:
    eviction_ms = case.retained_until_ms if case.final else ""
    sort_keys = (case.opened_ms, eviction_ms, case.gain, case.urgent_ms, case.deadline_ms)
    return case.id, encode(case.strip_pass_through()), *sort_keys, int(case.extra_slot)
