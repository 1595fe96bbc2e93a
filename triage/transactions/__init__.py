"""Parses raw columns into validated, priced transactions."""
