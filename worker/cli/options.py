"""The options that commands share. Each connection option also reads FRAUD_TRIAGE_<FLAG>."""

import getpass
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from worker.credentials import read_secret

DEFAULT_NAME = "triage"
DEFAULT_INPUT = "transactions.scored"
DEFAULT_LISTEN = "127.0.0.1:8300"


def declare_option(flag: str, metavar: str, help: str, **settings: Any) -> Any:
    """Declare the option --`flag`, which defaults to the variable FRAUD_TRIAGE_<FLAG>."""
    variable = f"FRAUD_TRIAGE_{flag.upper().replace('-', '_')}"
    return typer.Option(f"--{flag}", envvar=variable, metavar=metavar, help=help, **settings)


def _apply_redis_credentials(url: str | None) -> str | None:
    """Return `url` with its user and password replaced by those in the environment, if any."""
    user = read_secret("FRAUD_TRIAGE_REDIS_USERNAME")
    password = read_secret("FRAUD_TRIAGE_REDIS_PASSWORD")
    match = re.fullmatch(r"([\w+]+://)(?:([^:@/]*)(?::([^/]*))?@)?(.*)", url or "")
    if not match or not (user or password):
        return url
    user = quote(user, safe="") if user else match[2] or ""
    password = quote(password, safe="") if password else match[3] or ""
    return f"{match[1]}{user}:{password}@{match[4]}"


def _default_to_login(actor: str) -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        actor = actor or getpass.getuser()
    return actor or "unknown"


KAFKA = declare_option("kafka", "HOST:PORT", "Kafka brokers, separated by commas.")
Kafka = Annotated[str, KAFKA]
KafkaOption = Annotated[
    list[str] | None,
    declare_option("kafka-option", "KEY=VALUE", "A librdkafka setting. Can be repeated."),
]
KafkaConfig = Annotated[
    Path | None,
    declare_option("kafka-config", "FILE", "librdkafka settings, as a properties file."),
]
SchemaRegistry = Annotated[
    str | None, declare_option("schema-registry", "URL", "For Avro, Protobuf or JSON Schema.")
]
MaxMessageBytes = Annotated[
    int,
    declare_option(
        "max-message-bytes", "N", "A larger message is a dead letter.", min=1, max=64 * 2**20
    ),
]
REDIS = declare_option(
    "redis", "URL", "Such as redis://localhost:6379.", callback=_apply_redis_credentials
)
Redis = Annotated[str, REDIS]
Name = Annotated[str, declare_option("name", "NAME", "The deployment. Two names share nothing.")]
InputTopic = Annotated[str, declare_option("input-topic", "TOPIC", "Scored transactions.")]
Listen = Annotated[str, declare_option("listen", "HOST:PORT", "For metrics, API and console.")]
POLICY = declare_option("policy", "FILE", "The policy, as TOML.")
PolicyFile = Annotated[Path, POLICY]
Who = Annotated[
    str,
    declare_option(
        "who",
        "WHO",
        "Your name, for the history. [default: your login]",
        callback=_default_to_login,
        show_default=False,
    ),
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="The reason, for the history.")]
Seconds = Annotated[
    float | None, typer.Option(min=0, metavar="N", help="Stop after this much traffic.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show the effect on recent traffic, and change nothing.")
]
