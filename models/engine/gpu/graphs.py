"""Replays functions of named tensors as CUDA graphs."""

import functools
import logging
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from data_gen.arrays import sample_count
from data_gen.capture import capturing
from data_gen.numerics.constants import holding
from data_gen.tensors import Tensors
from models.engine.pieces import Function, bucket

MAX_GRAPHS = 64
MAX_BYTES = 2**29
"""For all the graphs' inputs and outputs."""
MAX_VALUES = 2**24
"""A larger input gains nothing from a graph, which would hold its memory."""
ATTEMPTS = 3
"""Another thread can spoil a capture, by waiting for the whole device, so try again."""

_logger = logging.getLogger(__name__)
_capture_lock = threading.Lock()


class _StrictFloat32:
    """Turns TF32 off in cuDNN and cuBLAS while any thread is inside. The switches are global."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[str] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        switches: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
        with self.lock:
            if not self.users:
                self.before = [switch.fp32_precision for switch in switches]
                for switch in switches:
                    switch.fp32_precision = "ieee"
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    for switch, value in zip(switches, self.before, strict=True):
                        switch.fp32_precision = value


strict_float32 = _StrictFloat32()


@dataclass
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors
    constants: list[Any]


class Graphs:
    """A bounded set of graphs over one memory pool. One thread at a time may use it.

    A shape is captured the second time that it comes, so that a grid seen once displaces nothing.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: set[Hashable] = set()
        self.failures: Counter[Function] = Counter()
        self.pool = torch.cuda.graph_pool_handle()
        self.capturing = False

    def call(self, function: Function, inputs: Tensors) -> Tensors:
        """`function(inputs)`. The inputs may be on the host; the results are on the device."""
        if self.capturing:
            return function(inputs)
        samples = sample_count(inputs)
        size = bucket(samples)
        key = (function, size, *((name, x.shape[1:], x.dtype) for name, x in inputs.items()))
        entry = self.graphs.get(key) or self._admit(key, function, inputs)
        if entry is None:
            return self.eagerly(function, inputs)
        for name, value in inputs.items():
            target = entry.inputs[name]
            (target if samples == size else target[:samples]).copy_(value, non_blocking=True)
        entry.graph.replay()
        # The next replay of any graph in the pool overwrites these.
        return {
            n: (x if samples == size else x[:samples]).clone() for n, x in entry.outputs.items()
        }

    def eagerly(self, function: Function, inputs: Tensors) -> Tensors:
        with torch.cuda.device(self.device), strict_float32():
            return function({n: x.to(self.device, non_blocking=True) for n, x in inputs.items()})

    def _admit(self, key: Hashable, function: Function, inputs: Tensors) -> _Graph | None:
        values = sum(x.numel() for x in inputs.values())
        if not 0 < values <= MAX_VALUES or self.failures[function] >= ATTEMPTS:
            return None
        if key not in self.seen:
            if len(self.seen) >= 16 * MAX_GRAPHS:
                self.seen.clear()
            self.seen.add(key)
            return None
        with _capture_lock, torch.cuda.device(self.device), strict_float32():
            held = sum(
                x.nbytes for g in self.graphs.values() for x in (g.inputs | g.outputs).values()
            )
            if len(self.graphs) >= MAX_GRAPHS or held > MAX_BYTES:
                self._start_afresh()
            self.capturing = True
            try:
                self.graphs[key] = self._capture(function, inputs)
            except RuntimeError as error:
                self.pool = torch.cuda.graph_pool_handle()
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                self.failures[function] += 1
                _logger.warning("Running without a CUDA graph: %s", str(error).splitlines()[0])
            finally:
                self.capturing = False
        return self.graphs.get(key)

    def _start_afresh(self) -> None:
        """A pool gives its memory back only when the last of its graphs has gone."""
        torch.cuda.current_stream().synchronize()
        self.graphs.clear()
        self.pool = torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()

    def _capture(self, function: Function, inputs: Tensors) -> _Graph:
        samples = sample_count(inputs)
        repeated = torch.arange(bucket(samples), device=self.device) % samples
        static = {name: x.to(self.device)[repeated] for name, x in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        with holding() as constants:
            # Compiles kernels and builds constants, which a capture cannot. On the capture's stream
            # it would share cuBLAS's workspace with the graphs that other threads are replaying.
            function(static)
            with torch.cuda.stream(_capture_stream(self.device)), capturing(graph, self.pool):
                outputs = function(static)
        return _Graph(graph, static, outputs, constants)


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands the same few streams round; nothing else here draws from the high-priority ones.
    return torch.cuda.Stream(device, priority=-1)
