"""A worker's startup options. What can change while it runs is in `worker.config`."""

import re
from dataclasses import dataclass, field

from triage.errors import InputError
from worker.kafka import MAX_MESSAGE_BYTES
from worker.kafka.connection import KafkaConnection
from worker.kafka.serde.registry import SchemaRegistry
from worker.kafka.start_offsets import ResumePoint
from worker.kafka.topics import Topics


@dataclass(frozen=True)
class Settings:
    kafka: KafkaConnection
    redis_url: str = field(repr=False)
    topics: Topics
    host: str = "127.0.0.1"
    port: int = 8300
    event_clock: bool = False
    start_at_latest: bool = False
    resume_point: ResumePoint | None = None
    worker_id: str | None = None
    policy_file: str = "FILE"
    max_message_bytes: int = MAX_MESSAGE_BYTES

    @property
    def registry(self) -> SchemaRegistry | None:
        return self.kafka.registry


def parse_listen_address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?(.*?)\]?:(\d{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise InputError(f"--listen is {listen!r}; it must be HOST:PORT, such as 127.0.0.1:8300")
    return match[1] or "127.0.0.1", int(match[2])
