"""Meshes: how a signature describes one, its cells, its boundary and the values on it."""
