"""The review limit and the pacing state that all workers share through Redis."""
