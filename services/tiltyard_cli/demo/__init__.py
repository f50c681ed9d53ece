"""`tiltyard demo`."""
