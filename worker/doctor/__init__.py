"""The checks of `fraud-triage doctor`: whether a worker could run with the given options."""
