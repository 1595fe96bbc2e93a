"""Decodes the messages of NAME.verdicts. Only a bad `id` or `verdict` makes one unreadable."""

import json

from triage.transactions import fields
from worker.cases.state_machine import CancelRequest, Judgement, RepeatRequest, VerdictEvent
from worker.config.tokens import MAX_ACTOR_LENGTH
from worker.messages import CANCELLED, MAX_NOTE_LENGTH


def decode_verdict(value: bytes) -> tuple[str, VerdictEvent] | None:
    """Return the transaction ID and the event in `value`, or None if it is unreadable."""
    try:
        body = _decode_json(value.decode("utf-8-sig", errors="surrogateescape"))
    except ValueError, RecursionError:
        return None
    if not isinstance(body, dict):
        return None
    (transaction_id,), invalid_rows = fields.parse_ids([body.get("id")])
    if invalid_rows:
        return None
    verdict = body.get("verdict")
    if verdict is None:
        return (transaction_id, RepeatRequest()) if body.get("repeat") is True else None
    reviewer = _convert_to_text(body.get("reviewer"), MAX_ACTOR_LENGTH)
    note = _convert_to_text(body.get("note"), MAX_NOTE_LENGTH)
    match verdict.strip().lower() if isinstance(verdict, str) else None:
        case "fraud":
            return transaction_id, Judgement("fraud", reviewer, note)
        case "genuine":
            return transaction_id, Judgement("genuine", reviewer, note)
        case other if other == CANCELLED:
            return transaction_id, CancelRequest(reviewer, note)
        case _:
            return None


def _parse_integer(digits: str) -> int | str:
    """Keep an integer that is longer than any ID as text, because `int` limits its digits."""
    return int(digits) if len(digits) <= fields.MAX_TEXT_LENGTH else digits


# Unlike msgspec, this decoder accepts NaN, unpaired surrogates and raw control characters.
_decode_json = json.JSONDecoder(
    strict=False, parse_int=_parse_integer, parse_constant=lambda _: None
).decode


def _convert_to_text(value: object, max_length: int) -> str | None:
    """Return `value` as valid Unicode of at most `max_length`; a non-string as its JSON text."""
    if value is None:
        return None
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return None
    return text[:max_length].encode(errors="replace").decode()
