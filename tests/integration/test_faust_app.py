"""The app's use of Faust's internals, so that an upgrade of Faust fails here first."""

import asyncio
import inspect
import re
from pathlib import Path

import faust
from faust.types import Message

from tests.support.services import reserve_port
from worker.health import HealthMonitor
from worker.kafka import transport
from worker.kafka.session import Batch
from worker.kafka.transport import BatchApp
from worker.lifecycle import Lifecycle
from worker.services import ThreadService


class FakeSession:
    """Returns batches with the messages 0, 1 and 2, and requests a shutdown at the fourth poll."""

    def __init__(self, lifecycle, events):
        self.lifecycle = lifecycle
        self.events = events

    def join(self):
        self.events.append("join")

    def poll(self):
        poll_count = self.events.count("poll")
        self.events.append("poll")
        if poll_count == 3:
            self.lifecycle.stopping.set()
        return Batch([poll_count], after_rewind=False, positions={})

    def close(self):
        self.events.append("close")


def run_app(declare):
    """Run an app with one service. Return its events, its failure and Faust's unacked messages."""
    events = []
    lifecycle = Lifecycle()

    async def serve():
        service = ThreadService(
            "service",
            lifecycle,
            HealthMonitor(lifecycle),
            startup=lambda: events.append("startup"),
            shutdown=lambda: events.append("shutdown"),
        )
        app = BatchApp("test", lifecycle, [service], web_bind="127.0.0.1", web_port=reserve_port())
        declare(app, service, events)
        await app.start()
        await app.wait_for_shutdown_request()
        await app.stop()
        return app.consumer.unacked

    unacked = asyncio.run(asyncio.wait_for(serve(), 120))
    return events, lifecycle.failure, unacked


def run_agent(handle_message):
    def declare(app, service, events):
        @app.agent(app.create_batch_topic("input", FakeSession(app.lifecycle, events)))
        async def handle_batches(stream):
            async for delivery in stream.noack():
                await delivery.run(lambda batch: events.append(handle_message(*batch.messages)))

    return run_app(declare)


def test_next_poll_waits_for_the_agent_and_services_enclose_the_session():
    events, failure, unacked = run_agent(lambda message: message)
    batch_events = ["poll", 0, "poll", 1, "poll", 2, "poll"]
    assert events == ["startup", "join", *batch_events, "close", "shutdown"]
    assert (failure, unacked) == (None, set())


def test_agent_that_raises_gets_no_further_batch():
    events, failure, _ = run_agent(lambda message: 1 // (1 - message))
    assert events == ["startup", "join", "poll", 1, "poll", "close", "shutdown"]
    assert isinstance(failure, ZeroDivisionError)


def test_timer_repeats_until_its_task_raises_and_stops_the_worker():
    def declare(app, service, events):
        @app.timer(0.01)
        async def divide():
            await service.run(lambda: events.append(6 // (4 - len(events))))

    events, failure, _ = run_app(declare)
    assert events == ["startup", 2, 3, 6, "shutdown"]
    assert isinstance(failure, ZeroDivisionError)


def test_message_takes_its_arguments_in_the_expected_order():
    expected = "topic partition offset timestamp timestamp_type headers key value checksum"
    parameters = list(inspect.signature(Message).parameters)
    assert parameters[:11] == [*expected.split(), "serialized_key_size", "serialized_value_size"]
    assert "generation_id" in parameters


def test_transport_uses_only_the_known_private_names_of_faust():
    source = inspect.getsource(transport)
    assert set(re.findall(r"(?<!\bself)\.(_[a-z]\w*)", source)) == {"_tables_registered"}
    assert "self._unacked_messages" in source
    compiled_stream = (Path(faust.__file__).parent / "_cython" / "streams.pyx").read_text()
    assert "self.consumer._unacked_messages" in compiled_stream


def test_only_the_transport_the_agents_and_the_web_server_import_faust():
    root = Path(transport.__file__).parents[1]
    importers = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if re.search(r"(?m)^(lazy )?(from|import) faust\b", path.read_text())
    }
    assert importers - {"web/server.py"} == {"agents.py", "kafka/transport.py"}
