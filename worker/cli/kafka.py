"""Builds a command's Kafka connection from a file, the environment and flags."""

import os
import re
from pathlib import Path

from triage.errors import InputError
from worker.credentials import read_secret, read_settings_file
lazy from worker.kafka.connection import KafkaConnection
lazy from worker.kafka.java_settings import translate_java_settings
lazy from worker.kafka.user_settings import create_connection

_VARIABLE_PREFIX = "FRAUD_TRIAGE_KAFKA_"
# The two flags, and what Kubernetes injects for a Service named like fraud-triage-kafka.
_IGNORED_VARIABLE = re.compile(
    r"OPTION|CONFIG|(.*_)?(SERVICE_HOST|SERVICE_PORT_.*|PORT|PORT_\d+_(TCP|UDP|SCTP).*)"
)
_KEY_AND_VALUE = re.compile(r"([a-zA-Z][\w.]*)\s*[=:]\s*(.*)", re.DOTALL)


def build_kafka_connection(
    servers: str,
    option: list[str] | None = None,
    config: Path | None = None,
    schema_registry: str | None = None,
) -> KafkaConnection:
    """Merge the settings: `option` overrides the environment, which overrides the file `config`."""
    sources = (
        _read_properties_file(config) if config else {},
        _read_environment_settings(),
        dict(_parse_setting(text, "a --kafka-option") for text in option or ()),
        {"schema.registry.url": schema_registry} if schema_registry else {},
    )
    settings = {
        key: value for source in sources for key, value in translate_java_settings(source).items()
    }
    return create_connection(servers, settings)


def _read_properties_file(path: Path) -> dict[str, str]:
    """Read `path` as a Java properties file, in which a final backslash continues a line."""
    settings = {}
    continued_line = ""
    lines = read_settings_file(path, "--kafka-config").splitlines()
    for line_number, line in enumerate([*lines, ""], 1):
        line = continued_line + line.strip()
        if not line or line.startswith(("#", "!")):
            continue
        continued_line = line[:-1] if line.endswith("\\") else ""
        if not continued_line:
            key, value = _parse_setting(line, f"{path}: line {line_number}")
            settings[key] = value
    return settings


def _read_environment_settings() -> dict[str, str]:
    settings = {}
    for variable in os.environ:
        name = variable.removeprefix(_VARIABLE_PREFIX)
        if name == variable or name == "FILE" or _IGNORED_VARIABLE.fullmatch(name):
            continue
        if not re.fullmatch(r"SASL_OAUTHBEARER_ASSERTION_(PRIVATE_KEY_|JWT_TEMPLATE_)?FILE", name):
            name = name.removesuffix("_FILE")  # Those three settings' own names end in .file.
        if value := read_secret(_VARIABLE_PREFIX + name):
            settings[name.lower().replace("_", ".")] = value
    return settings


def _parse_setting(text: str, location: str) -> tuple[str, str]:
    if not (match := _KEY_AND_VALUE.fullmatch(text)):
        raise InputError(f"{location} is not KEY=VALUE, such as security.protocol=SASL_SSL")
    return match[1], match[2]
