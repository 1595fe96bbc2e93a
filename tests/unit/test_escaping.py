import json

import msgspec
from hypothesis import example, given, settings
from hypothesis import strategies as st

from triage.escaping import escape_json, escape_text
from worker.cli.printing import print_json

CONTROL_CHARACTERS = "\x1b\x7f\x9b\u202e\u2066\u2028\U000e0041"


def test_control_characters_are_escaped_and_words_are_unchanged():
    assert escape_text(CONTROL_CHARACTERS) == r"\x1b\x7f\x9b\u202e\u2066\u2028\U000e0041"
    assert escape_text("a\n\tb", keep="\n") == "a\n\\tb"
    words = "東京\u3000é 5\u00a0h می\u200cروم 👩\u200d💻"
    assert escape_text(words) == words


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text())
@example(f"\\{CONTROL_CHARACTERS}\n")
def test_escaped_json_has_the_same_value(text):
    escaped = escape_json(msgspec.json.format(msgspec.json.encode({text: [text]})))
    assert json.loads(escaped) == {text: [text]}
    assert set(escaped).isdisjoint(CONTROL_CHARACTERS)


def test_json_output_of_commands_is_escaped(capsys):
    print_json("é\u202e\x9b")
    assert capsys.readouterr().out == '"é\\u202e\\u009b"\n'
