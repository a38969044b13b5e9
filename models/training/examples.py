"""Training examples held on the device: all of them, or a moving window when they do not fit."""

from collections.abc import Iterator

import numpy as np
import torch

from data_gen.datasets.dataset import CHUNK_BYTES, Dataset
from data_gen.signature import Arrays
from data_gen.tensors import Tensors, to_tensors
from models.surrogates.base import NetworkSurrogate

WINDOW_BYTES = {"cpu": 2**27, "cuda": 2**32}
BLOCKS = 32
"""A window is drawn as this many runs of samples, so that a sorted file still gets mixed."""


class Examples:
    """Samples as the surrogate holds them, from which stretches of steps are drawn.

    Every tensor is [sample, time, ...], with one time if it does not change. A state input is
    followed in its tensor by the frames of its output. A map that does not step has one step.
    """

    def __init__(self, surrogate: NetworkSurrogate, data: Dataset, device: torch.device) -> None:
        self.surrogate = surrogate
        self.signature = signature = surrogate.signature
        self.data = data
        self.device = device
        self.times = data.signature.default_steps or 1
        self.history = signature.rollout.history if signature.rollout and signature.stepping else 1
        # Deriving is slow to repeat, so what it adds may take several windows' room.
        weight = max(data.sample_bytes, surrogate.held_bytes // 8)
        self.size = min(len(data), max(1, WINDOW_BYTES[device.type] // weight))
        self.tensors: Tensors = {}
        self.lengths = torch.zeros(self.size, dtype=torch.int64, device=device)
        """Each sample's steps, which may be fewer than `times`."""
        self.window = -1
        self.load(0)

    def load(self, window: int) -> None:
        """Fill the tensors in place. What they then hold depends on `window` alone."""
        if window == self.window or (self.tensors and self.size == len(self.data)):
            return
        self.window, filled = window, 0
        for start, stop in self._spans(window):
            place = slice(filled, filled + stop - start)
            self._store(place, self.data.read(start, stop))
            filled = place.stop

    def draw(self, size: int, unroll: int, generator: torch.Generator) -> Tensors:
        """Random inputs, with their next `unroll` outputs and schedules as [size, unroll, ...]."""
        ends = (self.lengths - unroll + 1).clamp(min=0).cumsum(0)
        picks = torch.randint(2**62, (size,), generator=generator, device=self.device)
        picks = picks % ends[-1].clamp(min=1)
        samples = torch.searchsorted(ends, picks, right=True).clamp(max=self.size - 1)
        return self._stretches(samples, (ends[samples] - 1 - picks).clamp(min=0), unroll)

    def single_steps(self, place: slice = slice(None)) -> Iterator[Tensors]:
        """Each step of the samples held, with no steps axis, a chunk at a time."""
        held = torch.arange(self.size, device=self.device)[place]
        steps = torch.arange(self.times, device=self.device)
        samples, times = (steps < self.lengths[held, None]).nonzero(as_tuple=True)
        weight = self.data.sample_bytes // self.times + self.surrogate.held_bytes
        count = max(1, CHUNK_BYTES // 8 // max(1, weight))
        timed = {*self.signature.forcing, *(v.name for v in self.signature.outputs)}
        for chosen, when in zip(held[samples].split(count), times.split(count), strict=True):
            stretches = self._stretches(chosen, when, 1)
            yield {name: x[:, 0] if name in timed else x for name, x in stretches.items()}

    def _stretches(self, samples: torch.Tensor, times: torch.Tensor, unroll: int) -> Tensors:
        def frames(name: str, offset: int, count: int) -> torch.Tensor:
            following = torch.arange(offset, offset + count, device=self.device)
            return self.tensors[name][samples[:, None], times[:, None] + following]

        state, outputs = self.signature.state, [v.name for v in self.signature.outputs]
        batch = {}
        for name, value in self.tensors.items():
            if name in state:
                past = frames(name, 0, self.history)
                batch[name] = past if self.history > 1 else past[:, 0]
                batch[state[name]] = frames(name, self.history, unroll)
            elif name in outputs or name in self.signature.forcing:
                batch[name] = frames(name, 0, unroll)
            else:
                batch[name] = value[samples, times] if value.shape[1] > 1 else value[samples, 0]
        return batch

    def _spans(self, window: int) -> Iterator[tuple[int, int]]:
        total = len(self.data)
        if self.size == total:
            yield from self.data.spans()
            return
        length = max(1, min(self.size // BLOCKS, CHUNK_BYTES // self.data.sample_bytes))
        left = self.size
        for start in np.random.default_rng(window).permutation(range(0, total, length)).tolist():
            stop = min(start + length, total, start + left)
            yield from self.data.spans(length, start, stop)
            left -= stop - start

    @torch.no_grad()
    def _store(self, place: slice, arrays: Arrays) -> None:
        surrogate, signature = self.surrogate, self.signature
        values = to_tensors({v.name: arrays[v.name] for v in signature.variables}, self.device)
        values = surrogate.held(values, self.data.signature)
        steps = signature.steps_of(values) or 1
        self.lengths[place] = steps

        def keep(name: str, value: torch.Tensor, times: int) -> None:
            if name not in self.tensors:
                self.tensors[name] = value.new_zeros(self.size, times, *value.shape[2:])
            self.tensors[name][place, : value.shape[1]] = value

        for name, output in signature.state.items():
            past = values.pop(name)
            frames = [past if self.history > 1 else past[:, None], values.pop(output)]
            keep(name, torch.cat(frames, 1), self.history + self.times)
        timed = {*signature.forcing, *(v.name for v in signature.outputs if signature.stepping)}
        for name, value in values.items():
            keep(name, *((value, self.times) if name in timed else (value[:, None], 1)))
        if surrogate.derived:
            given = (
                {v.name: x[v.name] for v in signature.inputs} for x in self.single_steps(place)
            )
            derived = [surrogate.derive(inputs) for inputs in given]
            for name in surrogate.derived:
                value = torch.cat([part[name] for part in derived])
                keep(name, value.unflatten(0, (-1, steps)), self.times)
