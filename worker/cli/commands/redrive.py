"""`fraud-triage redrive`"""

from typing import Annotated

import typer

from triage.errors import InputError
from worker.cli import options
from worker.cli.kafka import build_kafka_connection
from worker.cli.printing import format_cell, print_json, print_table
from worker.errors import ServiceError
lazy from worker.cases.id_conflicts import ID_CONFLICT
lazy from worker.kafka.serde.decoder import DEAD_LETTER_REASONS
lazy from worker.kafka.topics import Topics
lazy from worker.redrive.dead_letters import (
    DeadLetterCounts,
    count_dead_letters,
    redrive_dead_letters,
)

app = typer.Typer()

_CONFLICT_ADVICE = (
    "An id_conflict is sent only with --reason id_conflict, because its id already has a decision; "
    "have the producer send it with a new id."
)


@app.command()
def redrive(
    kafka: options.Kafka,
    name: options.Name = options.DEFAULT_NAME,
    send: Annotated[bool, typer.Option("--send", help="Send them back to the worker.")] = False,
    reason: Annotated[
        list[str] | None,
        typer.Option(metavar="REASON", help="Only those with this reason. Can be repeated."),
    ] = None,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    json: options.Json = False,
) -> None:
    """List dead letters by reason, or after a fix have each one decided, once."""
    reasons = reason or []
    known_reasons = (*DEAD_LETTER_REASONS, ID_CONFLICT.reason)
    if unknown := [text for text in reasons if text not in known_reasons]:
        raise InputError(f"--reason is {unknown[0]!r}; it is one of {', '.join(known_reasons)}")
    connection = build_kafka_connection(kafka, kafka_option, kafka_config)
    topics = Topics(name)
    if not send:
        return _print_counts(count_dead_letters(connection, topics), reasons, json)
    result = redrive_dead_letters(connection, topics, reasons)
    if json:
        skipped = (
            {"skipped": result.skipped_conflict_count} if result.skipped_conflict_count else {}
        )
        print_json({"sent": result.sent_count, "left": dict(result.unsent_counts)} | skipped)
    else:
        print(f"Sent {result.sent_count:,} to {topics.retries}.")
        if result.skipped_conflict_count:
            print(f"Skipped {result.skipped_conflict_count:,}. {_CONFLICT_ADVICE}")
    if result.unsent_counts:
        causes = (
            f"{count:,} not sent: {format_cell(cause)}"
            for cause, count in result.unsent_counts.items()
        )
        raise ServiceError(". ".join(causes))


def _print_counts(counts: DeadLetterCounts, reasons: list[str], json: bool) -> None:
    header = ("reason", "waiting", "redriven", "detail")
    rows = [
        (reason, counts.waiting[reason, detail], counts.redriven[reason, detail], detail)
        for (reason, detail), _ in (counts.waiting + counts.redriven).most_common()
        if not reasons or reason in reasons
    ]
    if json:
        return print_json([dict(zip(header, row)) for row in rows])
    print_table([header, *rows] if rows else [["No transaction is among the dead letters."]])
    if counts.non_transaction_count:
        print(f"Others, such as verdicts, are never sent again: {counts.non_transaction_count:,}.")
    waiting_reasons = {reason for reason, waiting_count, *_ in rows if waiting_count}
    if ID_CONFLICT.reason in waiting_reasons:
        print(_CONFLICT_ADVICE)
    if waiting_reasons - {ID_CONFLICT.reason}:
        print("Fix the cause, then run this again with --send.")
