"""Runs a container's command and environment as a local process, with loopback addresses."""

import re
import subprocess
from pathlib import Path

from tests.support.services import Process, Worker, programs, reserve_port
from tests.support.services.worker import COMMAND, build_environment

ROOT = Path(__file__).resolve().parents[2]


def run_tool(program, *args, **env):
    """Run `program` with `args` and the extra variables `env`, and return its stdout."""
    command = [*programs.require_program(program), *args]
    result = subprocess.run(command, env=build_environment(env), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Container(Process):
    """`substitutions` maps container addresses and paths to their local equivalents."""

    call = Worker.call
    scrape_metrics = Worker.scrape_metrics
    is_worker_ready = Worker.is_ready

    def __init__(self, command, variables, substitutions):
        self.port = reserve_port()
        substitutions = substitutions | {"0.0.0.0:8300": f"127.0.0.1:{self.port}"}

        def substitute_text(text):
            return re.sub(
                "|".join(map(re.escape, substitutions)),
                lambda match: str(substitutions[match[0]]),
                text,
            )

        env = build_environment({name: substitute_text(value) for name, value in variables.items()})
        env["PATH"] = f"{COMMAND.parent}:{env['PATH']}"
        super().__init__(map(substitute_text, command), env)

    def is_ready(self):
        return "run" not in self.command or self.is_worker_ready()

    def run(self):
        """Run the command until it exits with status 0, and return its log."""
        try:
            assert self.start(wait=False).wait(300) == 0, self.read_log()
            return self.read_log()
        finally:
            self.close()
