"""The verifier reports each deliberately violated guarantee."""

import json
import subprocess
import sys

import pytest

from tests.faults.harness import FaultHarness
from tests.faults.verifier import Limit, Verifier
from tests.support.policies import make_low_risk_transaction


def make_decision(id, action, reason, **fields):
    return {"id": id, "action": action, "final": action != "review", "reason": reason, **fields}


def make_opened_event(id, opened_ms=500):
    return {"id": id, "event": "opened", "opened_ms": opened_ms}


A = make_decision("a", "approve", "threshold")
B_REVIEW = make_decision("b", "review", "uncertain")
B_OUTCOME = make_decision("b", "decline", "verdict")
C_REVIEW = make_decision("c", "review", "uncertain")
C_OUTCOME = make_decision("c", "approve", "expired")
BLOCKED = {"action": "decline", "reason": "list"}
C_DECISIONS = [C_REVIEW, C_OUTCOME]
VALID_HISTORY = {
    "sent": [b'{"id":"a"}', b"{bad", None, b'{"id":"b"}', b'{"id":"c"}'],
    "decisions": [A, B_REVIEW, B_OUTCOME, *C_DECISIONS],
    "dead_letter_offsets": [1],
    "cases": [make_opened_event("b"), make_opened_event("c", 1000)],
}
INPUT_REPEATING_B = [*VALID_HISTORY["sent"], b'{"id":"b"}']


def find_violations(sent, decisions, dead_letter_offsets, cases):
    verifier = Verifier("input", Limit(reviews=1, window_ms=1000))
    for record in decisions:
        verifier.record_decision(json.dumps(record))
    for offset, value in enumerate(sent):
        verifier.record_input(0, offset, value)
    for offset in dead_letter_offsets:
        headers = {"topic": b"input", "partition": b"0", "offset": b"%d" % offset}
        verifier.record_dead_letter(headers, sent[offset])
    for case in cases:
        verifier.record_case(json.dumps(case), written_ms=1000)
    return verifier.get_findings().violations


@pytest.mark.parametrize(
    "change",
    [
        {},
        {
            "sent": INPUT_REPEATING_B,
            "decisions": [A, B_REVIEW, B_REVIEW | {"repeat": True}, B_OUTCOME, *C_DECISIONS],
        },
        {
            "sent": INPUT_REPEATING_B,
            "decisions": [A, B_REVIEW, B_OUTCOME, B_OUTCOME | {"repeat": True}, *C_DECISIONS],
        },
        {"sent": INPUT_REPEATING_B, "dead_letter_offsets": [1, 5]},
        {"decisions": [A | BLOCKED, B_REVIEW, B_OUTCOME, C_REVIEW, C_OUTCOME | BLOCKED]},
    ],
)
def test_valid_history_has_no_violations(change):
    assert find_violations(**VALID_HISTORY | change) == {}


@pytest.mark.parametrize(
    ("finding", "change"),
    [
        ("lost", {"decisions": [B_REVIEW, B_OUTCOME, *C_DECISIONS]}),
        ("lost", {"dead_letter_offsets": []}),
        (
            "second_outcomes",
            {"decisions": [A, B_REVIEW, B_OUTCOME, *C_DECISIONS, C_OUTCOME | BLOCKED]},
        ),
        ("lost", {"sent": INPUT_REPEATING_B}),
        ("duplicated", {"decisions": [A, A, B_REVIEW, B_OUTCOME, *C_DECISIONS]}),
        ("duplicated", {"dead_letter_offsets": [1, 1]}),
        ("duplicated", {"dead_letter_offsets": [0, 1]}),
        ("without_outcome", {"decisions": [A, B_REVIEW, *C_DECISIONS]}),
        (
            "without_outcome",
            {
                "sent": INPUT_REPEATING_B,
                "decisions": [A, B_REVIEW, B_OUTCOME, B_REVIEW | {"repeat": True}, *C_DECISIONS],
            },
        ),
        ("second_outcomes", {"decisions": [A, B_REVIEW, B_OUTCOME, B_OUTCOME, *C_DECISIONS]}),
        (
            "second_outcomes",
            {
                "decisions": [
                    *VALID_HISTORY["decisions"],
                    B_OUTCOME | {"action": "approve", "repeat": True},
                ]
            },
        ),
        (
            "second_outcomes",
            {
                "sent": INPUT_REPEATING_B,
                "decisions": [A, B_REVIEW, A | {"id": "b"}, B_OUTCOME, *C_DECISIONS],
            },
        ),
        (
            "outcomes_before_review",
            {"decisions": [A, B_OUTCOME, B_REVIEW, B_OUTCOME | {"repeat": True}, *C_DECISIONS]},
        ),
        ("over_limit", {"cases": [make_opened_event("b"), make_opened_event("c", 999)]}),
        (
            "second_slots",
            {
                "sent": INPUT_REPEATING_B,
                "decisions": [A, B_REVIEW, B_REVIEW, B_OUTCOME, *C_DECISIONS],
                "cases": [*VALID_HISTORY["cases"], make_opened_event("b", 2000)],
            },
        ),
        ("unmatched_cases", {"cases": [make_opened_event("b")]}),
        ("misdated_cases", {"cases": [make_opened_event("b"), make_opened_event("c", 180_000)]}),
    ],
)
def test_violation_is_reported(finding, change):
    assert find_violations(**VALID_HISTORY | change) == {finding: 1}


def test_lost_duplicated_and_over_limit_output_of_a_worker_is_reported(kafka, redis_server):
    with FaultHarness(kafka, redis_server, partitions=1) as harness:
        harness.set_limit(3)
        harness.policy.write_text(
            harness.policy.read_text().replace("reviews = 3", "reviews = 900")
        )
        harness.launch_worker()
        for action in ("drop", "double"):
            harness.enable_failpoint("batch decided", action)
            harness.send_transactions(1, make_low_risk_transaction)
            harness.wait_for_failpoint()
        ids = harness.open_cases(5)
        harness.enable_failpoint("verdict decided", "double")
        harness.send_verdicts(ids[:1], "fraud")
        expected = {
            "lost": 1,
            "duplicated": 1,
            "over_limit": 2,
            "second_outcomes": 1,
            "without_outcome": 4,
        }
        harness.wait_until(lambda: harness.verifier.get_findings().violations == expected, expected)


def test_verifier_loads_none_of_the_product(request):
    code = "import sys, tests.faults.harness; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=request.config.rootpath)
    packages = {name.partition(".")[0] for name in loaded.decode().split()}
    assert "tests" in packages
    assert not packages & {"worker", "triage"}
