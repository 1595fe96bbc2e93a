"""The Faust app and composition root: constructs the components, and declares agents and timers."""

import asyncio
import gc
import logging
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from triage.policy.schema import Policy
from worker.agents import add_decision_agent, add_verdict_agent
from worker.capacity.allocator import SlotAllocator
from worker.capacity.daily_totals import DailyTotalsRecorder
from worker.capacity.pacing_state import PacingProvider
from worker.capacity.reservations import RECONCILE_INTERVAL_S, SlotReconciler
from worker.capacity.sampler import TrafficSampler
from worker.capacity.slot_counter import RedisSlotCounter
from worker.cases.index import CaseIndex
from worker.cases.queue import ReviewQueue
from worker.clock import Clock
from worker.config.replicated_map import ReplicatedMap
from worker.config.snapshot import ConfigProvider
from worker.errors import ServiceError
from worker.health import HealthMonitor
from worker.identity.binder import create_binder
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.producer import TransactionalProducer
from worker.kafka.publisher import Publisher
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.session import TransactionalSession
from worker.kafka.start_offsets import initialize_offsets
from worker.kafka.topics import ensure_topics
from worker.kafka.transport import BatchApp
from worker.kafka.verdict_forwarding import ForwardingBarrier
from worker.lifecycle import Lifecycle
from worker.maintenance.config_synchronizer import ConfigSynchronizer
from worker.maintenance.heartbeat import RedisHeartbeat
from worker.maintenance.queue_synchronizer import QueueSynchronizer
from worker.maintenance.reconciler import POLL_INTERVAL_S, RedisReconciler
from worker.observability.gauges import GaugeUpdater
from worker.observability.metrics import Metrics
from worker.observability.recorder import MetricsRecorder
from worker.observability.stalls import StallReporter
from worker.preflight import check_identity
from worker.processors.cancellation_loader import CancellationLoader
from worker.processors.decisions import DecisionProcessor, Safeguards
from worker.processors.output import OutputBuilder
from worker.processors.verdicts import VerdictProcessor
from worker.redis.client import BATCH_TIMEOUT_S, RedisClient
from worker.safeguards.brake import BrakeReporter
from worker.safeguards.holdout import HoldoutBudget
from worker.safeguards.list_matcher import ListMatcher
from worker.safeguards.shadow import ShadowEvaluator
from worker.services import Task, ThreadService
from worker.settings import Settings
from worker.web import server
from worker.web.case_backend import KafkaCaseBackend
from worker.web.wiring import create_web_routes

log = logging.getLogger(__name__)


