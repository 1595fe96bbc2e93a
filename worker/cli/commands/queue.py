"""`fraud-triage queue`

It needs only Redis: a worker relays its verdicts from there to NAME.verdicts.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated, Literal

import typer

from triage.errors import InputError
from worker.cli import options
from worker.cli.deployment import DeploymentClient, inject_deployment
from worker.cli.printing import format_timestamp, print_json, print_table
from worker.errors import ServiceError
lazy from worker.cases.queue import Queued
lazy from worker.cases.service import CaseService, LeaseNotHeldError, RedisCaseBackend
lazy from worker.config.policies import get_active_policy
lazy from worker.messages import CANCELLED, MAX_NOTE_LENGTH

app = typer.Typer(name="queue", help="List, claim and close review cases.", no_args_is_help=True)

Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Stored with the case.")]
CaseId = Annotated[str, typer.Argument(metavar="ID", help="The transaction's id.")]


@app.command("list")
@inject_deployment(with_lists=True)
def list_cases(
    deployment: DeploymentClient,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    offset: Annotated[int, typer.Option(min=0, max=10**9)] = 0,
    json: options.Json = False,
) -> None:
    """List open cases, most valuable first."""
    open_count, cases = _create_service(deployment).list_cases(offset, limit)
    if json:
        return print_json({"open": open_count, "cases": cases})
    rows = [
        (
            case.id,
            case.amount,
            f"{case.probability:.3f}",
            case.gain,
            format_timestamp(case.deadline_ms),
            case.holder,
        )
        for case in cases
    ]
    print_table([("id", "amount", "probability", "gain", "deadline", "held by"), *rows])
    print(f"{len(cases):,} of {open_count:,} open cases")


@app.command("show")
@inject_deployment(with_lists=True)
def show_case(deployment: DeploymentClient, case_id: CaseId, json: options.Json = False) -> None:
    """Show an open case, or one that closed within the last day."""
    _print_case(_create_service(deployment).get_case(case_id), json)


@app.command("claim")
@inject_deployment(with_lists=True)
def claim_case(
    deployment: DeploymentClient, who: options.Who = "", json: options.Json = False
) -> None:
    """Lease the next case for five minutes."""
    if case := _create_service(deployment).claim_case(who):
        return _print_case(case, json)
    print("null" if json else "No case waits.")


@app.command("renew")
@inject_deployment()
def renew_lease(deployment: DeploymentClient, case_id: CaseId, who: options.Who = "") -> None:
    """Extend a case's lease to five minutes from now."""
    with _suggest_actor_option():
        until_ms = _create_service(deployment).renew_lease(case_id, who)
    print(f"Yours until {format_timestamp(until_ms)}.")


@app.command("release")
@inject_deployment()
def release_case(deployment: DeploymentClient, case_id: CaseId, who: options.Who = "") -> None:
    """Return a leased case to the queue."""
    with _suggest_actor_option():
        _create_service(deployment).release_case(case_id, who)
    print("Released.")


@app.command("verdict")
@inject_deployment(with_lists=True)
def give_verdict(
    deployment: DeploymentClient,
    case_id: CaseId,
    verdict: Annotated[Literal["fraud", "genuine"], typer.Argument(case_sensitive=False)],
    note: Note = None,
    who: options.Who = "",
    json: options.Json = False,
) -> None:
    """Close a case, and wait until its final decision is committed."""
    _print_case(_close_case(deployment, case_id, verdict, note, who), json)


@app.command("cancel")
@inject_deployment(with_lists=True)
def cancel_case(
    deployment: DeploymentClient,
    case_id: CaseId,
    note: Note = None,
    who: options.Who = "",
    json: options.Json = False,
) -> None:
    """Close the case of a cancelled transaction, so that nobody reviews it."""
    _print_case(_close_case(deployment, case_id, CANCELLED, note, who), json)


def _close_case(
    deployment: DeploymentClient, case_id: str, verdict: str, note: str | None, actor: str
) -> Queued:
    if len(note or "") > MAX_NOTE_LENGTH:
        raise InputError(f"--note is over {MAX_NOTE_LENGTH:,} characters; shorten it")
    return _create_service(deployment).close_case(case_id, verdict, actor, note)


def _create_service(deployment: DeploymentClient) -> CaseService:
    queue = deployment.queue
    get_policy = cache(partial(get_active_policy, deployment.config_map))
    return CaseService(
        RedisCaseBackend(queue), queue, deployment.config_map, get_policy, deployment.clock
    )


@contextmanager
def _suggest_actor_option() -> Iterator[None]:
    try:
        yield
    except LeaseNotHeldError as error:
        raise ServiceError(f"{error}; check --who") from None


def _print_case(case: Queued, json: bool) -> None:
    if json:
        return print_json(case)
    cause = "expired with a blocked value" if case.reason == "list" else case.closing_cause
    rows = [
        ("id", case.id),
        (f"amount, {case.currency}", case.amount),
        ("probability", f"{case.probability:.4f}"),
        ("a wrong decline costs", case.cost_fp),
        ("a missed fraud costs", case.cost_fn),
        ("gain", case.gain),
        *(case.display or {}).items(),
        ("opened", format_timestamp(case.opened_ms)),
        ("deadline", f"{format_timestamp(case.deadline_ms)}, then {case.expiry_action}"),
        ("held by", case.holder),
        ("outcome", f"{case.action} ({cause})" if case.final else None),
        ("reviewer", case.reviewer),
        ("note", case.note),
    ]
    print_table(row for row in rows if row[1] is not None)
