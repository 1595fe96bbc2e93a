"""Formats a survey as a description, and as a starter policy."""

import json
import re
from collections import Counter

import numpy as np

from triage.arrays import FloatArray
from triage.formatting import render_table
from triage.policy.currencies import (
    describe_minor_unit_conflicts,
    get_processor_minor_digits,
    is_currency,
    normalize_currency_code,
)
from worker.inspection.survey import Survey

_SCALES = (1, 10, 100, 1000, 10_000)

_POLICY_TEMPLATE = """\
# A policy to start from. Settle each line marked CHECK, then run `fraud-triage doctor`.

[costs]
{currency}
# CHECK: these prices are examples. Each is fixed + rate * amount, in that currency.
false_positive = {{ fixed = 10, rate = 0.1 }}  # declining a genuine payment
false_negative = {{ fixed = 15, rate = 1.0 }}  # approving a fraud

[scores]
# CHECK: no sample can show whether a score is a probability. Turn on ONE of these three.
# calibration = "calibration.json"  # written by `fraud-triage calibrate`; the safe choice
# negative_sampling_rate = 0.01  # the model was trained on only this share of genuine rows
# calibrated = true  # of all payments that score 0.3, three in ten are fraud
{scores}

[input]
{input}

# To send doubtful payments to people, turn these on.
# [review]
# cost = 3
# deadline = "4h"
# [capacity]
# reviews = 150
# window = "1d"
"""


def describe_survey(survey: Survey, field_paths: dict[str, str]) -> list[str]:
    """Return lines that list the fields of `survey`, and their roles in `field_paths`."""
    name_by_path = {path: name for name, path in field_paths.items()}
    rows = [("field", "kind", "filled", "taken as")] + [
        (
            path,
            survey.infer_type(path),
            f"{len(values) / survey.row_count:.0%}",
            name_by_path.get(path, ""),
        )
        for path, values in survey.values.items()
    ]
    lines = [
        f"Sampled {survey.row_count:,}.",
        "",
        *render_table(rows),
        "",
        _describe_score_range(survey, field_paths.get("score")),
    ]
    return lines + [
        f"{count:,} more were left out: {cause}."
        for cause, count in survey.unreadable_counts.items()
    ]


def render_starter_policy(survey: Survey, field_paths: dict[str, str]) -> str:
    """Return a policy, as TOML, whose [input] is `field_paths`. Guesses are marked CHECK."""
    return _POLICY_TEMPLATE.format(
        currency="\n".join(_render_currency(survey, field_paths.get("currency"))),
        scores="\n".join(_render_scores(survey, field_paths.get("score"))),
        input="\n".join(_render_input(survey, field_paths)),
    )


def _describe_score_range(survey: Survey, path: str | None) -> str:
    if path is None:
        return "No field's name suggests a score; name it in [input]."
    scores = survey.get_numbers(path)
    if np.abs(scores).max() > _SCALES[-1]:
        return f"{path} has values above {_SCALES[-1]:,}; is it really the score?"
    minimum, median, percentile_99, maximum = np.quantile(scores, [0, 0.5, 0.99, 1])
    return (
        f"{path} runs from {minimum:g} to {maximum:g}; "
        f"median {median:g}, 99th percentile {percentile_99:g}."
    )


def _get_currency_codes(survey: Survey, path: str | None) -> list[str]:
    """Return the ISO 4217 codes at `path`, most common first."""
    sampled_codes = (
        normalize_currency_code(str(value).strip())
        for value in (survey.values[path] if path else ())
    )
    return [code for code, _ in Counter(filter(is_currency, sampled_codes)).most_common()]


def _render_currency(survey: Survey, path: str | None) -> list[str]:
    if not (codes := _get_currency_codes(survey, path)):
        return ['currency = "EUR"  # CHECK: the sample names no currency']
    lines = [f'currency = "{codes[0]}"  # the most common one in the sample']
    if codes[1:]:
        rates = ", ".join(f"{code} = ?" for code in codes[1:])
        lines += [
            f"# CHECK: what is 1 unit of each in {codes[0]}? Without a rate, it is a dead letter.",
            f"# exchange_rates = {{ {rates} }}",
        ]
    return lines


def _render_scores(survey: Survey, path: str | None) -> list[str]:
    scores: FloatArray = survey.get_numbers(path) if path else np.zeros(1)
    scale = next((limit for limit in _SCALES if scores.max() <= limit), _SCALES[-1])
    lines = [f"scale = {scale}  # CHECK: the highest score that the model can give"]
    negative_scores = np.unique(scores[scores < 0])
    if len(negative_scores) == 1 and negative_scores[0] >= -_SCALES[-1]:
        lines += [
            f'no_score = [{negative_scores[0]:g}]  # CHECK: it looks like the value for "no score"'
        ]
    elif len(negative_scores):
        lines += ["# CHECK: some scores are negative, and each of those is a dead letter."]
    unscored_share = 1 - (scores >= 0).sum() / survey.row_count if path else 0
    share_note = f"; {unscored_share:.1%} of the sample" if unscored_share else ""
    return [*lines, f"# missing = 0.002  # the probability for a payment with no score{share_note}"]


def _render_input(survey: Survey, field_paths: dict[str, str]) -> list[str]:
    lines = ["# CHECK: these were guessed from the fields' names."]
    lines += [
        f"{name} = {json.dumps(path, ensure_ascii=False)}" for name, path in field_paths.items()
    ]
    if "id" in field_paths and survey.is_event_id(field_paths["id"]):
        lines += ["# CHECK: this id looks like the event's. A payment's events must share one id."]
    for name in ("id", "score", "amount"):
        lines += [] if name in field_paths else [f'# {name} = "?"  # CHECK: not found, and needed']
    if (amount := field_paths.get("amount")) and survey.infer_type(amount) == "whole number":
        unit = "minor" if re.search("cents|minor", amount, re.IGNORECASE) else "major"
        lines += [f'amount_unit = "{unit}"  # CHECK: all are whole; "minor" reads 1990 as 19.90']
        codes = _get_currency_codes(survey, field_paths.get("currency"))
        lines += [f"# CHECK: {conflict}." for conflict in describe_minor_unit_conflicts(codes)]
        if digits := get_processor_minor_digits(codes):
            entries = ", ".join(f"{code} = {count}" for code, count in digits.items())
            lines += [f'# minor_digits = {{ {entries} }}  # with "minor"; the default is ISO 4217']
    if (time := field_paths.get("timestamp")) and survey.infer_type(time) == "time":
        lines += ['# timezone = "Europe/Paris"  # for times that carry none; the default is UTC']
    return lines
