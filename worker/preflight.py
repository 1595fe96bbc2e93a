"""Checks that `run` makes before it creates anything, so that a wrong setting fails quickly."""

from worker.identity.model import StartupResult
from worker.identity.startup import IdentityCheck
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.serde.registry import RegistryUnavailableError
from worker.kafka.topics import describe_topic
from worker.redis.client import REDIS_ERRORS, RedisClient, is_configuration_error
from worker.settings import Settings

_REDIS_TIMEOUT_S = 3


def check_connections(settings: Settings) -> None:
    """Raise for a wrong setting. An outage raises only for Redis, at a deployment's first start."""
    kafka = settings.kafka
    topics = settings.topics
    redis = RedisClient(settings.redis_url, topics.name, _REDIS_TIMEOUT_S)
    is_new = describe_topic(connect_admin_client(kafka), topics.state, kafka.servers) is None
    try:
        redis.redis.hget(redis.keys.meta, "format")
    except REDIS_ERRORS as error:
        if is_new or is_configuration_error(error):
            raise redis.build_error(error) from None
    try:
        if settings.registry:
            settings.registry.check()
    except RegistryUnavailableError as error:
        if error.refused:
            raise


def check_identity(settings: Settings) -> StartupResult:
    """Raise, with nothing written, if Kafka, the input topic and Redis are not one deployment's."""
    redis = RedisClient(settings.redis_url, settings.topics.name, _REDIS_TIMEOUT_S)
    return IdentityCheck(settings.kafka, settings.topics).reserve_redis(redis)
