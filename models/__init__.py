"""Learning and inference. Knows no HTTP."""
