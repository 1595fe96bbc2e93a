"""Turns a model's score into a probability. Fitting the curves is `triage.calibration.fitting`."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from triage.arrays import FloatArray
from triage.names import get_by_name

FORMAT = 1
_EPSILON = 1e-12  # keeps the log-odds of 0 and 1 finite
_UnitInterval = Annotated[float, msgspec.Meta(ge=0, le=1)]


def compute_log_odds(probability: FloatArray) -> FloatArray:
    clipped = np.clip(probability, _EPSILON, 1 - _EPSILON)
    return np.log(clipped / (1 - clipped))


def correct_negative_sampling(score: FloatArray, negative_sampling_rate: float) -> FloatArray:
    """Elkan's correction, for a model that saw only a share of the genuine rows."""
    scaled_score = negative_sampling_rate * score
    return scaled_score / (scaled_score + (1 - score))


class Platt(msgspec.Struct, frozen=True, tag_field="method", tag="platt"):
    """Platt scaling: a linear function of the score's log-odds."""

    slope: float
    intercept: float

    def __post_init__(self) -> None:
        if not math.isfinite(abs(self.slope) * 100 + self.intercept):
            raise ValueError("slope and intercept must be finite")

    def __call__(self, score: FloatArray) -> FloatArray:
        return np.exp(-np.logaddexp(0, -(self.slope * compute_log_odds(score) + self.intercept)))


class Isotonic(msgspec.Struct, frozen=True, tag_field="method", tag="isotonic"):
    """A non-decreasing piecewise linear curve, constant outside the range of `scores`."""

    scores: tuple[_UnitInterval, ...]
    probabilities: tuple[_UnitInterval, ...]

    def __post_init__(self) -> None:
        if not self.scores or len(self.scores) != len(self.probabilities):
            raise ValueError("scores and probabilities must be two lists of one length")
        if any(list(points) != sorted(points) for points in (self.scores, self.probabilities)):
            raise ValueError("scores and probabilities must rise")

    def __call__(self, score: FloatArray) -> FloatArray:
        return np.interp(score, self.scores, self.probabilities)


Curve = Platt | Isotonic


class Calibration(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A calibration file. Its curves take the score divided by `scale`."""

    format: Literal[1]
    scale: float = 1.0
    default: Curve | None = None
    models: dict[str, Curve] = {}

    def __post_init__(self) -> None:
        if self.default is None and not self.models:
            raise ValueError("it holds no curve")

    def get_curve(self, model_version: str | None) -> Curve | None:
        return get_by_name(self.models, model_version) or self.default
