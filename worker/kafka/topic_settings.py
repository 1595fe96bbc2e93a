"""Reads the settings of existing topics, and rejects those that would lose state."""

import logging
from collections.abc import Iterable, Mapping

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource

from worker.errors import ServiceError
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.topics import Topics, describe_topic

log = logging.getLogger(__name__)

type TopicConfig = Mapping[str, str]


def fetch_topic_config(admin: AdminClient, topic: str) -> TopicConfig | None:
    """Return None if the broker does not disclose it, such as without DescribeConfigs."""
    resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
    (future,) = admin.describe_configs([resource], request_timeout=CALL_TIMEOUT_S).values()
    try:
        entries = future.result()
    except KafkaException:
        return None
    return {key: entry.value for key, entry in entries.items() if entry.value is not None}


def get_cleanup_policies(config: TopicConfig) -> set[str]:
    return {policy.strip() for policy in config.get("cleanup.policy", "").split(",")}


def find_compaction_error(topic: str, config: TopicConfig) -> str | None:
    """Return an error message unless `config` keeps each key's latest record indefinitely."""
    if "cleanup.policy" not in config:
        return None
    policies = get_cleanup_policies(config)
    is_unlimited = all(int(config.get(key, -1)) < 0 for key in ("retention.ms", "retention.bytes"))
    if "compact" in policies and ("delete" not in policies or is_unlimited):
        return None
    return (
        f"{topic} would lose records under cleanup.policy={config['cleanup.policy']}; "
        f"set it to compact: {format_alter_command(topic, ['cleanup.policy=compact'])}"
    )


def format_alter_command(topic: str, settings: Iterable[str]) -> str:
    return (
        f"kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {topic} "
        f"--add-config {','.join(settings)}"
    )


def require_compaction(kafka: KafkaConnection, topics: Topics) -> None:
    """Raise `ServiceError` if NAME.state or NAME.offsets exists and is not compacted."""
    admin = kafka.create_admin_client()
    for topic in (topics.state, topics.offsets):
        if not describe_topic(admin, topic, kafka.servers):
            continue
        if (config := fetch_topic_config(admin, topic)) is None:
            log.warning("cannot verify that %s is compacted; grant DescribeConfigs on it", topic)
        elif error_message := find_compaction_error(topic, config):
            raise ServiceError(error_message)
