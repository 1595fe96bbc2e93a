import copy
import json
import re
import tomllib

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reference_data import AMOUNT, REVIEW
from triage import InputError, decide, load_policy, parse_policy
from triage.policy import loading
from triage.policy.loading import MAX_FILE_BYTES, build_policy, convert_policy_to_tables
from triage.policy.rendering import render_policy
from triage.policy.schema import CapacityConfig
from triage.policy.toml_format import parse_toml, render_key

PLATT = {"method": "platt", "slope": 2, "intercept": -1}
ISOTONIC = {"method": "isotonic", "scores": [0.2, 0.6], "probabilities": [0.1, 0.3]}


def make_shift_toml(days='"mon"', start="09:00", end="17:00"):
    return f'[[capacity.shifts]]\ndays = [{days}]\nstart = "{start}"\nend = "{end}"\nreviews = 5\n'


FULL = (
    REVIEW
    + 'deadline = "4h"\ndisplay = ["shop.name"]\nlink = "https://office.example/{id}"\n'
    + "[costs.exchange_rates]\nUSD = 0.9\n[costs.segments.free]\nfalse_positive = {}\n"
    + "[scores.models.v7]\nscale = 100\nmissing = 0\nno_score = []\n"
    + "[scores.models.v8]\ncalibration = { format = 1, default = "
    + '{ method = "platt", slope = 1, intercept = 0 } }\n'
    + '[input]\nscore = "risk.score"\namount_unit = "minor"\nminor_digits = { IDR = 0 }\n'
    + '[capacity]\ntimezone = "Europe/Paris"\n'
    + make_shift_toml()
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REVIEW + "catchrate = 1", "[review] catchrate is not a key; the nearest is catch_rate"),
        (REVIEW.replace("0.95", "95"), "[review] catch_rate is 95; it must be a share"),
        (REVIEW.replace("cost = 3", 'cost = "3"'), "[review] cost is '3'"),
        (REVIEW.replace("cost = 3", "cost = nan"), "[review] cost is nan"),
        (REVIEW.replace("cost = 3", ""), "[review] cost is missing"),
        (REVIEW.replace("EUR", "EURO"), "[costs] currency is 'EURO'"),
        (REVIEW.replace("calibrated = true", ""), "[scores] must say how"),
        (AMOUNT + "negative_sampling_rate = 0.1", "[scores] takes only one of"),
        (AMOUNT + "[capacity]\nreviews = 5", "there is no [review]"),
        (REVIEW + "deadline = 24", "[review] deadline is 24"),
        (REVIEW + f'deadline = "{"9" * 100_000}"', "[review] deadline is"),
        (REVIEW + "[capacity]\nreviews = 1.5", "[capacity] reviews is 1.5"),
        (REVIEW + "[capacity]\nreviews = " + "9" * 5000, "not valid TOML"),
        (REVIEW + "[capacity]\nreviews = 0x" + "f" * 5000, "[capacity] reviews is"),
        (REVIEW + '[capacity]\nwindow = "1h"', "[capacity] reviews is missing"),
        (REVIEW + '[capacity]\nreviews = 1\nwindow = "36h"', "must be whole days"),
        (REVIEW + '[capacity]\nreviews = 1\ntimezone = "Europe"', "[capacity] timezone is"),
        (
            REVIEW + make_shift_toml('"sun"', "22:00", "10:00") + make_shift_toml(),
            "shifts overlap on monday",
        ),
        (REVIEW + make_shift_toml(start="24:00"), 'write "00:00"'),
        (REVIEW + '[input]\nid = "a"\nscore = "a.b"', "both a value and the table"),
        ("format = 2\n" + REVIEW, "this release reads 1"),
        ("[costs", "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_policy_names_the_key(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_policy(text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (REVIEW, "# ours\n" + REVIEW.replace('"EUR"', '"eur"').replace("= 3", "= 3.0")),
        (REVIEW, REVIEW + 'deadline = "24h"\n[input]\nid = "id"\n[costs.true_positive]\nrate = 0'),
        (AMOUNT, AMOUNT + "scale = 1\nno_score = -1"),
        (AMOUNT + "no_score = [-1, 999]", AMOUNT + "no_score = [999, -1]"),
        (REVIEW + 'deadline = "90m"', REVIEW + 'deadline = "1h 30m"'),
        (
            REVIEW + make_shift_toml('"mon", "tue"'),
            REVIEW + make_shift_toml('"Tuesday", "mo"', "9:00"),
        ),
        (
            REVIEW + make_shift_toml() + make_shift_toml('"fri"'),
            REVIEW + make_shift_toml('"fri"') + make_shift_toml(),
        ),
        (REVIEW + make_shift_toml(end="24:00"), REVIEW + make_shift_toml(end="00:00")),
    ],
    ids=lambda value: value[-20:],
)
def test_same_meaning_has_the_same_version(one, other):
    assert parse_policy(one).version == parse_policy(other).version


