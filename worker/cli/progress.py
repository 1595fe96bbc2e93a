"""Shows the progress of a long command on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from triage.progress import ProgressCallback

_QUIET_SECONDS = 2.0


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and otherwise prints a line at intervals.

    It shows nothing for the first `_QUIET_SECONDS`.
    """
    due_s = time.monotonic() + _QUIET_SECONDS
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True, force_terminal=sys.stderr.isatty(), soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    )
    task_id = bar.add_task("", total=1)

    def report_progress(step: str, fraction: float) -> None:
        nonlocal due_s
        if time.monotonic() < due_s:
            return None
        if not bar.console.is_interactive:
            due_s = time.monotonic() + _QUIET_SECONDS
            return print(f"{step}: {fraction:.0%}" if fraction else step, file=sys.stderr)
        bar.update(task_id, description=step, completed=fraction)
        if not bar.live.is_started:
            stack.enter_context(bar)

    with ExitStack() as stack:
        yield report_progress
