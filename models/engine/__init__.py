"""Runs a surrogate fast. HTTP, jobs, the command line and evaluation all predict through it."""

from models.engine.engine import Engine

__all__ = ["Engine"]
