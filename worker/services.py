"""Faust services that run blocking calls on a thread, so that the event loop stays free."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import override

from mode import Service

from worker.health import HealthMonitor
from worker.lifecycle import Lifecycle

type Task = Callable[[], object]


class ThreadService(Service):
    """Owns one thread, on which `startup`, every task and `shutdown` run one after another.

    `poll` runs again and again between them. It must block while it is idle.
    """

    logger = logging.getLogger("faust.service")

    def __init__(
        self,
        name: str,
        lifecycle: Lifecycle,
        health: HealthMonitor,
        *,
        startup: Task = lambda: None,
        poll: Task | None = None,
        shutdown: Task = lambda: None,
    ) -> None:
        super().__init__()
        self._lifecycle = lifecycle
        self._health = health
        self._startup_task = startup
        self._poll_task = poll
        self._shutdown_task = shutdown
        self._executor = ThreadPoolExecutor(1, thread_name_prefix=name)
        self._triggered_tasks: set[Task] = set()
        self._has_started = False

    @override
    async def on_start(self) -> None:
        await asyncio.wrap_future(self._executor.submit(self._startup_task))
        self._has_started = True
        if self._poll_task:
            self.add_future(self._repeat_task(self._poll_task))

    @override
    async def on_stop(self) -> None:
        if self._has_started:
            await asyncio.wrap_future(self._executor.submit(self._shutdown_task))

    async def run(self, task: Task) -> None:
        """Run `task` unless the worker is stopping. An exception stops the worker."""
        await asyncio.wrap_future(self._executor.submit(self._run_task, task))

    def trigger(self, task: Task) -> None:
        """Queue `task` from any thread, unless it is queued already."""
        if self._has_started and task not in self._triggered_tasks:
            self._triggered_tasks.add(task)
            self._executor.submit(self._run_task, task)

    async def _repeat_task(self, task: Task) -> None:
        while not self._lifecycle.stopping.is_set():
            await self.run(task)

    def _run_task(self, task: Task) -> None:
        self._triggered_tasks.discard(task)
        try:
            if not self._lifecycle.stopping.is_set():
                self._health.record_heartbeat()
                task()
        except Exception as error:
            self._lifecycle.fail(error)
