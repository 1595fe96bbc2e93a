"""Progress reporting for long-running operations."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float], object]
"""Receives a step's name and its completed fraction, from 0 to 1."""


def ignore_progress(step: str, done: float) -> None:
    pass
