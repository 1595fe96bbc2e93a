from types import SimpleNamespace

import pytest

from worker.cases.related import find_related_cases


@pytest.mark.parametrize(
    ("display", "expected_ids"),
    [
        ({"card": "debit"}, []),
        ({"customer": "returning"}, []),
        ({"card": "tok-41"}, ["b"]),
        ({"card_fingerprint": "abcdef"}, ["b"]),
    ],
)
def test_only_an_identifier_relates_cases(display, expected_ids):
    cases = [
        SimpleNamespace(id=id, display=display, list_hashes=None, timestamp_ms=0) for id in "ab"
    ]
    assert [related.case.id for related in find_related_cases(cases[0], cases)] == expected_ids
