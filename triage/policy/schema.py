"""The policy's schema: one struct for each TOML table."""

import hashlib
from functools import cached_property
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec.structs import force_setattr

from triage.calibration.curves import Calibration
from triage.durations import DAY_MS, MINUTE_MS, parse_duration_ms
from triage.names import get_by_name
from triage.policy import field_types
from triage.policy.validation import FieldValidator, Table, convert_to_builtins

KAFKA_KEY = "@key"
"""As `[input] id`: take the id from the message's key."""


class Price(Table, frozen=True):
    """`fixed + rate × amount`."""

    fixed: field_types.Money = 0.0
    rate: field_types.Money = 0.0


class Segment(Table, frozen=True):
    false_positive: Price | None = None
    false_negative: Price | None = None
    true_positive: Price | None = None
    true_negative: Price | None = None


class CostsConfig(Table, frozen=True):
    currency: field_types.Currency
    false_positive: Price
    false_negative: Price
    true_positive: Price = Price()
    true_negative: Price = Price()
    exchange_rates: dict[field_types.AnyCurrency, field_types.Positive] = {}
    segments: dict[field_types.Name, Segment] = {}

    def __post_init__(self) -> None:
        if self.exchange_rates.get(self.currency, 1) != 1:
            raise ValueError(f"exchange_rates must not change {self.currency} itself; remove it")

    def get_price(self, price_name: str, segment: str | None) -> Price:
        """Return the price `price_name` of `segment`, or the default if it does not override it."""
        segment_price = getattr(get_by_name(self.segments, segment), price_name, None)
        price: Price = segment_price or getattr(self, price_name)
        return price


class ScoreRule(Table, frozen=True):
    """How one model's score becomes a probability."""

    calibrated: field_types.Flag = False
    calibration: Annotated[Calibration, FieldValidator("a file written by `calibrate`")] | None = (
        None
    )
    negative_sampling_rate: field_types.SamplingRate | None = None
    scale: field_types.Positive | None = None
    missing: field_types.Share | None = None
    no_score: tuple[field_types.Number, ...] | None = None

    def __post_init__(self) -> None:
        if self.method_count > 1:
            raise ValueError("takes only one of calibrated, calibration and negative_sampling_rate")
        if self.no_score:
            force_setattr(self, "no_score", tuple(sorted(set(self.no_score))))

    @property
    def method_count(self) -> int:
        return sum(map(bool, (self.calibrated, self.calibration, self.negative_sampling_rate)))


class ScoresConfig(ScoreRule, frozen=True):
    scale: field_types.Positive = 1.0
    no_score: tuple[field_types.Number, ...] = (-1.0,)
    models: dict[field_types.Name, ScoreRule] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        for model in self.models or [""]:
            if not self.get_rule(model).method_count:
                raise ValueError(
                    f"must say how a score{model and f' of {model}'} becomes a probability: "
                    'calibrated = true, calibration = "FILE" or negative_sampling_rate = SHARE'
                )
        for rule in map(self.get_rule, [None, *self.models]):
            if rule.calibration and rule.calibration.scale != rule.scale:
                raise ValueError(
                    f"scale is {rule.scale:g}, but the calibration was fitted with "
                    f"{rule.calibration.scale:g}; make them equal"
                )

    def get_rule(self, model_version: str | None) -> ScoreRule:
        """Return the rule of `model_version`, with unset keys inherited from [scores]."""
        model_rule = get_by_name(self.models, model_version)
        if model_rule is None:
            return self
        method = model_rule if model_rule.method_count else self
        return ScoreRule(
            calibrated=method.calibrated,
            calibration=method.calibration,
            negative_sampling_rate=method.negative_sampling_rate,
            scale=model_rule.scale or self.scale,
            missing=self.missing if model_rule.missing is None else model_rule.missing,
            no_score=self.no_score if model_rule.no_score is None else model_rule.no_score,
        )


class ReviewConfig(Table, frozen=True):
    cost: field_types.Money
    catch_rate: field_types.Share = 1.0
    clear_rate: field_types.Share = 1.0
    deadline: field_types.Duration = "1d"
    display: tuple[field_types.FieldPath, ...] = ()
    link: field_types.Link | None = None

    @property
    def deadline_ms(self) -> int:
        return parse_duration_ms(self.deadline)


class Shift(Table, frozen=True):
    """Weekly working hours. A shift that ends before it starts runs past midnight."""

    days: tuple[field_types.Weekday, ...]
    start: field_types.TimeOfDay
    end: field_types.TimeOfDay
    reviews: field_types.Count

    def __post_init__(self) -> None:
        if not self.days:
            raise ValueError('days is empty; name at least one, such as ["mon"]')
        force_setattr(self, "days", tuple(day for day in field_types.WEEKDAYS if day in self.days))
        if self.start == "24:00":
            raise ValueError('start is "24:00"; write "00:00", and name the next day')
        if self.end == "00:00":
            force_setattr(self, "end", "24:00")

    @property
    def hours_ms(self) -> tuple[int, int]:
        """Start and end on the clock, counted from the midnight before the start."""
        start, end = ((int(t[:2]) * 60 + int(t[3:])) * MINUTE_MS for t in (self.start, self.end))
        return start, end if end > start else end + DAY_MS


