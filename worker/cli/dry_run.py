"""`--dry-run`: the estimated effect of a policy or a capacity override on recent traffic."""

from triage.durations import HOUR_MS, SECOND_MS
from triage.formatting import format_count, format_duration
from triage.policy.schema import Policy
from worker.capacity.preview import build_preview
from worker.capacity.sampler import read_sample
from worker.cli.deployment import DeploymentClient
from worker.cli.printing import print_json, print_table
from worker.config.overrides import Override
from worker.config.snapshot import ConfigSnapshot


def print_dry_run(
    deployment: DeploymentClient,
    as_json: bool,
    policy: Policy | None = None,
    override: Override | None = None,
) -> None:
    """Compare the active configuration with `policy` and `override`. None keeps the active one."""
    snapshot = ConfigSnapshot.read(deployment.config_map)
    clock = deployment.clock
    sample = read_sample(deployment.redis_client, clock.get_now_ms())
    preview = build_preview(sample, snapshot, clock, override.until_ms if override else None)
    policy = policy or snapshot.policy
    before = preview.estimate_active(snapshot.policy)
    # Costs are comparable only under one set of prices and probabilities.
    repriced = preview.estimate_active(snapshot.policy, pricing_policy=policy)
    after = (
        preview.estimate_proposed(policy, override.reviews)
        if override
        else preview.estimate_active(policy)
    )
    currency = policy.costs.currency
    if as_json:
        return print_json(
            {"before": before, "before_repriced": repriced, "after": after, "currency": currency}
        )
    if not before.transactions:
        return print("There is no recent traffic to try this on. Nothing was changed.")
    period = format_duration(max(round(before.hours * HOUR_MS), SECOND_MS))
    print(f"Estimated on about {format_count(before.transactions, 'transaction')} over {period}:")
    if preview.length_ms is not None:
        print(
            f"The override applies to {format_duration(preview.length_ms)} from a comparable time."
        )
    figures = [
        ("declines", before.declines, after.declines, 0),
        ("reviews", before.reviews, after.reviews, 0),
        ("dead letters", before.undecidable, after.undecidable, 0),
        (f"expected cost, {currency}", repriced.expected_cost, after.expected_cost, 2),
    ]
    print_table(
        [
            ("", "now", "would be", "change"),
            *(
                (label, f"{old:,.{digits}f}", f"{new:,.{digits}f}", f"{new - old:+,.{digits}f}")
                for label, old, new, digits in figures
            ),
        ]
    )
    if repriced.expected_cost != before.expected_cost:
        print(
            "Both costs use the new policy's prices and probabilities. By its own, the active "
            f"policy costs {snapshot.policy.costs.currency} {before.expected_cost:,.2f}."
        )
    print("Nothing was changed.")
