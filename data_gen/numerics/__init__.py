"""Numerical methods that equations share."""