class CapacityConfig(Table, frozen=True):
    reviews: field_types.Count | None = None
    window: field_types.Duration = "1d"
    timezone: field_types.Timezone = "UTC"
    rank_by: Annotated[str, field_types.make_choice_validator("gain", "score", "arrival")] = "gain"
    shifts: tuple[Shift, ...] = ()

    def __post_init__(self) -> None:
        window_ms = parse_duration_ms(self.window)
        if window_ms > DAY_MS and window_ms % DAY_MS:
            raise ValueError(f"window is {self.window}; one longer than a day must be whole days")
        if self.shifts and (self.reviews is not None or window_ms != DAY_MS):
            raise ValueError("has shifts, which bring their own reviews and window; remove those")
        sorted_shifts = sorted(
            self.shifts, key=lambda s: (field_types.WEEKDAYS.index(s.days[0]), s.start)
        )
        force_setattr(self, "shifts", tuple(sorted_shifts))
        intervals = sorted(
            (
                [
                    (field_types.WEEKDAYS.index(day) + offset_days) * DAY_MS + ms
                    for ms in shift.hours_ms
                ],
                day,
            )
            for shift in self.shifts
            for day in shift.days
            for offset_days in (0, 7)
        )
        for ((_, end), _), ((start, _), day) in pairwise(intervals):
            if start < end:
                raise ValueError(
                    f"shifts overlap on {day}; give the shared hours a shift of their own"
                )


class InputConfig(Table, frozen=True):
    """Where each field is in a message or a file."""

    id: field_types.FieldPath = "id"
    score: field_types.FieldPath = "score"
    amount: field_types.FieldPath = "amount"
    timestamp: field_types.FieldPath = "timestamp"
    currency: field_types.FieldPath = "currency"
    segment: field_types.FieldPath = "segment"
    model_version: field_types.FieldPath = "model_version"
    cost_fp: field_types.FieldPath = "cost_fp"
    cost_fn: field_types.FieldPath = "cost_fn"
    label: field_types.FieldPath = "label"
    amount_unit: Annotated[str, field_types.make_choice_validator("major", "minor")] = "major"
    minor_digits: dict[field_types.AnyCurrency, field_types.Digits] = {}
    timezone: field_types.Timezone = "UTC"
    pass_through: tuple[field_types.FieldPath, ...] = ()
    zero_is_score: field_types.Flag = False


FIELDS = (
    "id",
    "score",
    "amount",
    "timestamp",
    "currency",
    "segment",
    "model_version",
    "cost_fp",
    "cost_fn",
)


class ListsConfig(Table, frozen=True):
    fields: tuple[field_types.FieldPath, ...]

    def __post_init__(self) -> None:
        if not self.fields:
            raise ValueError('fields is empty; name at least one, such as ["customer_id"]')


class BrakeConfig(Table, frozen=True):
    """`over` is the number of a worker's latest transactions that the rate is taken over."""

    max_decline_rate: field_types.SamplingRate
    then: Annotated[str, field_types.make_choice_validator("approve", "alert")]
    over: Annotated[
        int, FieldValidator("a number from 10 to 100000", lambda n: 10 <= n <= 100_000)
    ] = 1000
    max_amount: field_types.Positive | None = None

    def __post_init__(self) -> None:
        if self.max_amount and self.then != "approve":
            raise ValueError(
                'max_amount limits what is approved; remove it, or set then = "approve"'
            )


class HoldoutConfig(Table, frozen=True):
    share: field_types.SamplingRate
    max_amount: field_types.Positive
    daily_budget: field_types.Positive


class Policy(Table, frozen=True, dict=True):
    costs: CostsConfig
    scores: ScoresConfig
    review: ReviewConfig | None = None
    capacity: CapacityConfig = CapacityConfig()
    input: InputConfig = InputConfig()
    lists: ListsConfig | None = None
    brake: BrakeConfig | None = None
    holdout: HoldoutConfig | None = None

    def __post_init__(self) -> None:
        if self.capacity != CapacityConfig() and self.review is None:
            raise ValueError("[capacity] limits reviews, but there is no [review]; add one")
        paths = self.paths.values()
        for path in paths:
            if nested_path := next(
                (other for other in paths if other.startswith(f"{path}.")), None
            ):
                raise ValueError(
                    f"[input] {path} cannot be both a value and the table around {nested_path}; "
                    "give the path of the value"
                )

    @cached_property
    def version(self) -> str:
        """A hash of the normalized policy, independent of comments, key order and notation."""
        return compute_fingerprint(self)

    @property
    def paths(self) -> dict[str, str]:
        """Every column that is read, and where it is. A listed field's column is `.PATH`."""
        extra_paths = self.input.pass_through + (self.review.display if self.review else ())
        extra_paths += self.lists.fields if self.lists else ()
        return {name: getattr(self.input, name) for name in FIELDS} | {
            f".{p}": p for p in extra_paths
        }


def compute_fingerprint(value: object) -> str:
    canonical_json = msgspec.json.encode(convert_to_builtins(value), order="sorted")
    return hashlib.sha256(canonical_json).hexdigest()[:12]
