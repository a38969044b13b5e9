"""Carries pieces of a batch to the device and back through pinned memory."""

import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from data_gen.signature import Array, Arrays
from data_gen.tensors import Tensors
from models.engine.pieces import Function

IN_FLIGHT = 2
MAX_PINNED = 2**26
"""The bytes of the largest tensor to pin. torch rounds each up to a power of two and keeps it."""
MAX_LENT = 2**27
"""The pinned bytes that answers may hold between them, such as those that wait for slow clients."""


class Loans:
    """Lets callers keep pinned arrays up to a limit, which saves a copy; past it they get one."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lent = 0
        self._lock = threading.RLock()  # The collector may return a loan while this is held.

    def lend(self, array: Array) -> Array:
        size = 1 << max(0, array.nbytes - 1).bit_length()
        if array.nbytes > MAX_PINNED:
            return array
        if self.lent + size > self.limit:
            return array.copy()
        self._count(size)
        weakref.finalize(array, self._count, -size)
        return array

    def _count(self, size: int) -> None:
        with self._lock:
            self.lent += size


_loans = Loans(MAX_LENT)


class Transfers:
    """Runs a function of device tensors on host tensors."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.up, self.down = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def once(self, function: Function, inputs: Tensors) -> Arrays:
        """One piece has nothing to overlap with. `function` gets pinned tensors to upload."""
        outputs = _download(function(_pinned(inputs)))
        torch.cuda.current_stream(self.device).synchronize()
        return {name: _loans.lend(value.numpy()) for name, value in outputs.items()}

    def overlapped(self, function: Function, pieces: Iterable[Tensors]) -> Iterator[Tensors]:
        """While one piece computes, the next goes up and the last comes down."""
        compute = torch.cuda.current_stream(self.device)
        pending: deque[tuple[Tensors, torch.cuda.Event, tuple[Tensors, Tensors]]] = deque()
        try:
            for piece in pieces:
                with torch.cuda.stream(self.up):
                    inputs = {
                        n: x.to(self.device, non_blocking=True) for n, x in _pinned(piece).items()
                    }
                compute.wait_stream(self.up)
                outputs = function(inputs)
                self.down.wait_stream(compute)
                with torch.cuda.stream(self.down):
                    # The device tensors are kept, or their memory would be reused too early.
                    pending.append(
                        (_download(outputs), self.down.record_event(), (inputs, outputs))
                    )
                if len(pending) > IN_FLIGHT:
                    pending[0][1].synchronize()
                    yield pending.popleft()[0]
            for results, arrival, _ in pending:
                arrival.synchronize()
                yield results
        finally:
            self.down.synchronize()


def _pinned(tensors: Tensors) -> Tensors:
    staged = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.nbytes <= MAX_PINNED:
            staged[name] = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            # torch's own copy would wake its whole thread pool.
            np.copyto(staged[name].numpy(), tensor.numpy())
    return staged


def _download(tensors: Tensors) -> Tensors:
    # A copy that does not block lands in pinned memory.
    return {
        name: x.contiguous().to("cpu", non_blocking=x.nbytes <= MAX_PINNED)
        for name, x in tensors.items()
    }
