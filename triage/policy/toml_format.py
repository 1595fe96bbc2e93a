"""Converts between a policy's tables and TOML text."""

import json
import re
import tomllib
from typing import Any

from triage.errors import InputError

MAX_KEY_DEPTH = 16
"""tomllib needs memory quadratic in the number of parts of a dotted key."""

_NESTED_SECTIONS = ("segments", "models")
# Closing quotes are optional, so that invalid text is scanned in linear time too.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?+|'[^'\n]*+'?+)"""
_DEEP_KEY = rf"{_KEY_PART}(?:[ \t]*+\.[ \t]*+{_KEY_PART}){{{MAX_KEY_DEPTH}}}"
_MULTILINE_STRING = r"""(?s:"{3}(?:[^"\\]|\\.|"(?!""))*+"{0,5}|'{3}(?:[^']|'(?!''))*+'{0,5})"""
_TEXT_BEFORE_DEEP_KEY = re.compile(
    rf"""(?:[^\w"'#-]++|#.*|{_MULTILINE_STRING}|(?!{_DEEP_KEY}){_KEY_PART})*+"""
)


def parse_toml(text: str) -> dict[str, Any]:
    if (match := _TEXT_BEFORE_DEEP_KEY.match(text)) and match.end() < len(text):
        line_number = text.count("\n", 0, match.end()) + 1
        raise InputError(
            f"line {line_number} has a dotted key of over {MAX_KEY_DEPTH} parts; "
            "quote a name that contains dots"
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None


def render_toml(tables: dict[str, Any]) -> str:
    top = [_render_pair(key, value) for key, value in tables.items() if not isinstance(value, dict)]
    sections = [
        _render_section(key, value) for key, value in tables.items() if isinstance(value, dict)
    ]
    return "\n\n".join(["\n".join(top), *sections])


def _render_section(name: str, table: dict[str, Any]) -> str:
    pairs = [
        _render_pair(key, value) for key, value in table.items() if key not in _NESTED_SECTIONS
    ]
    subsections = [
        _render_section(f"{name}.{group}.{render_key(key)}", value)
        for group in _NESTED_SECTIONS
        for key, value in table.get(group, {}).items()
    ]
    return "\n\n".join(["\n".join([f"[{name}]", *pairs]), *subsections])


def _render_pair(key: str, value: object) -> str:
    return f"{render_key(key)} = {render_value(value)}"


def render_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else render_value(key)


def render_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_render_pair(*item) for item in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(render_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")  # TOML escapes DEL too.
