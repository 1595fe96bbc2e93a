"""Debezium's timestamps, which count from the epoch in the database's local time."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from worker.kafka.serde.row_types import KeyPath

LOCAL_EPOCH = datetime.fromisoformat("1970-01-01")  # `[input] timezone` applies to naive times.
UNITS_PER_MS = {
    "io.debezium.time.Timestamp": 1,
    "io.debezium.time.MicroTimestamp": 1000,
    "io.debezium.time.NanoTimestamp": 1_000_000,
}


class _Envelope(msgspec.Struct):
    schema: msgspec.Raw


class _ConnectSchema(msgspec.Struct):
    field: str | None = None
    name: str | None = None
    fields: list[_ConnectSchema] = []


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def convert_time(value: int, units_per_ms: int, epoch: datetime = LOCAL_EPOCH) -> datetime:
    return epoch + timedelta(microseconds=value * 1000 // units_per_ms)


def localize_times(times: list[Any], values: Iterable[bytes], payload_path: KeyPath) -> None:
    """Convert each of `times` to a naive datetime if it is a Debezium timestamp.

    Its type is at `payload_path` in the schema that Kafka Connect embeds in the JSON of `values`.
    """
    for row, (time, value) in enumerate(zip(times, values)):
        if type(time) is int:
            with suppress(ValueError, OverflowError, RecursionError):
                schema_json = bytes(_decode_envelope(value).schema)
                if units_per_ms := _find_units_per_ms(schema_json, payload_path):
                    times[row] = convert_time(time, units_per_ms)


@lru_cache(16)
def _find_units_per_ms(schema_json: bytes, payload_path: KeyPath) -> int | None:
    schema = msgspec.json.decode(schema_json, type=_ConnectSchema)
    for key in payload_path:
        schema = next((child for child in schema.fields if child.field == key), _ConnectSchema())
    return UNITS_PER_MS.get(schema.name or "")
