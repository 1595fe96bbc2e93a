"""The headers that carry a trace from a transaction to its decisions."""

from itertools import chain
from operator import itemgetter
from typing import Any, cast

from confluent_kafka import Message

# Not `baggage`: it can hold anything, card numbers included.
TRACE_HEADERS = frozenset(
    {
        "traceparent",
        "tracestate",
        "b3",
        "x-b3-traceid",
        "x-b3-spanid",
        "x-b3-parentspanid",
        "x-b3-sampled",
        "uber-trace-id",
        "x-amzn-trace-id",
        "x-datadog-trace-id",
        "x-datadog-parent-id",
        "x-datadog-sampling-priority",
    }
)
MAX_HEADER_BYTES = 512

type HeaderList = list[tuple[str, Any]]


def get_headers(message: Message) -> list[tuple[str, bytes | None]]:
    try:
        return cast("list[tuple[str, bytes | None]]", message.headers() or [])
    except UnicodeDecodeError, SystemError:  # A header name is not valid UTF-8.
        return []


def get_header_lists(messages: list[Message]) -> list[HeaderList]:
    """Return the headers of each of `messages`, or an empty list if none has any."""
    try:
        header_lists = cast("list[HeaderList]", list(map(Message.headers, messages)))
    except UnicodeDecodeError, SystemError:
        return list(map(get_headers, messages))
    if not any(header_lists):
        return []
    return header_lists if all(header_lists) else [headers or [] for headers in header_lists]


def get_trace(message: Message) -> dict[str, str]:
    headers_by_name = {
        name.lower(): (name, value.decode())
        for name, value in get_headers(message)
        if name.lower() in TRACE_HEADERS
        and value
        and len(value) <= MAX_HEADER_BYTES
        and value.isascii()
    }
    return dict(headers_by_name.values())


def get_trace_headers(messages: list[Message]) -> list[HeaderList] | None:
    """Return what `get_trace` selects from each message, as headers; None if there are none.

    The headers are validated as a batch, and one message at a time only if that fails.
    """
    header_lists = get_header_lists(messages)
    names = set(map(itemgetter(0), chain.from_iterable(header_lists)))
    trace_names = {name for name in names if name.lower() in TRACE_HEADERS}
    if not trace_names:
        return None
    if trace_names != names:
        header_lists = [[h for h in headers if h[0] in trace_names] for headers in header_lists]
    values = list(map(itemgetter(1), chain.from_iterable(header_lists)))
    if (
        all(values)
        and max(map(len, values)) <= MAX_HEADER_BYTES
        and b"".join(values).isascii()
        and len(set(map(str.lower, trace_names))) == len(trace_names)
        and (
            max(map(len, header_lists)) == 1
            or sum(map(len, map(dict, header_lists))) == len(values)  # No name is repeated.
        )
    ):
        return header_lists
    return [
        [(name, value.encode()) for name, value in get_trace(message).items()]
        for message in messages
    ]
