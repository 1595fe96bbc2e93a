"""Every Redis key, and what bounds its size. All share the hash tag {NAME}, for Cluster."""

from dataclasses import dataclass

from triage.durations import DAY_MS, MINUTE_MS

FORMAT = 1
REFUSAL_RETENTION_MS = 10 * MINUTE_MS
SLOT_RETENTION_MS = 8 * DAY_MS
SAMPLE_DAYS = 8
MAX_OUTBOX_LENGTH = 1000


@dataclass(frozen=True)
class RedisKeys:
    name: str
    prefix: str = ""

    def _build_key(self, suffix: str) -> str:
        return f"{{{self.name}}}:{self.prefix}{suffix}"

    def get_shadow_keys(self, since_ms: int) -> RedisKeys:
        """Return the keys of the shadow that started at `since_ms`."""
        return RedisKeys(self.name, f"shadow:{since_ms}:")

    @property
    def shadow_sums(self) -> str:
        """Hash of a dozen sums that compare a shadow's decisions with the live ones."""
        return self._build_key("sums")

    @property
    def meta(self) -> str:
        """Hash of about a dozen fields, such as the format, the epoch and the queue's offset."""
        return self._build_key("meta")

    @property
    def state(self) -> list[str]:
        """Hashes, key → entry and key → stamp. One field for each entry of `worker.config`."""
        return [self._build_key("state"), self._build_key("stamps")]

    @property
    def slots(self) -> str:
        """Sorted set, id → allocation time. Retained for longer than the longest window."""
        return self._build_key("slots")

    @property
    def released(self) -> str:
        """Sorted set: the members of `slots` that no longer count against the limit.

        They stay in `slots`, because a decrease of its size is how workers detect lost writes.
        """
        return self._build_key("released")

    @property
    def extra_slots(self) -> str:
        """Sorted set: the ids in `slots` whose slot a raise of the capacity added."""
        return self._build_key("extra-slots")

    @property
    def slot_sets(self) -> list[str]:
        """`slots`, the reserved and the revoked ids by lease expiry, `released`, `extra_slots`."""
        reservations = self._build_key("reserved"), self._build_key("revoked")
        return [self.slots, *reservations, self.released, self.extra_slots]

    def get_refusal_keys(self, now_ms: int) -> list[str]:
        """Hashes, id → refusal time, for the period of `now_ms` and the two before it.

        A retry is looked up in the first two. The third is deleted.
        """
        period = now_ms // REFUSAL_RETENTION_MS
        return [self._build_key(f"refused:{index}") for index in (period, period - 1, period - 2)]

    def get_pacing_key(self, basis: str, window_start_ms: int) -> str:
        """A window's counts, as at most 123 kB of 32-bit numbers. Expires when no longer used."""
        return self._build_key(f"pace:{basis}:{window_start_ms}")

    def get_totals_key(self, day_start_ms: int) -> str:
        """Hash, worker process → the sums of its decisions on a day. Expires after two days."""
        return self._build_key(f"totals:{day_start_ms}")

    def get_sample_key(self, day: int) -> str:
        """Sorted set, transaction → priority. Of fixed size, for each of the last eight days."""
        return self._build_key(f"sample:{day}")

    @property
    def queue(self) -> list[str]:
        """The KEYS of `lua/queue.lua`. One member for each open or retained case."""
        suffixes = ("cases", "open", "gains", "urgency", "waiting", "ripening", "urgent")
        lease_suffixes = ("leases", "holders", "closed")
        return [*map(self._build_key, (*suffixes, *lease_suffixes)), self.meta, *self.slot_sets]

    def get_holdout_key(self, day_start_ms: int) -> str:
        """Hash, id → amount, of the day's holdouts. The budget bounds it."""
        return self._build_key(f"holdout:{day_start_ms}")

    @property
    def brake(self) -> tuple[str, str]:
        """A flag whose TTL tripped workers renew, and a list of the last 50 brake events."""
        return self._build_key("brake"), self._build_key("brake-events")

    def get_stall_key(self, agent: str) -> str:
        """One worker's report that `agent` has stalled. It expires seconds after the stall."""
        return self._build_key(f"stall:{agent}")

    @property
    def outbox(self) -> str:
        """List of CLI verdicts that a worker has yet to publish, up to `MAX_OUTBOX_LENGTH`."""
        return self._build_key("outbox")
