"""Updates the counters and histograms after each batch."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from confluent_kafka import Message

from triage.arrays import CategoricalColumn, FloatArray
from triage.decisions import rule
from triage.decisions.actions import ACTION_NAMES, Action
from triage.decisions.batch import Decisions
from triage.decisions.reasons import REASON_NAMES, Reason
from triage.transactions.batch import Rejection
from worker.capacity.daily_totals import DailyTotalsRecorder
from worker.messages import Case
from worker.observability.metrics import Metrics, format_model_label

log = logging.getLogger(__name__)

_LATENCY_SAMPLE_SIZE = 64
_MAX_MODEL_LABELS = 20


class MetricsRecorder:
    def __init__(self, metrics: Metrics, daily_totals: DailyTotalsRecorder) -> None:
        self._metrics = metrics
        self._daily_totals = daily_totals
        self._model_labels: set[str] = set()

    def record_decisions(self, decisions: Decisions, repeats: dict[int, Case]) -> None:
        """Count a committed batch. Its rows in `repeats` count as their case's decision."""
        metrics = self._metrics
        transactions = decisions.transactions
        self.record_repeats(repeats.values())
        self._daily_totals.add(decisions, repeats)
        rows = np.delete(np.arange(len(transactions)), list(repeats)) if repeats else slice(None)
        action = decisions.action[rows]
        reason = decisions.reason[rows]

        pair_counts = np.bincount(reason.astype(np.intp) * len(Action) + action)
        for pair in np.flatnonzero(pair_counts).tolist():
            labels = ACTION_NAMES[pair % len(Action)], REASON_NAMES[pair // len(Action)]
            metrics.decisions.labels(*labels).inc(int(pair_counts[pair]))
        for counter, amounts in (
            (metrics.amount, np.fmax(transactions.amount, 0)),
            (metrics.expected_cost, decisions.expected_cost),
        ):
            for name, total in zip(ACTION_NAMES, np.bincount(action, amounts[rows]).tolist()):
                counter.labels(name).inc(total)

        probability = transactions.probability[rows]
        prices = transactions.prices[rows]
        approve_cost = rule.compute_approve_cost(probability, prices)
        decline_cost = rule.compute_decline_cost(probability, prices)
        threshold_cost = np.where(probability >= 0.5, decline_cost, approve_cost)
        metrics.baseline_cost.labels("approve_all").inc(approve_cost.sum())
        metrics.baseline_cost.labels("threshold_0_5").inc(threshold_cost.sum())

        gain_by_reason = np.bincount(reason, decisions.gain[rows], len(Reason))
        metrics.gain.labels("admitted").inc(gain_by_reason[Reason.UNCERTAIN])
        metrics.gain.labels("turned_away").inc(gain_by_reason[Reason.CAPACITY])
        self._record_probabilities(transactions.probability, transactions.model_version)

    def record_repeats(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._metrics.decisions.labels(case.action, case.reason).inc()
            self._metrics.repeats.inc()

    def record_closed_cases(self, cases: Collection[Case], now_ms: int) -> None:
        metrics = self._metrics
        for case in cases:
            metrics.decisions.labels(case.action, case.reason).inc()
        metrics.gain.labels("expired").inc(sum(case.gain for case in cases if case.has_expired))
        metrics.blocked_expiries.inc(sum(case.reason == "list" for case in cases))
        ages_ms = np.array([max(now_ms - case.opened_ms, 0) for case in cases])
        metrics.case_age.observe(ages_ms / 1000)

    def record_verdicts(self, result_counts: Mapping[str, int]) -> None:
        for result, count in result_counts.items():
            self._metrics.verdicts.labels(result).inc(count)

    def record_rejections(
        self, rejected: list[tuple[Message, Rejection]], tombstone_count: int = 0
    ) -> None:
        self._metrics.tombstones.inc(tombstone_count)
        for rejection, count in Counter(rejection for _, rejection in rejected).items():
            self._metrics.dead_letters.labels(rejection.reason).inc(count)
            log.warning("%d dead letters, with reason %s: %s", count, *rejection)

    def record_abort(self) -> None:
        self._metrics.aborted.inc()

    def record_latency(self, messages: list[Message]) -> None:
        ages_s = _sample_ages_s(messages)
        self._metrics.latency.observe(ages_s, weight=len(messages) / len(ages_s))

    def _record_probabilities(self, probability: FloatArray, models: CategoricalColumn) -> None:
        codes_by_label: dict[str, list[int]] = {}
        for code in np.unique(models.codes).tolist() if len(models.categories) > 1 else [0]:
            label = self._get_model_label(models.categories[code])
            codes_by_label.setdefault(label, []).append(code)
        for label, codes in codes_by_label.items():
            rows = slice(None) if len(codes_by_label) == 1 else np.isin(models.codes, codes)
            self._metrics.probability.observe(probability[rows], label)

    def _get_model_label(self, model_version: str | None) -> str:
        label = format_model_label(model_version)
        if label not in self._model_labels:
            if len(self._model_labels) == _MAX_MODEL_LABELS:
                return "other"
            self._model_labels.add(label)
            self._metrics.model_first_seen.labels(label).set_to_current_time()
        return label


def _sample_ages_s(messages: list[Message]) -> FloatArray:
    sample = messages[:: len(messages) // _LATENCY_SAMPLE_SIZE + 1]
    record_times_s = np.array([message.timestamp()[1] / 1000 for message in sample])
    return np.maximum(time.time() - record_times_s, 0)
