"""Reads a policy from its TOML file, and stores one with its calibrations inside."""

from pathlib import Path
from typing import Any

import msgspec

from triage.calibration import curves
from triage.errors import InputError
from triage.policy.schema import Policy
from triage.policy.toml_format import parse_toml, render_toml
from triage.policy.validation import convert_to_builtins, read_table

FORMAT = 1
MAX_FILE_BYTES = 32 * 2**20
"""Enough for 50,000 segments that set every price."""
_MAX_RENDERED_BYTES = 28 * 2**20
"""Leaves a margin, so that `policy show` with its header and CRLF line endings can be loaded."""


def load_policy(path: str | Path) -> Policy:
    """Load the policy file at `path`. Raises `InputError`, which names the invalid key."""
    path = Path(path)
    text = _read_text(path)
    try:
        return parse_policy(text, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_policy(text: str, directory: Path = Path()) -> Policy:
    """Parse the TOML `text`. Calibration paths are resolved relative to `directory`."""
    tables = parse_toml(text)
    _inline_calibrations(tables.get("scores"), directory)
    policy = build_policy(tables)
    if "capacity" in tables and policy.capacity.reviews is None and not policy.capacity.shifts:
        raise InputError("[capacity] reviews is missing; add it, or [[capacity.shifts]]")
    if len(render_toml(convert_policy_to_tables(policy)).encode()) > _MAX_RENDERED_BYTES:
        raise InputError(
            f"as `policy show` prints it, with its calibrations, it is over "
            f"{_MAX_RENDERED_BYTES:,} bytes; remove segments or models"
        )
    return policy


def convert_policy_to_tables(policy: Policy) -> dict[str, Any]:
    """Return `policy` as self-contained built-in values; the inverse of `build_policy`."""
    return {"format": FORMAT, **convert_to_builtins(policy)}


def build_policy(tables: dict[str, Any]) -> Policy:
    if tables.get("format", FORMAT) != FORMAT:
        raise InputError(f"format is {tables['format']!r}; this release reads {FORMAT}: upgrade it")
    keys = {key: value for key, value in tables.items() if key != "format"}
    return read_table({"scores": {}, **keys}, Policy)


def _inline_calibrations(scores: object, directory: Path) -> None:
    if not isinstance(scores, dict):
        return
    if isinstance(name := scores.get("calibration"), str) and "\0" not in name:
        try:
            scores["calibration"] = _read_calibration(directory / name)
        except InputError as error:
            raise InputError(f"[scores] calibration: {error}") from None
    if isinstance(models := scores.get("models"), dict):
        for model in models.values():
            _inline_calibrations(model, directory)


def _read_calibration(path: Path) -> dict[str, Any]:
    try:
        values = msgspec.json.decode(_read_text(path), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a file written by `calibrate`: {error}") from None
    if values.get("format") != curves.FORMAT:
        raise InputError(
            f"{path} has format {values.get('format')!r:.20}, and this release reads "
            f"{curves.FORMAT}; upgrade fraud-triage, or run `calibrate` again"
        )
    return values


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes; is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
