"""Questions that take thousands of runs: how uncertain, why, how best, from what, and what next."""
