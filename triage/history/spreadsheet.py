"""Users' text in a CSV file. A leading apostrophe keeps a spreadsheet from running a cell."""

lazy import polars as pl  # The worker imports only the patterns.

SCIENTIFIC_NOTATION = r"[0-9]([.,][0-9]+)?E\+[0-9]{2}$"
"""How a spreadsheet saves a long number, such as 1.23457E+18."""
_RISKY = rf"('*([=+\-@\s]|{SCIENTIFIC_NOTATION})|(?s:.*)\s$)"
"""Text that would run, or be taken for guarded, rounded or padded when it is read back."""


def escape_formulas(cells: pl.Expr) -> pl.Expr:
    """-5 is safe, and stays as it is."""
    risky = cells.str.contains(f"^{_RISKY}") & ~cells.str.contains(r"^-[0-9]+$")
    return pl.when(risky).then("'" + cells).otherwise(cells)


def unescape_formulas(cells: pl.Expr) -> pl.Expr:
    """Exactly what `guarded` was given, also if a cell without a guard has been padded since."""
    has_guard = cells.str.contains(f"^'{_RISKY}")
    return pl.when(has_guard).then(cells.str.strip_prefix("'")).otherwise(cells.str.strip_chars())
