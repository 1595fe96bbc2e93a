"""Reads secrets from the environment or from files, and redacts them from messages."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triage.errors import InputError

MAX_FILE_BYTES = 2**20
_SECRET_KEY_PATTERN = re.compile(
    r"password|passphrase|secret|token$|key\.pem|user\.info|oauthbearer\.config"
)


def read_secret(name: str) -> str | None:
    path = os.environ.get(f"{name}_FILE")
    if path and os.environ.get(name):
        raise InputError(f"{name} and {name}_FILE are both set; keep one")
    if path:
        return read_settings_file(Path(path), f"{name}_FILE").rstrip("\r\n")
    return os.environ.get(name) or None


def read_settings_file(path: Path, source: str) -> str:
    """Return the text of `path`. Errors name only `source`, in case `path` is a secret."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"the file in {source} is over 1 MiB; is it the right file?")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the file in {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"the file in {source} is not UTF-8 text; save it as UTF-8") from None


def redact_secrets(text: str, settings: Mapping[str, Any]) -> str:
    """Return `text` on one line, without the secrets in `settings`, which a server may echo."""
    for key, value in settings.items():
        if value and isinstance(value, str) and _SECRET_KEY_PATTERN.search(key):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
    return " ".join(text.split())
