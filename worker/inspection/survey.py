"""Collects the fields of sampled messages or rows, and infers which are a transaction's.

Any value may be a card number, so only the score's range and currency codes are ever shown.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Message

from triage.arrays import FloatArray
from triage.history.columns import TOTALS_ROW_PATTERN
from triage.policy.schema import KAFKA_KEY
from triage.transactions import fields
from triage.transactions.batch import Rejection
from worker.kafka import MAX_MESSAGE_BYTES
from worker.kafka.serde.decoder import NO_REGISTRY, NOT_JSON, decode_key, unwrap_message
from worker.kafka.serde.registry import SchemaRegistry

_MAX_DEPTH = 8
_MAX_FIELD_COUNT = 500
_SAFE_NAME = re.compile(r"(?!(.*\d){6})[^\W\d][\w .()%/$-]{0,80}|[@$]\w{1,30}")
"""A key with many digits is likely a value, as in a map from card numbers."""
_METADATA_PATH = re.compile(r"(payload\.)?(schema|before|source)\.")  # Debezium's
_OTHER_ENTITY = re.compile(
    r"card|customer|user|merchant|account|device|session|model|trace|shop|credit|fee|tax|expir"
)
_EVENT_ID = re.compile(r"(^|_)(event|webhook|notification|message|delivery|request)_(id|uuid)$")
_EVENT_TYPE_KEYS = {
    "specversion",
    "type",
    "event",
    "event_type",
    "event_name",
    "event_code",
    "topic",
}
_EVENT_BODY_KEYS = {"data", "resource", "payload", "content", "object"}
_PATTERNS_BY_FIELD = {  # In order of preference. Each is matched against the end of a path.
    "id": ("(transaction|txn?|trans|payment|charge|order)_?(id|ref|reference|num)", "id", "uuid"),
    "score": ("(fraud|risk)_(score|prob\\w*)", "score", "prob\\w*|p_fraud", "risk|prediction"),
    "amount": ("amount|amt", "amount_\\w+|cents", "total|total_\\w+", "price|value|sum"),
    "currency": ("currency|ccy", "currency_code"),
    "timestamp": ("timestamp", "(created|occurred)(_at)?", "(date)?_?time|ts|ts_ms|date|at"),
    "model_version": ("model_version", "model"),
    "segment": ("segment",),
    "label": ("label", "is_?fraud|chargeback"),
}


@dataclass
class Survey:
    """`values` has each path's values that are not null."""

    row_count: int = 0
    values: dict[str, list[Any]] = field(default_factory=dict)
    unreadable_counts: Counter[str] = field(default_factory=Counter)
    keys: list[str] = field(default_factory=list)

    def add_record(self, record: dict[str, Any]) -> None:
        self.row_count += 1
        self._add_fields(record, "", _MAX_DEPTH)

    def _add_fields(self, record: dict[str, Any], prefix: str, remaining_depth: int) -> None:
        for key, value in record.items():
            if not _SAFE_NAME.fullmatch(key) or not all(key.split(".")):
                continue
            path = prefix + key
            if isinstance(value, dict):
                if remaining_depth:
                    self._add_fields(value, f"{path}.", remaining_depth - 1)
            elif path in self.values or len(self.values) < _MAX_FIELD_COUNT:
                self.values.setdefault(path, []).extend([] if value in (None, "") else [value])

    def get_numbers(self, path: str) -> FloatArray:
        values = [_normalize_decimal_separator(value) for value in self.values[path]]
        numbers = fields.parse_numbers(values, len(values)).values
        return numbers[np.isfinite(numbers)]

    def infer_type(self, path: str) -> str:
        values = self.values[path]
        if not values:
            return "always empty"
        if len(numbers := self.get_numbers(path)) > len(values) / 2:
            return "whole number" if (numbers % 1 == 0).all() else "number"
        if np.isfinite(fields.parse_times_ms(values, len(values), "UTC").values).mean() > 0.5:
            return "time"
        return {bool: "true or false", list: "list"}.get(type(values[0]), "text")

    def infer_field_paths(self) -> dict[str, str]:
        """Return the best matching path for each transaction field. An exact name ranks first."""
        field_paths: dict[str, str] = {}
        for name, patterns in _PATTERNS_BY_FIELD.items():
            candidates = [
                (
                    self._compute_penalty(name, path),
                    _convert_to_snake_case(path) != name,
                    rank,
                    path.count("."),
                    len(path),
                    path,
                )
                for path in self.values.keys() - field_paths.values()
                for rank, pattern in enumerate(patterns)
                if re.search(rf"(^|_)({pattern})$", _convert_to_snake_case(path))
                and self._is_candidate(name, path)
            ]
            if candidates:
                field_paths[name] = min(candidates)[-1]
        if payment_id_path := self._find_enveloped_id(field_paths.get("amount", "")):
            field_paths["id"] = payment_id_path
        if "id" not in field_paths and len(set(self.keys)) > 0.9 * self.row_count:
            field_paths["id"] = KAFKA_KEY
        return field_paths

    def is_event_id(self, path: str) -> bool:
        """Return whether `path` identifies an event about a payment, rather than the payment."""
        if path.lower() in ("id", "uuid"):
            return self._is_event_envelope()
        return bool(_EVENT_ID.search(_convert_to_snake_case(path)))

    def _is_event_envelope(self) -> bool:
        """Return whether the records have an event type and a nested body, as webhooks do."""
        root_keys = {_convert_to_snake_case(path) for path in self.values if "." not in path}
        object_keys = {path.split(".")[0].lower() for path in self.values if "." in path}
        type_keys = root_keys & _EVENT_TYPE_KEYS
        # A payment can have a `type` or an `event_type` of its own, beside its amount.
        has_body = object_keys & _EVENT_BODY_KEYS or (object_keys and type_keys - {"type"})
        return bool(type_keys and has_body) and "amount" not in object_keys | root_keys

    def _find_enveloped_id(self, amount_path: str) -> str | None:
        """In an event envelope, return the `id` of the innermost object around `amount_path`."""
        keys = amount_path.split(".") if self._is_event_envelope() else []
        paths = (".".join([*keys[:depth], "id"]) for depth in range(len(keys) - 1, 0, -1))
        return next(
            (path for path in paths if path in self.values and self._is_candidate("id", path)), None
        )

    def _is_candidate(self, name: str, path: str) -> bool:
        value_type = self.infer_type(path)
        if _METADATA_PATH.match(path) or value_type in ("always empty", "list"):
            return False
        if name == "id":  # A customer's ID would make all their later transactions repeats.
            return not _OTHER_ENTITY.search(_convert_to_snake_case(path))
        if name == "timestamp":
            is_number = value_type.endswith("number")
            return value_type == "time" or (is_number and float(self.get_numbers(path).max()) > 1e9)
        return value_type.endswith("number") or name not in ("score", "amount")

    def _compute_penalty(self, name: str, path: str) -> int:
        in_envelope = "specversion" in self.values and "." not in path  # CloudEvents' own fields
        in_envelope |= name == "id" and self.is_event_id(path)
        return in_envelope + bool(name != "model_version" and _OTHER_ENTITY.search(path))


