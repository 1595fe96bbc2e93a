import numpy as np

from tests.support.policies import make_policy_toml
from triage import Action, Reason, parse_policy
from triage.pipeline import Steps, process_batch
from triage.safeguards.brake import BrakeState


def test_each_step_sees_only_the_rows_that_no_earlier_one_decided():
    """Every valid row is in the review band. The case's ID is on the block list too."""
    ids = ["invalid", "case", "blocked", "granted", "refused"]
    columns = {"id": ids, "score": [None, 0.3, 0.3, 0.3, 0.1], "amount": [100] * 5}
    requested_ids = []

    def allocate_slots(decisions, now_ms):
        requested_ids.extend(decisions.transactions.id[row] for row in decisions.review_rows)
        decisions.apply_two_way_action(decisions.review_rows[1:], Reason.CAPACITY)
        return "allocation"

    steps = Steps(
        get_default_times_ms=lambda: np.full(5, 1000),
        get_row_times_ms=lambda timestamps_ms: timestamps_ms + 1,
        apply_lists=lambda decisions: decisions.override_action(
            np.arange(2), Action.DECLINE, Reason.LIST
        ),
        find_cases=lambda ids, now_ms: {ids.index("case"): "open case"},
        allocate_slots=allocate_slots,
        compare_shadow=lambda decisions, now_ms: {"compared": decisions.decided_by_rule.sum()},
        apply_holdout=lambda decisions, now_ms: None,
    )
    batch = process_batch(columns, parse_policy(make_policy_toml()), BrakeState(), steps)

    assert {row: rejection.reason for row, rejection in batch.rejections.items()} == {0: "score"}
    assert batch.cases == {0: "open case"}
    assert requested_ids == ["granted", "refused"]
    assert batch.decisions.actions[1:].tolist() == ["decline", "review", "approve"]
    assert batch.decisions.reasons.tolist() == ["verdict", "list", "uncertain", "capacity"]
    assert (batch.allocation, batch.shadow_sums) == ("allocation", {"compared": 2})
    assert batch.now_ms.tolist() == [1001] * 4
