import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage import InputError
from triage.history import blocks
from triage.history.file import read_column_names, read_history, read_sample_rows
from triage.policy.schema import InputConfig
from triage.transactions.fields import parse_times_ms

PLAIN_CSV = """id,timestamp,amount,score,label
007,2024-03-14T09:30:00Z,1234.5,0.25,1
008,2024-03-15T00:00:00Z,20,0.001,0
009,2024-03-15T13:05:09Z,0,1,
"""
TIMES_MS = [1_710_408_600_000, 1_710_460_800_000, 1_710_507_909_000]
EXPECTED_ROWS = [
    ("007", TIMES_MS[0], 1234.5, 0.25, 1),
    ("008", TIMES_MS[1], 20, 0.001, 0),
    ("009", TIMES_MS[2], 0, 1, -1),
]


def get_rows(history):
    columns = (history.timestamp_ms, history.columns["amount"], history.columns["score"])
    return list(zip(history.ids, *columns, np.nan_to_num(history.label, nan=-1)))


def make_csv(name, values, separator=","):
    lines = (f'0{separator}"{value}"\n' for value in values)
    return f"score{separator}{name}\n" + "".join(lines)


def get_read_error(path, **options):
    with pytest.raises(InputError) as error_info:
        read_history(path, **options)
    assert str(error_info.value).startswith(str(path))
    return str(error_info.value)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(blocks, "MAX_HEADER_LINES", 3)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 2)


CSV_VARIANTS = {
    "clean": PLAIN_CSV,
    "bom and crlf": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "cr": PLAIN_CSV.replace("\n", "\r"),
    "no final newline": PLAIN_CSV.rstrip(),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "semicolons": "sep=;\n"
    + PLAIN_CSV.replace(",", ";").replace("1234.5", "1 234.5").replace(".", ","),
    "title rows": 'Scores, March\nscore,"by model"\n\n' + PLAIN_CSV,
    "comments": "# id, score and label as of today\n" + PLAIN_CSV,
    "empty rows": PLAIN_CSV.replace("\n008", "\n\n  \n,,,,\n008") + ",,,,\n\n",
    "only separator rows": PLAIN_CSV + ",,,,\n",
    "header case": PLAIN_CSV.replace("id,timestamp,amount", "ID, TimeStamp ,AMOUNT"),
    "spaces": PLAIN_CSV.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN_CSV.splitlines()),
    "yes and no": PLAIN_CSV.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "true and false": PLAIN_CSV.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "null label": PLAIN_CSV.replace(",\n", ",NULL\n"),
    "trailing separator": PLAIN_CSV.replace("\n", ",\n"),
    "multiline extra column": "".join(
        f'"a,""b""\nc",{line}\n' for line in PLAIN_CSV.splitlines()[1:]
    ).join(["note,id,timestamp,amount,score,label\n", ""]),
    "unsorted": "\n".join(np.array(PLAIN_CSV.splitlines())[[0, 3, 1, 2]]),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_rows(save_history, text):
    assert get_rows(read_history(save_history(text))) == EXPECTED_ROWS


def test_gzip_is_detected_from_content(tmp_path):
    (path := tmp_path / "export [1].dat").write_bytes(gzip.compress(PLAIN_CSV.encode()))
    assert get_rows(read_history(path)) == EXPECTED_ROWS


@pytest.mark.parametrize("write", ["write_parquet", "write_ndjson"])
def test_nested_fields_are_read_through_input_paths(tmp_path, small_blocks, write):
    frame = pl.DataFrame(
        {
            "Payment": [{"id": row[0], "total": Decimal(f"{row[2]:.2f}")} for row in EXPECTED_ROWS],
            "risk": [{"score": float(row[3])} for row in EXPECTED_ROWS],
            "timestamp": [datetime.fromtimestamp(ms / 1000, UTC) for ms in TIMES_MS],
            "label": [True, False, None],
        }
    )
    getattr(frame, write)(path := tmp_path / "history[1]")
    paths = InputConfig(id="payment.id", amount="payment.total", score="risk.score")
    assert get_rows(read_history(path, paths)) == EXPECTED_ROWS
    assert "risk.score" in read_column_names(path)


@pytest.mark.parametrize("value", [datetime(2024, 3, 15), date(2024, 3, 15), 20240315])
def test_naive_parquet_times_use_the_input_timezone(tmp_path, value):
    pl.DataFrame({"score": [0.5], "timestamp": [value]}).write_parquet(path := tmp_path / "h")
    assert (
        read_history(path, InputConfig(timezone="Europe/Paris")).timestamp_ms
        == TIMES_MS[1] - 3_600_000
    )


def test_json_keys_may_appear_late_and_big_ids_stay_exact(save_history, small_blocks):
    lines = [{"id": 9007199254740993 + row, "score": 0.5} for row in range(20)]
    lines[-1] |= {"label": 1, "segment": "web"}
    history = read_history(save_history("\n".join(map(json.dumps, lines))))
    assert history.ids[0] == "9007199254740993"
    assert np.isnan(history.label[:-1]).all() and history.label[-1] == 1
    assert history.columns["segment"].tolist() == [None] * 19 + ["web"]


def test_sample_rows_are_unparsed(save_history):
    assert read_sample_rows(save_history("Title\n\nRef;Risk\n007;0,5\n")) == [
        {"Ref": "007", "Risk": "0,5"}
    ]


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%Y-%m-%d %H:%M:%S+00",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%d.%m.%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%B %d, %Y, %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_common_date_formats_give_the_same_timestamps(save_history, layout):
    cells = [datetime.fromtimestamp(ms / 1000, UTC).strftime(layout) for ms in TIMES_MS]
    assert (
        read_history(save_history(make_csv("timestamp", cells))).timestamp_ms.tolist() == TIMES_MS
    )


