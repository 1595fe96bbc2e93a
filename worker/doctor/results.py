"""The result of one check."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from triage.errors import InputError
from worker.errors import ServiceError


class CheckResult(NamedTuple):
    """For a warning or a failure, `text` ends with the remedy."""

    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def run_check(subject: str, check: Iterable[CheckResult]) -> Iterator[CheckResult]:
    """Yield the results of `check`. If it raises, end with a failure for `subject`."""
    try:
        yield from check
    except (InputError, ServiceError) as error:
        yield CheckResult("FAIL", subject, str(error))
