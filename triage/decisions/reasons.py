"""The table of reasons: each one's code, and the source of a decision that carries it.

To add a reason, add a member to `Reason`, a row to `REASON_SOURCES` and one to docs/reference.md.
"""

from enum import IntEnum
from typing import Literal

import numpy as np

from triage.arrays import BoolArray


class Reason(IntEnum):
    """A reason's code. Codes index arrays, so they are consecutive from 0, in any order."""

    THRESHOLD = 0
    UNCERTAIN = 1
    CAPACITY = 2
    STALE = 3
    REVIEW_UNAVAILABLE = 4
    VERDICT = 5
    EXPIRED = 6
    CANCELLED = 7
    LIST = 8
    BRAKE = 9
    HOLDOUT = 10


REASON_SOURCES: dict[Reason, Literal["rule", "automatic", "manual"]] = {
    Reason.THRESHOLD: "rule",
    Reason.UNCERTAIN: "rule",
    Reason.CAPACITY: "rule",
    Reason.STALE: "rule",
    Reason.REVIEW_UNAVAILABLE: "rule",
    Reason.VERDICT: "manual",
    Reason.EXPIRED: "automatic",
    Reason.CANCELLED: "manual",
    Reason.LIST: "manual",
    Reason.BRAKE: "automatic",
    Reason.HOLDOUT: "automatic",
}
"""The source of each reason's decisions.

- rule: the cost rule and slot allocation. The brake, the holdout and the shadow use only these.
- automatic: a later step that uses no information about the transaction beyond its probability.
- manual: a person with other information. The calibration check excludes these.
"""

# The table's columns, indexed by code. A reason without a row raises KeyError on import.
REASON_NAMES = np.array([reason.name.lower() for reason in Reason], dtype=object)
IS_RULE_REASON: BoolArray = np.array([REASON_SOURCES[reason] == "rule" for reason in Reason])
IS_MANUAL_REASON: BoolArray = np.array([REASON_SOURCES[reason] == "manual" for reason in Reason])
