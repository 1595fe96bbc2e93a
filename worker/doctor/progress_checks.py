"""Checks that no running worker reports a stall."""

from collections.abc import Iterator

from worker.doctor.results import CheckResult
from worker.observability.stalls import fetch_stalls
from worker.redis.client import REDIS_ERRORS, RedisClient

_REDIS_TIMEOUT_S = 3


def check_progress(redis_url: str, name: str) -> Iterator[CheckResult]:
    redis = RedisClient(redis_url, name, _REDIS_TIMEOUT_S)
    try:
        stalls = fetch_stalls(redis)
    except REDIS_ERRORS as error:
        raise redis.build_error(error) from None
    for stall in stalls:
        yield CheckResult("FAIL", "progress", stall.format_message())
    if not stalls:
        yield CheckResult("ok", "progress", "no worker reports a stall")
