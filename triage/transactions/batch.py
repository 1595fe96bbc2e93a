"""Validates and prices raw columns, from a stream or a file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from triage.arrays import (
    BoolArray,
    CategoricalColumn,
    FloatArray,
    IntArray,
    make_constant_array,
    select_rows,
)
from triage.calibration.curves import correct_negative_sampling
from triage.policy.currencies import (
    CURRENCY_SIGNS,
    get_minor_digits,
    is_currency,
    normalize_currency_code,
)
from triage.policy.field_types import MAX_MONEY
from triage.policy.schema import Policy, ScoreRule, ScoresConfig
from triage.transactions import fields
from triage.transactions.prices import Prices, compute_prices

type Columns = Mapping[str, Any]
"""Raw values by field name. `score` is always there; a column that is left out is all absent."""

AMOUNT_SIGN = "amount_sign"
"""The column of currency signs that a file reader has removed from `amount`."""
SCORE_TOLERANCE = 1e-6  # Sums of 32-bit floats overshoot 0 and 1 by less than this.


class Rejection(NamedTuple):
    """Why a row cannot be decided. `detail` never quotes the row: it may hold a card number."""

    reason: str
    detail: str


class OriginalAmount(NamedTuple):
    """A transaction's amount before conversion, in major units of its own `currency`."""

    amount: float | None
    currency: str


@dataclass(frozen=True, slots=True)
class Transactions:
    """A batch that can be decided. `row` is each one's index in the input columns."""

    row: IntArray
    id: list[str]
    timestamp_ms: IntArray
    score: FloatArray
    probability: FloatArray
    amount: FloatArray
    segment: CategoricalColumn
    model_version: CategoricalColumn
    cost_fp: FloatArray
    cost_fn: FloatArray
    prices: Prices

    def __len__(self) -> int:
        return len(self.row)

    @property
    def exposure(self) -> FloatArray:
        """The amount or, where there is none, the price of a missed fraud."""
        return np.where(np.isnan(self.amount), self.prices.fn, self.amount)

    def __getitem__(self, rows: IntArray) -> Transactions:
        return Transactions(
            self.row[rows],
            _select_ids(self.id, rows) if self.id else [],
            self.timestamp_ms[rows],
            self.score[rows],
            self.probability[rows],
            self.amount[rows],
            self.segment[rows],
            self.model_version[rows],
            select_rows(self.cost_fp, rows),
            select_rows(self.cost_fn, rows),
            self.prices[rows],
        )


def _select_ids(ids: list[str], rows: IntArray) -> list[str]:
    """Return `ids` at `rows`, copying whole slices if `rows` omits few."""
    if len(rows) < 0.9 * len(ids) or rows.dtype.kind != "i" or rows.min() < 0:
        return list(map(ids.__getitem__, rows.tolist()))
    selected_ids: list[str] = []
    starts = np.append(0, (np.diff(rows) != 1).nonzero()[0] + 1)
    for first, last in zip(rows[starts].tolist(), np.roll(rows[starts - 1], -1).tolist()):
        selected_ids += ids[first : last + 1]
    return selected_ids


class _RejectionCollector:
    """Records the first validation error of each row."""

    def __init__(self, policy: Policy) -> None:
        self._input = policy.input
        self.rejections: dict[int, Rejection] = {}

    def reject(self, rows: BoolArray | list[int], field: str, problem: str) -> None:
        if not isinstance(rows, list):
            rows = rows.nonzero()[0].tolist()
        if rows:
            rejection = Rejection(field, f"{getattr(self._input, field)} {problem}")
            self.rejections = dict.fromkeys(rows, rejection) | self.rejections


