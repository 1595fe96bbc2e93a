"""Builds the demo's policy, with a note for each adaptation."""

from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from triage.policy.loading import load_policy
from triage.policy.schema import InputConfig, Policy, Price, ScoresConfig
from triage.timezones import load_timezone

_TARGET_HOUR = 14
_ZONES = (
    *("Europe/London", "Europe/Athens", "Asia/Dubai", "Asia/Dhaka", "Asia/Singapore"),
    *("Australia/Brisbane", "Pacific/Fiji", "Pacific/Honolulu", "America/Los_Angeles"),
    *("America/Chicago", "America/Halifax", "America/Noronha"),
)


def load_demo_policy() -> Policy:
    return load_policy(Path(__file__).with_name("policy.toml"))


def build_simulation_policy(user_policy: Policy | None, now: datetime) -> tuple[Policy, list[str]]:
    """Adapt `user_policy`, or else the demo's policy, to simulated traffic at `now`."""
    if user_policy is None:
        # Whenever the demo starts, half a day has been worked and half of the slots are left.
        zone = min(
            _ZONES, key=lambda zone: abs(now.astimezone(load_timezone(zone)).hour - _TARGET_HOUR)
        )
        policy = load_demo_policy()
        policy = replace(policy, capacity=replace(policy.capacity, timezone=zone))
        return policy, [f"The simulated team works in {zone}, where it is the middle of the day."]
    policy = replace(user_policy, input=InputConfig(), scores=ScoresConfig(calibrated=True))
    note = "Simulated scores are calibrated, so the policy's [scores] and [input] are ignored."
    return policy, [note] if policy != user_policy else []


def build_history_policy(has_amounts: bool) -> tuple[Policy, list[str]]:
    """Return the demo's policy for a history file, with fixed prices unless `has_amounts`."""
    policy = load_demo_policy()
    note = "The prices are the demo's own; --policy FILE takes yours."
    if has_amounts:
        return policy, [note]
    costs = replace(
        policy.costs,
        false_positive=Price(policy.costs.false_positive.fixed),
        false_negative=Price(policy.costs.false_negative.fixed),
    )
    return replace(policy, costs=costs), [note, "Without amounts, only their fixed parts count."]
