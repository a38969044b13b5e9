"""Carries pieces of a batch to the device and back through pinned memory."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from data_gen.tensors import Tensors
from models.engine.pieces import Function

IN_FLIGHT = 2


class Transfers:
    """Runs a function of device tensors on host tensors."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.up, self.down = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def once(self, function: Function, inputs: Tensors) -> Tensors:
        """One piece has nothing to overlap with. `function` gets pinned tensors to upload."""
        outputs = _download(function(_pinned(inputs)))
        torch.cuda.current_stream(self.device).synchronize()
        return outputs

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
    staged = {n: torch.empty(x.shape, dtype=x.dtype, pin_memory=True) for n, x in tensors.items()}
    for name, tensor in tensors.items():
        # torch's own copy would wake its whole thread pool.
        np.copyto(staged[name].numpy(), tensor.numpy())
    return staged


def _download(tensors: Tensors) -> Tensors:
    # A copy that does not block lands in pinned memory.
    return {name: x.contiguous().to("cpu", non_blocking=True) for name, x in tensors.items()}
