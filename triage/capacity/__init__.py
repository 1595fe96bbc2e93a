"""Windows, pacing and the allocation of review slots."""
