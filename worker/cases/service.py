"""The operations on cases that the API and the `queue` command share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from triage.errors import InputError
from triage.policy.schema import Policy
from worker.cases.blocking import CaseBlockChecker
from worker.cases.queue import LEASE_MS, Queued, ReviewQueue
from worker.clock import Clock
from worker.config.replicated_map import ReplicatedMap
from worker.errors import ServiceError
from worker.messages import Case, Verdict


class CaseNotFoundError(InputError):
    """No open or retained case has the requested ID."""


class CaseClosedError(ServiceError):
    """The case is closed, with another outcome than the requested one."""


class LeaseNotHeldError(ServiceError):
    """The actor has no lease on the case."""


class CaseBackend(Protocol):
    """The source of a case's state: Kafka in a worker, and Redis in a command."""

    def get_case(self, case_id: str, *, with_lease: bool = False) -> Queued:
        """Return the case or raise `CaseNotFoundError`. The lease needs `with_lease`."""

    def get_open_cases(self) -> Sequence[Case]:
        """Return all open cases, in any order."""

    def submit_verdict(self, verdict: Verdict) -> Queued:
        """Send `verdict` if its case is open, and return the case once it is closed."""

    def is_closed(self, case_id: str) -> bool:
        """Return True if the case is closed, although the queue may still list it as open."""

    def refresh_queue(self) -> None:
        """Copy the case events that the queue lacks to it."""


@dataclass(frozen=True)
class RedisCaseBackend:
    """The backend of commands, which have no Kafka connection. A worker relays their verdicts."""

    queue: ReviewQueue

    def get_case(self, case_id: str, *, with_lease: bool = False) -> Queued:
        if case := self.queue.get(case_id):
            return case
        raise CaseNotFoundError("no open or recent case has this id; see `queue list`")

    def get_open_cases(self) -> Sequence[Case]:
        return self.queue.get_page(0, 2**31)[1]

    def submit_verdict(self, verdict: Verdict) -> Queued:
        case = self.get_case(str(verdict.id))
        return case if case.final else self.queue.close_through_worker(verdict)

    def is_closed(self, case_id: str) -> bool:
        return False

    def refresh_queue(self) -> None:
        """Do nothing: only a worker fills the queue."""


@dataclass(frozen=True)
class CaseService:
    """Every case that it returns has its `expiry_action`. `get_policy` gives the active policy."""

    backend: CaseBackend
    queue: ReviewQueue
    config_map: ReplicatedMap
    get_policy: Callable[[], Policy]
    clock: Clock

    def list_cases(self, offset: int, limit: int) -> tuple[int, list[Queued]]:
        """Return the number of open cases, and `limit` of them from `offset`, by falling gain."""
        open_count, cases = self.queue.get_page(offset, limit)
        return open_count, list(map(self._add_expiry_action, cases))

    def get_case(self, case_id: str) -> Queued:
        return self._add_expiry_action(self.backend.get_case(case_id, with_lease=True))

    def claim_case(
        self, actor: str, lease_ms: int = LEASE_MS, skipped_ids: Sequence[str] = ()
    ) -> Queued | None:
        """Lease the next case that is not in `skipped_ids` to `actor`, or return None."""
        for _ in range(2):  # Redis may lag behind Kafka, so refresh it and retry once.
            case = self.queue.claim(actor, self.clock.get_now_ms(), lease_ms, skipped_ids)
            if case and not self.backend.is_closed(case.id):
                return self._add_expiry_action(case)
            self.backend.refresh_queue()
        return None

    def renew_lease(self, case_id: str, actor: str, lease_ms: int = LEASE_MS) -> int:
        """Make the lease of `actor` end `lease_ms` from now, and return that time."""
        if (case := self.backend.get_case(case_id)).final:
            raise CaseClosedError(case.describe_outcome())
        if (until_ms := self.queue.renew(case_id, actor, lease_ms)) is None:
            raise LeaseNotHeldError("you do not hold this case")
        return until_ms

    def release_case(self, case_id: str, actor: str) -> None:
        self.renew_lease(case_id, actor, lease_ms=0)

    def close_case(self, case_id: str, verdict: str, actor: str, note: str | None) -> Queued:
        """Close a case with `verdict` ("fraud", "genuine" or "cancelled"). Idempotent."""
        case = self.backend.submit_verdict(Verdict(case_id, verdict, actor, note or None))
        if not case.is_closed_by(verdict):
            raise CaseClosedError(case.describe_outcome())
        return self._add_expiry_action(case)

    def _add_expiry_action(self, case: Queued) -> Queued:
        checker = CaseBlockChecker(self.config_map, self.get_policy(), self.clock.get_wall_ms())
        return checker.add_expiry_action(case)
