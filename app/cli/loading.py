"""Keeps the garbage collector away from what a command imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """They stay for good. Searching them would slow the start and the exit, and pause requests."""
    known = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        # A process that runs many commands would otherwise keep each one's garbage.
        if len(sys.modules) > known:
            gc.freeze()
        gc.enable()
