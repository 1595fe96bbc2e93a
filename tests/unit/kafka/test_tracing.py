from hypothesis import given
from hypothesis import strategies as st

from tests.support.messages import make_message
from worker.kafka.tracing import MAX_HEADER_BYTES, get_trace, get_trace_headers

header_names = st.sampled_from(["traceparent", "TraceParent", "b3", "baggage"])
header_values = st.sampled_from([b"a", b"b", b"", None, b"\xff", bytes(MAX_HEADER_BYTES + 1)])


@given(st.lists(st.none() | st.lists(st.tuples(header_names, header_values), max_size=3)))
def test_batch_selects_the_same_trace_headers_as_each_message_alone(header_lists):
    messages = [make_message(b"", headers=headers) for headers in header_lists]
    expected = [
        [(name, value.encode()) for name, value in get_trace(message).items()]
        for message in messages
    ]
    assert (get_trace_headers(messages) or [[]] * len(messages)) == expected
