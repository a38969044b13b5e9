"""What engineers act on: a peak, a mean, an integral or a probe, with a bound in its own units."""
