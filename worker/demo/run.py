"""Runs the worker on embedded servers, and beside it a thread that feeds it and reports."""

import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from triage.policy.schema import Policy
from worker.app import Worker
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.list_key import KEY_VARIABLE
from worker.config.tokens import create_token
from worker.demo.embedded_kafka import start_embedded_kafka
from worker.demo.embedded_redis import start_embedded_redis
from worker.demo.feed import Feed
from worker.demo.payments import TransactionGenerator
from worker.demo.simulation import Simulation
from worker.demo.summary import LiveSummary, SummaryFormatter
from worker.kafka.topics import ORDERED_PARTITION, Topics
from worker.lifecycle import ShutdownRequested
from worker.settings import Settings
lazy from worker.demo.recording import Recording

_REDIS_TIMEOUT_QUERY = "?socket_timeout=60&socket_connect_timeout=60"
"""On a busy laptop, a slow reply must not count as an outage and change the results."""


@dataclass(frozen=True)
class DemoPlan:
    """Without a `recording`, the traffic is simulated."""

    policy: Policy
    recording: Recording | None
    seconds: float | None
    host: str
    port: int


def run_demo(plan: DemoPlan) -> None:
    os.environ.pop(f"{KEY_VARIABLE}_FILE", None)
    os.environ[KEY_VARIABLE] = secrets.token_hex(12)
    with start_embedded_redis() as redis_url, start_embedded_kafka() as kafka:
        print("Starting a worker, with an in-process Kafka and fakeredis.", file=sys.stderr)
        settings = Settings(
            kafka,
            redis_url + _REDIS_TIMEOUT_QUERY,
            Topics(),
            plan.host,
            plan.port,
            event_clock=True,
        )
        worker = Worker(settings, plan.policy)
        label_source = "the file's labels" if plan.recording else "the simulated labels"
        formatter = SummaryFormatter(
            worker.config, worker.clock, worker.cases, worker.counter, label_source
        )
        live_summary = LiveSummary(formatter)
        is_announced = False

        def update_display() -> None:
            worker.health.sleep(0)
            if is_announced:
                live_summary.show(feed.totals)

        def announce() -> None:
            nonlocal is_announced
            token = create_token(worker.config.config_map, "risk-lead", "admin", "demo")
            _print_addresses(plan, token, redis_url, kafka.servers)
            stack.enter_context(live_summary)
            is_announced = True

        def send_traffic() -> None:
            with stack, closing(feed):
                if plan.recording:
                    wait_for_cases = partial(worker.changelog.catch_up, settings.topics.reviews)
                    replayer = _Replayer(feed, worker.clock, worker.cases, wait_for_cases)
                    replayer.replay(plan.recording, plan.seconds, announce)
                else:
                    simulation = Simulation(feed, worker.queue, TransactionGenerator())
                    simulation.simulate_past(worker.clock.get_wall_ms())
                    worker.clock.is_replay = False
                    announce()
                    simulation.simulate_present(plan.seconds)
            raise ShutdownRequested

        stack = ExitStack()
        feed = Feed(
            kafka,
            settings.topics,
            update_display,
            lambda: worker.config.get_snapshot().policy.review or plan.policy.review,
        )
        worker.run(send_traffic)
        print(formatter.format_summary(feed.totals))


@dataclass(frozen=True)
class _Replayer:
    """`wait_for_cases` returns once `cases` has every committed case."""

    feed: Feed
    clock: Clock
    cases: CaseIndex
    wait_for_cases: Callable[[], None]

    def replay(
        self, recording: Recording, max_seconds: float | None, announce: Callable[[], None]
    ) -> None:
        """Send `recording`, and wait until its overdue cases have expired."""
        start_s = time.monotonic()
        sent_count = 0
        for chunk in recording.iter_batches():
            self.feed.send(chunk, ORDERED_PARTITION)
            if not sent_count:
                self.feed.wait_for_decisions()  # A decision shows that the worker is up.
                announce()
            sent_count += len(chunk.ids)
            self.wait_for_cases()
            if max_seconds is not None and time.monotonic() - start_s >= max_seconds:
                break
        self.feed.wait_for_decisions()
        self.wait_for_cases()
        clock = self.clock
        clock.advance(int(clock.get_row_times_ms(recording.timestamp_ms[:sent_count])[-1]))
        while (
            self.cases.get_overdue_cases(clock.get_now_ms(), 1)
            or len(self.feed.open_cases) > self.cases.open_count
        ):
            self.feed.poll()


def _print_addresses(plan: DemoPlan, token: str, redis_url: str, kafka_servers: str) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(plan.host, plan.host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{plan.port}"
    print(
        f"\nConsole   {address}/login#token={token}",
        f"Metrics   {address}/metrics",
        f"Commands  export FRAUD_TRIAGE_REDIS={redis_url}",
        f"          export FRAUD_TRIAGE_KAFKA={kafka_servers}",
        f"          export {KEY_VARIABLE}={os.environ[KEY_VARIABLE]}",
        "          fraud-triage capacity set 5000",
        "Ctrl-C ends the demo.\n",
        sep="\n",
        flush=True,
    )
