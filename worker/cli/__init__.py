"""The `fraud-triage` command."""