class Worker:
    """One worker process. No component is given this object; each gets only what it uses."""

    def __init__(self, settings: Settings, file_policy: Policy) -> None:
        """Check the deployment and create its topics. `file_policy` is the --policy file's."""
        kafka = settings.kafka
        topics = settings.topics
        self.settings = settings
        self.file_policy = file_policy
        self.redis = RedisClient(
            settings.redis_url,
            topics.name,
            batch_timeout_s=None if settings.event_clock else BATCH_TIMEOUT_S,
        )
        self.port = probe_port(settings.host, settings.port)
        # A restart under the same ID aborts the previous process's open transaction at once.
        worker_id = settings.worker_id or f"{socket.gethostname()}/{settings.host}:{self.port}"
        identity = check_identity(settings)
        ensure_topics(kafka, topics)
        initialize_offsets(kafka, topics, settings.start_at_latest, settings.resume_point)

        self.lifecycle = Lifecycle()
        self.health = HealthMonitor(self.lifecycle)
        self.clock = Clock(is_replay=settings.event_clock)
        self.metrics = Metrics()
        self.daily_totals = DailyTotalsRecorder(self.redis, self.clock)
        self.recorder = MetricsRecorder(self.metrics, self.daily_totals)
        self.config = ConfigProvider(ReplicatedMap(self.redis))
        self.cases = CaseIndex()

        self.queue = ReviewQueue(self.redis)
        self.counter = RedisSlotCounter(self.redis)
        self.sampler = TrafficSampler(self.redis)
        self.pacing = PacingProvider(self.redis)

        self.publisher = Publisher(kafka, topics.state)
        self.changelog = ChangelogReader(
            kafka, topics.name, [topics.reviews, topics.state], self.health
        )
        self.changelog.add_reader(topics.state, self.config.config_map.read)
        self.decision_session = TransactionalSession(
            kafka, topics.name, topics, worker_id, self.health
        )
        self.verdict_session = TransactionalSession(
            kafka, topics.verdict_group, topics, worker_id, self.health
        )
        self.stalls = StallReporter(
            {"decisions": self.decision_session, "verdicts": self.verdict_session},
            worker_id,
            topics.input,
            self.redis,
            self.metrics,
        )

        self.binder = create_binder(kafka, topics, self.redis, self.changelog, identity)
        self.heartbeat = RedisHeartbeat(self.redis, self.clock, self.counter, self.queue)
        self.config_synchronizer = ConfigSynchronizer(
            self.config, self.publisher, settings, file_policy, f"worker {worker_id}"
        )
        self.queue_synchronizer = QueueSynchronizer(
            self.redis, self.queue, self.cases, self.clock, self.changelog, self.publisher, topics
        )
        self.reconciler = RedisReconciler(
            self.redis,
            self.binder,
            self.heartbeat,
            self.config_synchronizer,
            self.queue_synchronizer,
            self.pacing,
            on_lost_writes=self.metrics.restores.inc,
        )

        self.create_decoder = partial(
            BatchDecoder,
            registry=settings.registry,
            health=self.health,
            max_bytes=settings.max_message_bytes,
        )
        self.safeguards = Safeguards(
            ListMatcher(self.config.config_map, self.clock),
            ShadowEvaluator(self.redis, self.config, self.clock, self.create_decoder, self.metrics),
            BrakeReporter(self.redis, self.clock, self.metrics),
            HoldoutBudget(self.redis, self.config.config_map, self.clock),
        )
        self.gauges = GaugeUpdater(
            self.metrics, self.config, self.clock, self.cases, self.counter, self.redis, self.health
        )

    def run(self, background_task: Task | None = None) -> None:
        """Run until SIGTERM, SIGINT or a failure, which is raised.

        `background_task` runs on a thread of its own once the agents have started.
        """
        with self.lifecycle.handle_shutdown():
            with ThreadPoolExecutor() as executor:
                producers = self.decision_session.producer, self.verdict_session.producer
                list(executor.map(TransactionalProducer.open, producers))
            asyncio.run(self._serve(background_task))
        log.info("stopped")

    async def _serve(self, background_task: Task | None) -> None:
        create_service = partial(ThreadService, lifecycle=self.lifecycle, health=self.health)
        changelog = create_service(
            "changelog", poll=self.changelog.poll, shutdown=self.changelog.close
        )
        maintenance = create_service("maintenance", startup=self._start, shutdown=self._stop)
        reservations = create_service("reservations")
        background = create_service("background")
        app = BatchApp(
            self.settings.topics.name,
            self.lifecycle,
            [changelog, maintenance, reservations, background],
            web_bind=self.settings.host,
            web_port=self.port,
            web_application_options=server.OPTIONS,
        )
        self.changelog.add_reader(self.settings.topics.reviews, self.queue_synchronizer.read_cases)
        self.changelog.add_reader(
            self.settings.topics.reviews,
            lambda _: maintenance.trigger(self.queue_synchronizer.fill_queue),
        )
        self._add_agents(app)
        self._add_timers(app, changelog, maintenance, reservations)
        self._add_routes(app)
        try:
            await app.start()
            log.info("listening on http://%s:%d", self.settings.host, self.port)
            _tune_interpreter()
            if background_task:
                background.trigger(background_task)
            await app.wait_for_shutdown_request()
        finally:
            await app.stop()

    def _add_agents(self, app: BatchApp) -> None:
        kafka = self.settings.kafka
        topics = self.settings.topics
        allocator = SlotAllocator(
            self.redis,
            self.counter,
            self.pacing,
            self.sampler,
            self.queue,
            self.clock,
            self.binder.create_fence,
        )
        decision_processor = DecisionProcessor(
            self.config,
            self.clock,
            self.create_decoder,
            self.cases,
            partial(self.changelog.catch_up, topics.reviews),
            allocator,
            self.safeguards,
            OutputBuilder(topics, self.safeguards.lists, self.config.get_policy),
            self.recorder,
        )
        add_decision_agent(
            app, topics.input, self.decision_session, decision_processor, self.redis, self.recorder
        )
        verdict_processor = VerdictProcessor(
            topics,
            self.config,
            self.clock,
            self.cases,
            self.changelog,
            ForwardingBarrier(kafka, topics),
            CancellationLoader(kafka, topics, self.changelog, self.health),
            self.recorder,
        )
        add_verdict_agent(
            app, topics.verdicts, self.verdict_session, verdict_processor, self.recorder
        )

    def _add_timers(
        self,
        app: BatchApp,
        changelog: ThreadService,
        maintenance: ThreadService,
        reservations: ThreadService,
    ) -> None:
        wait_for_cases = partial(self.changelog.try_catch_up, self.settings.topics.reviews, 1)
        slot_reconciler = SlotReconciler(
            self.redis, self.cases, wait_for_cases, self.clock.get_now_ms
        )

        @app.timer(POLL_INTERVAL_S)
        async def poll_redis() -> None:
            await maintenance.run(self.reconciler.poll)

        @app.timer(0.5)
        async def report_safeguards() -> None:
            await maintenance.run(partial(self.redis.try_call, self.safeguards.report))

        @app.timer(1)
        async def share_sample_and_clock() -> None:
            await maintenance.run(self.sampler.flush_or_discard)
            await maintenance.run(partial(self.redis.try_call, self.daily_totals.flush))
            await maintenance.run(partial(self.redis.try_call, self.heartbeat.publish_clock_offset))

        @app.timer(1)
        async def report_stalls() -> None:
            self.stalls.log_stalls()
            await maintenance.run(partial(self.redis.try_call, self.stalls.publish_stalls))

        @app.timer(2)
        async def update_needed_to_win() -> None:
            await maintenance.run(partial(self.redis.try_call, self.gauges.update_needed_to_win))

        @app.timer(3)
        async def republish_config() -> None:
            await maintenance.run(self.config_synchronizer.publish)

        @app.timer(5)
        async def evict_cases() -> None:
            await maintenance.run(self.queue_synchronizer.evict_cases)

        @app.timer(60)
        async def expire_config_entries() -> None:
            await maintenance.run(partial(self.redis.try_call, self.config.config_map.sync))

        @app.timer(2)
        async def probe_kafka() -> None:
            await changelog.run(self.changelog.probe_broker)
            await changelog.run(self.publisher.check_connection)

        @app.timer(RECONCILE_INTERVAL_S)
        async def release_unused_slots() -> None:
            # On its own thread, because it blocks while a Kafka transaction is open.
            await reservations.run(partial(self.redis.try_call, slot_reconciler.reconcile_slots))

    def _add_routes(self, app: BatchApp) -> None:
        probe_routes = server.create_probe_routes(
            self.health,
            self.metrics.registry,
            self._update_gauges,
            is_ready=lambda: (
                self.decision_session.consumer.joined and not self.lifecycle.stopping.is_set()
            ),
        )
        case_backend = KafkaCaseBackend(
            self.cases, self.queue, self.redis, self.changelog, self.publisher, self.settings.topics
        )
        web_routes = create_web_routes(
            redis=self.redis,
            config=self.config,
            clock=self.clock,
            cases=self.cases,
            queue=self.queue,
            case_backend=case_backend,
            health=self.health,
            stalls=self.stalls,
            metrics=self.metrics,
            file_policy_version=self.file_policy.version,
        )
        server.install_routes(app, [*probe_routes, *web_routes])

    def _update_gauges(self) -> None:
        self.gauges.update(self.file_policy.version)
        self.stalls.update_gauges()

    def _start(self) -> None:
        for topic in (self.settings.topics.state, self.settings.topics.reviews):
            self.changelog.catch_up(topic)
        self.reconciler.start(self.health.sleep)
        self.redis.try_call(self.gauges.update_needed_to_win)
        if self.config.get_snapshot().policy.lists:
            self.safeguards.lists.get_key()  # A wrong key must stop the worker before it joins.

    def _stop(self) -> None:
        self.sampler.flush_or_discard()
        self.redis.try_call(self.daily_totals.flush)
        self.reconciler.stop()
        self.publisher.flush(5)


def probe_port(host: str, port: int) -> int:
    """Return `port`, or a free one for 0. A duplicate worker must fail before it fences another."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ServiceError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another with --listen"
        ) from None


def _tune_interpreter() -> None:
    """Collect garbage rarely, since batches make no cycles, and switch threads often for HTTP."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    sys.setswitchinterval(0.001)