def test_each_change_of_meaning_has_its_own_version():
    endings = ["", "missing = 0", "no_score = []", "[review]\ncost = 0", "[costs.segments.a]"]
    endings += [
        "[costs.segments.a]\nfalse_positive = {}",
        "[review]\ncost=0\n[capacity]\nreviews=0",
    ]
    assert len({parse_policy(AMOUNT + ending).version for ending in endings}) == len(endings)


def test_version_is_the_same_in_every_release():
    assert parse_policy(AMOUNT).version == "9471a308d972"


def test_changed_copy_of_a_policy_has_a_new_version():
    policy = parse_policy(REVIEW)
    assert (
        policy.version
        != msgspec.structs.replace(policy, capacity=CapacityConfig(reviews=1)).version
    )


def test_stored_policy_is_read_back_unchanged():
    policy = parse_policy(FULL)
    again = build_policy(json.loads(json.dumps(convert_policy_to_tables(policy))))
    assert (again, again.version) == (policy, policy.version)


def list_key_paths(table):
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        yield table, key
        if isinstance(value, dict | list):
            yield from list_key_paths(value)


VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(), st.text(max_size=4), st.times()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@settings(max_examples=400)
@given(st.integers(0, 1000), VALUES)
def test_any_value_under_any_key_gives_a_policy_or_a_clear_error(key_path, value):
    tables = tomllib.loads(FULL)
    everywhere = list(list_key_paths(tables))
    table, key = everywhere[key_path % len(everywhere)]
    table[key] = copy.deepcopy(value)
    try:
        policy = build_policy(tables)
    except InputError as error:
        assert "[" in str(error)
    else:
        assert build_policy(json.loads(json.dumps(convert_policy_to_tables(policy)))) == policy


def test_file_saved_on_windows_is_the_same_policy(tmp_path):
    (path := tmp_path / "policy.toml").write_text(REVIEW, encoding="utf-8-sig", newline="\r\n")
    assert load_policy(path) == parse_policy(REVIEW)


