"""Learning from an equation alone: derivatives, exact constraints, losses and experiments."""
