"""Memory through which one process hands large arrays to another, with one copy."""

import mmap
import os

import numpy as np

SHELF_BYTES = 2**25
"""Each way. Only the part that has been used takes memory."""
SHELVED_BYTES = 2**17
"""Less fits a socket's buffer whole, so it is sent without waiting for the reader."""
ALIGNMENT = 64


class Shelf:
    """One process puts arrays on it, and keeps each place until the other says that it is done."""

    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self._taken: dict[int, int] = {}
        """The start and the stop of each place."""

    def put(self, raw: memoryview) -> int | None:
        """Where it now lies; None if it is not worth a place, or there is no room."""
        size, start = len(raw), 0
        if size < SHELVED_BYTES:
            return None
        for other, stop in sorted(self._taken.items()):
            if start + size <= other:
                break
            start = stop + -stop % ALIGNMENT
        if start + size > len(self.memory):
            return None
        self._taken[start] = start + size
        # Unlike a memoryview, NumPy lets the engine's thread run meanwhile.
        np.copyto(self.at(start, size), np.frombuffer(raw, np.uint8))
        return start

    def at(self, start: int, size: int) -> np.ndarray:
        """Every view of this array keeps it alive."""
        return np.frombuffer(self.memory, np.uint8, size, start)

    def free(self, start: int) -> None:
        del self._taken[start]


def shared_memory(name: str, size: int) -> int:
    """A descriptor of zeros, which needs no room in a container's small /dev/shm."""
    descriptor = os.memfd_create(f"fieldcast-{name}")
    os.ftruncate(descriptor, size)
    return descriptor


def shelves(descriptor: int) -> tuple[Shelf, Shelf]:
    """That for requests, and that for answers."""
    memory = memoryview(mmap.mmap(descriptor, 0))
    return Shelf(memory[: len(memory) // 2]), Shelf(memory[len(memory) // 2 :])
