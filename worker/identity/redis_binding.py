"""Redis's copy of the binding."""

import secrets
from collections.abc import Sequence

import msgspec

from worker.identity.model import Identity, RedisSnapshot
from worker.redis.client import RedisClient


def read_redis_snapshot(redis: RedisClient) -> RedisSnapshot:
    stored_format, identity, redis_id, idle_ms = redis.run_script(
        "identity_read", [redis.keys.meta]
    )
    redis.check_format(stored_format or None)
    return RedisSnapshot(
        redis.address,
        msgspec.json.decode(identity, type=Identity) if identity else None,
        redis_id.decode(),
        None if idle_ms < 0 else idle_ms,
    )


def read_entry_stamps(redis: RedisClient) -> dict[str, int]:
    stamps = redis.redis.hgetall(redis.keys.state[1])
    return {key.decode(): int(stamp) for key, stamp in stamps.items()}


def bind_redis(
    redis: RedisClient,
    snapshot: RedisSnapshot,
    identity: Identity,
    delete_keys: Sequence[str] = (),
    delete_meta_fields: Sequence[str] = (),
) -> RedisSnapshot:
    """Write `identity`, unless another process has bound Redis since `snapshot` was read.

    Return a new snapshot, which shows whose write took effect.
    """
    arguments = (snapshot.redis_id, msgspec.json.encode(identity), secrets.token_hex(8))
    redis.run_script(
        "identity_bind", [redis.keys.meta, *delete_keys], [*arguments, *delete_meta_fields]
    )
    return read_redis_snapshot(redis)
