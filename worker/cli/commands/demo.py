"""`fraud-triage demo`"""

from pathlib import Path
from typing import Annotated
lazy import logging
lazy from datetime import UTC, datetime

import typer

from worker.cli import options
from worker.cli.progress import show_progress
from worker.errors import ServiceError
lazy from triage.policy.loading import load_policy
lazy from worker.app import probe_port
lazy from worker.demo.policies import build_simulation_policy
lazy from worker.demo.recording import read_recording
lazy from worker.demo.run import DemoPlan, run_demo
lazy from worker.observability.logs import start_logging
lazy from worker.settings import parse_listen_address

app = typer.Typer()


@app.command()
def demo(
    seconds: options.Seconds = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Send a history file, as `backtest` reads it."),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your policy, instead of the demo's.")
    ] = None,
    listen: Annotated[
        str | None,
        options.declare_option(
            "listen", "HOST:PORT", f"[default: {options.DEFAULT_LISTEN}, or a free port]"
        ),
    ] = None,
) -> None:
    """Try it: a worker, its console and simulated transactions, with no other setup."""
    host, port = parse_listen_address(listen or options.DEFAULT_LISTEN)
    user_policy = load_policy(policy) if policy else None
    recording = None
    if replay:
        with show_progress() as progress:
            recording, demo_policy, notes = read_recording(replay, user_policy, progress)
    else:
        demo_policy, notes = build_simulation_policy(user_policy, datetime.now(UTC))
        notes.insert(
            0, "Simulating yesterday and today, and then a burst of transactions in real time."
        )
    for note in notes:
        typer.echo(note, err=True)
    start_logging(logging.ERROR)

    try:
        port = probe_port(host, port)
    except ServiceError:
        if listen:
            raise
        port = probe_port(host, 0)
    run_demo(DemoPlan(demo_policy, recording, seconds, host, port))
