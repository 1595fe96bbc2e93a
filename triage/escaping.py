"""Escapes control characters in users' text, which could drive a terminal or reorder a line."""

import json
import re
import unicodedata
from collections.abc import Callable

_NON_ASCII_OR_CONTROL = re.compile(r"[^ -~]")
_JOINERS = "\u200c\u200d"
"""Part of the spelling of Persian and Indic words, and of emoji."""


def escape_text(text: str, *, keep: str = "", quote: Callable[[str], str] = ascii) -> str:
    """Replace each unprintable character of `text` that is not in `keep` with its escape.

    `quote` returns a character's string literal. Spaces of any width and joiners are unchanged.
    """

    def escape_character(match: re.Match[str]) -> str:
        character = match[0]
        is_safe = character.isprintable() or unicodedata.category(character) == "Zs"
        return character if is_safe or character in keep + _JOINERS else quote(character)[1:-1]

    return text if text.isprintable() else _NON_ASCII_OR_CONTROL.sub(escape_character, text)


def escape_json(encoded: bytes) -> str:
    """Return the JSON text `encoded` with unprintable characters escaped. Its value is the same."""
    return escape_text(encoded.decode(), keep="\n", quote=json.dumps)
