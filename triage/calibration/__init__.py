"""Curves that map a score to a probability, and their fitting."""
