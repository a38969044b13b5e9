"""Training examples held on the device: all of them, or a moving window when they do not fit."""

from collections.abc import Iterator

import numpy as np
import torch

from data_gen.datasets.dataset import CHUNK_BYTES, Dataset
from data_gen.tensors import Tensors, to_tensors
from models.surrogates.grid import GridSurrogate

WINDOW_BYTES = {"cpu": 2**27, "cuda": 2**32}
BLOCKS = 32
"""A window is drawn as this many runs of samples, so that a sorted file still gets mixed."""


class Pool:
    """Single steps on the surrogate's working grid, as [sample, time, ...].

    A map with no rollout has one time. A rollout's state input holds every frame's predecessor.
    """

    def __init__(self, surrogate: GridSurrogate, data: Dataset, device: torch.device) -> None:
        self.surrogate = surrogate
        self.data = data
        self.device = device
        self.times = data.signature.default_steps or 1
        self.size = min(len(data), max(1, WINDOW_BYTES[device.type] // data.sample_bytes))
        self.outputs = [variable.name for variable in surrogate.signature.outputs]
        self.tensors: Tensors = {}
        self.window = -1
        self.load(0)

    def load(self, window: int) -> None:
        """Fill the tensors in place. What they then hold depends on `window` alone."""
        if window == self.window or (self.tensors and self.size == len(self.data)):
            return
        self.window, filled = window, 0
        for start, stop in self._spans(window):
            for name, value in self._read(start, stop).items():
                if name not in self.tensors:
                    self.tensors[name] = value.new_empty(self.size, *value.shape[1:])
                self.tensors[name][filled : filled + stop - start] = value
            filled += stop - start

    def draw(self, size: int, unroll: int, generator: torch.Generator) -> Tensors:
        """Random inputs, and their next `unroll` outputs as [size, unroll, ...]."""
        samples = torch.randint(self.size, (size,), generator=generator, device=self.device)
        times = torch.randint(
            self.times - unroll + 1, (size,), generator=generator, device=self.device
        )
        following = times[:, None] + torch.arange(unroll, device=self.device)
        return {
            name: value[samples[:, None], following]
            if name in self.outputs
            else value[samples, times if value.shape[1] > 1 else torch.zeros_like(times)]
            for name, value in self.tensors.items()
        }

    def examples(self) -> Iterator[Tensors]:
        """The window's single steps, a chunk at a time."""
        count = max(1, CHUNK_BYTES // 8 // self.data.sample_bytes)
        for start in range(0, self.size, count):
            yield self._flat({n: v[start : start + count] for n, v in self.tensors.items()})

    def _spans(self, window: int) -> Iterator[tuple[int, int]]:
        total = len(self.data)
        length = max(1, min(self.size // BLOCKS, CHUNK_BYTES // self.data.sample_bytes))
        if self.size == total:
            length = max(1, CHUNK_BYTES // self.data.sample_bytes)
        starts = np.arange(0, total, length)
        if self.size < total:
            starts = np.random.default_rng(window).permutation(starts)
        left = self.size
        for start in starts.tolist():
            stop = min(start + length, total, start + left)
            if stop > start:
                yield start, stop
            left -= stop - start

    @torch.no_grad()
    def _read(self, start: int, stop: int) -> Tensors:
        surrogate, signature = self.surrogate, self.surrogate.signature
        variables = signature.inputs + signature.outputs
        arrays = self.data.read(start, stop)
        values = to_tensors({v.name: arrays[v.name] for v in variables}, self.device)
        values = surrogate.on_grid(values, variables, surrogate.working_grid or signature.grid)
        timed = self.outputs if signature.stepping else []
        values = {name: v if name in timed else v[:, None] for name, v in values.items()}
        for name, output in signature.state.items():
            values[name] = torch.cat([values[name], values[output][:, :-1]], 1)
        derived = surrogate.derive(self._flat({v.name: values[v.name] for v in signature.inputs}))
        return values | {name: v.unflatten(0, (-1, self.times)) for name, v in derived.items()}

    def _flat(self, values: Tensors) -> Tensors:
        return {
            name: value.expand(-1, self.times, *value.shape[2:]).flatten(0, 1)
            for name, value in values.items()
        }
