"""Simulated transactions. Each is a fraud with a probability equal to its score."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from triage.arrays import FloatArray, IntArray

_MERCHANTS = {  # The median amount of each merchant.
    "groceries": 32,
    "food delivery": 24,
    "clothing": 65,
    "games": 28,
    "gift cards": 80,
    "electronics": 210,
    "travel": 340,
}
_MERCHANT_SHARES = (0.27, 0.22, 0.2, 0.11, 0.05, 0.09, 0.06)
_COUNTRIES = ("DE", "FR", "NL", "ES", "IT", "GB", "PL", "US", "BR")
_CARDS = ("debit", "credit", "prepaid")
_INVALID_SHARE = 0.0005
_INVALID_FIELDS: tuple[dict[str, Any], ...] = ({"score": 7.3}, {"amount": -20}, {"currency": "XTS"})


@dataclass(frozen=True)
class LabelledBatch:
    """Messages with their true labels. `weight` is each label's weight in the totals."""

    ids: list[str]
    messages: list[bytes]
    label: FloatArray
    weight: FloatArray


class TransactionGenerator:
    def __init__(self, id_prefix: str = "tx", seed: int = 1) -> None:
        self.random = np.random.default_rng(seed)
        self._id_prefix = id_prefix
        self._next_id = 1

    def generate_batch(self, times_ms: IntArray) -> LabelledBatch:
        """Return one transaction for each of `times_ms`. A few are invalid on purpose."""
        random = self.random
        count = len(times_ms)
        merchant = random.choice(len(_MERCHANTS), count, p=_MERCHANT_SHARES)
        median_amount = np.array(list(_MERCHANTS.values()))[merchant]
        card = random.choice(len(_CARDS), count, p=(0.55, 0.39, 0.06))
        age_days = random.lognormal(5.5, 1.4, count)
        new_device = random.random(count) < 0.12
        log_odds = (
            random.normal(-6.1, 1.9, count)
            + 1.6 * new_device
            + 1.5 * (age_days < 30)
            + 1.2 * (card == _CARDS.index("prepaid"))
            + 0.7 * (median_amount > 70)
        )
        score = (1 / (1 + np.exp(-log_odds))).round(5)
        ids = [
            f"{self._id_prefix}-{number:06d}"
            for number in range(self._next_id, self._next_id + count)
        ]
        self._next_id += count
        columns = {
            "id": ids,
            "score": score.tolist(),
            "amount": (median_amount * random.lognormal(0, 0.7, count)).round(2).tolist(),
            "timestamp": times_ms.tolist(),
            "model_version": ["simulated"] * count,
            "merchant": np.array(list(_MERCHANTS))[merchant].tolist(),
            "customer": [
                f"customer-{number}" for number in random.integers(1, 20_000, count).tolist()
            ],
            "country": random.choice(_COUNTRIES, count).tolist(),
            "card": np.array(_CARDS)[card].tolist(),
            "account_age_days": age_days.astype(int).tolist(),
            "new_device": new_device.tolist(),
        }
        rows = [dict(zip(columns, values)) for values in zip(*columns.values())]
        for row in np.flatnonzero(random.random(count) < _INVALID_SHARE):
            rows[row] |= _INVALID_FIELDS[random.integers(len(_INVALID_FIELDS))]
        label = (random.random(count) < score).astype(np.float64)
        return LabelledBatch(ids, list(map(msgspec.json.encode, rows)), label, np.ones(count))
