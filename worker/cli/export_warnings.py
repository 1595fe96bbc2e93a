"""Warnings about an export's missing data: deleted or unreadable messages, and file damage."""

from collections.abc import Iterable

from worker.cli.printing import format_cell, format_timestamp, warn
from worker.export.checkpoint import Gap
from worker.export.collection import CollectedExport


def warn_of_losses(collected: CollectedExport) -> None:
    warn_of_gaps(collected.checkpoint.gaps)
    for damage in collected.damage:
        warn(
            f"the earlier export is not as it was written: {damage}. If that was not meant, put "
            "back a copy from before the change, and export again."
        )
    for topic, unreadable in collected.unreadable.items():
        if unreadable.count:
            label_format = 'a label is {"id": "tx-1", "label": 1}, with an optional timestamp'
            hint = label_format if topic.endswith(".labels") else "no worker wrote them"
            warn(
                f"{topic} has {unreadable.count:,} unreadable messages, the first at "
                f"{unreadable.first_position}; {hint}"
            )


def warn_of_gaps(gaps: Iterable[Gap]) -> None:
    for gap in gaps:
        count = "messages" if gap.messages is None else f"up to {gap.messages:,} messages"
        effect = (
            "Approvals that were charged back then look genuine; send those labels again."
            if gap.topic.endswith(".labels")
            else "Those transactions are missing; export more often than Kafka deletes."
        )
        warn(
            f"a gap in {format_cell(gap.topic)}, from {format_timestamp(gap.from_ms)} "
            f"to {format_timestamp(gap.to_ms)}: Kafka deleted {count} before an export read them. "
            f"{effect}"
        )
