"""Error bounds: what is observed of a prediction, its calibration, and what is unfamiliar."""
