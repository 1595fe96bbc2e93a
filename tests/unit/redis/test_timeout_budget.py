import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from worker.redis.timeout_budget import TimeoutBudget


def test_spent_budget_cancels_later_calls_and_a_new_one_is_unaffected():
    reply_event = threading.Event()
    late_calls = []
    with ThreadPoolExecutor(1) as executor:
        budget = TimeoutBudget(executor, 0.05)
        with pytest.raises(TimeoutError):
            budget.run(reply_event.wait)
        with pytest.raises(TimeoutError):
            budget.run(lambda: late_calls.append("called"))
        reply_event.set()
        assert TimeoutBudget(executor, 120).run(lambda: "reply") == "reply"
    assert late_calls == []
