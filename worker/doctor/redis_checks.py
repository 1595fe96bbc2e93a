"""Checks that a worker could use Redis. No check writes."""

from collections.abc import Iterator

from redis.exceptions import NoPermissionError

from triage.policy.schema import Policy
from worker.config.policies import get_active_version
from worker.config.replicated_map import ReplicatedMap
from worker.doctor.results import CheckResult
from worker.errors import ServiceError
from worker.redis.client import REDIS_ERRORS, RedisClient

_TIMEOUT_S = 3
_PROBE_COMMAND_BY_GRANT = {
    "+@hash": "HSET KEY field 1",
    "+@sortedset": "ZADD KEY 1 member",
    "+@list": "LPUSH KEY 1",
    "+@string": "SET KEY 1",
    "+@bitmap": "BITFIELD KEY SET u8 0 1",
    "+evalsha": "EVALSHA sha 1 KEY",
    "+unlink": "UNLINK KEY",
    "+pexpire": "PEXPIRE KEY 1",
    "+time": "TIME",
}


def check_redis(url: str, name: str, policy: Policy | None) -> Iterator[CheckResult]:
    """Check the Redis at `url` for deployment `name`. Warn if `policy` is not the active one."""
    client = RedisClient(url, name, _TIMEOUT_S)
    try:
        client.check_format(client.redis.hget(client.keys.meta, "format"))
        yield from _check_settings(client)
        yield _check_permissions(client)
        config_map = ReplicatedMap(client, lambda key: key == "policy")
        config_map.sync()
    except REDIS_ERRORS as error:
        raise client.build_error(error) from None
    if policy and (version := get_active_version(config_map)) not in (None, policy.version):
        text = f"{version} is active, not this file; `fraud-triage policy apply` changes that"
        yield CheckResult("warn", "policy", text)


def _check_settings(client: RedisClient) -> Iterator[CheckResult]:
    warnings = client.check_settings()
    yield from (CheckResult("warn", "redis", text) for text in warnings)
    if not warnings:
        yield CheckResult("ok", "redis", f"{client.address} answers, evicts nothing and has AOF")


def _check_permissions(client: RedisClient) -> CheckResult:
    try:
        allowed = client.run_script(
            "check_permissions", [client.keys.meta], list(_PROBE_COMMAND_BY_GRANT.values())
        )
    except NoPermissionError:
        raise ServiceError("the Redis user may not run scripts; grant +eval +evalsha") from None
    if missing_grants := [
        grant for grant, is_allowed in zip(_PROBE_COMMAND_BY_GRANT, allowed) if not is_allowed
    ]:
        return CheckResult(
            "FAIL", "redis", f"it would refuse the worker; grant {' '.join(missing_grants)}"
        )
    return CheckResult("ok", "redis", "the user has the permissions")
