"""Every action and reason is handled wherever they are listed by name."""

import re
from pathlib import Path

import numpy as np
import pytest

from triage import Action, Reason, decide, parse_policy
from triage.decisions.actions import ACTIONS, compute_action_cost
from triage.decisions.reasons import REASON_NAMES
from worker.messages import build_decision_messages

ROOT = Path(__file__).parents[3]
POLICY = parse_policy("""
[costs]
currency = "EUR"
false_positive = { fixed = 10 }
false_negative = { fixed = 100 }
[scores]
calibrated = true
[review]
cost = 2
""")
# At probability 0.25: 0.25 * 100, 0.75 * 10, and the cost of a review without errors.
EXPECTED_COSTS = {"approve": 25, "decline": 7.5, "review": 2}
RULE_REASONS = {"threshold", "uncertain", "capacity", "stale", "review_unavailable"}


def make_decisions(action, reason=Reason.THRESHOLD):
    decisions = decide(POLICY, score=[0.25], id=["a"])
    decisions.override_action(np.array([0]), action, reason)
    return decisions


@pytest.mark.parametrize("enum", [Action, Reason])
def test_codes_are_consecutive_from_zero(enum):
    assert list(enum) == list(range(len(enum)))


@pytest.mark.parametrize("action", Action)
def test_action_has_its_name_and_cost(action):
    decisions = make_decisions(action)
    assert decisions.actions.tolist() == [action.name.lower()]
    assert decisions.expected_cost.tolist() == [EXPECTED_COSTS[action.name.lower()]]


@pytest.mark.parametrize(
    ("code", "review", "message"),
    [(len(Action), POLICY.review, "not a valid Action"), (Action.REVIEW, None, "review is None")],
)
def test_action_without_a_cost_is_not_priced_as_an_approval(code, review, message):
    batch = make_decisions(Action.APPROVE).transactions
    with pytest.raises(ValueError, match=message):
        compute_action_cost(np.array([code], np.int8), batch.probability, batch.prices, review)


@pytest.mark.parametrize("action", Action)
def test_decision_message_has_the_finality_of_its_action(action):
    (message,) = build_decision_messages(make_decisions(action), {})
    assert message.final is ACTIONS[action].is_final


@pytest.mark.parametrize("reason", Reason)
def test_decided_by_rule_is_true_only_for_rule_reasons(reason):
    decisions = make_decisions(Action.DECLINE, reason)
    assert decisions.decided_by_rule.tolist() == [reason.name.lower() in RULE_REASONS]


@pytest.mark.parametrize("name", [*(spec.name for spec in ACTIONS.values()), *REASON_NAMES])
def test_reference_documents_action_or_reason(name):
    assert re.search(rf"^\|.*`{name}`", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)


def test_literal_lists_of_actions_are_complete():
    """Covers templates and dashboards, which mypy cannot check. A list may omit review."""
    pattern = re.compile(r'"approve"(?:: [^,]+)?,\s+"decline"[^)\]}]*')
    literals = [
        (path.relative_to(ROOT), match[0])
        for package in ("triage", "worker", "deploy")
        for suffix in ("py", "html", "js")
        for path in (ROOT / package).rglob(f"*.{suffix}")
        for match in pattern.finditer(path.read_text())
    ]
    names = [spec.name for spec in ACTIONS.values() if spec.name != "review"]
    assert literals
    assert not [
        f"{path} lacks {name}"
        for path, literal in literals
        for name in names
        if f'"{name}"' not in literal
    ]
