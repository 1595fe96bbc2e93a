"""Authenticates API calls and console sessions."""
