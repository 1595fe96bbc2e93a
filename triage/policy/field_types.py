"""The types of a policy's values, each annotated with its `FieldValidator`."""

import math
import re
from typing import Annotated

from triage.durations import DAY_MS, SECOND_MS, format_exact_duration, parse_duration_ms
from triage.policy.currencies import is_currency, normalize_currency_code
from triage.policy.validation import FieldValidator
from triage.timezones import load_timezone

MAX_MONEY = 1e15
MAX_REVIEWS = 10**9
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def make_choice_validator(*choices: str) -> FieldValidator:
    description = " or ".join(f'"{choice}"' for choice in choices)
    return FieldValidator(description, lambda text: text.lower() in choices, str.lower)


def _normalize_weekday(text: str) -> str:
    (day,) = (day for day in WEEKDAYS if len(text) > 1 and day.startswith(text.lower()))
    return day


Flag = Annotated[bool, FieldValidator("true or false, without quotes")]
Name = Annotated[str, FieldValidator("a name in quotes", str.strip, str.strip)]
Number = Annotated[float, FieldValidator("a number, without quotes", math.isfinite)]
Money = Annotated[
    float, FieldValidator("a number, 0 or more, such as 2.5", lambda x: 0 <= x <= MAX_MONEY)
]
Positive = Annotated[float, FieldValidator("a number above 0", lambda x: 0 < x <= MAX_MONEY)]
Share = Annotated[
    float, FieldValidator("a share between 0 and 1, such as 0.95", lambda x: 0 <= x <= 1)
]
SamplingRate = Annotated[
    float, FieldValidator("above 0 and at most 1, such as 0.01", lambda x: 0 < x <= 1)
]
Count = Annotated[int, FieldValidator("a whole number, 0 or more", lambda n: 0 <= n <= MAX_REVIEWS)]
Digits = Annotated[int, FieldValidator("a number of digits from 0 to 18", lambda n: 0 <= n <= 18)]
Currency = Annotated[
    str,
    FieldValidator(
        'an ISO 4217 code, such as "EUR"',
        lambda c: is_currency(normalize_currency_code(c)),
        normalize_currency_code,
    ),
]
AnyCurrency = Annotated[
    str, FieldValidator("a currency's code, such as USD", str.isalnum, normalize_currency_code)
]
Duration = Annotated[
    str,
    FieldValidator(
        'a length of time from "1s" to "7d", such as "15m" or "4h"',
        lambda text: SECOND_MS <= parse_duration_ms(text) <= 7 * DAY_MS,
        lambda text: format_exact_duration(parse_duration_ms(text)),
    ),
]
Timezone = Annotated[
    str, FieldValidator('a time zone, such as "Europe/Paris" or "UTC"', load_timezone)
]
Weekday = Annotated[
    str, FieldValidator('days of the week, such as ["mon", "tue"]', normalize=_normalize_weekday)
]
TimeOfDay = Annotated[
    str,
    FieldValidator(
        'a time of day in quotes, such as "09:00"',
        re.compile(r"([01]?\d|2[0-3]):[0-5]\d|24:00").fullmatch,
        lambda text: text.zfill(5),
    ),
]
FieldPath = Annotated[
    str,
    FieldValidator(
        'a dotted path or a column name, such as "risk.score"', lambda p: all(p.split("."))
    ),
]
Link = Annotated[
    str,
    FieldValidator(
        'a web address, such as "https://backoffice.example/payments/{id}"',
        re.compile(r"https?://[^\s/{}]+(/\S*)?").fullmatch,
    ),
]
