import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from worker.kafka.progress import ProgressTracker

BLOCKED = ("input", 0)
FLOWING = ("input", 1)


@pytest.fixture
def clock():
    return SimpleNamespace(time_s=1000.0)


@pytest.fixture
def tracker(clock):
    return ProgressTracker("group", lambda: clock.time_s)


def poll_for(tracker, clock, duration_s, is_member=True):
    for _ in range(duration_s):
        clock.time_s += 1
        tracker.record_poll(is_member)


def test_idle_session_does_not_wait(tracker, clock):
    clock.time_s += 500  # Before the first poll.
    assert tracker.get_wait().duration_s == 0
    poll_for(tracker, clock, 100)
    assert tracker.get_wait().duration_s == 0


def test_wait_grows_while_the_session_is_blocked_in_a_batch(tracker, clock):
    tracker.record_poll(is_member=True)
    clock.time_s += 90
    assert tracker.get_wait().duration_s == 90
    assert "has not finished" in tracker.get_wait().cause


def test_time_out_of_the_group_is_a_wait(tracker, clock):
    poll_for(tracker, clock, 71, is_member=False)
    assert tracker.get_wait() == (70, "the worker has not joined consumer group group")
    poll_for(tracker, clock, 1)
    assert tracker.get_wait().duration_s == 0


@pytest.mark.parametrize("ends_with_commit", [True, False])
def test_failures_are_one_wait_until_a_commit_or_the_end_of_retries(
    tracker, clock, ends_with_commit
):
    for _ in range(5):
        poll_for(tracker, clock, 2)  # The poll after a rewind is empty.
        clock.time_s += 15
        tracker.record_failure("timeout")
    assert tracker.get_wait() == (83, "every Kafka transaction fails: timeout")
    if ends_with_commit:
        tracker.record_commit()
    poll_for(tracker, clock, 1 if ends_with_commit else 12)
    assert tracker.get_wait().duration_s == 0


def test_blocked_partition_waits_while_another_commits(tracker, clock):
    for position in range(81):
        poll_for(tracker, clock, 1)
        tracker.record_commit()
        tracker.record_lag({BLOCKED: 3, FLOWING: 5}, {BLOCKED: 7, FLOWING: position}, [])
    assert tracker.get_lag_s() == tracker.get_wait().duration_s == 80
    assert tracker.get_wait().cause.startswith("input[0] has not advanced from offset 7")
    tracker.record_lag({BLOCKED: 0, FLOWING: 0}, {BLOCKED: 10, FLOWING: 85}, [])
    assert tracker.get_lag_s() == tracker.get_wait().duration_s == 0


def test_lag_time_survives_an_empty_poll(tracker, clock):
    message = Message(timestamp=(1, int(time.time() * 1000) - 600_000))
    tracker.record_lag({FLOWING: 5}, {FLOWING: 1}, [message])
    poll_for(tracker, clock, 10)
    tracker.record_lag({FLOWING: 5}, {FLOWING: 1}, [])
    assert tracker.get_lag_s() == pytest.approx(610, abs=5)
