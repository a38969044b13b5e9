"""Keeps the garbage collector away from what a command imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """They stay for good. Searching them would slow the start and the exit, and pause requests."""
    if "torch" in sys.modules:  # Another program's process, whose garbage must not be frozen.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