def read_transactions(
    columns: Columns, policy: Policy, arrival_ms: Callable[[], IntArray | int] = int
) -> tuple[Transactions, dict[int, Rejection]]:
    """Return the valid rows of `columns`, and the rejections of the others by row index.

    `arrival_ms` gives the time for rows that carry none. Without an `id` column there are no ids.
    """
    row_count = len(columns["score"])
    collector = _RejectionCollector(policy)

    def read_names(field: str) -> CategoricalColumn:
        if field not in columns:
            return CategoricalColumn.make_absent(row_count)
        column, unreadable = fields.parse_names(columns[field], row_count)
        collector.reject(
            unreadable, field, f"must be text of at most {fields.MAX_TEXT_LENGTH} characters"
        )
        return column

    def read_money(field: str, column: fields.NumericColumn) -> FloatArray:
        if column.absent.all():
            return make_constant_array(np.nan, row_count)
        valid_mask = (column.values >= 0) & (column.values <= MAX_MONEY)
        if valid_mask.all():
            return column.values
        if field == "amount":
            collector.reject(
                column.values < 0,
                field,
                "is negative, which looks like a refund; send payments only",
            )
        collector.reject(
            ~(valid_mask | column.absent), field, f"must be a number from 0 to {MAX_MONEY:g}"
        )
        return np.where(valid_mask, column.values, np.nan)

    ids, no_id = fields.parse_ids(columns["id"]) if "id" in columns else ([], [])
    collector.reject(no_id, "id", fields.INVALID_ID_PROBLEM)
    model_version = read_names("model_version")
    segment = read_names("segment")
    score = fields.parse_numbers(columns["score"], row_count)
    probability = _compute_probability(score, model_version, policy.scores, collector)
    original_amount, signs = _parse_amounts(columns.get("amount"), row_count)
    amount = read_money("amount", original_amount)
    currency = read_names("currency")
    if (signs := columns.get(AMOUNT_SIGN, signs)) is not None:
        _check_currency_signs(fields.parse_names(signs, row_count)[0], currency, policy, collector)
    amount = _convert_to_policy_currency(amount, currency, policy, collector)
    cost_fp = read_money("cost_fp", fields.parse_numbers(columns.get("cost_fp"), row_count))
    cost_fn = read_money("cost_fn", fields.parse_numbers(columns.get("cost_fn"), row_count))
    prices = compute_prices(policy.costs, amount, segment, cost_fp, cost_fn)
    unpriced = np.isnan(prices.fp + prices.fn + prices.tp + prices.tn)
    collector.reject(unpriced, "amount", "is absent, and a price uses it")

    time = fields.parse_times_ms(columns.get("timestamp"), row_count, policy.input.timezone)
    timestamp_ms = time.values
    if (unknown := np.isnan(timestamp_ms)).any():
        collector.reject(
            unknown & ~time.absent, "timestamp", "must be ISO 8601, or a time since 1970"
        )
        timestamp_ms = np.where(unknown, arrival_ms(), timestamp_ms)

    transactions = Transactions(
        np.arange(row_count),
        ids,
        timestamp_ms.astype(np.int64),
        score.values,
        probability,
        amount,
        segment,
        model_version,
        cost_fp,
        cost_fn,
        prices,
    )
    if collector.rejections:
        transactions = transactions[np.delete(transactions.row, list(collector.rejections))]
    return transactions, collector.rejections


def read_original_amounts(columns: Columns, rows: IntArray, policy: Policy) -> list[OriginalAmount]:
    """Return the unconverted amounts of `rows`, which `read_transactions` must have accepted."""
    indices = rows.tolist()
    amounts = _parse_amounts([columns["amount"][index] for index in indices], len(indices))[
        0
    ].values
    currency, _ = fields.parse_names(
        [columns["currency"][index] for index in indices], len(indices)
    )
    codes = _get_currency_codes(currency, policy)
    if policy.input.amount_unit == "minor":
        amounts = amounts / currency.map_categories(_get_minor_units_per_major(codes, policy))
    return [
        OriginalAmount(None if math.isnan(amount) else amount, codes[code_index])
        for amount, code_index in zip(amounts.tolist(), currency.codes.tolist())
    ]


def _parse_amounts(
    column: Any, row_count: int
) -> tuple[fields.NumericColumn, list[str | None] | None]:
    """Return the amounts in `column`, and their currency signs unless all are plain numbers."""
    amounts = fields.parse_numbers(column, row_count)
    if not (invalid_rows := np.flatnonzero(np.isnan(amounts.values) & ~amounts.absent).tolist()):
        return amounts, None
    texts, invalid_row_signs = fields.split_currency_signs([column[row] for row in invalid_rows])
    if not any(invalid_row_signs):
        return amounts, None
    amounts.values[invalid_rows] = fields.parse_numbers(texts, len(texts)).values
    return amounts, list(map(dict(zip(invalid_rows, invalid_row_signs)).get, range(row_count)))


def _check_currency_signs(
    signs: CategoricalColumn,
    currency: CategoricalColumn,
    policy: Policy,
    collector: _RejectionCollector,
) -> None:
    """Reject the rows whose sign contradicts their currency, or `amount_unit`."""
    codes = _get_currency_codes(currency, policy)
    for sign_code, sign in enumerate(signs.categories):
        if sign is None:
            continue
        sign_mask = signs.codes == sign_code
        problem = f"has the currency sign {sign}, but"
        match_mask = currency.map_categories([code in CURRENCY_SIGNS[sign] for code in codes]) > 0
        collector.reject(
            sign_mask & ~match_mask,
            "amount",
            f"{problem} is read in another currency ({policy.costs.currency} by default); give "
            f"the right one in {policy.input.currency}",
        )
        if policy.input.amount_unit == "minor":
            collector.reject(sign_mask, "amount", f'{problem} [input] amount_unit is "minor"')


