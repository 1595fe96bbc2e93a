"""Score drift, calibration checks and the traffic sample."""
