"""Restores the values that Protobuf omits from a message because they equal the field's default."""

from dataclasses import dataclass
from typing import Any

lazy from google.protobuf import json_format, message_factory

from triage.policy.schema import Policy


@dataclass(frozen=True, slots=True)
class DefaultPaths:
    """The paths at which an omitted field has its default value.

    A numeric default of 0 applies only at `zero_paths`. Elsewhere the field is absent, so a
    producer that sets no score, price or time is not read as sending 0, or 1970.
    """

    paths: frozenset[str] = frozenset()
    zero_paths: frozenset[str] = frozenset()

    @classmethod
    def from_policy(cls, policy: Policy) -> DefaultPaths:
        config = policy.input
        zero_paths = {config.amount, config.score} if config.zero_is_score else {config.amount}
        # A default id would be shared by unrelated transactions.
        return cls(frozenset(policy.paths.values()) - {config.id}, frozenset(zero_paths))


def get_default(field: Any, path: str, default_paths: DefaultPaths) -> object:
    """Return the value of `field` at `path` when it is omitted, or None if it is then absent."""
    if path not in default_paths.paths:
        return None
    if field.containing_oneof or (field.has_presence and not field.has_default_value):
        return None
    if field.enum_type:
        name = field.enum_type.values_by_number[field.default_value].name
        return None if name.upper().endswith("UNSPECIFIED") else name
    if type(field.default_value) in (int, float) and field.default_value == 0:
        return 0 if path in default_paths.zero_paths else None
    if not field.has_default_value:
        return None
    # Convert the default exactly as a transmitted value is converted.
    message = message_factory.GetMessageClass(field.containing_type)()
    setattr(message, field.name, field.default_value)
    return json_format.MessageToDict(message, preserving_proto_field_name=True).get(field.name)
