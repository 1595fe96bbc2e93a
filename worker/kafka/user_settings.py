"""Validates a user's Kafka settings: every invalid one is reported in a single error."""

import re
from collections.abc import Iterator, Mapping
from itertools import starmap

from confluent_kafka import KafkaException, Producer

from triage.errors import InputError
from worker.credentials import redact_secrets
from worker.kafka.connection import MAX_RECORD_BYTES, REQUIRED_SETTINGS, KafkaConnection
from worker.kafka.java_settings import find_java_store_errors
from worker.kafka.msk import MSK_MECHANISM, build_msk_settings
from worker.kafka.serde.registry import SchemaRegistry

_VALUE_ALIASES = {"-1": "all", "smallest": "earliest", "beginning": "earliest"}
_RESERVED_KEYS = (
    "group.id",
    "transactional.id",
    "transaction.timeout.ms",
    "queue.buffering.max.messages",  # A batch that reached either limit could never commit.
    "queue.buffering.max.kbytes",
)
_REGISTRY_PREFIXES = ("schema.registry.", "basic.auth.", "bearer.auth.")
_INVALID_KEY = "fraud.triage.invalid"
_EVENT_HUBS_HOST = re.compile(r"\.servicebus\.", re.IGNORECASE)


def create_connection(servers: str, settings: Mapping[str, str]) -> KafkaConnection:
    if not re.fullmatch(r"[\w.:/\[\]%, -]*\w[\w.:/\[\]%, -]*", servers):
        raise InputError("--kafka must be HOST:PORT, with commas between several")
    registry_settings = {
        key.removeprefix("schema.registry."): value
        for key, value in settings.items()
        if key.startswith(_REGISTRY_PREFIXES)
    }
    options = {
        key: value for key, value in settings.items() if not key.startswith(_REGISTRY_PREFIXES)
    }
    errors = list(find_java_store_errors(options))
    options.pop("ssl.truststore.location", None)
    region = options.pop("aws.region", None)
    errors += filter(None, starmap(_find_setting_error, options.items()))
    if is_msk := options.get("sasl.mechanism", "").upper() == MSK_MECHANISM:
        options.setdefault("security.protocol", "SASL_SSL")
    errors += _find_protocol_errors(options)
    if len(errors) > 1:
        errors.insert(0, f"the Kafka settings have {len(errors)} errors:")
    if errors:
        raise InputError("\n  ".join(errors))

    if _EVENT_HUBS_HOST.search(servers):
        options.setdefault("compression.type", "none")  # Azure Event Hubs rejects lz4.
    if (max_bytes := options.get("message.max.bytes", "")).isdecimal():
        options.setdefault("fetch.max.bytes", max_bytes)  # A consumer rejects a lower value.
    if is_msk:
        options |= build_msk_settings(servers, region)
    if "sasl.oauthbearer.token.endpoint.url" in options:
        options.setdefault("sasl.oauthbearer.method", "oidc")
    return KafkaConnection(
        servers, options, SchemaRegistry(registry_settings) if registry_settings else None
    )


def _find_setting_error(key: str, value: str) -> str | None:
    if key.endswith("_cb") or key in ("logger", "on_delivery", "default.topic.config"):
        return f"{key} is not a setting, but a Python callback; remove it"
    if key in _RESERVED_KEYS:
        return (
            f"Kafka setting {key} is set by the worker and cannot be overridden; remove it "
            "from --kafka-config, --kafka-option or the environment"
        )
    if key in REQUIRED_SETTINGS and _VALUE_ALIASES.get(value.lower(), value.lower()) != (
        required_value := str(REQUIRED_SETTINGS[key]).lower()
    ):
        hint = ", and see --start-at" if key == "auto.offset.reset" else ""
        return (
            f"the Kafka setting {key} must be {required_value}, or messages could be "
            f"lost or decided twice; remove it{hint}"
        )
    if key == "message.max.bytes" and value.isdecimal() and int(value) < MAX_RECORD_BYTES:
        return (
            f"the Kafka setting {key} must be at least {MAX_RECORD_BYTES}, or a dead letter "
            "might not fit; remove it"
        )
    if key == "retries" and value == "0":
        return "the Kafka setting retries must be at least 1 for idempotent writes; remove it"
    return _find_librdkafka_error(key, value)


def _find_librdkafka_error(key: str, value: str) -> str | None:
    """Validate one setting. librdkafka stops at the first invalid key, so it creates no client."""
    try:
        Producer({key: value, _INVALID_KEY: ""})
    except (KafkaException, TypeError, ValueError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        if _INVALID_KEY not in cause:
            return f"{redact_secrets(cause, {key: value})}; correct or remove the setting {key}"
    return None


def _find_protocol_errors(settings: Mapping[str, str]) -> Iterator[str]:
    """Yield messages for credentials that librdkafka would ignore under security.protocol."""
    protocol = settings.get("security.protocol", "PLAINTEXT").upper()
    if "SASL" not in protocol and any(key.startswith("sasl.") for key in settings):
        yield "there are sasl.* settings; also set security.protocol=SASL_SSL"
    elif "security.protocol" not in settings and any(key.startswith("ssl.") for key in settings):
        yield "there are ssl.* settings; also set security.protocol=SSL"
    if "SASL" in protocol and "sasl.mechanism" not in settings:
        yield (
            f"security.protocol is {protocol}; also set sasl.mechanism to PLAIN, SCRAM-SHA-256, "
            f"SCRAM-SHA-512, OAUTHBEARER or {MSK_MECHANISM}"
        )
