"""/api/cases, which the console's buttons also call."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from worker.cases.queue import LEASE_MS, Queued
from worker.cases.service import CaseService
from worker.messages import CANCELLED, MAX_NOTE_LENGTH
from worker.web.endpoints import ApiRequest, Endpoint

CASE_PATH = "/api/cases/{id}"
CASE_ERRORS = {404: "No open or recent case has this id"}
_LEASE_ERRORS = CASE_ERRORS | {409: "The case is closed, or the caller does not hold it"}
_VERDICT_ERRORS = CASE_ERRORS | {409: "The case is closed with another outcome"}


class LeaseLength(msgspec.Struct, forbid_unknown_fields=True):
    lease_seconds: Annotated[int, Meta(ge=1, le=3600)] = LEASE_MS // 1000


class Claim(LeaseLength):
    """`skip` lists the ids of cases that must not be returned."""

    skip: Annotated[list[str], Meta(max_length=100)] = []


class Lease(msgspec.Struct):
    lease_until_ms: int


class NewVerdict(msgspec.Struct, forbid_unknown_fields=True):
    verdict: Literal["fraud", "genuine"]
    note: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)] | None = None


class Cancellation(msgspec.Struct, forbid_unknown_fields=True):
    note: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)] | None = None


class Paging(msgspec.Struct):
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class Page(msgspec.Struct):
    open: int
    cases: list[Queued]


@dataclass(frozen=True)
class CasesResource:
    service: CaseService

    @property
    def endpoints(self) -> list[Endpoint]:
        claim = (self.claim_case, Claim, Queued, {204: "No case is waiting"})
        renew = (self.renew_lease, LeaseLength, Lease, _LEASE_ERRORS)
        release = (self.release_case, None, None, _LEASE_ERRORS | {204: "Done"})
        verdict = (self.give_verdict, NewVerdict, Queued, _VERDICT_ERRORS)
        cancel = (self.cancel_case, Cancellation, Queued, _VERDICT_ERRORS)
        return [
            Endpoint("GET", "/api/cases", "analyst", self.list_cases, Paging, Page),
            Endpoint("POST", "/api/cases/claim", "analyst", *claim),
            Endpoint("GET", CASE_PATH, "analyst", self.show_case, None, Queued, CASE_ERRORS),
            Endpoint("POST", f"{CASE_PATH}/renew", "analyst", *renew),
            Endpoint("POST", f"{CASE_PATH}/release", "analyst", *release),
            Endpoint("POST", f"{CASE_PATH}/verdict", "analyst", *verdict),
            Endpoint("POST", f"{CASE_PATH}/cancel", "analyst", *cancel),
        ]

    def list_cases(self, request: ApiRequest[Paging]) -> Page:
        """List open cases, most valuable first."""
        return Page(*self.service.list_cases(request.arguments.offset, request.arguments.limit))

    def show_case(self, request: ApiRequest) -> Queued:
        """Return an open case, or one that closed within the last day."""
        return self.service.get_case(request.id)

    def claim_case(self, request: ApiRequest[Claim]) -> Queued | None:
        """Lease the most valuable case, or one that is close to its deadline."""
        claim = request.arguments
        return self.service.claim_case(request.actor, claim.lease_seconds * 1000, claim.skip)

    def renew_lease(self, request: ApiRequest[LeaseLength]) -> Lease:
        """Extend the caller's lease on a case to `lease_seconds` from now."""
        lease_ms = request.arguments.lease_seconds * 1000
        return Lease(self.service.renew_lease(request.id, request.actor, lease_ms))

    def release_case(self, request: ApiRequest) -> None:
        """Return a leased case to the queue."""
        self.service.release_case(request.id, request.actor)

    def give_verdict(self, request: ApiRequest[NewVerdict]) -> Queued:
        """Close a case, and respond once the final decision is committed. Idempotent."""
        body = request.arguments
        return self.service.close_case(request.id, body.verdict, request.actor, body.note)

    def cancel_case(self, request: ApiRequest[Cancellation]) -> Queued:
        """Close the case of a cancelled transaction with a final decline. Idempotent.

        After a 404 the cancellation is kept, and it closes the case if one opens later.
        """
        return self.service.close_case(request.id, CANCELLED, request.actor, request.arguments.note)
