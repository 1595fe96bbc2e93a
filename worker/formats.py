"""Checks the format version of stored messages. A newer one stops the worker."""

import msgspec

from worker.errors import ServiceError


class _Versioned(msgspec.Struct):
    format: int = 0


def reject_newer_format(value: bytes, max_format: int, topic: str | None) -> None:
    try:
        stored_format = msgspec.json.decode(value, type=_Versioned).format
    except ValueError, RecursionError:
        return
    if stored_format > max_format:
        raise ServiceError(
            f"{topic} holds format {stored_format}, and this release reads {max_format}; "
            "upgrade fraud-triage"
        )
