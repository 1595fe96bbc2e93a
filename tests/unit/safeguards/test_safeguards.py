import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.policies import PRICES, make_policy_toml
from triage import decide, parse_policy
from triage.monitoring import sampling
from triage.monitoring.drift import measure_drift
from triage.safeguards.brake import BrakeState, apply_brake
from triage.safeguards.lists import HASH_DTYPE, HashList, compute_keyed_hashes

BRAKED = parse_policy(PRICES + '[brake]\nmax_decline_rate = 0.45\nover = 10\nthen = "approve"')


@given(st.lists(st.lists(st.booleans(), min_size=1), min_size=1))
def test_brake_follows_a_row_by_row_model_whatever_the_batches(batches):
    state = BrakeState()
    reasons = []
    for batch in batches:
        decisions = decide(BRAKED, [float(declined) for declined in batch], amount=10)
        state = apply_brake(decisions, state)
        reasons += decisions.reasons.tolist()
    seen = []
    tripped = False
    expected = []
    for declined in (item for batch in batches for item in batch):
        seen.append(declined)
        tripped = sum(seen[-10:]) >= (4 if tripped else 5)
        expected.append("brake" if tripped and declined else "threshold")
    assert (reasons, state.tripped) == (expected, tripped)


VALUES = st.lists(st.sampled_from([0, 1, 7, 2**41, 2**41 + 1, 2**63, 2**64 - 1]), min_size=1)


@given(st.lists(st.tuples(st.booleans(), VALUES, st.integers(1, 9))), VALUES, st.integers(0, 9))
def test_hash_list_behaves_like_a_dictionary_of_ends(changes, asked, now):
    listed = HashList.make_empty()
    ends = {}
    for added, values, until in changes:
        hashes = np.array(values, HASH_DTYPE)
        listed = listed.add([(hashes, until)]) if added else listed.remove([hashes])
        ends |= {value: max(until, ends.get(value, 0)) if added else 0 for value in values}
    assert listed.contains(np.array(asked, HASH_DTYPE), now).tolist() == [
        ends.get(v, 0) > now for v in asked
    ]
    assert listed.count_active(now) == sum(end > now for end in ends.values())


def test_hash_depends_on_secret_and_field_but_not_on_spelling():
    number, text, other = compute_keyed_hashes(b"secret", "customer", [42, " 42", "43"])
    assert number == text != other
    assert compute_keyed_hashes(b"other", "customer", [42])[0] != number
    assert compute_keyed_hashes(b"secret", "merchant", [42])[0] != number


def simulate_traffic(count, seed, **more):
    chance = np.random.default_rng(seed)
    columns = {
        "score": chance.beta(0.1, 15, count),
        "amount": chance.lognormal(4, 1, count),
        "timestamp": 1_700_006_400 + np.arange(count) * 86_000 // count,
    }
    return columns | more


@pytest.mark.parametrize("seed", range(3))
def test_small_sample_estimates_a_days_cost_and_reviews(seed):
    policy = parse_policy(make_policy_toml())
    day = decide(policy, **simulate_traffic(200_000, seed))
    size = sampling.compute_sizes(day.transactions)
    priority = size / np.random.default_rng(seed + 9).random(len(size))
    kept = np.argsort(priority)[-sampling.ROWS_PER_DAY :]
    rows = sampling.make_sampled_transactions(
        day.transactions[kept], day.transactions.timestamp_ms[kept]
    )
    effect = sampling.TrafficSample(
        rows, sampling.compute_weights(priority[kept], size[kept])
    ).estimate_effect(policy)
    assert effect.transactions == pytest.approx(200_000, rel=0.25)
    assert effect.expected_cost == pytest.approx(day.expected_cost.sum(), rel=0.08)
    assert effect.reviews == pytest.approx(len(day.review_rows), rel=0.12)


def test_drift_sees_a_shift_and_a_new_model_and_nothing_else():
    policy = parse_policy(PRICES)
    columns = simulate_traffic(48_000, 1)
    late = np.arange(48_000) >= 46_500

    def find_drift(**changed):
        decisions = decide(policy, **columns | changed)
        return [
            (m.model_version, m.new, m.shifted) for m in measure_drift(decisions, np.ones(48_000))
        ]

    assert find_drift() == [(None, False, False)]
    assert find_drift(score=np.where(late, np.sqrt(columns["score"]), columns["score"])) == [
        (None, False, True)
    ]
    assert find_drift(model_version=np.where(late, "v2", "v1")) == [
        ("v2", True, False),
        ("v1", False, False),
    ]
