"""`fraud-triage list`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from triage.errors import InputError
from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.list_file import read_list_file
from worker.cli.printing import format_timestamp, print_json, print_table
lazy from triage.safeguards.lists import HashArray
lazy from worker.config.end_time import parse_until_ms
lazy from worker.config.list_values import find_suspect_value
lazy from worker.config.lists import add_values, get_lists, hash_values, remove_values

app = typer.Typer(
    name="list", help="Always allow or block a customer, card or merchant.", no_args_is_help=True
)

ListKind = Annotated[Literal["allow", "block"], typer.Argument(metavar="allow|block")]
Field = Annotated[str, typer.Argument(help="One of the policy's [lists] fields.")]
Values = Annotated[list[str] | None, typer.Argument(metavar="VALUE")]
File = Annotated[
    Path | None,
    typer.Option("--file", metavar="FILE", help="One value a line, or a CSV; - is stdin."),
]
LiteralFlag = Annotated[
    bool, typer.Option("--literal", help="Accept values that look mistyped, such as a, b.")
]


@app.command()
@inject_deployment(with_lists=True)
def add(
    deployment: DeploymentClient,
    kind: ListKind,
    field: Field,
    values: Values = None,
    file: File = None,
    literal: LiteralFlag = False,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Its end: 30d or 2031-12-24.")
    ] = None,
    reason: options.Reason = None,
    who: options.Who = "",
) -> None:
    """Add values to a list, or change their end time, on every worker within a second."""
    hashes = _hash_arguments(deployment, field, values, file, literal)
    end_ms = parse_until_ms(deployment.config_map, until, deployment.clock.get_wall_ms())
    counts = add_values(deployment.config_map, kind, field, hashes, end_ms, who, reason)
    if counts.added or not (counts.extended or counts.shortened):
        print(f"Put {counts.added:,} on the {kind} list.")
    end = f"until {format_timestamp(end_ms)}" if end_ms else "with no end"
    for verb, count in (("Extended", counts.extended), ("Shortened", counts.shortened)):
        if count:
            print(f"{verb} {count:,}: now on the {kind} list {end}.")
    if skipped_count := len(hashes) - counts.added - counts.extended - counts.shortened:
        print(f"Skipped {skipped_count:,}: on it already, or given twice.")


@app.command()
@inject_deployment(with_lists=True)
def remove(
    deployment: DeploymentClient,
    kind: ListKind,
    field: Field,
    values: Values = None,
    file: File = None,
    literal: LiteralFlag = False,
    reason: options.Reason = None,
    who: options.Who = "",
) -> None:
    """Remove values from a list."""
    hashes = _hash_arguments(deployment, field, values, file, literal)
    if not (count := remove_values(deployment.config_map, kind, field, hashes, who, reason)):
        raise InputError(f"none of these values is on the {kind} list")
    print(f"Took {count:,} off the {kind} list.")
    if skipped_count := len(hashes) - count:
        print(f"Skipped {skipped_count:,}: not on it, or given twice.")


@app.command()
@inject_deployment(with_lists=True)
def check(
    deployment: DeploymentClient, field: Field, value: str, json: options.Json = False
) -> None:
    """Whether a value is listed, by whom and why."""
    hashes = _hash_arguments(deployment, field, [value], None, literal=True)
    status = get_lists(deployment.config_map).look_up(hashes, deployment.clock.get_wall_ms())
    if json:
        return print_json(status)
    print(f"It is on the {status.listed} list." if status.listed else "It is on no list.")
    if status.until_ms:
        print(f"That ends at {format_timestamp(status.until_ms)}.")
    print_table(
        (
            format_timestamp(change.at_ms),
            change.who,
            f"{'added to' if change.added else 'removed from'} {change.kind}",
            change.until_ms and f"until {format_timestamp(change.until_ms)}",
            change.reason,
        )
        for change in status.changes
    )


@app.command()
@inject_deployment(with_lists=True)
def show(deployment: DeploymentClient, json: options.Json = False) -> None:
    """How many values each list holds. `policy history` has the changes."""
    lists = get_lists(deployment.config_map)
    wall_ms = deployment.clock.get_wall_ms()
    sizes = lists.count_values(wall_ms)
    if json:
        return print_json(sizes)
    print_table((kind, f"{size:,}") for kind, size in sizes.items())
    if inactive_count := lists.count_inactive_values(wall_ms):
        print(f"{inactive_count:,} more have no effect: the policy's [lists] lacks their field.")


def _hash_arguments(
    deployment: DeploymentClient,
    field: str,
    values: list[str] | None,
    file: Path | None,
    literal: bool,
) -> HashArray:
    if not literal and (suspect := find_suspect_value(values or ())):
        raise InputError(
            f"value {suspect.number:,} {suspect.problem}. To take it as it is, pass --literal"
        )
    all_values = [*(values or ()), *(read_list_file(file, field, literal) if file else ())]
    return hash_values(deployment.config_map, field, all_values)
