"""List contents after any sequence of changes, and the file that `list add --file` reads."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from triage.errors import InputError
from triage.safeguards.lists import HASH_DTYPE, NO_EXPIRY_MS
from worker.cli.list_file import read_list_file
from worker.config.lists import ListIndex, add_values, get_lists, remove_values
from worker.config.replicated_map import Entry, ReplicatedMap

ALL_HASHES = np.arange(4, dtype=HASH_DTYPE)


class InMemoryEntries(ReplicatedMap):
    """A `ReplicatedMap` with a manual clock in place of Redis."""

    def __init__(self):
        super().__init__(redis=None)
        self.now_ms = 1

    def _fetch_newer_entries(self):
        return self.now_ms, "", {key: entry.stamp for key, entry in self._entries.items()}

    def _write(self, entries):
        return True


HASH_SETS = st.sets(st.integers(0, 3), min_size=1)
OPERATIONS = st.one_of(
    st.tuples(st.just("add"), HASH_SETS, st.none() | st.integers(1, 9)),
    st.tuples(st.just("remove"), HASH_SETS, st.none()),
    st.tuples(st.just("advance"), st.just(set()), st.integers(1, 5)),
)


@given(st.lists(OPERATIONS, max_size=15))
@example([("add", {0}, None), ("add", {0}, 2), ("advance", set(), 3)])
@example([("add", {0}, 9), ("add", {0, 1}, 5), ("add", {0}, 1), ("advance", set(), 5)])
def test_latest_change_sets_the_end_in_running_and_restarted_workers(operations):
    entries = InMemoryEntries()
    expected_ends = {}
    for operation, values, duration_ms in operations:
        hashes = np.array(sorted(values), HASH_DTYPE)
        if operation == "add":
            end_ms = duration_ms and entries.now_ms + duration_ms
            counts = add_values(entries, "block", "customer", hashes, end_ms, "test", None)
            old_ends = [expected_ends[v] for v in values if v in expected_ends]
            assert msgspec.structs.astuple(counts) == (
                len(values) - len(old_ends),
                sum(end < (end_ms or NO_EXPIRY_MS) for end in old_ends),
                sum(end > (end_ms or NO_EXPIRY_MS) for end in old_ends),
                old_ends.count(end_ms or NO_EXPIRY_MS),
            )
            expected_ends |= dict.fromkeys(values, end_ms or NO_EXPIRY_MS)
        elif operation == "remove":
            remove_values(entries, "block", "customer", hashes, "test", None)
            expected_ends |= dict.fromkeys(values, 0)
        else:
            entries.now_ms += duration_ms
            entries.sync()
        expected_ends = {v: end for v, end in expected_ends.items() if end > entries.now_ms}
        for lists in (get_lists(entries), ListIndex(entries)):
            is_blocked = lists["block"].contains(ALL_HASHES, entries.now_ms)
            assert set(np.flatnonzero(is_blocked)) == set(expected_ends)


def test_entries_of_release_0_1_0_keep_the_later_of_two_ends():
    entries = InMemoryEntries()
    for stamp, until_ms in enumerate((900, 100), 1):
        stored = (
            b'{"note":{"kind":"block","field":"customer","added":true,"until_ms":%d,"at_ms":1,'
            b'"who":"test","reason":null},"hashes":"AQAAAAAAAAA="}' % until_ms
        )
        entries._merge([(f"list:{stamp}", Entry(1, stamp, msgspec.Raw(stored), until_ms))])
    assert ListIndex(entries)["block"].get_end_times_ms(ALL_HASHES).tolist() == [0, 900, 0, 0]


def read_values(directory, text, literal=False):
    path = Path(directory, "values.csv")
    path.write_bytes(text.encode())
    return [value.strip() for value in read_list_file(path, "customer_id", literal)]


@pytest.mark.parametrize(
    "text",
    [
        "007\nc 2",
        '\ufeffCustomer ID\r\n"007"\r\n\r\n c 2 \r\n',
        "Blocked in March,,\n,,\ncustomer_id,,\n007,,\nc 2,,\n",
        "customer_id\n007\ncustomer_id\nc 2\n",
        "```csv\ncustomer_id\n007\nc 2\n```\n",
        'note;customer_id\n"two\nlines; here";007\n;\n;c 2\n',
        "customer_id\tnote\n007\ta, b\nc 2\t\n",
    ],
)
def test_file_variants_give_the_same_values(tmp_path, text):
    assert read_values(tmp_path, text) == ["007", "c 2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c-0\n\nc-1, c-2\n", "line 3 contains a comma"),
        ('customer_id\n"c-1; c-2"\n', "line 2 contains a comma"),
        ("4.11111E+15\n", "line 1 is a number that a spreadsheet has rounded"),
        ("17.8\n178600000000000000.0\n", "line 2 is a number that a spreadsheet has rounded"),
        ("customer_id;x\n1786,0;1\n", "line 2 is an integer with a decimal part"),
        ('="007"\n', "line 1 starts with a quotation mark"),
        ("c-1\n\ufeffc-2\n", "line 2 contains an invisible character"),
        ("c\xa01\n", "line 1 contains an invisible character"),
        ("c\u20131\n", "line 1 contains a typographic quote or dash"),
        ("customer_id,note\nc-1,a\nc-2,c-3,b\n", "line 3 has 3 cells"),
        ('customer_id,note\nc-1,"a\nb"\n1.2E+15,c\n', "line 4 is a number"),
        ('customer_id,note\n"c-1,a\n', "check its quotes"),
        ("customer_id,Customer ID\n1,2\n", "exactly one column"),
    ],
)
def test_value_that_would_match_no_transaction_is_rejected_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_values(tmp_path, text)


def test_literal_accepts_commas(tmp_path):
    text = 'customer_id\n"Acme, Inc."\nOther, Ltd.\n'
    assert read_values(tmp_path, text, literal=True) == ["Acme, Inc.", "Other, Ltd."]
