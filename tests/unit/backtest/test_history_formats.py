"""History as data frames, warehouses and Spark write it."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.policies import PRICES
from triage import InputError, parse_policy
from triage.backtest.replay import decide_all
from triage.history import blocks
from triage.history.file import read_history, read_sample_rows
from triage.policy.schema import InputConfig

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)
NOON_MS = 1_780_315_200_000
TOKYO_INPUT = InputConfig(timezone="Asia/Tokyo")


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    row_count = len(next(iter(columns.values())))
    pq.write_table(pa.table({"score": [0.5] * row_count} | columns), path, **options)
    return path


def test_parquet_offset_and_int96_times_ignore_the_input_timezone(tmp_path):
    times = pa.array([NOON], pa.timestamp("us", "+05:45"))
    for options in ({}, {"use_deprecated_int96_timestamps": True, "store_schema": False}):
        path = write_parquet(tmp_path / "history", {"timestamp": times}, **options)
        assert read_history(path, TOKYO_INPUT).timestamp_ms.tolist() == [NOON_MS]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([UUID(int=255).bytes], pa.uuid()), "00000000-0000-0000-0000-0000000000ff"),
        (pa.array([Decimal(10**50 + 1)], pa.decimal256(60, 0)), str(10**50 + 1)),
        (pa.array([Decimal(1786)], pa.decimal128(38, 9)), "1786"),
        (pa.array([b"tx-1"]), "tx-1"),
        (pa.array(["tx-1"]).dictionary_encode(), "tx-1"),
    ],
)
def test_parquet_id_types_are_read_exactly(tmp_path, ids, expected):
    amounts = pa.array([Decimal("19.9")], pa.decimal256(76, 38))
    history = read_history(write_parquet(tmp_path / "history", {"id": ids, "amount": amounts}))
    assert (history.ids[0], history.columns["amount"][0]) == (expected, 19.9)


def test_unnamed_parquet_columns_are_ignored(tmp_path):
    columns = {
        "age": pa.array([timedelta(days=3)]),
        "blob": pa.array([b"\xff" * 12], pa.binary(12)),
        "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "seen": pa.array([NOON], pa.timestamp("s", "-03:30")),
        "nothing": pa.nulls(1),
    }
    path = write_parquet(tmp_path / "history", columns)
    assert read_history(path).columns["score"].tolist() == [0.5]
    assert read_sample_rows(path)[0]["score"] == 0.5


def test_directory_of_parts_is_read_with_its_partition_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 2)
    write_parquet(tmp_path / "currency=EUR/part-0", {"id": ["a", "b", "c"]}, row_group_size=1)
    write_parquet(tmp_path / "currency=JPY/part-0", {"id": pa.array([], pa.string())})
    write_parquet(tmp_path / "currency=JPY/part-1", {"id": ["d"]})
    (tmp_path / "_SUCCESS").touch()
    history = read_history(tmp_path)
    assert (history.ids.to_list(), history.line_numbers.tolist()) == (list("abcd"), [1, 2, 3, 4])
    assert history.columns["currency"].tolist() == ["EUR", "EUR", "EUR", "JPY"]
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(InputError, match=r"notes\.txt is not Parquet"):
        read_history(tmp_path)


def test_non_finite_json_is_absent_or_invalid_only_in_a_named_field(save_history):
    text = '{"score": 0.5, "age": NaN, "ratio": -Infinity, "size": 1e999, "currency": NaN}\n'
    assert read_history(save_history(text)).columns["currency"].tolist() == [None]
    history = read_history(save_history('{"score": 0.5, "amount": Infinity}'))
    with pytest.raises(InputError, match="line 1, column amount"):
        decide_all(history, parse_policy(PRICES))


def test_null_tokens_are_absent_names_but_na_can_be_a_segment(save_history):
    text = "score,currency,model_version,segment\n0,NA,\\N,NA\n0,NaN,NA,\\N\n"
    columns = read_history(save_history(text)).columns
    assert columns["currency"].tolist() == columns["model_version"].tolist() == [None, None]
    assert columns["segment"].tolist() == ["NA", None]


def test_repeated_id_keeps_its_earliest_row_and_any_fraud_label(save_history):
    text = "id,timestamp,score,label\na,2026-01-03,0.1,1\nb,2026-01-02,0.2,\na,2026-01-01,0.3,0\n"
    for keep_ids in (True, False):
        history = read_history(save_history(text), ids=keep_ids)
        assert history.columns["score"].tolist() == [0.3, 0.2]
        assert (history.label[0], history.line_numbers.tolist()) == (1, [4, 3])
        assert "repeat an earlier id are left out: 1." in history.notes[0]


def test_implausible_time_is_missing_and_a_column_of_them_is_refused(save_history):
    history = read_history(save_history("score,timestamp\n0,202606012100\n0,0\n"), TOKYO_INPUT)
    assert (history.timestamp_ms.tolist(), history.missing_timestamp_count) == ([NOON_MS] * 2, 1)
    with pytest.raises(InputError, match="line 2, column timestamp: no time is from 1990"):
        read_history(save_history("score,timestamp\n0,0\n0,86400\n"))


def test_currency_sign_is_checked_against_each_row(save_history):
    policy = parse_policy(PRICES + "[costs.exchange_rates]\nUSD = 0.5")
    text = 'score,amount,currency\n0,"$1,200.50",USD\n0,7.25 €,\n0,3,\n'
    decisions = decide_all(read_history(save_history(text)), policy)
    assert decisions.transactions.amount.tolist() == [600.25, 7.25, 3]
    with pytest.raises(InputError, match="line 5, column amount: has the currency sign £"):
        decide_all(read_history(save_history(text + "0,£4,\n")), policy)


@pytest.mark.parametrize(
    "header",
    [
        "id,risk_value,pay_value,code",
        "id,score,amount,currency",
        "ID,risk.value,pay.value,pay.code",
    ],
)
def test_nested_paths_find_the_columns_of_a_flat_file(save_history, header):
    paths = InputConfig(id="@key", score="risk.value", amount="pay.value", currency="pay.code")
    history = read_history(save_history(f"{header},value\na,0.5,20,JPY,1\n"), paths)
    row = [history.columns[field].tolist() for field in ("score", "amount", "currency")]
    assert (history.ids[0], row) == ("a", [[0.5], [20], ["JPY"]])
    assert "[input] id = @key" in history.notes[0]


def test_nested_file_never_substitutes_a_top_level_column(save_history):
    path = save_history('{"risk": {"version": 1}, "score": 0.5}')
    with pytest.raises(InputError, match=r"no column risk\.score"):
        read_history(path, InputConfig(score="risk.score"))
