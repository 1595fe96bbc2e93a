"""Encodes cases as records of NAME.reviews, and decodes its messages."""

import logging

import msgspec
from confluent_kafka import Message

from worker.formats import reject_newer_format
from worker.kafka.producer import Records
from worker.kafka.topics import ORDERED_PARTITION
from worker.messages import CASE_FORMAT, Case, encode

log = logging.getLogger(__name__)

_CASE_DECODER = msgspec.json.Decoder(Case)


def build_case_records(topic: str, cases: list[Case]) -> Records:
    return Records(
        topic, [case.id for case in cases], list(map(encode, cases)), partition=ORDERED_PARTITION
    )


def decode_case(message: Message) -> Case | None:
    """Return the case in `message`, or None if it is invalid. Raise if its format is newer."""
    value = message.value() or b""
    try:
        if (case := _CASE_DECODER.decode(value)).format == CASE_FORMAT:
            return case
    except ValueError, RecursionError:
        pass
    reject_newer_format(value, CASE_FORMAT, message.topic())
    log.warning("%s holds no case at offset %s", message.topic(), message.offset())
    return None