@pytest.mark.parametrize(
    "cells",
    [
        [ms // 1000 for ms in TIMES_MS],
        [ms * 1000 for ms in TIMES_MS],
        ["45365.39583333", "45366", "45366.54524306"],
        ["2024-03-14T15:00:00+05:30", "2024-03-15", "2024-03-15T08:05:09-0500"],
    ],
)
def test_epochs_serial_days_and_offsets_give_the_same_timestamps(save_history, cells):
    assert (
        read_history(save_history(make_csv("timestamp", cells))).timestamp_ms.tolist() == TIMES_MS
    )


def test_local_times_at_dst_transitions_are_parsed_as_in_messages(save_history):
    cells = ["2024-03-31 01:59:00", "2024-03-31 02:30:00", "2024-10-27 02:30:00"]
    history = read_history(
        save_history(make_csv("timestamp", cells)), InputConfig(timezone="Europe/Paris")
    )
    assert history.timestamp_ms.tolist() == parse_times_ms(cells, 3, "Europe/Paris").values.tolist()


def test_last_cell_disambiguates_the_column_format(save_history, small_blocks):
    dates = read_history(save_history(make_csv("timestamp", ["01/02/2024"] * 30 + ["01/13/2024"])))
    assert dates.timestamp_ms[0] == datetime(2024, 1, 2, tzinfo=UTC).timestamp() * 1000
    amounts = read_history(save_history(make_csv("amount", ["1.234"] * 30 + ["19,49"], ";")))
    assert amounts.columns["amount"][[0, -1]].tolist() == [1234, 19.49]


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("score;amount\n0,5;1.234\n", 1234),
        ("score;amount\n0.5;1.234\n", 1.234),
        ("score,amount\n0,1.234\n", 1.234),
    ],
)
def test_other_columns_disambiguate_the_decimal_separator(save_history, text, amount):
    assert read_history(save_history(text)).columns["amount"][0] == amount


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            make_csv("timestamp", ["01/01/2024", "01/02/2024"]),
            "line 3, column timestamp: the column is ambiguous",
        ),
        (make_csv("amount", ["12", "1,234"]), "line 3, column amount: the column is ambiguous"),
        (make_csv("amount", ["1.5", "2,5"]), "line 3, column amount: must be a plain number"),
        (make_csv("timestamp", ["13/01/2024", "01/13/2024"]), "line 3, column timestamp"),
        (make_csv("timestamp", ["2024-02-30T00:00:00Z"]), "line 2, column timestamp"),
        (make_csv("timestamp", ["2024-02-03 10:00:00 PST"]), "line 2, column timestamp"),
        (make_csv("label", [1, "", 2]), "line 4, column label"),
        (make_csv("Label", ["maybe"]), "line 2, column Label"),
        (make_csv("id", ["a", ""]), "line 3, column id"),
        (make_csv("id", ["a", "   "]), "line 3, column id"),
        ('note,score\n"two\nlines",0.5\n\nx,#DIV/0!\n', "line 5, column score"),
        ("id,amount,score\na,12,5,0.5\nb,0.5\n", "line 2 has 4 cells, and the header has 3"),
        ("id,score,label\na,0.5,1\nb,0.", "line 3 has 2 cells"),
        ('id,score\na,0.5\n"b,0.5\nc,0.5\n', "line 3: unexpected end of data; check its quotes"),
        ("score,Score ,SCORE,score\n1,1,1,1\n", "2 columns named score"),
        ("id,risk\na,0.5\n", "no column score; name the right one with --score"),
        ('{"score": 0.5}\n\n{"score": 0.5\n', "line 3 is not one JSON object"),
        ('{"score": 0.5}\n{"score": true}\n', "line 2, column score"),
        ('[{"score": 0.5}]', "write JSON Lines"),
        ("id,score\na,0.1\nTotal,0.1\n", "line 3, column id: this is a row of totals"),
        ('// scores\n{"score": 0.5}\n', "line 1 is not one JSON object"),
        ("id,score\n", "no rows"),
        ("\n", "it is empty"),
        ("score\n" + "9" * 9_000_000, "a line is over"),
    ],
    ids=lambda text: text[:40],
)
def test_error_gives_the_line_and_column(save_history, text, message):
    assert message in get_read_error(save_history(text))
    assert message in get_read_error(save_history(text), ids=False)


def test_lines_are_counted_across_blocks(save_history, small_blocks):
    text = "note,score\n" + 'x,0.5\n"a\nb",0.5\n\n' * 50 + "x,high\n"
    assert "line 202, column score" in get_read_error(save_history(text))


def test_error_omits_card_number_of_a_headerless_file(save_history):
    assert "4111" not in get_read_error(save_history("a,4111111111111111,0.5\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN_CSV.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(PLAIN_CSV.encode())[:-12], "truncated"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04", "save the table as CSV"),
    ],
    ids=["utf-16", "gzip", "parquet", "workbook"],
)
def test_unreadable_file_error_gives_the_cause(tmp_path, content, message):
    (path := tmp_path / "history").write_bytes(content)
    assert message in get_read_error(path)


TOKENS = ["score", "label", "timestamp", "id", *',;"\n\r {}:\0é', "0.5", "1", "1/2/24", "-"]


@given(st.sampled_from(["", "score,label\n", '{"score":']), st.lists(st.sampled_from(TOKENS)))
def test_arbitrary_text_is_read_or_raises_input_error(tmp_path_factory, prefix, tokens):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(prefix + "".join(tokens), encoding="utf-8")
    try:
        history = read_history(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert len(history.columns["score"]) == len(history.label) == len(history.ids) > 0
