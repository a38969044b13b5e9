"""Finds the equation behind measurements, and saves it as a model."""
