"""Turns a neuraloperator checkpoint into a bundle, running none of its code."""
