"""Sends dead letters back to the workers."""
