"""`fraud-triage policy`. The change itself is made in `worker.config.policies`."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.printing import format_timestamp, print_json, print_table
lazy from triage.policy.loading import convert_policy_to_tables, load_policy
lazy from triage.policy.rendering import render_policy
lazy from triage.policy.schema import Policy
lazy from worker.cli.dry_run import print_dry_run
lazy from worker.config import changes
lazy from worker.config.policies import (
    apply_if_changed,
    apply_policy,
    get_active_policy,
    get_active_version,
    get_previous_policy,
    get_stored_policy,
    is_deployed,
)

app = typer.Typer(name="policy", help="See and change the active policy.", no_args_is_help=True)

Version = Annotated[str | None, typer.Argument(help="A version from `policy history`.")]


@app.command()
@inject_deployment()
def show(deployment: DeploymentClient, version: Version = None, json: options.Json = False) -> None:
    """The active policy, or an earlier one, as a file that can be applied."""
    config_map = deployment.config_map
    policy = get_stored_policy(config_map, version) if version else get_active_policy(config_map)
    if json:
        return print_json({"version": policy.version, "policy": convert_policy_to_tables(policy)})
    print(f"# version {policy.version}\n{render_policy(policy)}")


@app.command()
@inject_deployment(must_exist=False)
def apply(
    deployment: DeploymentClient,
    file: Annotated[Path, typer.Argument(help="The policy, as TOML.")],
    reason: options.Reason = None,
    who: options.Who = "",
    dry_run: options.DryRun = False,
    json: options.Json = False,
    if_changed: Annotated[
        bool,
        typer.Option("--if-changed", help="Only if it differs from the last one applied this way."),
    ] = False,
) -> None:
    """Check a policy, and activate it on every worker, with its calibrations."""
    policy = load_policy(file)
    if if_changed and is_deployed(deployment.config_map, policy):
        return _print_skipped(deployment, policy, json)
    _apply_and_print(deployment, policy, who, reason, dry_run, json, if_changed)


@app.command()
@inject_deployment()
def rollback(
    deployment: DeploymentClient,
    version: Version = None,
    reason: options.Reason = None,
    who: options.Who = "",
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Go back to the policy before the last change, or to a version."""
    config_map = deployment.config_map
    policy = get_stored_policy(config_map, version) if version else get_previous_policy(config_map)
    _apply_and_print(deployment, policy, who, reason or "rollback", dry_run, json)


@app.command()
@inject_deployment()
def history(deployment: DeploymentClient, json: options.Json = False) -> None:
    """Every change of policy, shadow, capacity, lists or tokens, latest first."""
    records = list(changes.get_history(deployment.config_map).values())
    if json:
        return print_json(records)
    rows = [
        (
            *(format_timestamp(change.at_ms), change.who, change.what),
            *(_format_value(change.before), _format_value(change.after), change.reason),
        )
        for change in records
    ]
    print_table([("when", "who", "what", "before", "after", "why"), *rows])


def _format_value(value: object) -> object:
    """Format a change's `before` or `after`. A capacity override is a dict."""
    if isinstance(value, dict) and "reviews" in value:
        end = f" until {format_timestamp(value['until_ms'])}" if value["until_ms"] else ""
        return f"{value['reviews']}{end}"
    return "-" if value is None else value


def _print_skipped(deployment: DeploymentClient, policy: Policy, json: bool) -> None:
    version = get_active_version(deployment.config_map)
    if json:
        return print_json({"version": version, "changed": False})
    print(f"Skipped: the file is still policy {policy.version}, as at the last --if-changed.")
    advice = "" if version == policy.version else " To replace it, leave out --if-changed."
    print(f"Policy {version} stays active.{advice}")


def _apply_and_print(
    deployment: DeploymentClient,
    policy: Policy,
    actor: str,
    reason: str | None,
    dry_run: bool,
    json: bool,
    if_changed: bool = False,
) -> None:
    if dry_run:
        return print_dry_run(deployment, json, policy=policy)
    changed = get_active_version(deployment.config_map) != policy.version
    (apply_if_changed if if_changed else apply_policy)(deployment.config_map, policy, actor, reason)
    version = get_active_version(deployment.config_map)
    if json:
        return print_json({"version": version, "changed": changed})
    print(f"Policy {version} is active{'' if changed else ' already, so nothing was changed'}.")
    if not deployment.has_worker:
        typer.echo("No worker is running under this name, so only Redis holds it yet.", err=True)
