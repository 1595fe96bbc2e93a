"""A child process that cannot outlive the test run."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import wait_until

# Below the ephemeral range, so that no outgoing connection takes a restarting server's port.
# Redis Cluster's bus, at port + 10,000, overlaps neither range.
PORTS = range(11_000, 19_000)
_reservations = deque()


def reserve_port():
    """Return a free loopback TCP port. Binding the same UDP port locks it against other runs."""
    while True:
        address = ("127.0.0.1", random.SystemRandom().choice(PORTS))
        lock_socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock_socket.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            lock_socket.close()
            continue
        _reservations.append(lock_socket)
        if len(_reservations) > 100:
            _reservations.popleft().close()
        return address[1]


class Process:
    """Runs `command` in a temporary directory. Subclasses override `is_ready`."""

    def __init__(self, command=(), env=None):
        self.command = list(command)
        self.env = env
        self.directory = Path(tempfile.mkdtemp(prefix=f"triage-{type(self).__name__.lower()}-"))
        self._log = self.directory / "output.log"
        self._log.touch()
        self._child = self._watchdog = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def is_ready(self):
        return True

    def start(self, wait=True):
        assert not self.running, "already running"
        self.kill()
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [str(part) for part in self.command],
                cwd=self.directory,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # The watchdog's stdin closes when this process exits, even on SIGKILL.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f"read _; kill -s KILL -- -{self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self.wait_ready() if wait else self

    def wait_ready(self, timeout=120):
        self.wait_until(self.is_ready, timeout, description="readiness")
        return self

    def wait_until(self, condition, timeout=120, **options):
        """Wait for `condition`. Fail as soon as the process exits; errors include its log."""

        def check_condition():
            if not self.running:
                raise ChildProcessError(f"The process exited with status {self._child.returncode}.")
            return condition()

        try:
            return wait_until(check_condition, timeout, **options)
        except (AssertionError, ChildProcessError) as error:
            error.add_note(f"{type(self).__name__} log:\n{self.read_log()[-6000:]}")
            raise

    def wait(self, timeout=60):
        """Wait for the process to exit, and return its exit status."""
        try:
            return self._child.wait(timeout)
        finally:
            self.kill()

    def stop(self, timeout=60):
        """Send SIGTERM, and return the exit status."""
        self._child.terminate()
        self.resume()
        return self.wait(timeout)

    def kill(self):
        if self._watchdog is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self._watchdog.kill()
        self._watchdog.communicate()
        self._watchdog = None

    def restart(self, wait=True):
        """Stop the process if it is running, then start it with the same port and data."""
        self.stop()
        return self.start(wait)

    def pause(self):
        self._child.send_signal(signal.SIGSTOP)

    def resume(self):
        self._child.send_signal(signal.SIGCONT)

    def read_log(self):
        """Return stdout and stderr, including those from before a restart."""
        return self._log.read_text(errors="replace")

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
