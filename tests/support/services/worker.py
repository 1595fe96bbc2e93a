"""Runs the `fraud-triage` executable in subprocesses."""

import http.client
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.services.process import Process, reserve_port

COMMAND = Path(sys.executable).with_name("fraud-triage")


def build_environment(extra=None):
    """Return the environment for a subprocess, with `extra` added.

    FRAUD_TRIAGE_* variables are dropped, because they could point at a real deployment. So is
    PYTHONDONTWRITEBYTECODE, under which each subprocess would compile the source again.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FRAUD_TRIAGE_", "PYTHONDONTWRITEBYTECODE"))
    }
    return inherited | (extra or {})


def run_command(*args, env=None, input=None, timeout=120):
    """Run `fraud-triage` with `args`, and return the `CompletedProcess`."""
    return subprocess.run(
        [COMMAND, *map(str, args)],
        env=build_environment(env),
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Samples(list):
    """Prometheus samples, each with a `name`, `labels` and a `value`."""

    def get_value(self, name, /, **labels):
        """Return the sum of the samples of `name` that have `labels`. Fail if there is none."""
        values = [
            sample.value
            for sample in self
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert values, f"no sample {name} with {labels}"
        return sum(values)


class Worker(Process):
    """`fraud-triage run`. `kafka` is HOST:PORT and `redis` a URL; `args` follow the flags.

    `launcher` is a command that replaces `fraud-triage`.
    """

    def __init__(self, *args, policy, kafka, redis, name, input_topic, env=None, launcher=None):
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        flags = {
            "--policy": Path(policy).resolve(),
            "--kafka": kafka,
            "--redis": redis,
            "--name": name,
            "--input-topic": input_topic,
            "--listen": f"127.0.0.1:{self.port}",
        }
        arguments = ["run", *(part for flag in flags.items() for part in flag), *args]
        super().__init__([*(launcher or [COMMAND]), *arguments], build_environment(env))

    def is_ready(self):
        try:
            return self.call("GET", "/readyz").status == 200
        except OSError, http.client.HTTPException:
            return False

    def call(self, method, path, body=None, *, token=None, headers=None, timeout=60):
        """Send an HTTP request. A `body` of bytes is sent unchanged, any other as JSON."""
        default_headers = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)
            default_headers["Content-Type"] = "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        try:
            connection.request(method, path, body, default_headers | (headers or {}))
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def scrape_metrics(self):
        response = self.call("GET", "/metrics")
        assert response.status == 200, response.text
        families = text_string_to_metric_families(response.text)
        return Samples(sample for family in families for sample in family.samples)
