"""Which label a transaction gets."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.exports import DAY, START, make_export_rows
from triage.errors import InputError
from triage.export import label_join
from triage.export.labels import LABELS, attach_labels, compute_label_horizon_ms

OLD = START - 90 * DAY
YOUNG = START - 90 * DAY + 1


def make_labels(*given):
    return pl.DataFrame(list(given), LABELS, orient="row")


@pytest.mark.parametrize(
    ("time", "action", "reason", "explicit", "expected"),
    [
        (OLD, "approve", "threshold", [], (0, "age")),
        (OLD, "approve", "expired", [], (0, "age")),
        (OLD, "approve", "holdout", [], (0, "age")),
        (YOUNG, "approve", "threshold", [], (None, None)),
        (OLD, "decline", "threshold", [], (None, None)),
        (OLD, "review", "uncertain", [], (None, None)),
        (OLD, "approve", "cancelled", [], (None, None)),
        (YOUNG, "decline", "verdict", [], (1, "verdict")),
        (YOUNG, "approve", "verdict", [], (0, "verdict")),
        (YOUNG, "approve", "verdict", [(1, 5)], (1, "label")),
        (OLD, "approve", "threshold", [(1, 5), (1, 6)], (1, "label")),
        (OLD, "approve", "threshold", [(0, 6), (1, 5)], (0, "label")),
        (OLD, "approve", "threshold", [(0, 5), (1, 5)], (1, "label")),
        (OLD, "decline", "threshold", [(0, 5)], (0, "label")),
    ],
)
def test_a_label_beats_a_verdict_which_beats_age(time, action, reason, explicit, expected):
    row = make_export_rows({"id": "a", "timestamp": time, "action": action, "reason": reason})
    given = make_labels(("other", 1, 9), *(("a", *item) for item in explicit))
    assert (
        attach_labels(row, given, START, 90 * DAY).select("label", "label_source").row(0)
        == expected
    )


def test_an_earlier_export_keeps_its_labels_until_later_ones_come():
    had = {"label": 1, "label_source": "label", "label_time": 5}
    aged = {"id": "c", "timestamp": YOUNG, "label": 0, "label_source": "age"}
    earlier = make_export_rows({"id": "a", **had}, {"id": "b", **had}, aged)
    result = attach_labels(earlier, make_labels(("a", 0, 4), ("b", 0, 6)), START, 90 * DAY)
    assert result["label"].to_list() == [1, 0, None]


@pytest.mark.parametrize(
    ("transaction", "label", "expected"),
    [(-1, -300, 0), (-300, -1, 0), (-300, None, 0), (-300, -280, -280), (-280, -300, -280)],
)
def test_only_a_replay_has_a_time_of_its_own(transaction, label, expected):
    label_ms = label and START + label * DAY
    assert (
        compute_label_horizon_ms(START, START + transaction * DAY, label_ms)
        == START + expected * DAY
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcdefg"),
            st.sampled_from(["approve", "decline", "review"]),
            st.integers(0, 5),
        ),
        min_size=1,
        max_size=25,
    ),
    st.integers(0, 25),
    st.integers(0, 25),
    st.integers(1, 5),
)
def test_extending_in_any_number_of_partitions_gives_each_ids_first_outcome(
    sent, cut, deleted, partitions
):
    decisions = make_export_rows(
        *(
            {"id": id, "action": action, "timestamp": time, "amount": at, "reason": f"r{at}"}
            for at, (id, action, time) in enumerate(sent)
        )
    ).with_columns(partition=0, offset=pl.int_range(pl.len()), record_ms=7)

    def export(earlier, new):
        with tempfile.TemporaryDirectory() as directory:
            join = label_join.LabelJoin(
                Path(directory), (partitions - 1) * label_join.SPILL_PARTITION_ROWS
            )
            join.add_earlier(earlier)
            join.add(new.reverse())
            join.apply_labels(make_labels(), START, DAY)
            return pl.concat([make_export_rows(), *join.iter_rows()])

    result = export(export(make_export_rows(), decisions[:cut]), decisions[min(cut, deleted) :])
    expected = {}
    for at, (id, action, time) in enumerate(sent):
        first = expected.setdefault(id, [time, id, at, action, f"r{at}"])
        if first[3] == "review" and action != "review":
            first[3:] = action, f"r{at}"
    actual = result.select("timestamp", "id", "amount", "action", "reason").rows()
    assert actual == sorted(map(tuple, expected.values()))


def test_an_id_that_moved_to_an_added_partition_keeps_its_first_outcome():
    messages = pl.DataFrame(
        [(0, 0, 30, "later"), (1, 0, 20, "first"), (1, 1, 10, "second")],
        [*label_join.SEQUENCE_COLUMN, "id"],
        orient="row",
    )
    assert label_join.sort_rows(messages)["id"].to_list() == ["first", "second", "later"]


def test_ids_that_a_spreadsheet_rounded_are_not_merged(tmp_path):
    join = label_join.LabelJoin(tmp_path, 2)
    join.add_earlier(make_export_rows({"id": "1.2E+18"}, {"id": "1.2E+18"}))
    with pytest.raises(InputError, match="one id on several rows"):
        join.apply_labels(make_labels(), START, DAY)
