"""Formats a policy as TOML, with prices and curves inline, and the diff of two policies."""

from collections.abc import Iterator
from typing import Any

from triage.policy.loading import convert_policy_to_tables
from triage.policy.schema import Policy
from triage.policy.toml_format import render_key, render_toml, render_value


def render_policy(policy: Policy) -> str:
    return render_toml(convert_policy_to_tables(policy))


def diff_policies(before: Policy, after: Policy) -> list[str]:
    """Return a "- key = value" line for each setting removed and a "+" line for each one added.

    A changed setting has both. Keys are dotted paths, and a setting at its default has no line.
    """
    old_values, new_values = (
        dict(_flatten_table(convert_policy_to_tables(p))) for p in (before, after)
    )
    return [
        f"{sign} {key} = {values[key]}"
        for key in sorted(old_values | new_values)
        if old_values.get(key) != new_values.get(key)
        for sign, values in (("-", old_values), ("+", new_values))
        if key in values
    ]


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten_table(value, f"{prefix}{render_key(key)}.")
        else:
            yield prefix + render_key(key), render_value(value)
