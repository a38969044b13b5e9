"""What a server can hold at once: its devices' memory, and what each request takes of it."""

import ctypes
import math
import platform
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from app.errors import Overloaded
from data_gen.signature import Signature
from data_gen.tensors import pick_device
from data_gen.validation import Batch

MAX_SHAPES = 256
NODE_BYTES = 2048
"""Memory allowed for each node of one field: a few layers' activations, or a solver's vectors."""
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_extents: dict[object, tuple["Extent", Signature]] = {}


def find_devices(name: str) -> list[torch.device]:
    """`auto` and `cuda` mean every GPU; several devices may be listed, with commas."""
    devices = [pick_device(part.strip()) for part in name.split(",")]
    if torch.device("cuda") in devices:
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return devices


def usable_memory(device: torch.device) -> int:
    """A GPU's memory, or the least of the machine's and the container's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def keep_freed_memory() -> None:
    """Have glibc reuse the buffers of bodies and answers, rather than map each one afresh.

    Beside a GPU, touching new pages is much of a batched request's time.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**28)
        mallopt(mmap_threshold, 2**25)


class Extent(NamedTuple):
    """The size of one sample of a batch."""

    shapes: tuple[tuple[int, ...], ...]
    steps: int
    cells: int
    """How many numbers its inputs and its answer hold together."""
    outputs: int
    nodes: int
    """Of its grid."""


def measure(signature: Signature, batch: Batch) -> Extent:
    """Remembered, as each stage of each request asks, and hashing a signature is slow."""
    shapes = tuple([value.shape[1:] for value in batch.inputs.values()])
    key = (id(signature), batch.steps, shapes)
    known = _extents.get(key)
    if known is None:
        sizes = signature.sizes(batch.inputs)
        outputs = sum(map(math.prod, signature.output_shapes(batch.inputs, batch.steps).values()))
        nodes = math.prod(sizes[axis.name] for axis in signature.space)
        extent = Extent(
            shapes, batch.steps or 1, sum(map(math.prod, shapes)) + outputs, outputs, nodes
        )
        if len(_extents) >= MAX_SHAPES:
            _extents.clear()
        # The signature is kept, so that its id is not given to another.
        known = _extents[key] = (extent, signature)
    return known[0]


class MemoryBudget:
    """The bytes that requests in progress hold: bodies, decoded arrays and answers."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._held: dict[object, int] = {}
        self._lock = threading.Lock()

    def open(self, holder: object) -> None:
        self._held[holder] = 0

    def check(self, holder: object, size: int) -> None:
        """A request that is alone always fits, as waiting would not help it."""
        if self.used + size > self.limit and self.used > self._held.get(holder, 0):
            raise Overloaded("The server's queue is full.")

    def take(self, holder: object, size: int) -> None:
        with self._lock:
            # A decoder may still be running for a request that has ended; this stops it.
            if holder not in self._held:
                raise Overloaded("The request has ended.")
            self.check(holder, size)
            self._held[holder] += size
            self.used += size

    def close(self, holder: object) -> None:
        with self._lock:
            self.used -= self._held.pop(holder)
