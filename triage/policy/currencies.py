"""ISO 4217: one code for each currency, and the digits of its minor unit."""

import re
from collections.abc import Collection
from functools import cache

lazy from iso4217 import Currency

from triage.names import strip_zero_fraction

CURRENCY_SIGNS = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"),
    "US$": ("USD",),
    "R$": ("BRL",),
    "€": ("EUR",),
    "£": ("GBP",),
    "¥": ("JPY", "CNY"),
    "₹": ("INR",),
    "₩": ("KRW",),
    "₺": ("TRY",),
    "zł": ("PLN",),
}
"""The currencies that each sign can mean."""

_SIGN = "|".join(map(re.escape, CURRENCY_SIGNS))
SIGNED_AMOUNT_PATTERN = (
    rf"^\s*(?P<minus>-)?(?:(?P<prefix>{_SIGN})\s*(?P<after>-?[0-9.].*?)"
    rf"|(?P<before>[0-9.].*?)\s*(?P<suffix>{_SIGN}))\s*$"
)
"""An amount with a currency sign, for both `re` and Polars."""

_WITHDRAWN_CURRENCIES = (
    ("ANG", 532, 2),
    ("BGN", 975, 2),
    ("BYR", 974, 0),
    ("CUC", 931, 2),
    ("EEK", 233, 2),
    ("HRK", 191, 2),
    ("LTL", 440, 2),
    ("LVL", 428, 2),
    ("MRO", 478, 2),
    ("SLL", 694, 2),
    ("STD", 678, 2),
    ("VEF", 937, 2),
    ("ZMK", 894, 2),
    ("ZWL", 932, 2),
)
"""Code, number and minor digits of currencies withdrawn since 2010, which old history has."""

_PROCESSOR_MINOR_DIGITS = {
    "CLP": ("Adyen", 2),
    "CVE": ("Adyen", 0),
    "IDR": ("Adyen", 0),
    "ISK": ("Adyen and Stripe", 2),
    "MGA": ("Stripe", 0),
    "UGX": ("Stripe", 2),
}
"""The payment processors whose minor digits differ from ISO 4217's, and their digits."""


@cache
def _load_currency_tables() -> tuple[dict[int, str], dict[str, int | None]]:
    """Return the codes by number, and the minor digits by code. A current entry overrides."""
    current = [(entry.code, entry.number, entry.exponent) for entry in Currency if entry.code]
    currencies = [*_WITHDRAWN_CURRENCIES, *current]
    return (
        {number: code for code, number, _ in currencies},
        {code: digits for code, _, digits in currencies},
    )


def normalize_currency_code(text: str) -> str:
    """Return "EUR" for "eur", "EUR" or "978". An unknown code is only converted to uppercase."""
    code = strip_zero_fraction(text.strip()).upper()
    if code.isdecimal() and len(code) <= 3:
        return _load_currency_tables()[0].get(int(code), code)
    return code


def is_currency(code: str) -> bool:
    return code in _load_currency_tables()[1]


def get_minor_digits(code: str) -> int | None:
    """2 for EUR, 0 for JPY, 3 for KWD; None for gold, or for a code that ISO does not know."""
    return _load_currency_tables()[1].get(code)


def get_processor_minor_digits(codes: Collection[str]) -> dict[str, int]:
    """Return the processors' minor digits for those `codes` where ISO 4217 has others."""
    return {code: digits for code, (_, digits) in _PROCESSOR_MINOR_DIGITS.items() if code in codes}


def describe_minor_unit_conflicts(codes: Collection[str]) -> list[str]:
    """Return a sentence for each of `codes` whose minor digits depend on the processor."""
    return [
        f"{code} has {digits} decimals at some processors ({_PROCESSOR_MINOR_DIGITS[code][0]}), "
        f"and {get_minor_digits(code)} in ISO 4217"
        for code, digits in get_processor_minor_digits(codes).items()
    ]
