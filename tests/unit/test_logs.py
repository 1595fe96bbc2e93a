"""The log's rate limit."""

import logging

from worker.observability.logs import _RateLimitFilter


def filter_messages(rate_limit, messages, time_s):
    """Return the messages that pass, all from one call site, with their suppressed counts."""
    fields = {"levelno": logging.WARNING, "created": time_s}
    records = [logging.makeLogRecord(fields | {"msg": message}) for message in messages]
    return [(record.msg, record.suppressed_count) for record in filter(rate_limit.filter, records)]


def test_every_cause_is_logged_once_in_an_interval_whatever_its_numbers():
    rate_limit = _RateLimitFilter()
    messages = ["3 bad score", "1 bad amount", "1,200 bad score", "1 bad field2", "1 bad field3"]
    assert filter_messages(rate_limit, messages, 1000) == [
        (message, 0) for message in messages if message != "1,200 bad score"
    ]
    assert filter_messages(rate_limit, messages, 1029) == []
    assert filter_messages(rate_limit, messages[:2], 1030) == [(messages[0], 3), (messages[1], 1)]


def test_unbounded_causes_neither_flood_the_log_nor_hide_later_ones():
    rate_limit = _RateLimitFilter()
    assert len(filter_messages(rate_limit, [f"id{index}" for index in range(500)], 1000)) == 50
    assert filter_messages(rate_limit, ["a new cause"], 1030) == [("a new cause", 450)]
