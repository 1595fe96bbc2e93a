"""Decisions joined with their labels: the file that `export` writes, and what `monitor` finds."""
