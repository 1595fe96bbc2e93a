"""`fraud-triage capacity`"""

from typing import Annotated

import typer

from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.printing import format_timestamp, print_json, print_table
from worker.errors import ServiceError
lazy from worker.capacity.status import CapacityStatus, get_capacity_status
lazy from worker.cli.dry_run import print_dry_run
lazy from worker.config.end_time import parse_until_ms
lazy from worker.config.overrides import Override, get_override, set_override
lazy from worker.config.policies import get_active_version
lazy from worker.config.snapshot import ConfigSnapshot

app = typer.Typer(
    name="capacity", help="See and change the number of reviews.", no_args_is_help=True
)


@app.command()
@inject_deployment()
def show(deployment: DeploymentClient, json: options.Json = False) -> None:
    """The window's slots, and the rank that a case needs to get one."""
    _print_status(deployment, json)


@app.command("set")
@inject_deployment(must_exist=False)
def set_(
    deployment: DeploymentClient,
    reviews: Annotated[int, typer.Argument(metavar="N", help="Reviews in each window or shift.")],
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Its end: 4h, 17:00 or 2031-12-24T18:00.")
    ] = None,
    reason: options.Reason = None,
    who: options.Who = "",
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Replace the policy's number, on every worker, until it ends or is cleared."""
    override = Override(
        reviews, parse_until_ms(deployment.config_map, until, deployment.clock.get_wall_ms())
    )
    if dry_run:
        return print_dry_run(deployment, json, override=override)
    set_override(deployment.config_map, override, who, reason)
    _print_status(deployment, json)


@app.command()
@inject_deployment()
def clear(
    deployment: DeploymentClient,
    reason: options.Reason = None,
    who: options.Who = "",
    json: options.Json = False,
) -> None:
    """Go back to the policy's number."""
    set_override(deployment.config_map, None, who, reason)
    _print_status(deployment, json)


def _print_status_before_start(deployment: DeploymentClient, json: bool) -> None:
    stored_override = get_override(deployment.config_map)
    override = stored_override and stored_override.get_if_active(deployment.clock.get_wall_ms())
    name = deployment.redis_client.keys.name
    if not deployment.config_map.get_stamp("capacity"):
        raise ServiceError(f"no worker named {name} has started yet; check --name and --redis")
    typer.echo(f"No worker named {name} has started yet; is --name right?", err=True)
    reviews = override.reviews if override else None
    if json:
        return print_json({"reviews": reviews, "used": 0, "override": override})
    print_table([("reviews", "the policy's" if reviews is None else reviews), ("used", 0)])


def _format_used(status: CapacityStatus) -> str:
    notes = []
    if status.extra_left and status.override and status.override.until_ms:
        notes.append(f"{status.extra_left} extra slots are left, and lapse with the override")
    if status.opened > status.used:
        notes.append(f"{status.opened - status.used} more cases were opened under an earlier raise")
    return f"{status.used} ({'; '.join(notes)})" if notes else str(status.used)


def _print_status(deployment: DeploymentClient, json: bool) -> None:
    if get_active_version(deployment.config_map) is None:
        return _print_status_before_start(deployment, json)
    status = get_capacity_status(
        deployment.redis_client, ConfigSnapshot.read(deployment.config_map), deployment.clock
    )
    if json:
        return print_json(status)
    timezone = status.timezone
    min_rank = status.needed_to_win
    source = "from the policy"
    if status.override:
        end = (
            format_timestamp(status.override.until_ms, timezone)
            if status.override.until_ms
            else "cleared"
        )
        policy_reviews = "no limit" if status.policy_reviews is None else status.policy_reviews
        source = f"set by hand until {end}; the policy says {policy_reviews}"
    if status.now_ms < status.intake_start_ms:
        intake_time = format_timestamp(status.intake_start_ms, timezone)
        min_rank_text = f"nothing can until {intake_time}: a case would expire before the shift"
    elif not min_rank:
        min_rank_text = "nothing can, for now" if min_rank is None else "any case in the band"
    elif status.rank_by == "score":
        min_rank_text = f"a probability of {min_rank:.3g}"
    else:
        min_rank_text = f"a gain of {min_rank:,.2f} {status.currency}"
    period_name = "window"
    if status.shift_start_ms is not None:
        period_name = "next shift" if status.now_ms < status.shift_start_ms else "shift"
    period_ms = (status.shift_start_ms or status.window_start_ms, status.window_end_ms)
    period = " to ".join(format_timestamp(time_ms, timezone) for time_ms in period_ms)
    print_table(
        [
            ("reviews", f"{'no limit' if status.reviews is None else status.reviews} ({source})"),
            ("used", _format_used(status)),
            (period_name, period),
            ("to win a slot", min_rank_text),
            ("gain turned away", f"{status.gain_turned_away:,.2f} {status.currency}"),
        ]
    )