def survey_rows(rows: Iterable[dict[str, Any]]) -> Survey:
    survey = Survey()
    for row in rows:
        # A totals row would inflate the inferred scale.
        if not TOTALS_ROW_PATTERN.fullmatch(str(next(iter(row.values()), ""))):
            survey.add_record(row)
    return survey


def survey_messages(messages: list[Message], registry: SchemaRegistry | None) -> Survey:
    survey = Survey()
    for message in messages:
        payload = unwrap_message(
            message, registry.read if registry else lambda *_: NO_REGISTRY, MAX_MESSAGE_BYTES
        )
        if isinstance(payload, bytes):
            try:
                payload = msgspec.json.decode(payload, type=dict)
            except ValueError, RecursionError:
                payload = NOT_JSON
        if isinstance(payload, dict):
            survey.add_record(payload)
            survey.keys += filter(None, [decode_key(message.key())])
        elif payload is not None:
            survey.unreadable_counts[
                (payload if isinstance(payload, Rejection) else NOT_JSON).detail
            ] += 1
    return survey


def _convert_to_snake_case(path: str) -> str:
    """Convert a `path` such as payment.totalAmount to payment_total_amount."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", path).lower().strip("_")


def _normalize_decimal_separator(value: Any) -> Any:
    """Replace a decimal comma in `value`. This is exact enough to estimate a range."""
    return value.replace(",", ".") if isinstance(value, str) and "." not in value else value
