"""Decodes the messages of NAME.decisions and NAME.labels into rows."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Message

from triage.decisions.actions import ActionName
from triage.export.file import COLUMNS
from triage.export.label_join import SEQUENCE_COLUMN
from triage.history import cell_parsers
from triage.transactions import fields


class _ExportedDecision(msgspec.Struct, gc=False):
    """The exported fields of a decision, under the export's column names."""

    id: Annotated[str, msgspec.Meta(min_length=1)]
    action: ActionName
    reason: Annotated[str, msgspec.Meta(min_length=1)]
    probability: Annotated[float, msgspec.Meta(ge=0, le=1)]
    cost_fp: float
    cost_fn: float
    policy_version: str
    timestamp: Annotated[int, msgspec.Meta(ge=0, lt=253_402_300_800_000)] = msgspec.field(
        name="timestamp_ms"
    )
    score: float | None = None
    amount: float | None = None
    segment: str | None = None
    model_version: str | None = None
    holdout_chance: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    own_prices: bool = False
    repeat: bool = False


class _LabelMessage(msgspec.Struct, gc=False):
    id: Any
    label: bool | int | float | str
    timestamp: Any = None


_decode_decision = msgspec.json.Decoder(_ExportedDecision).decode
_decode_label = msgspec.json.Decoder(_LabelMessage).decode


@dataclass
class UnreadableMessages:
    count: int = 0
    first_position: str = ""

    def add(self, message: Message) -> None:
        self.count += 1
        self.first_position = (
            self.first_position or f"partition {message.partition()}, offset {message.offset()}"
        )


def decode_decision_rows(messages: list[Message], unreadable: UnreadableMessages) -> pl.DataFrame:
    """Decode `messages`. Keep only prices that a transaction supplied, not the policy's."""
    messages, decisions = _decode_messages(messages, _decode_decision, unreadable)
    rows = _get_positions(messages).with_columns(
        pl.Series(name, list(map(attrgetter(name), decisions)), COLUMNS.get(name, pl.Boolean))
        for name in _ExportedDecision.__struct_fields__
    )
    return (
        rows.filter(~pl.col("repeat"))
        .with_columns(loss_if_fraud="cost_fn")
        .with_columns(pl.when("own_prices").then(name) for name in ("cost_fp", "cost_fn"))
    )


def decode_label_rows(
    messages: list[Message], unreadable: UnreadableMessages, wall_ms: int
) -> pl.DataFrame:
    """Decode `messages`. `dated` is true if `label_time` is the label's, not the Kafka record's."""
    messages, labels = _decode_messages(
        messages, lambda value: _decode_label(value.removeprefix(b"\xef\xbb\xbf")), unreadable
    )
    ids, invalid_id_rows = fields.parse_ids([label.id for label in labels])
    label_texts = pl.Series([ascii(label.label).strip("' ") for label in labels], dtype=pl.String)
    values = cell_parsers.parse_labels(label_texts).cast(pl.Int8)
    times = fields.parse_times_ms([label.timestamp for label in labels], len(labels), "UTC")
    is_invalid = values.is_null().to_numpy() | (np.isnan(times.values) & ~times.absent)
    is_invalid[invalid_id_rows] = True
    for row in np.flatnonzero(is_invalid):
        unreadable.add(messages[row])
    dated = times.values <= wall_ms  # A label dated in the future could never be superseded.
    positions = _get_positions(messages)
    return positions.with_columns(
        id=pl.Series(ids, dtype=pl.String),
        label=values,
        label_time=np.where(dated, times.values, positions["record_ms"]).astype(np.int64),
        dated=dated,
    ).filter(~is_invalid)


def _decode_messages[T](
    messages: list[Message], decode: Callable[[Any], T], unreadable: UnreadableMessages
) -> tuple[list[Message], list[T]]:
    """Return the decodable messages and their values. Count the others, except tombstones."""
    try:
        return messages, list(map(decode, map(Message.value, messages)))
    except ValueError, TypeError, AttributeError, RecursionError:
        decoded_messages = []
        values = []
    for message in messages:
        try:
            if (value := message.value()) is not None:
                values.append(decode(value))
                decoded_messages.append(message)
        except ValueError, RecursionError:
            unreadable.add(message)
    return decoded_messages, values


def _get_positions(messages: list[Message]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "partition": list(map(Message.partition, messages)),
            "offset": list(map(Message.offset, messages)),
            "record_ms": [max(time_ms, 0) for _, time_ms in map(Message.timestamp, messages)],
        },
        SEQUENCE_COLUMN,
    )
