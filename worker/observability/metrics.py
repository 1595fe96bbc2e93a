"""Every metric and its description. Money is in the policy's currency.

Counters belong to one worker: sum them. Gauges marked "shared" show the same deployment-wide value
on every worker: take their maximum.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)

from triage.decisions.actions import ACTION_NAMES
from triage.decisions.reasons import REASON_NAMES
from triage.escaping import escape_text
from triage.monitoring.drift import PROBABILITY_EDGES
from worker.cases.id_conflicts import ID_CONFLICT
from worker.kafka.serde import decoder
from worker.observability.histogram import BatchHistogram

VERDICT_REJECTIONS = ("verdict", "unknown_case")
BASELINES = ("approve_all", "threshold_0_5")
_MODEL = "model_version"
_LATENCY_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_CASE_AGE_S = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86_400, 7 * 86_400)


def format_model_label(model_version: str | None) -> str:
    return escape_text((model_version or "none")[:64])


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = self._add_counter
        gauge = self._add_gauge
        histogram = self._add_histogram

        self.decisions = counter(
            "decisions",
            "Messages committed to the decisions topic",
            action=ACTION_NAMES,
            reason=REASON_NAMES,
        )
        self.repeats = counter("repeats", "Decisions that repeat the state of an id's case")
        self.blocked_expiries = counter(
            "blocked_expiries", "Cases that expired with a blocked value, and so with reason list"
        )
        self.dead_letters = counter(
            "dead_letters",
            "Messages that could not be used, by the field or fault",
            reason=(*decoder.DEAD_LETTER_REASONS, ID_CONFLICT.reason, *VERDICT_REJECTIONS),
        )
        self.tombstones = counter("tombstones", "Messages without a value, which are skipped")
        self.verdicts = counter(
            "verdicts",
            "Verdicts that closed a case, agreed with its outcome, or came after another outcome",
            result=("closed", "agreed", "too_late"),
        )

        self.amount = counter(
            "amount", "Amount of transactions, by first action", action=ACTION_NAMES
        )
        self.expected_cost = counter(
            "expected_cost", "Expected cost of transactions, by first action", action=ACTION_NAMES
        )
        self.baseline_cost = counter(
            "baseline_cost", "Expected cost under a simpler rule", baseline=BASELINES
        )
        self.gain = counter(
            "gain",
            "Expected saving from review, of cases admitted, refused for capacity, or expired",
            fate=("admitted", "turned_away", "expired"),
        )

        self.capacity_reviews = gauge("capacity_reviews", "The window's slots, or +Inf; shared")
        self.capacity_used = gauge("capacity_used", "Slots spent in this window; shared")
        self.capacity_overridden = gauge(
            "capacity_overridden", "1 while an override is active; shared"
        )
        self.window_elapsed = gauge("window_elapsed_ratio", "Elapsed share of the window; shared")
        self.needed_to_win = gauge(
            "capacity_needed_to_win",
            "The gain (ranked by score: the probability) that wins a slot now, or +Inf; shared",
        )
        self.queue_cases = gauge("queue_cases", "Open cases; shared")
        self.queue_age = gauge("queue_age_seconds", "Age of the case that expires next; shared")
        self.next_deadline = gauge(
            "queue_next_deadline_seconds", "Time until a case expires, or +Inf; shared"
        )
        self.case_age = histogram("case_seconds", "From a case's opening to its end", _CASE_AGE_S)

        self.latency = histogram(
            "decision_latency_seconds",
            "From a message's record time to its commit, estimated from up to 64 of each batch",
            _LATENCY_S,
        )
        self.lag = gauge("consumer_lag_messages", "Unread messages in the assigned partitions")
        self.lag_time = gauge(
            "consumer_lag_seconds",
            "Age of the last batch, or a blocked partition's wait, while messages are unread",
        )
        self.commit_wait = gauge(
            "commit_wait_seconds", "How long work has waited without a commit", "agent"
        )
        self.batch_limit = gauge("batch_limit_messages", "Most messages in the next batch", "agent")
        self.throttle_time = gauge(
            "producer_throttle_seconds",
            "Kafka's last delay under a quota, or 0 after 30 s",
            "agent",
        )
        self.partitions = gauge("partitions", "Input partitions assigned to this worker")
        self.deleted_unread = counter(
            "deleted_unread", "Offsets that Kafka deleted before they were read"
        )
        self.aborted = counter("aborted_batches", "Batches that were aborted and retried")
        self.restores = counter("redis_restores", "Times that Redis was found to have lost writes")
        self.dependency_up = gauge("dependency_up", "1 while the dependency responds", "dependency")

        self.policy = gauge("policy_info", "The active policy", "version", "currency")
        self.policy_changed = gauge(
            "policy_changed_timestamp_seconds", "When the policy became active; shared"
        )
        self.file_policy_active = gauge(
            "policy_file_in_force", "1 if the worker's --policy file is the active policy"
        )

        self.probability = histogram(
            "probability",
            "Probabilities, by model; the 21st model is `other`",
            PROBABILITY_EDGES,
            _MODEL,
        )
        self.model_first_seen = gauge(
            "model_first_seen_timestamp_seconds", "When this worker first saw a model", _MODEL
        )
        self.model_loss = gauge(
            "model_loss", "Expected and realised loss, as `monitor` found; shared", _MODEL, "kind"
        )
        self.model_frauds = gauge(
            "model_frauds",
            "Expected and realised frauds, as `monitor` found; shared",
            _MODEL,
            "kind",
        )
        self.model_calibrated = gauge(
            "model_honest", "1 if labels show that a model is calibrated, else 0; shared", _MODEL
        )
        self.model_checked = gauge(
            "model_checked_timestamp_seconds", "When `monitor` last ran, or 0; shared"
        )

        self.list_values = gauge("list_values", "Values on the allow or block list; shared", "list")
        self.brake_tripped = gauge("brake_tripped", "1 while this worker's brake is tripped")
        self.brake_trips = counter("brake_trips", "Times that this worker's brake has tripped")
        self.brake_rate = gauge("brake_decline_ratio", "The decline rate that the brake watches")
        self.shadow = gauge("shadow_info", "The policy in the shadow, if any", "version")
        self.shadow_decisions = counter(
            "shadow_decisions",
            "Transactions by both actions",
            live=ACTION_NAMES,
            shadow=ACTION_NAMES,
        )
        self.shadow_saving = gauge(
            "shadow_saving",
            "What the shadow would have saved on this worker, if the `view` named is right",
            "view",
        )

    def _add_counter(
        self, name: str, description: str, **labels: Sequence[str] | np.ndarray
    ) -> Counter:
        """Every series starts at zero, so that its first event shows in a rate."""
        counter = Counter(f"triage_{name}", description, list(labels), registry=self.registry)
        for values in product(*labels.values()) if labels else ():
            counter.labels(*values)
        return counter

    def _add_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"triage_{name}", description, labels, registry=self.registry)

    def _add_histogram(
        self, name: str, description: str, bounds: Sequence[float], *labels: str
    ) -> BatchHistogram:
        histogram = BatchHistogram(f"triage_{name}", description, bounds, *labels)
        self.registry.register(histogram)
        return histogram
