import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.cases.state_machine import CancelRequest, Judgement, RepeatRequest
from worker.messages import MAX_NOTE_LENGTH, encode
from worker.processors.verdict_decoding import decode_verdict

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("optional_fields", "expected_reviewer", "expected_note"),
    [
        (b'"reviewer": 42', "42", None),
        (b'"reviewer": {"id": 7}, "note": ["a"]', '{"id": 7}', '["a"]'),
        (b'"reviewer": NaN, "repeat": "no", "other": 1e999', None, None),
        (b'"reviewer": "Jos\xe9"', "Jos?", None),
        (rb'"note": "cut \ud83d"', None, "cut ?"),
        (b'"note": "two\nlines"', None, "two\nlines"),
        pytest.param(b'"note": ' + b"9" * 5000, None, "9" * MAX_NOTE_LENGTH, id="long integer"),
    ],
)
def test_malformed_optional_field_keeps_verdict(optional_fields, expected_reviewer, expected_note):
    decoded = decode_verdict(b'{"id": "tx", "verdict": "fraud", %b}' % optional_fields)
    assert decoded == ("tx", Judgement("fraud", expected_reviewer, expected_note))


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(["reviewer", "note", "repeat", "other"]), JSON_VALUES))
def test_any_optional_value_gives_an_encodable_event(optional_fields):
    value = json.dumps({"id": 7, "verdict": " Cancelled"} | optional_fields).encode()
    transaction_id, event = decode_verdict(value)
    assert (transaction_id, type(event)) == ("7", CancelRequest)
    assert json.loads(encode(event)) == {"reviewer": event.reviewer, "note": event.note}


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"[]",
        pytest.param(b"[" * 1_000_000, id="deep nesting"),
        b'{"verdict": "fraud"}',
        b'{"id": true, "verdict": "fraud"}',
        b'{"id": 1.5, "verdict": "fraud"}',
        b'{"id": ["tx"], "verdict": "fraud"}',
        b'{"id": "t\xe9", "verdict": "fraud"}',
        b'{"id": "tx"}',
        b'{"id": "tx", "verdict": 1}',
        b'{"id": "tx", "verdict": "maybe", "repeat": true}',
    ],
)
def test_bad_id_or_verdict_is_unreadable(value):
    assert decode_verdict(value) is None


def test_repeat_request_is_decoded():
    assert decode_verdict(b'{"id": "tx", "repeat": true}') == ("tx", RepeatRequest())
