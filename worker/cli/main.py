"""Registers the commands, and converts an error to one line and an exit status."""

import sys

import typer

from triage.errors import InputError
from worker.cli.commands import (
    backtest,
    calibrate,
    capacity,
    demo,
    doctor,
    export,
    inspect,
    lists,
    monitor,
    move,
    policy,
    queue,
    redrive,
    run,
    shadow,
    token,
    traffic,
)
from worker.errors import ServiceError

_COMMAND_MODULES = (
    *(backtest, calibrate, capacity, demo, doctor, export, inspect, lists, monitor, move),
    *(policy, queue, redrive, run, shadow, token, traffic),
)


def build_cli() -> typer.Typer:
    app = typer.Typer(
        help="Turns fraud scores into the cheapest actions: approve, decline or review.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in _COMMAND_MODULES:
        app.add_typer(module.app)
    return app


def main() -> None:
    """Run the command line. The exit status is 2 for invalid input and 1 for a service's error."""
    try:
        build_cli()(prog_name="fraud-triage")
    except (InputError, ServiceError) as error:
        _exit_with_error(str(error), 2 if isinstance(error, InputError) else 1)
    except UnicodeEncodeError:
        _exit_with_error("an argument or this terminal is not UTF-8; set LANG=C.UTF-8", 2)


def _exit_with_error(message: str, exit_status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_status)
