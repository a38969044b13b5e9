"""What surrounds a network: scaling, grids, query points and rollouts."""
