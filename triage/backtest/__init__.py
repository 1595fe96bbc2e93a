"""Evaluate a policy on historical transactions.

`triage.history` reads the file, `replay` decides its rows as the worker would, `summary` and
`study` compute the statistics, and `report` renders them as HTML.
"""
