"""Translates the settings of a Java Kafka client to those of librdkafka."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from triage.errors import InputError
from worker.kafka.connection import MAX_RECORD_BYTES

_ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "request.required.acks": "acks",
    "auto.commit.enable": "enable.auto.commit",
    "metadata.broker.list": "bootstrap.servers",
    "log.level": "log_level",
    "compression.codec": "compression.type",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
}
_IGNORED_KEY_PATTERNS = (
    # The worker sets these. A delivery timeout may not exceed its transaction timeout.
    r"bootstrap\.servers|(delivery|message)\.timeout\.ms",
    # Java classes, and the options of Java's serializers and metrics.
    r"(key|value)\.((de)?serializer(\.encoding)?|subject\.name\.strategy)|interceptor\.classes",
    r"partitioner\..+|sasl\..*\.class|security\.providers|metrics?\..+|auto\.include\.jmx\.reporter",
    r"specific\.avro\.reader|auto\.register\.schemas|use\.latest\.version",
    r"(schema\.registry\.)?basic\.auth\.credentials\.source",
    # Tuning that only the Java client has.
    r"buffer\.memory|max\.block\.ms|max\.poll\.records|default\.api\.timeout\.ms|sasl\.login\..+",
    r"(send|receive)\.buffer\.bytes|metadata\.max\.idle\.ms|exclude\.internal\.topics",
    r"socket\.connection\.setup\.timeout\.max\.ms|compression\.\w+\.level",
    # Options of Java's TLS provider. OpenSSL negotiates TLS 1.2 or later.
    r"ssl\.(protocol|enabled\.protocols|provider|(key|trust)manager\.algorithm)",
    r"ssl\.((key|trust)store\.type|truststore\.password|secure\.random\.implementation)",
)
_IGNORED_KEYS = re.compile("|".join(_IGNORED_KEY_PATTERNS))
_JKS_SIGNATURE = bytes.fromhex("feedfeed")
_MAX_REQUEST_BYTES = 10**9
"""The maximum of librdkafka's message.max.bytes."""
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))""")
_JAAS_KEYS = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.oauthbearer.client.id",
    "clientSecret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
}


def translate_java_settings(raw_settings: Mapping[str, str]) -> dict[str, str]:
    """Return `raw_settings` under canonical librdkafka keys, so that sources can be merged."""
    normalized = {_normalize_key(key): value for key, value in raw_settings.items()}
    settings = {key: value for key, value in normalized.items() if not _IGNORED_KEYS.fullmatch(key)}
    settings = _parse_jaas_config(settings.pop("sasl.jaas.config", "")) | settings
    if settings.get("ssl.endpoint.identification.algorithm") == "":
        settings["ssl.endpoint.identification.algorithm"] = "none"
    if settings.get("partition.assignment.strategy", "").startswith("org.apache.kafka."):
        del settings["partition.assignment.strategy"]
    request_bytes = settings.pop("max.request.size", "")
    if request_bytes.isdecimal() and int(request_bytes) > MAX_RECORD_BYTES:
        settings.setdefault("message.max.bytes", str(min(int(request_bytes), _MAX_REQUEST_BYTES)))
    for store, keys in (("truststore", ["ca"]), ("keystore", ["certificate", "key"])):
        is_pem = normalized.get(f"ssl.{store}.type", "").upper() == "PEM"
        if is_pem and (location := settings.pop(f"ssl.{store}.location", None)):
            settings = {f"ssl.{key}.location": location for key in keys} | settings
    return settings


def find_java_store_errors(settings: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each trust store or key store that librdkafka cannot read."""
    if "ssl.truststore.location" in settings and "ssl.ca.location" not in settings:
        yield (
            "ssl.truststore.location is a Java trust store; export it with "
            "`keytool -list -rfc -keystore FILE > ca.pem`, and set ssl.ca.location=ca.pem"
        )
    if location := settings.get("ssl.keystore.location"):
        with suppress(OSError), Path(location).open("rb") as file:  # librdkafka reports OSError.
            if file.read(len(_JKS_SIGNATURE)) == _JKS_SIGNATURE:
                yield (
                    "ssl.keystore.location is a JKS file; convert it with `keytool -importkeystore "
                    "-srckeystore FILE -destkeystore client.p12 -deststoretype PKCS12`, and set "
                    "ssl.keystore.location=client.p12"
                )


def _normalize_key(key: str) -> str:
    key = re.sub(r"^topic\.(?!metadata\.|blacklist)", "", key)  # An optional prefix.
    return _ALIASES.get(key, key)


def _parse_jaas_config(config: str) -> dict[str, str]:
    settings = {}
    for name, quoted, single_quoted, bare in _JAAS_OPTION.findall(config):
        if name not in _JAAS_KEYS:
            raise InputError(
                f"sasl.jaas.config may hold only {', '.join(_JAAS_KEYS)}; "
                "give the rest as librdkafka settings"
            )
        settings[_JAAS_KEYS[name]] = re.sub(r"\\(.)", r"\1", quoted) or single_quoted or bare
    return settings
