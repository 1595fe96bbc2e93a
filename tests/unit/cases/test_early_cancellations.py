from tests.support.cases import OPENED_MS, make_case
from worker.cases.early_cancellations import EarlyCancellations
from worker.cases.state_machine import CancelRequest
from worker.messages import MAX_NOTE_LENGTH

DAY_MS = 86_400_000


def test_oldest_cancellation_is_evicted_at_max_count():
    cancellations = EarlyCancellations(max_count=2)
    for transaction_id in "abac":
        cancellations.add(transaction_id, CancelRequest(), OPENED_MS)
    assert [id for id in "abc" if cancellations.find_cancellation(make_case(id=id))] == ["a", "c"]


def test_cancellation_applies_to_a_case_that_opens_within_a_day():
    cancellations = EarlyCancellations()
    cancellations.add("tx", CancelRequest("shop"), OPENED_MS - DAY_MS + 1)
    assert cancellations.find_cancellation(make_case()) == CancelRequest("shop")
    assert cancellations.find_cancellation(make_case(opened_ms=OPENED_MS + 1)) is None


def test_long_notes_are_dropped_before_cancellations_are():
    cancellations = EarlyCancellations()
    ids = list(map(str, range(3000)))
    for transaction_id in ids:
        cancellations.add(transaction_id, CancelRequest(note="x" * MAX_NOTE_LENGTH), OPENED_MS)
    notes = [cancellations.find_cancellation(make_case(id=id)).note for id in ids]
    assert notes == ["x" * MAX_NOTE_LENGTH] * 2000 + [None] * 1000
