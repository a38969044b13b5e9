"""Networks that learn from an equation alone."""
