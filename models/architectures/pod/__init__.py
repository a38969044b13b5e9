"""Proper orthogonal decomposition with Gaussian processes, fitted in closed form."""
