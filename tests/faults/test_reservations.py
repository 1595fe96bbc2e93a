"""Slot reservations on real Redis, with the Kafka commits simulated in every order."""

import time
import uuid
from dataclasses import dataclass

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from triage.capacity.allocation import SlotRequests
from triage.capacity.schedule import Window
from triage.durations import DAY_MS, HOUR_MS
from worker.capacity.reservations import SlotReconciler
from worker.capacity.slot_counter import RedisSlotCounter
from worker.redis.client import RedisClient

LIMIT = 3
WINDOW = Window(DAY_MS, 2 * DAY_MS, LIMIT, DAY_MS)
NEXT_WINDOW = Window(2 * DAY_MS, 3 * DAY_MS, LIMIT, 2 * DAY_MS)


@dataclass
class OpenCase:
    retained_until_ms: float = float("inf")


class SlotHarness:
    """`open_transactions` holds the ids that are confirmed, but neither committed nor aborted."""

    def __init__(self, redis_server):
        self.client = RedisClient(redis_server.url, uuid.uuid4().hex, timeout_s=60)
        self.client.redis.hset(self.client.keys.meta, "revision", "1")
        self.slots = RedisSlotCounter(self.client)
        self.now_ms = WINDOW.start_ms
        self.cases = {}
        self.open_transactions = set()
        self.after_wait = lambda: None
        self.reconciler = SlotReconciler(
            self.client, self.cases, self.wait_for_cases, lambda: self.now_ms
        )

    def wait_for_cases(self):
        is_settled = not self.open_transactions
        self.after_wait()
        return is_settled

    def allocate(self, id, window=WINDOW, review_ms=0, lease_ms=1, deadline_ms=DAY_MS):
        one = np.array([1])
        now_ms = max(self.now_ms, window.start_ms)
        latest_ms = one * (now_ms + deadline_ms)
        requests = SlotRequests(window, LIMIT, one, one * now_ms, one, latest_ms, review_ms, {})
        return bool(self.slots.allocate(requests, [id], "basis", 0, lease_ms).granted[0])

    def confirm(self, id):
        if id not in self.cases and self.slots.holds_slots({id: WINDOW}):
            self.open_transactions.add(id)

    def commit(self, id):
        if id in self.open_transactions:
            self.open_transactions.remove(id)
            self.cases[id] = OpenCase()

    def abort(self, id):
        self.open_transactions.discard(id)

    def reconcile(self, round_count=1):
        for _ in range(round_count):
            time.sleep(0.002)  # Longer than the default `lease_ms` of `allocate`.
            self.reconciler.reconcile_slots()

    def reconcile_during_confirmation(self, id):
        self.after_wait = lambda: self.confirm(id)
        self.reconcile()
        self.after_wait = lambda: None


OPERATIONS = ("allocate", "confirm", "commit", "abort", "reconcile_during_confirmation")


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.sampled_from("abcd")), max_size=30))
@example([("allocate", "a"), *2 * [("reconcile_during_confirmation", "a")], ("commit", "a")])
def test_used_slots_cover_every_possible_case_and_converge_to_the_case_count(redis_server, steps):
    harness = SlotHarness(redis_server)
    allocated_count = 0
    for operation, id in steps:
        getattr(harness, operation)(id)
        counts = harness.slots.fetch_counts(WINDOW)
        assert len(harness.cases.keys() | harness.open_transactions) <= counts.used <= LIMIT
        assert counts.allocated >= allocated_count  # A decrease would be reported as lost writes.
        allocated_count = counts.allocated
    harness.open_transactions.clear()
    harness.reconcile(2)
    assert harness.slots.fetch_count(WINDOW) == len(harness.cases)
    assert not harness.client.redis.exists(*harness.client.keys.slot_sets[1:3])


def test_slot_is_kept_during_its_lease(redis_server):
    harness = SlotHarness(redis_server)
    harness.allocate("a", lease_ms=HOUR_MS)
    harness.reconcile(2)
    assert harness.slots.holds_slots({"a": WINDOW})


def test_retry_reacquires_a_revoked_slot_in_a_full_window(redis_server):
    harness = SlotHarness(redis_server)
    assert all(map(harness.allocate, "abc"))
    harness.reconcile()
    assert not harness.slots.holds_slots({"a": WINDOW})
    assert not harness.allocate("d")
    assert harness.allocate("a", lease_ms=HOUR_MS)
    harness.reconcile()
    assert harness.slots.fetch_count(WINDOW) == 1


def test_release_recomputes_the_backlog_of_a_shift(redis_server):
    harness = SlotHarness(redis_server)
    shift = {"review_ms": HOUR_MS, "deadline_ms": 2 * HOUR_MS}
    assert [harness.allocate(id, **shift) for id in "abc"] == [True, True, False]
    harness.cases["a"] = OpenCase()
    harness.reconcile(2)
    assert [harness.allocate(id, **shift) for id in "de"] == [True, False]


def test_delayed_call_leaves_the_slot_of_its_retry_in_the_next_window(redis_server):
    harness = SlotHarness(redis_server)
    assert harness.allocate("a", NEXT_WINDOW)
    assert not harness.allocate("a", WINDOW)
    assert harness.slots.holds_slots({"a": NEXT_WINDOW})
    assert not harness.slots.holds_slots({"a": WINDOW})


def test_slot_is_kept_if_its_case_may_have_been_evicted(redis_server):
    harness = SlotHarness(redis_server)
    harness.allocate("a")
    harness.now_ms += DAY_MS
    harness.reconcile(2)
    assert harness.slots.fetch_count(WINDOW) == 1
