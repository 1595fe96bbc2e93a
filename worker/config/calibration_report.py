"""The latest aggregate results of `fraud-triage monitor`, for metrics and the console."""

import msgspec

from worker.config.replicated_map import Put, ReplicatedMap

MAX_MODELS = 20


class CalibrationBin(msgspec.Struct, frozen=True):
    """The approved transactions with a probability in [`low`, `high`)."""

    low: float
    high: float
    approved: int
    expected_frauds: float
    frauds: float


class ModelCalibration(msgspec.Struct, frozen=True):
    """One model's approved transactions. A holdout is weighted by the declines it represents.

    Expected values cover only the share that would have been charged back by now, so they are
    comparable with the realised values. Losses are in the policy's currency.
    """

    model_version: str | None
    approved: int
    expected_frauds: float
    frauds: float
    expected_loss: float
    realised_loss: float
    bins: list[CalibrationBin]
    honest: bool | None
    """Whether the model is calibrated, or None if there are too few labels."""
    direction: str | None = None
    """Where `honest` is false: the probabilities are "too high" or "too low"."""
    holdouts: int = 0
    last_ms: int = 0
    """The time of the model's latest approved transaction."""


class CalibrationReport(msgspec.Struct, frozen=True):
    as_of_ms: int
    """The time up to which labels were known."""
    checked_ms: int
    """When the command ran."""
    models: list[ModelCalibration]
    """The most recently used first."""


def get_calibration_report(config_map: ReplicatedMap) -> CalibrationReport | None:
    return config_map.get("honesty", CalibrationReport)


def publish_calibration_report(
    config_map: ReplicatedMap, as_of_ms: int, models: list[ModelCalibration]
) -> None:
    config_map.update(
        lambda now_ms: {"honesty": Put(CalibrationReport(as_of_ms, now_ms, models[:MAX_MODELS]))}
    )
