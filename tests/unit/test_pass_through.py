import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worker.messages import MAX_LISTED_BYTES, extract_fields

texts = st.sampled_from(["", "a", "\0" * 99, "\0" * 200, "a" * 1022, "a" * 1023, "[" * 100])
numbers = st.sampled_from([0, 1.5, True, -(10**1100), 10**100])
columns = st.one_of(
    st.lists(st.none() | values, min_size=3, max_size=3)
    for values in (texts, numbers, texts | numbers | st.lists(texts, max_size=2))
)


@given(columns, st.lists(st.integers(0, 2), max_size=4))
def test_only_null_and_oversized_values_are_omitted(column, rows):
    def is_retained(value):
        text = json.dumps(value, separators=(",", ":"))
        return value is not None and len(text) <= MAX_LISTED_BYTES and text.count("[") < 100

    expected = [{"a": column[row]} if is_retained(column[row]) else {} for row in rows]
    assert extract_fields({".a": column}, ["a"], np.array(rows, np.int64)) == expected
