import time

import pytest

from worker import health
from worker.clock import Clock
from worker.health import HealthMonitor
from worker.lifecycle import Lifecycle, ShutdownRequested


def test_dependency_is_down_until_every_reporter_has_reported_recovery():
    monitor = HealthMonitor(Lifecycle())
    monitor.report_outage("kafka", "no coordinator", "session")
    monitor.report_recovery("kafka")
    assert monitor.dependencies == {"kafka": False}
    monitor.report_recovery("kafka", "session")
    assert monitor.dependencies == {"kafka": True}


def test_thread_is_watched_only_from_its_first_heartbeat(monkeypatch):
    monitor = HealthMonitor(Lifecycle())
    monitor.sleep(0)
    with monkeypatch.context() as patch:
        patch.setattr(health, "STALL_TIMEOUT_S", -1)
        assert monitor.get_stalled_threads() == []
        monitor.record_heartbeat()
        assert len(monitor.get_stalled_threads()) == 1
    assert monitor.get_stalled_threads() == []


def test_failure_interrupts_a_wait_and_the_first_one_is_kept():
    lifecycle = Lifecycle()
    errors = [ShutdownRequested(), ValueError(), KeyError()]
    for error in errors:
        lifecycle.fail(error)
    with pytest.raises(ShutdownRequested):
        HealthMonitor(lifecycle).sleep(600)
    assert lifecycle.failure is errors[1]


def test_late_redis_reply_does_not_set_the_clock_back():
    clock = Clock()
    now_ms = clock.get_wall_ms()
    clock.synchronize(now_ms - 600_000, request_ms=now_ms - 600_001)
    assert 0 <= clock.get_wall_ms() - now_ms < 60_000


@pytest.mark.parametrize("skew_ms", [-3_600_000, 3_600_000])
def test_clock_follows_redis_and_ignores_a_step_of_the_system_clock(skew_ms, monkeypatch):
    clock = Clock()
    request_ms = clock.get_wall_ms()
    clock.synchronize(request_ms + skew_ms, request_ms)
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    assert 0 <= clock.get_wall_ms() - request_ms - skew_ms < 60_000
