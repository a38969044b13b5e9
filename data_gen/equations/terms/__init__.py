"""An equation given as terms from a fixed vocabulary, and the one integrator that solves it."""
