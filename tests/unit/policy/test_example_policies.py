"""The brakes that users copy: those of the manual, the demo and deploy/."""

import re
from pathlib import Path

import pytest

from tests.support.policies import PRICES
from triage import decide, parse_policy
from triage.safeguards.brake import BrakeState, apply_brake

ROOT = Path(__file__).parents[3]
POLICY_PATHS = [ROOT / "worker/demo/policy.toml", *sorted(ROOT.glob("deploy/*/policy.toml"))]
EXAMPLE_POLICIES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in POLICY_PATHS}
EXAMPLE_POLICIES |= {
    f"{page.name}-{index}": PRICES + table
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for index, table in enumerate(re.findall(r"^\[brake\]\n[^`\[]+", page.read_text("utf-8"), re.M))
}


def test_manual_has_a_brake_example():
    assert "risk-lead.md-0" in EXAMPLE_POLICIES


@pytest.mark.parametrize("name", EXAMPLE_POLICIES)
def test_example_brake_trips_on_card_testing_and_approves_none_of_it(name):
    decisions = decide(parse_policy(EXAMPLE_POLICIES[name]), [0.94] * 3000, amount=1)
    assert apply_brake(decisions, BrakeState()).tripped
    assert set(decisions.actions) == {"decline"}
