import time

import pytest

from triage.durations import HOUR_MS, MINUTE_MS
from worker.clock import Clock


def measure_clock_error_minutes(clock, redis_error_ms, peer_offset_ms=0):
    """Return the error of `clock` after synchronizing with a Redis that is `redis_error_ms` off."""
    clock.synchronize(time.time_ns() // 1_000_000 + redis_error_ms, peer_offset_ms=peer_offset_ms)
    return round((clock.get_wall_ms() - time.time() * 1000) / MINUTE_MS)


@pytest.mark.parametrize("jump_ms", [-2 * HOUR_MS, 2 * HOUR_MS])
def test_jump_away_from_the_system_clock_is_ignored_until_redis_is_corrected(jump_ms):
    clock = Clock()
    assert [measure_clock_error_minutes(clock, error_ms) for error_ms in (0, jump_ms, jump_ms)] == [
        0,
        0,
        0,
    ]
    assert clock.redis_offset_ms == pytest.approx(jump_ms, abs=MINUTE_MS)
    assert (measure_clock_error_minutes(clock, 0), clock.redis_offset_ms) == (0, 0)


def test_jump_towards_the_system_clock_is_followed():
    clock = Clock()
    assert [measure_clock_error_minutes(clock, error_ms) for error_ms in (-HOUR_MS, 0)] == [-60, 0]


@pytest.mark.parametrize("redis_error_ms", [2 * HOUR_MS, 0], ids=["still wrong", "corrected"])
def test_new_worker_uses_the_offset_of_its_peers_only_while_redis_is_wrong(redis_error_ms):
    clock = Clock()
    assert measure_clock_error_minutes(clock, redis_error_ms, peer_offset_ms=2 * HOUR_MS) == 0
    assert measure_clock_error_minutes(clock, redis_error_ms) == 0
