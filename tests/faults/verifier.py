"""Checks the guarantees against a deployment's topics, without importing the product's code.

Topics may be read incrementally and in any order. Decided transactions are discarded, so memory
grows only with the number of cases.
"""

from collections import Counter
from dataclasses import asdict, dataclass

import msgspec

CLOSING_REASONS = ("verdict", "expired", "cancelled")
CLOCK_TOLERANCE_MS = 60_000


class _Transaction(msgspec.Struct):
    id: str


class _Decision(msgspec.Struct):
    id: str
    action: str
    final: bool
    reason: str
    repeat: bool = False


class _CaseEvent(msgspec.Struct):
    id: str
    event: str
    opened_ms: int


_decode_transaction = msgspec.json.Decoder(_Transaction).decode
_decode_decision = msgspec.json.Decoder(_Decision).decode
_decode_case_event = msgspec.json.Decoder(_CaseEvent).decode


@dataclass(frozen=True)
class Limit:
    """`reviews` slots per `window_ms`, counted from midnight at `utc_offset_ms`."""

    reviews: int
    window_ms: int
    utc_offset_ms: int = 0


@dataclass(frozen=True)
class Findings:
    """The number of violations of each guarantee."""

    lost: int = 0
    duplicated: int = 0
    without_outcome: int = 0
    second_outcomes: int = 0
    outcomes_before_review: int = 0
    over_limit: int = 0
    second_slots: int = 0
    unmatched_cases: int = 0
    misdated_cases: int = 0

    @property
    def violations(self):
        return {name: count for name, count in asdict(self).items() if count}


class Verifier:
    def __init__(self, input_topic, limit):
        self.input_topic = input_topic
        self.limit = limit
        self.sent_count = 0
        self.open_ids = set()
        """IDs whose last decision is `review`."""
        self.opened_counts = Counter()
        self.reason_counts = Counter()
        self._pending_counts = {}
        self._outcomes = {}
        self._outcome_repeats = Counter()
        self._review_counts = Counter()
        self._window_counts = Counter()
        self._violations = Counter()

    def record_input(self, partition, offset, value):
        if value is not None:
            self.sent_count += 1
            self._add_pending(_get_message_key(partition, offset, value), 1)

    def record_dead_letter(self, headers, value):
        if headers["topic"].decode() == self.input_topic:
            self._add_pending(
                _get_message_key(int(headers["partition"]), int(headers["offset"]), value), -1
            )

    def record_decision(self, value):
        decision = _decode_decision(value)
        id = decision.id
        self.reason_counts[decision.reason] += 1
        is_list_decline = (decision.action, decision.reason) == ("decline", "list")
        if decision.reason in CLOSING_REASONS or (is_list_decline and id in self._review_counts):
            return self._record_outcome(decision)
        self._add_pending(id, -1)
        if not decision.final:
            self.open_ids.add(id)
            self._review_counts[id] += not decision.repeat
        elif id in self._review_counts:  # It bypasses the open case, or replaces its outcome.
            self._violations["second_outcomes"] += 1

    def record_case(self, value, written_ms):
        case = _decode_case_event(value)
        if case.event == "opened":
            self.opened_counts[case.id] += 1
            self._window_counts[
                (case.opened_ms + self.limit.utc_offset_ms) // self.limit.window_ms
            ] += 1
            # The counts per window are valid only if `opened_ms` is accurate.
            self._violations["misdated_cases"] += (
                abs(case.opened_ms - written_ms) > CLOCK_TOLERANCE_MS
            )

    def get_undecided_ids(self, ids):
        return [id for id in ids if self._pending_counts.get(id, 0) > self._outcome_repeats[id]]

    def get_findings(self):
        """Count the violations. A repeated outcome may or may not be an input's decision."""
        pending = self._pending_counts.items()
        repeats = self._outcome_repeats
        reviews = self._review_counts
        return Findings(
            lost=sum(max(count - repeats[key], 0) for key, count in pending),
            duplicated=sum(max(-count, 0) for _, count in pending),
            without_outcome=len(self.open_ids),
            over_limit=sum(max(n - self.limit.reviews, 0) for n in self._window_counts.values()),
            second_slots=sum(max(count - 1, 0) for count in reviews.values()),
            unmatched_cases=(
                (reviews - self.opened_counts) + (self.opened_counts - reviews)
            ).total(),
            **self._violations,
        )

    def _record_outcome(self, decision):
        id = decision.id
        outcome = (decision.action, decision.reason)
        self._violations["outcomes_before_review"] += id not in self._review_counts
        if id in self._outcomes:
            self._violations["second_outcomes"] += (
                not decision.repeat or self._outcomes[id] != outcome
            )
        self._outcomes.setdefault(id, outcome)
        self._outcome_repeats[id] += decision.repeat
        self.open_ids.discard(id)

    def _add_pending(self, key, delta):
        if pending_count := self._pending_counts.pop(key, 0) + delta:
            self._pending_counts[key] = pending_count


def _get_message_key(partition, offset, value):
    """Return the transaction ID in `value`, or `(partition, offset)` if it has none."""
    try:
        return _decode_transaction(value).id
    except ValueError:
        return partition, offset
