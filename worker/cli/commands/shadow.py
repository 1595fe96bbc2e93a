"""`fraud-triage shadow`"""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.printing import format_timestamp, print_json, print_table, warn
lazy from triage.policy.loading import load_policy
lazy from worker.config.policies import get_active_policy, get_active_version
lazy from worker.config.shadow import (
    find_promotion_conflict,
    get_shadow_run,
    promote_shadow_policy,
    start_shadow,
    stop_shadow,
)
lazy from worker.safeguards.shadow import get_shadow_status

app = typer.Typer(name="shadow", help="Try a second policy on live traffic.", no_args_is_help=True)


@app.command()
@inject_deployment()
def start(
    deployment: DeploymentClient,
    file: Annotated[Path, typer.Argument(help="The policy to try, as TOML.")],
    reason: options.Reason = None,
    who: options.Who = "",
) -> None:
    """Run a policy beside the active one. It does not act, and spends no real slot."""
    policy = load_policy(file)
    start_shadow(deployment.config_map, policy, who, reason)
    print(f"Policy {policy.version} runs in the shadow.")


@app.command()
@inject_deployment()
def show(deployment: DeploymentClient, json: options.Json = False) -> None:
    """Where the shadow disagrees, and what it would have saved."""
    status = get_shadow_status(deployment.redis_client, deployment.config_map)
    currency = get_active_policy(deployment.config_map).costs.currency
    run = get_shadow_run(deployment.config_map)
    if run and (conflict := find_promotion_conflict(deployment.config_map, run)):
        warn(conflict.format_message())
    if json:
        return print_json(status)
    if status is None:
        return print("No shadow is running.")
    print(
        f"Policy {status.version}, since {format_timestamp(status.since_ms)}, disagrees on "
        f"{status.disagreements:,} of {status.compared:,} transactions.\n"
    )
    rows = [
        (live_action, *(f"{count:,}" for count in row.values()))
        for live_action, row in status.actions.items()
    ]
    print_table([("live \\ shadow", *status.actions), *rows])
    print(f"\nExpected saving if the shadow is right: {status.saving:,.2f} {currency}")
    print(f"Expected saving if the live policy is right: {status.saving_by_live:,.2f} {currency}")
    if status.undecidable:
        print(f"Under the shadow, {status.undecidable:,} more would have been dead letters.")


@app.command()
@inject_deployment()
def promote(
    deployment: DeploymentClient,
    reason: options.Reason = None,
    who: options.Who = "",
    replace: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="The active policy's version. Required if it changed after the shadow started.",
        ),
    ] = None,
) -> None:
    """Activate the shadow's policy. `policy rollback` undoes it."""
    promote_shadow_policy(deployment.config_map, who, reason, replaced_version=replace)
    print(f"Policy {get_active_version(deployment.config_map)} is active.")


@app.command()
@inject_deployment()
def stop(
    deployment: DeploymentClient, reason: options.Reason = None, who: options.Who = ""
) -> None:
    """End the shadow, and keep the active policy."""
    stop_shadow(deployment.config_map, who, reason)
    print("The shadow has stopped.")
