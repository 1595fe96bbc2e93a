"""The stream, history files, lists and the library read a value in the same way."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import reset_tzpath

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.messages import make_message, read_messages
from tests.support.policies import PRICES
from triage import InputError, decide, parse_policy
from triage.backtest.replay import decide_all
from triage.history.file import read_history
from triage.safeguards.lists import compute_keyed_hashes
from triage.timezones import convert_local_to_epoch_ms, load_timezone
from worker.cli.list_file import read_list_file
from worker.kafka.serde.decoder import BatchDecoder

ZONE = "America/Vancouver"
POLICY = parse_policy(
    PRICES + f'[costs.segments.5411]\nfalse_positive.fixed = 77\n[input]\ntimezone = "{ZONE}"'
)
WHOLE_NUMBER_TYPES = st.sampled_from([int, float, str])
TIME_ENCODERS = [
    datetime.isoformat,
    lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    lambda time: f"{time.isoformat()}[{ZONE}]",
    lambda time: int(f"{time:%Y%m%d%H%M%S}"),
    lambda time: f"{time:%Y%m%d%H%M}",
    lambda time: int(time.timestamp()),
]


def read_file_row(path, policy=POLICY):
    history = read_history(path, policy.input)
    transactions = decide_all(history, policy).transactions
    return get_row(transactions, history.ids[0])


def get_row(transactions, transaction_id):
    return {
        "id": transaction_id,
        "probability": transactions.probability[0],
        "amount": transactions.amount[0],
        "timestamp_ms": transactions.timestamp_ms[0],
        "cost_fp": transactions.prices.fp[0],
    }


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    number=st.integers(0, 9 * 10**15 - 1),
    number_types=st.tuples(WHOLE_NUMBER_TYPES, WHOLE_NUMBER_TYPES, WHOLE_NUMBER_TYPES),
    naive_time=st.datetimes(datetime(1991, 1, 1), datetime(2098, 1, 1)),
    encode_time=st.sampled_from(TIME_ENCODERS),
)
def test_every_reader_gives_the_same_transaction(
    tmp_path_factory, number, number_types, naive_time, encode_time
):
    time = naive_time.replace(second=0, microsecond=0, fold=0, tzinfo=load_timezone(ZONE))
    id_type, segment_type, amount_type = number_types
    row = {"id": id_type(number), "segment": segment_type(5411), "amount": amount_type(250)}
    row |= {"score": 0.25, "timestamp": encode_time(time)}
    expected = {"id": str(number), "probability": 0.25, "amount": 250, "cost_fp": 77}
    expected["timestamp_ms"] = time.timestamp() * 1000

    assert read_messages(BatchDecoder(POLICY), POLICY, [make_message(row)]) == [expected]
    transactions = decide(POLICY, **row).transactions
    assert get_row(transactions, transactions.id[0]) == expected
    path = tmp_path_factory.getbasetemp() / "agreement"
    for write in (pl.DataFrame.write_csv, pl.DataFrame.write_ndjson, pl.DataFrame.write_parquet):
        write(pl.DataFrame([row]), path)
        assert read_file_row(path) == expected
    path.write_text(f"customer\n{row['id']}\n")
    values = [*read_list_file(path, "customer", False), row["id"], Decimal(number), str(number)]
    assert len(set(compute_keyed_hashes(b"key", "customer", values))) == 1


@pytest.mark.parametrize("invalid_id", [2.0**53, 1.5, True, [1], float("nan")])
def test_invalid_id_is_refused_in_the_stream_and_in_a_file(tmp_path, invalid_id):
    rows = [{"id": value, "score": 0.5, "amount": 1} for value in (1, invalid_id)]
    assert read_messages(BatchDecoder(POLICY), POLICY, [make_message(rows[1])])[0].reason == "id"
    (path := tmp_path / "history").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match="line 2, column id"):
        read_history(path)


@pytest.mark.parametrize("cell", ["9007199254740992.0", "1.2345678901234568e+18", "1.23457E+18"])
def test_rounded_number_is_refused_as_an_id_and_as_a_list_value(tmp_path, cell):
    (path := tmp_path / "history").write_text(f"id,score\n{cell},0.5\n")
    with pytest.raises(InputError, match="line 2, column id: was written as a float"):
        read_history(path)
    with pytest.raises(InputError, match=r"line 2 .* rounded"):
        read_list_file(path, "id", False)
    assert read_list_file(path, "id", True) == [cell]


def test_path_enters_a_list_in_the_stream_and_in_files(tmp_path):
    policy = parse_policy(
        PRICES + '[input]\nscore = "outputs.0.data.1"\ncost_fp = "outputs.2.price"'
    )
    outputs = [{"data": [0.75, 0.25], "price": 1}]
    rows = [
        {"id": index, "amount": 9, "timestamp": 1_798_884_000, "outputs": value}
        for index, value in enumerate((outputs, outputs * 3, [], None))
    ]
    outcomes = read_messages(BatchDecoder(policy), policy, list(map(make_message, rows)))
    assert [outcome["probability"] for outcome in outcomes[:2]] == [0.25, 0.25]
    assert outcomes[0]["cost_fp"] != outcomes[1]["cost_fp"] == 1
    assert [outcome.reason for outcome in outcomes[2:]] == ["score", "score"]
    for write in (pl.DataFrame.write_ndjson, pl.DataFrame.write_parquet):
        write(pl.DataFrame(rows), path := tmp_path / "history")
        history = read_history(path, policy.input)
        assert history.columns["score"].tolist() == [0.25, 0.25, None, None]
        assert history.columns["cost_fp"].tolist() == [None, 1, None, None]


@pytest.mark.parametrize("name", [ZONE, "Australia/Lord_Howe", "America/Santiago"])
def test_local_times_of_a_year_convert_as_in_the_standard_library(name):
    times = [datetime(2026, 1, 1) + timedelta(minutes=29 * step) for step in range(20_000)]
    local_ms = np.array([time.replace(tzinfo=UTC).timestamp() * 1000 for time in times])
    expected_ms = [time.replace(tzinfo=load_timezone(name)).timestamp() * 1000 for time in times]
    assert convert_local_to_epoch_ms(local_ms, name).tolist() == expected_ms


def test_system_time_zone_database_is_not_used(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia" / "Thimphu").write_bytes(b"outdated")
    reset_tzpath([tmp_path])
    try:
        assert load_timezone("Asia/Thimphu").utcoffset(datetime(2027, 1, 1)) == timedelta(hours=6)
    finally:
        reset_tzpath()