def _compute_probability(
    score: fields.NumericColumn,
    model: CategoricalColumn,
    scores: ScoresConfig,
    collector: _RejectionCollector,
) -> FloatArray:
    rules = [scores.get_rule(version) for version in model.categories]
    scale = model.map_categories([rule.scale or 1 for rule in rules])
    with np.errstate(over="ignore"):
        unscaled = score.values / scale
    clipped = np.fmin(np.fmax(unscaled, 0), 1)
    probability = np.full(len(unscaled), np.nan)
    no_score = score.absent.copy()
    unknown_model = np.zeros(len(unscaled), dtype=bool)

    # Grouped by treatment, since a broken producer can send a new version with every row.
    code_groups: dict[tuple[int, int], list[int]] = {}
    for code, (version, rule) in enumerate(zip(model.categories, rules)):
        curve = rule.calibration.get_curve(version) if rule.calibration else None
        code_groups.setdefault((id(rule), id(curve)), []).append(code)
    for codes in code_groups.values():
        rule = rules[codes[0]]
        group_rows = slice(None) if len(code_groups) == 1 else np.isin(model.codes, codes)
        for value in rule.no_score or ():
            no_score[group_rows] |= score.values[group_rows] == value
        calibrated = _calibrate(clipped[group_rows], rule, model.categories[codes[0]])
        if calibrated is None:
            unknown_model[group_rows] = True
        else:
            missing = np.nan if rule.missing is None else rule.missing
            probability[group_rows] = np.where(no_score[group_rows], missing, calibrated)

    if (no_score | unknown_model | (clipped != unscaled)).any():
        collector.reject(
            unknown_model, "model_version", "is not one that [scores] or its calibration covers"
        )
        collector.reject(
            no_score & np.isnan(probability),
            "score",
            'is absent or the "no score" value; [scores] missing gives such rows a probability, '
            "and [input] zero_is_score = true accepts the 0 that Protobuf omits",
        )
        scored = ~no_score
        collector.reject(scored & ~np.isfinite(score.values), "score", "is not a number")
        collector.reject(scored & (unscaled < -SCORE_TOLERANCE), "score", "is negative")
        collector.reject(
            scored & (unscaled > 1 + SCORE_TOLERANCE),
            "score",
            "is above [scores] scale; set scale = 100 for percent, or 1000 for 0 to 1000",
        )
    return probability


def _calibrate(score: FloatArray, rule: ScoreRule, model_version: str | None) -> FloatArray | None:
    if rule.calibration:
        curve = rule.calibration.get_curve(model_version)
        return curve(score) if curve else None
    if rule.negative_sampling_rate:
        return correct_negative_sampling(score, rule.negative_sampling_rate)
    return score if rule.calibrated else None


def _convert_to_policy_currency(
    amount: FloatArray, currency: CategoricalColumn, policy: Policy, collector: _RejectionCollector
) -> FloatArray:
    costs = policy.costs
    codes = _get_currency_codes(currency, policy)
    if policy.input.amount_unit == "major" and codes == [costs.currency]:
        return amount
    rates = {costs.currency: 1.0} | costs.exchange_rates
    rate = currency.map_categories([rates.get(code, np.nan) for code in codes])
    if (no_rate := np.isnan(rate)).any():
        iso_code_mask = currency.map_categories(list(map(is_currency, codes))) > 0
        collector.reject(no_rate & ~iso_code_mask, "currency", "is not an ISO 4217 code")
        collector.reject(
            no_rate, "currency", f"is not {costs.currency}, and not in [costs] exchange_rates"
        )
    if policy.input.amount_unit == "minor":
        per_major = currency.map_categories(_get_minor_units_per_major(codes, policy))
        collector.reject(
            np.isnan(per_major), "currency", "has no minor unit; give one in [input] minor_digits"
        )
        collector.reject(
            amount % 1 > 0, "amount", 'has a fraction, but [input] amount_unit is "minor"'
        )
        amount = amount / per_major
    return amount * rate


def _get_currency_codes(currency: CategoricalColumn, policy: Policy) -> list[str]:
    return [
        normalize_currency_code(name) if name else policy.costs.currency
        for name in currency.categories
    ]


def _get_minor_units_per_major(codes: list[str], policy: Policy) -> list[float]:
    """Return 100 for EUR and 1 for JPY; NaN for a currency without a minor unit."""
    digits = [policy.input.minor_digits.get(code, get_minor_digits(code)) for code in codes]
    return [np.nan if count is None else 10.0**count for count in digits]
