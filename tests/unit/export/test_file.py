"""An export's file, as it was written and as a spreadsheet saves it."""

import csv
import re
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exports import DAY, make_export_rows
from triage.errors import InputError
from triage.export.checksums import Checksums
from triage.export.file import find_added_columns, read_export, write_export
from triage.history import blocks

MARCH_2 = 1_709_373_600_000  # 2024, at 10:00
THREE = make_export_rows(
    *(
        {"id": id, "timestamp": MARCH_2 + days * DAY, "amount": amount, "as_of": MARCH_2 + 31 * DAY}
        for id, days, amount in [("007", 0, 1.234), ("=b", 1, 1250.5), ("c", 11, 20)]
    )
)
DATE = r"(\d{4})-(\d\d)-(\d\d)T(\d\d:\d\d):00.000Z"


def save_export(path, frame):
    with path.open("wb") as file:
        write_export([frame], file)
    return path


def read(path):
    return pl.concat(read_export(path))


def resave_export(tmp_path, change):
    path = save_export(tmp_path / "a.csv", THREE)
    path.write_bytes(change(path.read_text()).encode(errors="surrogateescape"))
    return path


def convert_to_german(text):
    text = re.sub(DATE, r"\3/\2/\1 \4", text).translate(str.maketrans(",./", ";,."))
    return text.replace("1250,5", "1.250,50")


@given(
    st.lists(st.text("=+-@'\t\r\n\", a5é#", min_size=1, max_size=5), min_size=1, max_size=8),
    st.floats(0, 1),
)
def test_text_never_runs_in_a_spreadsheet_and_comes_back_exactly(texts, number):
    written = make_export_rows(*({"id": x, "segment": x, "probability": number} for x in texts))
    with tempfile.TemporaryDirectory() as directory:
        path = save_export(Path(directory) / "[a].csv", written)
        assert read(path).equals(written)
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                assert row["id"][0] not in "=+-@\t\r" or row["id"][1:].isdigit()


def test_any_time_comes_back_and_so_does_an_id_that_looks_like_something_else(tmp_path):
    times = {"a\n{": 0, "1.2E+18": 1, "c": 253_402_300_799_999}
    written = make_export_rows(*({"id": id, "timestamp": time} for id, time in times.items()))
    assert read(save_export(tmp_path / "a.csv", written)).equals(written)


@pytest.mark.parametrize("block", [1, 1 << 22], ids=["row by row", "at once"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t"),
        lambda text: "My export\n\n" + text.replace("\n", ",,\n").replace("approve", "Approve"),
        lambda text: re.sub(DATE, r"\2/\3/\1 \4", text),
        convert_to_german,
    ],
)
def test_an_export_that_a_spreadsheet_saved_is_the_same(tmp_path, monkeypatch, change, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(blocks, "MAX_HEADER_LINES", 3 if "My" in change("") else 1)
    assert read(resave_export(tmp_path, change)).equals(THREE)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-30], "line 4 has 16 cells"),
        (lambda text: text.replace("007", "1.23457E+18"), "line 2, column id: .* rounded"),
        (lambda text: text.replace("as_of", "when"), "lacks an export's columns as_of"),
        (lambda text: "id,score\na,0.5\n", "not a file from `fraud-triage export`"),
        (lambda text: text.replace("approve", "ok"), "line 2, column action"),
        (lambda text: text.replace(",0.01,approve", ",,approve"), "line 2, column probability"),
        (lambda text: text.replace(",p1,,", ",p1,1,"), "line 2, column label: .* label_source"),
        (lambda text: text.replace("1250.5", "####"), "line 3, column amount"),
        (lambda text: re.sub(DATE, r"\3/\2/\1 \4", text).replace("13/", "12/"), "ambiguous"),
        (lambda text: text.replace("\nc,", '\n"c,'), "check its quotes"),
        (lambda text: text.replace("007", "\udce9"), "not UTF-8"),
    ],
)
def test_an_export_that_has_lost_something_is_refused_by_its_cause(tmp_path, damage, message):
    with pytest.raises(InputError, match=message):
        read(resave_export(tmp_path, damage))


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        (convert_to_german, []),
        (lambda text: text.replace(":00.000Z", ":59.000Z"), []),
        (lambda text: text.replace("007", "7"), ["id"]),
        (lambda text: text.replace("1.234", "1"), ["amount"]),
        (lambda text: text.replace("T10:00:00.000Z", ""), ["timestamp"]),
    ],
)
def test_checksums_tell_a_loss_from_another_spelling(tmp_path, change, columns):
    written = Checksums()
    actual = Checksums()
    written.add(THREE)
    for row in read(resave_export(tmp_path, change)).reverse().iter_slices(1):
        actual.add(row)
    assert actual.find_changed_columns(written.sums, len(THREE)) == columns


@pytest.mark.parametrize(("last_cell", "added"), [("", []), (" ", []), ("ask", ["number 19"])])
def test_a_column_without_a_heading_counts_as_added_if_it_holds_anything(
    tmp_path, monkeypatch, last_cell, added
):
    monkeypatch.setattr(blocks, "MAX_HEADER_LINES", 1)
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 1)
    path = resave_export(tmp_path, lambda text: text.replace("\n", ",\n").rstrip() + last_cell)
    assert find_added_columns(path) == added
