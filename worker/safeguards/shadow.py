"""Evaluates a second policy on live traffic, and sums how its decisions differ."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import Message

from triage.arrays import IntArray
from triage.decisions.actions import ACTION_NAMES
from triage.decisions.batch import Decisions
from triage.pipeline import decide_and_allocate
from triage.policy.schema import Policy
from triage.safeguards.shadow import compare_decisions
from triage.transactions.batch import read_transactions
from worker.clock import Clock
from worker.config.policies import get_stored_policy
from worker.config.replicated_map import ReplicatedMap
from worker.config.shadow import ShadowRun, get_shadow_run
from worker.config.snapshot import ConfigProvider, ConfigSnapshot
from worker.kafka.serde.decoder import BatchDecoder, DecodedBatch
from worker.observability.metrics import Metrics
from worker.redis.client import RedisClient
from worker.redis.keys import SLOT_RETENTION_MS, RedisKeys
from worker.safeguards.shadow_allocator import ShadowAllocator


class ShadowStatus(msgspec.Struct):
    """`actions[live][shadow]` counts transactions since the start.

    A saving is the live actions' expected cost less the shadow's. `saving` uses the shadow's
    prices and probabilities, and `saving_by_live` those of the active policy.
    """

    version: str
    since_ms: int
    compared: int
    disagreements: int
    undecidable: int
    actions: dict[str, dict[str, int]]
    saving: float
    saving_by_live: float


@dataclass
class _ActiveShadow:
    run: ShadowRun
    policy: Policy
    keys: RedisKeys
    decoder: BatchDecoder
    allocator: ShadowAllocator
    unreported_sums: Counter[str] = field(default_factory=Counter)


class ShadowEvaluator:
    def __init__(
        self,
        redis: RedisClient,
        config: ConfigProvider,
        clock: Clock,
        create_decoder: Callable[[Policy], BatchDecoder],
        metrics: Metrics,
    ) -> None:
        self._redis = redis
        self._config = config
        self._clock = clock
        self._create_decoder = create_decoder
        self._metrics = metrics
        self._shadow: _ActiveShadow | None = None
        self._sums_lock = threading.Lock()

    def compare(
        self, live: Decisions, now_ms: IntArray, decoded: DecodedBatch, snapshot: ConfigSnapshot
    ) -> dict[str, float]:
        """Return the sums for the rows that the rule decided in `live`: no repeats, none listed."""
        if snapshot.shadow != (self._shadow and self._shadow.run):
            self._shadow = self._start_shadow(snapshot.shadow) if snapshot.shadow else None
        if (shadow := self._shadow) is None:
            return {}
        live_rows = np.flatnonzero(live.decided_by_rule)
        message_indices = live.transactions.row[live_rows]
        if not shadow.policy.paths.items() <= live.policy.paths.items():
            decoded, message_indices = _decode_again(
                shadow.decoder, decoded.messages, message_indices
            )
        columns = {name: column for name, column in decoded.columns.items() if name != "id"}
        get_times_ms = partial(self._clock.get_default_times_ms, decoded, shadow.policy)
        transactions, _ = read_transactions(columns, shadow.policy, get_times_ms)
        row_by_message = np.full(len(decoded.messages) + 1, -1)
        row_by_message[transactions.row] = np.arange(len(transactions))
        shadow_rows = row_by_message[message_indices]
        is_decidable = shadow_rows >= 0
        live_rows = live_rows[is_decidable]
        if len(live_rows) < len(transactions):
            transactions = transactions[shadow_rows[is_decidable]]

        ids = live.transactions.id
        if len(live_rows) < len(ids):
            ids = list(map(ids.__getitem__, live_rows.tolist()))
        allocate = partial(shadow.allocator.allocate, ids=ids, snapshot=snapshot)
        decisions, is_allocated = decide_and_allocate(
            transactions, shadow.policy, now_ms[live_rows], allocate
        )
        if not is_allocated:
            return {}
        sums = compare_decisions(live, live_rows, decisions, np.arange(len(live_rows)))
        return sums | {"undecidable": len(is_decidable) - len(live_rows)}

    def record_commit(self, sums: dict[str, float]) -> None:
        if self._shadow:
            with self._sums_lock:
                self._shadow.unreported_sums.update(sums)
        for name, value in sums.items():
            prefix, _, suffix = name.partition(":")
            if prefix == "saving":
                self._metrics.shadow_saving.labels(suffix).inc(value)
            elif suffix and value:
                self._metrics.shadow_decisions.labels(prefix, suffix).inc(value)

    def report(self) -> None:
        """Add the unreported sums to those in Redis. The keys expire days after the last call."""
        if (shadow := self._shadow) is None or not shadow.unreported_sums:
            return
        with self._sums_lock:
            sums, shadow.unreported_sums = shadow.unreported_sums, Counter()
        keys = shadow.keys
        pipeline = self._redis.redis.pipeline(transaction=False)
        for name, value in sums.items():
            pipeline.hincrbyfloat(keys.shadow_sums, name, value)
        for key in (keys.slots, keys.extra_slots):
            pipeline.zremrangebyscore(key, "-inf", self._clock.get_now_ms() - SLOT_RETENTION_MS)
        for key in (keys.shadow_sums, keys.slots, keys.extra_slots, keys.meta):
            pipeline.pexpire(key, SLOT_RETENTION_MS)
        self._redis.call_client(lambda _: pipeline.execute())

    def _start_shadow(self, run: ShadowRun) -> _ActiveShadow:
        policy = get_stored_policy(self._config.config_map, run.version)
        keys = self._redis.keys.get_shadow_keys(run.since_ms)
        allocator = ShadowAllocator(self._redis, keys, policy, self._clock)
        self._metrics.shadow_saving.clear()
        return _ActiveShadow(run, policy, keys, self._create_decoder(policy), allocator)


def _decode_again(
    decoder: BatchDecoder, messages: list[Message], indices: IntArray
) -> tuple[DecodedBatch, IntArray]:
    """Decode other fields, such as another model's score. An unreadable message's index is -1."""
    decoded = decoder(messages)
    if len(decoded.messages) == len(messages):
        return decoded, indices
    index_by_id = {id(message): index for index, message in enumerate(decoded.messages)}
    new_indices = [index_by_id.get(id(messages[index]), -1) for index in indices]
    return decoded, np.array(new_indices, dtype=np.int64)


def get_shadow_status(redis: RedisClient, config_map: ReplicatedMap) -> ShadowStatus | None:
    if (run := get_shadow_run(config_map)) is None:
        return None
    reply = redis.redis.hgetall(redis.keys.get_shadow_keys(run.since_ms).shadow_sums)
    sums = {name.decode(): float(value) for name, value in reply.items()}
    actions = {
        live: {shadow: round(sums.get(f"{live}:{shadow}", 0)) for shadow in ACTION_NAMES}
        for live in ACTION_NAMES
    }
    compared_count = sum(sum(counts.values()) for counts in actions.values())
    return ShadowStatus(
        run.version,
        run.since_ms,
        compared_count,
        compared_count - sum(actions[action][action] for action in ACTION_NAMES),
        round(sums.get("undecidable", 0)),
        actions,
        sums.get("saving:shadow", 0.0),
        sums.get("saving:live", 0.0),
    )
