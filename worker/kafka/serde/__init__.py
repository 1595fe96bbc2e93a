"""Deserializes message values into columns."""
