"""Deserializes Avro, Protobuf and JSON Schema values in the Schema Registry wire format.

Each value is read with its writer's schema, so any schema evolution is supported.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal

from cachetools.func import ttl_cache

from triage.errors import InputError
from triage.transactions.batch import Rejection
from worker.credentials import redact_secrets
from worker.errors import ServiceError
from worker.kafka.serde.projection import SchemaReader
from worker.kafka.serde.schemas import create_reader

SCHEMA_HEADER = "__value_schema_id"
"""The header that contains the frame, if the producer does not prefix the value with it."""

UNKNOWN_SCHEMA = Rejection("schema", "the Schema Registry does not have the message's schema")
_INVALID_SCHEMA = Rejection("schema", "the message's schema cannot be parsed")
SCHEMA_MISMATCH = Rejection("schema", "the message's bytes do not fit its schema")

_FRAME_BYTES = {b"\x00": 5, b"\x01": 17}  # A magic byte, then a schema ID or a GUID.
_NOT_FOUND_CODES = (40401, 40402, 40403)  # A plain HTTP 404 means a wrong URL or a proxy error.
_LOOKUP_TTL_S = 5
_MAX_CACHED_SCHEMAS = 10_000

type ReaderLookup = SchemaReader | Literal["JSON"] | Rejection


class RegistryUnavailableError(ServiceError):
    """The registry is unavailable. The message may be valid, so it must be retried."""

    refused = False


def get_frame(value: bytes) -> bytes | None:
    size = _FRAME_BYTES.get(value[:1], 0)
    return value[:size] if 0 < size <= len(value) else None


class SchemaRegistry:
    """`settings` are those of confluent-kafka's SchemaRegistryClient, and may contain secrets."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self.address = re.sub(r"//[^,]*@", "//", settings.get("url", ""))
        self._readers: dict[tuple[bytes, str | None], ReaderLookup] = {}
        # Limits the requests for an unknown schema, which may be registered later.
        self._look_up_reader = ttl_cache(_MAX_CACHED_SCHEMAS, _LOOKUP_TTL_S)(self._fetch_reader)
        self._client = self._create_client()

    def read(self, frame: bytes, value: bytes, topic: str | None) -> Any:
        """Return all fields of `value` as Python objects or JSON bytes, or a `Rejection`."""
        reader = self.get_reader(frame, topic)
        if isinstance(reader, Rejection):
            return reader
        if isinstance(reader, str):
            return value[len(frame) :]
        try:
            return reader.read_record(value, len(frame))
        except Exception:  # The exception types vary by library, and quote the message.
            return SCHEMA_MISMATCH

    def check(self) -> None:
        """Look up a nonexistent schema, and raise `RegistryUnavailableError` if that fails."""
        self.get_reader(b"\x00\x7f\xff\xff\xff", None)

    def get_reader(self, frame: bytes, topic: str | None) -> ReaderLookup:
        """Return the reader of `frame` in `topic`, "JSON" for a JSON Schema, or a `Rejection`."""
        if cached_reader := self._readers.get((frame, topic)):
            return cached_reader
        if len(self._readers) > _MAX_CACHED_SCHEMAS:
            self._readers = {}
        reader: ReaderLookup = self._look_up_reader(frame, topic)
        if not isinstance(reader, Rejection):
            self._readers[frame, topic] = reader
        return reader

    def _fetch_reader(self, frame: bytes, topic: str | None) -> ReaderLookup:
        if frame[0] == 0 and frame[1] > 127:  # A negative ID, which would get a plain HTTP 404.
            return UNKNOWN_SCHEMA
        try:
            return create_reader(frame, topic, self._client) or _INVALID_SCHEMA
        except ImportError:
            raise ServiceError(
                "a message's format needs: pip install 'fraud-triage[avro,protobuf]'"
            ) from None
        except Exception as error:
            status = getattr(error, "http_status_code", None)
            if getattr(error, "error_code", None) in _NOT_FOUND_CODES:
                return UNKNOWN_SCHEMA
            if status == 404 and frame[0] == 1:  # Older registries do not support GUIDs.
                self.check()
                return UNKNOWN_SCHEMA
            raise self._build_error(status, error) from None

    def _build_error(self, status: int | None, error: Exception) -> RegistryUnavailableError:
        is_denied = status in (401, 403)
        cause = f"HTTP {status}" if status else redact_secrets(str(error), self._settings)[:200]
        setting = "schema.registry.basic.auth.user.info" if is_denied else "--schema-registry"
        unavailable = RegistryUnavailableError(
            f"cannot use the Schema Registry at {self.address}: {cause}; check {setting}"
        )
        unavailable.refused = status == 401
        return unavailable

    def _create_client(self) -> Any:
        if not re.fullmatch(r"(\s*https?://[^,]+,?)+", self._settings.get("url", "")):
            raise InputError("--schema-registry must be a URL, such as https://registry:8081")
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            numeric_settings = {
                key: int(value)
                for key, value in self._settings.items()
                if _is_numeric_setting(key, value)
            }
            return SchemaRegistryClient(
                {"timeout": 4, "max.retries": 0, **self._settings, **numeric_settings}
            )
        except ImportError:
            raise InputError(
                "a Schema Registry needs: pip install 'fraud-triage[avro]', "
                "[protobuf] or [json-schema]"
            ) from None
        except (ValueError, TypeError, OSError) as error:
            cause = redact_secrets(re.sub(r"//\S*@", "//", str(error)), self._settings)
            raise InputError(f"the schema.registry.* settings: {cause}") from None


def _is_numeric_setting(key: str, value: str) -> bool:
    return key.endswith(("timeout", "retries", "capacity", ".ms", ".sec")) and value.isdecimal()
