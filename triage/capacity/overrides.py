"""The slots of a window under a capacity override.

A raise leaves the policy's slots and their pacing alone, and adds a second pool of *extra* slots.
A case takes an extra slot only if it is refused one of the policy's. So the policy's slots go to
the same cases with and without the raise, however and whenever the raise ends.
"""

from dataclasses import dataclass

from triage.capacity.schedule import Window


@dataclass(frozen=True, slots=True)
class OverridePeriod:
    """An override of `reviews` per window, from `start_ms` until `end_ms` (None: until cleared).

    Extra slots used from `counted_from_ms` on count against it. That precedes `start_ms` if it
    replaced an active override, so that repeating a command does not add its slots twice.
    Without an end, all of a window's extra slots count against it.
    """

    reviews: int
    start_ms: int = 0
    end_ms: int | None = None
    counted_from_ms: int = 0


@dataclass(frozen=True, slots=True)
class SlotUsage:
    """A window's used slots: all, the extra ones among them, and the extra ones that count."""

    total_count: int
    extra_count: int = 0
    counted_extra_count: int = 0

    @property
    def policy_count(self) -> int:
        return max(self.total_count - self.extra_count, 0)

    @property
    def counted_count(self) -> int:
        """The slots that count against `SlotLimits.total`."""
        return self.policy_count + self.counted_extra_count


@dataclass(frozen=True, slots=True)
class SlotLimits:
    """A window's limits at one moment. None is no limit.

    `total` bounds the policy's slots plus the extra slots used from `counted_from_ms` on, and
    `policy` the former alone. `extra_window` has the period and the number of the extra slots.
    """

    total: int | None
    policy: int | None
    counted_from_ms: int
    extra_window: Window | None = None

    def count_free_slots(self, usage: SlotUsage) -> tuple[int, int]:
        """Return the free slots of the policy and the free extra slots. Requires a limit."""
        free_count = max((self.total or 0) - usage.counted_count, 0)
        policy_free_count = min(max((self.policy or 0) - usage.policy_count, 0), free_count)
        return policy_free_count, free_count - policy_free_count


def compute_slot_limits(window: Window, override: OverridePeriod | None = None) -> SlotLimits:
    """Return the limits of `window` while `override` is active."""
    if override is None:
        return SlotLimits(window.reviews, window.reviews, counted_from_ms=window.end_ms)
    start_ms = window.start_ms
    end_ms = window.end_ms
    counted_from_ms = window.start_ms
    if override.end_ms is not None:
        counted_from_ms = max(counted_from_ms, override.counted_from_ms)
        if override.end_ms < window.end_ms:
            start_ms, end_ms = max(start_ms, override.start_ms), override.end_ms
    if window.reviews is None or override.reviews <= window.reviews:
        return SlotLimits(override.reviews, override.reviews, counted_from_ms)

    start_ms = min(start_ms, end_ms - 1)
    staffed_ms = window.staffed_ms
    if staffed_ms is not None:
        staffed_ms = max(staffed_ms, start_ms)
    intake_ms = min(max(start_ms, window.intake_ms), end_ms - 1)
    extra_count = override.reviews - window.reviews
    extra_window = Window(start_ms, end_ms, extra_count, intake_ms, staffed_ms, window.shift)
    return SlotLimits(override.reviews, window.reviews, counted_from_ms, extra_window)
