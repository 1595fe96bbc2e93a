"""A Faust app and transport that give an agent one event for each batch.

Faust's transports do work for every message, and acknowledge one even if its agent raises. Here
Faust carries batches from a `TransactionalSession` to its agent, and commits nothing:

    session.poll() → Faust's conductor → the agent → `Delivery.run` → the next poll

Every private Faust name that the worker uses is in this module.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, cast, override

import faust
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.transport import base
from faust.types import TP, Message, TopicT
from mode import CrashingSupervisor, Service, ServiceT

from worker.kafka.session import Batch, TransactionalSession
from worker.lifecycle import Lifecycle

type Timer = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Delivery:
    """The value of an agent's event."""

    batch: Batch
    done: asyncio.Event
    executor: ThreadPoolExecutor

    async def run(self, handle_batch: Callable[[Batch], None]) -> None:
        """Call `handle_batch` on the session's thread, then let the session poll again."""
        await asyncio.wrap_future(self.executor.submit(handle_batch, self.batch))
        self.done.set()


class BatchApp(faust.App):
    """Starts `services` in order, then the web server and the agents, and stops them in reverse.

    Faust's tables, producer and offset commits are not used. `settings` are Faust's.
    """

    logger = logging.getLogger("faust.app")

    class BootStrategy(FaustBootStrategy):
        @override
        def server(self) -> Iterable[ServiceT]:
            app = cast("BatchApp", self.app)
            return [*app.services, app.web, app.consumer, app.agents, app.topics]

    def __init__(
        self, name: str, lifecycle: Lifecycle, services: Sequence[ServiceT], **settings: Any
    ) -> None:
        self.lifecycle = lifecycle
        self.services = services
        self.sessions: dict[str, TransactionalSession] = {}
        super().__init__(
            name,
            broker="batches://",
            agent_supervisor=CrashingSupervisor,
            loop=asyncio.get_running_loop(),
            env={},  # Otherwise variables such as WEB_BIND and BROKER_URL override the settings.
            **settings,
        )

    def create_batch_topic(self, name: str, session: TransactionalSession) -> TopicT:
        """Return a topic whose events are a `Delivery` for each poll of `session`."""
        self.sessions[name] = session
        return self.topic(name, schema=PassThroughSchema(), acks=False)

    @override
    def timer(self, interval: float) -> Callable[[Timer], Timer]:  # type: ignore[override]
        """Faust's decorator, typed and without tracing."""
        return cast("Callable[[Timer], Timer]", super().timer(interval, traced=False))

    async def wait_for_shutdown_request(self) -> None:
        while not self.lifecycle.stopping.is_set() and not self.should_stop:
            await asyncio.sleep(0.1)
        if self.crash_reason:
            self.lifecycle.fail(self.crash_reason)

    @override
    async def on_first_start(self) -> None:
        """Create no data directory."""

    @override
    async def on_started(self) -> None:
        """Start the timers, without waiting for tables."""
        self.tables._tables_registered.set()  # type: ignore[attr-defined]
        await self.on_started_init_extra_tasks()

    @override
    async def stop(self) -> None:
        """Finish the batches in flight while the agents still run."""
        self.lifecycle.stopping.set()
        await cast("BatchConsumer", self.consumer).drain()
        await super().stop()

    @override
    async def on_stop(self) -> None:
        """Faust has no fetcher to stop and no producer to flush."""


class PassThroughSchema(faust.Schema):  # type: ignore[type-arg]
    @override
    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value


class BatchConsumer(Service):
    """The part of a consumer's interface that Faust's conductor and streams call."""

    logger = logging.getLogger("faust.transport")

    def __init__(self, transport: base.Transport, callback: Any, **_: Any) -> None:
        super().__init__()
        self.app = cast("BatchApp", transport.app)
        self.unacked = self._unacked_messages = set[Message]()
        self._deliveries: dict[str, Delivery] = {}
        self._send_to_conductor = callback
        self._poll_tasks: list[asyncio.Task[None]] = []

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Called by the conductor once the agents run."""
        topics = list(topics)
        await self.app.topics.on_partitions_assigned({TP(topic, 0) for topic in topics})
        self.app.flow_control.resume()
        self._poll_tasks = [asyncio.create_task(self._poll_session(topic)) for topic in topics]

    async def drain(self) -> None:
        """Return once each session has finished its batch and left its group."""
        await asyncio.gather(*self._poll_tasks)

    async def _poll_session(self, topic: str) -> None:
        lifecycle = self.app.lifecycle
        session = self.app.sessions[topic]
        with ThreadPoolExecutor(1, thread_name_prefix=topic) as executor:
            try:
                await asyncio.wrap_future(executor.submit(session.join))
                while not lifecycle.stopping.is_set():
                    batch = await asyncio.wrap_future(executor.submit(session.poll))
                    if not lifecycle.stopping.is_set():
                        await self._deliver_batch(topic, Delivery(batch, asyncio.Event(), executor))
            except Exception as error:
                lifecycle.fail(error)
            await asyncio.wrap_future(executor.submit(session.close))

    async def _deliver_batch(self, topic: str, delivery: Delivery) -> None:
        self._deliveries[topic] = delivery
        value = cast("bytes", delivery)
        generation = self.app.consumer_generation_id
        await self._send_to_conductor(
            Message(topic, 0, 0, 0, 0, None, None, value, None, 0, 1, generation_id=generation)
        )
        await delivery.done.wait()

    async def on_task_error(self, error: BaseException) -> None:
        """An agent raised `error`. Its batch stays uncommitted, and the worker stops."""
        self.app.lifecycle.fail(error)
        for delivery in self._deliveries.values():
            delivery.done.set()

    def ack(self, message: Message) -> bool:
        return False

    def on_buffer_full(self, topic_partition: TP) -> None:
        """One batch at a time fills no buffer."""

    on_buffer_drop = on_buffer_full


class Transport(base.Transport):
    Consumer: ClassVar[Any] = BatchConsumer
    driver_version = "confluent-kafka"
