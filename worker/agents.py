"""The two Faust agents. Each event is one batch: process it, commit its output, record it.

If an agent raises, nothing of its batch is committed, and the worker stops.
"""

from faust import StreamT

from worker.kafka.session import Batch, TransactionalSession
from worker.kafka.transport import BatchApp, Delivery
from worker.observability.recorder import MetricsRecorder
from worker.processors.decisions import DecisionProcessor
from worker.processors.verdicts import VerdictProcessor
from worker.redis.client import RedisClient


def add_decision_agent(
    app: BatchApp,
    topic: str,
    session: TransactionalSession,
    processor: DecisionProcessor,
    redis: RedisClient,
    recorder: MetricsRecorder,
) -> None:
    @app.agent(app.create_batch_topic(topic, session), name="decide")
    async def decide_transactions(stream: StreamT[Delivery]) -> None:
        async for delivery in stream.noack():  # type: ignore[attr-defined]
            await delivery.run(decide_batch)

    def decide_batch(batch: Batch) -> None:
        with redis.limit_time("batch"):
            if output := processor.process(batch):
                if session.commit(output.records, confirm=output.confirm):
                    output.record_commit()
                    recorder.record_latency(batch.messages)
                else:
                    recorder.record_abort()


def add_verdict_agent(
    app: BatchApp,
    topic: str,
    session: TransactionalSession,
    processor: VerdictProcessor,
    recorder: MetricsRecorder,
) -> None:
    @app.agent(app.create_batch_topic(topic, session), name="close")
    async def close_cases(stream: StreamT[Delivery]) -> None:
        async for delivery in stream.noack():  # type: ignore[attr-defined]
            await delivery.run(close_batch)

    def close_batch(batch: Batch) -> None:
        if output := processor.process(batch):
            if session.commit(output.records, fence=output.fence):
                output.record_commit()
            else:
                recorder.record_abort()