@pytest.mark.parametrize(
    ("content", "message"),
    [(REVIEW.encode("utf-16"), "save it as UTF-8"), (b"#" * (MAX_FILE_BYTES + 1), "is over")],
    ids=["utf-16", "too large"],
)
def test_unreadable_file_is_named(tmp_path, content, message):
    (path := tmp_path / "policy.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"policy.toml.*{message}"):
        load_policy(path)


def make_calibrated_policy(directory, **content):
    (directory / "curve.json").write_text(json.dumps({"format": 1, **content}))
    (directory / "p.toml").write_text(
        AMOUNT.replace("calibrated = true", 'calibration = "curve.json"')
    )
    return load_policy(directory / "p.toml")


def compute_probabilities(policy, scores, **fields):
    return decide(policy, scores, amount=1, **fields).transactions.probability


def test_platt_is_a_line_on_the_log_odds(tmp_path):
    actual = compute_probabilities(make_calibrated_policy(tmp_path, default=PLATT), [0, 0.75, 1])
    assert actual == pytest.approx([0, 9 / (9 + np.e), 1])


def test_isotonic_is_level_beyond_its_ends(tmp_path):
    actual = compute_probabilities(make_calibrated_policy(tmp_path, default=ISOTONIC), [0, 0.4, 1])
    assert actual == pytest.approx([0.1, 0.2, 0.3])


def test_model_without_a_curve_is_refused(tmp_path):
    policy = make_calibrated_policy(tmp_path, models={"v1": ISOTONIC})
    assert compute_probabilities(policy, 0.4, model_version="v1") == pytest.approx([0.2])
    with pytest.raises(InputError, match="model_version is not one"):
        compute_probabilities(policy, 0.4, model_version="v2")


def test_calibration_is_part_of_the_version_and_of_the_stored_policy(tmp_path):
    policy = make_calibrated_policy(tmp_path, default=PLATT)
    assert make_calibrated_policy(tmp_path, default=PLATT | {"slope": 3}).version != policy.version
    assert build_policy(convert_policy_to_tables(policy)) == policy


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({}, "holds no curve"),
        ({"default": PLATT, "format": 2}, "has format 2"),
        ({"default": PLATT, "scale": 100}, "fitted with 100"),
        ({"default": PLATT, "model": {"v1": ISOTONIC}}, "unknown field `model`"),
        ({"default": ISOTONIC | {"probabilities": [0.3, 0.1]}}, "must rise"),
    ],
)
def test_bad_calibration_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        make_calibrated_policy(tmp_path, **content)


def test_curve_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="finite"):
        parse_policy(FULL.replace("slope = 1", "slope = nan"))


def test_elkan_undoes_the_sampling_of_genuine_rows():
    policy = parse_policy(AMOUNT.replace("calibrated = true", "negative_sampling_rate = 0.01"))
    # One fraud beside one sampled genuine row stands for one beside a hundred.
    assert compute_probabilities(policy, [0, 0.5, 1]) == pytest.approx([0, 1 / 101, 1])


@settings(derandomize=True)
@given(st.lists(st.text(min_size=1) | st.just("\x7f" + "a." * 40), unique=True, max_size=3))
def test_accepted_policy_is_parsed_back_from_its_rendering(names):
    segments = "".join(f"[costs.segments.{render_key(name)}]\n" for name in names)
    assert parse_toml(segments).get("costs", {}).get("segments", {}).keys() == set(names)
    try:
        policy = parse_policy(f"{REVIEW}\n{segments}")
    except InputError:
        return
    assert parse_policy(render_policy(policy)) == policy


def test_size_limit_applies_to_the_rendered_policy(monkeypatch):
    text = f"{REVIEW}\n[costs.segments]\n" + "".join(f"s{n}={{}}\n" for n in range(100))
    monkeypatch.setattr(loading, "_MAX_RENDERED_BYTES", len(text) + 500)
    with pytest.raises(InputError, match="as `policy show` prints it"):
        parse_policy(text)


@pytest.mark.parametrize("template", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", '"a"', " 'a' ", '""'])
def test_deep_key_is_rejected_before_it_is_parsed(template, part):
    with pytest.raises(InputError, match="line 2 has a dotted key of over 16 parts"):
        parse_policy('s = """a\\""""\n' + template.format(".".join([part] * 10_000)))


@pytest.mark.parametrize("template", ["# {}", 'x = "{}"', "x = '{}'", 'x = """\n{}"""'])
def test_dots_in_a_string_or_comment_are_not_a_key(template):
    text = template.format("a." * 100)
    assert parse_toml(text) == tomllib.loads(text)


def test_policy_may_have_50_000_segments():
    segments = "".join(f"[costs.segments.merchant-{index}]\n" for index in range(50_000))
    assert len(parse_policy(f"{REVIEW}\n{segments}").costs.segments) == 50_000
