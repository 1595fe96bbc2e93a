import numpy as np
import pytest

from triage.analysis.sample import Sample
from triage.transactions.prices import Prices


@pytest.fixture(scope="session")
def make_sample():
    def build(probability, label, fp=1.0, fn=1.0, weight=1.0):
        probability, label, fp, fn, weight, zero = (
            np.array(column, dtype=float)
            for column in np.broadcast_arrays(probability, label, fp, fn, weight, 0)
        )
        return Sample(probability, label, weight, Prices(fp, fn, zero, zero))

    return build


@pytest.fixture(scope="session")
def simulate_sample(make_sample):
    """A function that simulates calibrated probabilities with many ties, and per-row prices."""

    def build(seed, row_count=300, weighted=False):
        rng = np.random.default_rng(seed)
        probability = rng.beta(0.5, 2, row_count).round(2)
        label = rng.random(row_count) < probability
        label[:2] = 0, 1
        weight = rng.choice([0, 1, 7.5], row_count) if weighted else np.ones(row_count)
        weight[:2] = 1
        prices = rng.uniform(1, 20, row_count), rng.lognormal(3, 1, row_count)
        return make_sample(probability, label, *prices, weight)

    return build
