"""The benchmarks' output check rejects incorrect decisions."""

import json

import polars as pl
import pytest

from tests.benchmarks.checking import (
    OutputMismatchError,
    add_cost_columns,
    check_copies,
    check_decisions,
)
from tests.benchmarks.workloads import WORKLOADS, Traffic

TRAFFIC = Traffic(
    pl.DataFrame(
        {"id": ["a", "b"], "score": [0.31, 0.001], "amount": [249.9, 100.0], "timestamp_ms": [1, 2]}
    ),
    keys=[b"a", b"b"],
    values=[b"first", b"second"],
)
REVIEW = {
    "id": "a",
    "action": "review",
    "final": False,
    "reason": "uncertain",
    "probability": 0.31,
    "threshold": 0.1167,
    "cost_fp": 34.99,
    "cost_fn": 264.9,
    "expected_cost": 7.59,
    "score": 0.31,
    "amount": 249.9,
    "policy_version": "9f2c41d07a3b",
    "model_version": "v7",
    "timestamp_ms": 1,
}
NO_SLOT_FIELDS = {"final": True, "action": "decline", "reason": "capacity", "expected_cost": 24.14}
APPROVAL = REVIEW | {
    "id": "b",
    "action": "approve",
    "final": True,
    "reason": "threshold",
    "probability": 0.001,
    "threshold": 20 / 135,
    "cost_fp": 20,
    "cost_fn": 115,
    "expected_cost": 0.115,
    "score": 0.001,
    "amount": 100,
    "timestamp_ms": 2,
}


def check_output(*decisions, keys=None, **options):
    keys = keys or [decision.get("id", "").encode() for decision in decisions]
    return check_decisions(
        TRAFFIC, keys, [json.dumps(decision).encode() for decision in decisions], **options
    )


def test_correct_decisions_pass_in_any_order():
    assert check_output(APPROVAL, REVIEW) == 1


@pytest.mark.parametrize("field", REVIEW)
def test_a_missing_field_fails(field):
    with pytest.raises(OutputMismatchError):
        check_output({name: value for name, value in REVIEW.items() if name != field}, APPROVAL)


@pytest.mark.parametrize(
    "change",
    [{"action": "decline"}, {"expected_cost": 7.6}, {"threshold": 0.1168}, {"timestamp_ms": 2}],
)
def test_a_wrong_value_fails(change):
    with pytest.raises(OutputMismatchError, match=next(iter(change))):
        check_output(REVIEW | change, APPROVAL)


@pytest.mark.parametrize("decisions", [[REVIEW], [REVIEW, REVIEW], [REVIEW, APPROVAL, APPROVAL]])
def test_a_missing_or_duplicate_decision_fails(decisions):
    with pytest.raises(OutputMismatchError):
        check_output(*decisions)


def test_a_wrong_key_fails():
    with pytest.raises(OutputMismatchError, match="key"):
        check_output(REVIEW, APPROVAL, keys=[b"b", b"a"])


def test_only_a_target_with_a_capacity_may_leave_a_case_unreviewed():
    assert check_output(REVIEW | NO_SLOT_FIELDS, APPROVAL, capacity=1) == 0
    with pytest.raises(OutputMismatchError):
        check_output(REVIEW | NO_SLOT_FIELDS, APPROVAL)


def test_a_changed_copy_fails():
    check_copies(TRAFFIC, [b"b", b"a"], [b"second", b"first"])
    with pytest.raises(OutputMismatchError):
        check_copies(TRAFFIC, [b"a", b"b"], [b"first", b"first"])


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_a_workload_has_its_declared_band_share_and_message_size(workload):
    traffic = workload.generate_traffic(2000, seed=1)

    assert (add_cost_columns(traffic.transactions)["gain"] > 0).sum() == 20 * workload.band_percent
    expected_size = {"flat": 150, "nested": 2000}[workload.shape]
    expected_size = {"avro": 59, "protobuf": 75}.get(workload.variant, expected_size)
    assert sum(map(len, traffic.values)) / 2000 == pytest.approx(expected_size, rel=0.05)
