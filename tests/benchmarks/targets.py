"""The benchmarked systems, and how to install and start them. Their source is in peers/."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from tests.benchmarks.checking import CAPACITY, check_copies, check_decisions
from tests.support.services import programs

PEERS_DIRECTORY = Path(__file__).with_name("peers")


@dataclass(frozen=True)
class BenchmarkTarget:
    name: str
    label: str
    guarantee: str
    prepare_command: Callable[[], list] | None = None  # Installs the peer; returns its argv.
    check_output: Callable = check_decisions
    event_fraction: float = 1  # A slow system gets only this fraction of the events.
    min_warm_up_events: int = 1  # JIT compilation takes about two million events.
    reads_committed: bool = True

    def scale_event_count(self, event_count):
        return max(int(event_count * self.event_fraction), 1)


@cache
def install_python_peer(script, python_name):
    """Install `script`'s requirements in its own virtual environment, and return its command.

    `python_name` is the latest interpreter for which those requirements have wheels.
    """
    [interpreter] = programs.require_program(python_name)
    requirements = PEERS_DIRECTORY / f"{script}.txt"
    venv = programs.TOOLS / f"{script}-{programs.hash_file(requirements)}"
    python = venv / "bin" / "python"
    with programs.lock_tools_directory():
        if not (venv / "installed").exists():
            programs.run_installer(venv.name, [interpreter, "-m", "venv", "--clear", venv])
            programs.run_installer(
                requirements.name, [python, "-m", "pip", "install", "-r", requirements]
            )
            (venv / "installed").touch()
    return [python, PEERS_DIRECTORY / f"{script}.py"]


@cache
def install_kafka_streams():
    jars = programs.get_class_path(PEERS_DIRECTORY / "pom.xml")
    source = PEERS_DIRECTORY / "KafkaStreamsApp.java"
    class_directory = programs.TOOLS / f"classes-{programs.hash_file(source)}"
    [java] = programs.require_program("java")
    if not class_directory.exists():
        javac = Path(java).resolve().with_name("javac")
        programs.run_installer(source.name, [javac, "-cp", jars, "-d", class_directory, source])
    # The serial collector uses the least CPU. Without -Xmx, the heap scales with the host's RAM.
    jvm_options = ["-Xmx512m", "-XX:+UseSerialGC"]
    return [java, *jvm_options, "-cp", f"{class_directory}{os.pathsep}{jars}", source.stem]


FRAUD_TRIAGE = BenchmarkTarget(
    "fraud-triage",
    "fraud-triage",
    "exactly once",
    check_output=partial(check_decisions, capacity=CAPACITY),
)
COPY_LOOP = BenchmarkTarget(
    "copy",
    "confluent-kafka, only copying",
    "exactly once",
    lambda: [sys.executable, PEERS_DIRECTORY / "copy_loop.py"],  # Uses the worker's Kafka client.
    check_output=check_copies,
)
BARE_LOOP = BenchmarkTarget(
    "bare",
    "a bare loop, only the rule",
    "exactly once",
    lambda: [sys.executable, PEERS_DIRECTORY / "bare_loop.py"],
)
BASELINES = (COPY_LOOP, BARE_LOOP)
"""Baselines measure the cost of the libraries that the worker is built on."""
TARGETS = {
    target.name: target
    for target in [
        FRAUD_TRIAGE,
        *BASELINES,
        BenchmarkTarget(
            "kafka-streams",
            "Kafka Streams",
            "exactly once",
            install_kafka_streams,
            min_warm_up_events=2_000_000,
        ),
        BenchmarkTarget(
            "bytewax",
            "Bytewax",
            "at least once",
            partial(install_python_peer, "bytewax_flow", "python3.12"),
            event_fraction=0.5,
        ),
        BenchmarkTarget(
            "quix",
            "Quix Streams",
            "exactly once",
            partial(install_python_peer, "quix_app", "python3.14"),
            event_fraction=0.25,
        ),
        BenchmarkTarget(
            "faust",
            "Faust, as in its manual",
            "at least once",
            partial(install_python_peer, "faust_agent", "python3.14"),
            event_fraction=0.03,
            reads_committed=False,
        ),
    ]
}
