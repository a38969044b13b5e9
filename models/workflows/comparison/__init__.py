"""Trains the architectures against each other, and tabulates them beside published results."""
