"""Cases: their model, transitions, index, queue and service."""
