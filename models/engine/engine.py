"""Owns the device, the precision, the kernels and the per-shape caches."""

import copy
import functools
import math

import torch

from data_gen.arrays import sample_count
from data_gen.errors import InputError
from data_gen.signature import Arrays
from data_gen.tensors import Tensors, pick_device, to_arrays, to_tensors
from models.architectures.patches import Patches
from models.engine import pieces
from models.engine.cores import limit_threads
from models.engine.gpu.graphs import Graphs
from models.engine.gpu.transfers import Transfers
from models.engine.pieces import Function
from models.engine.replacement import PRECISIONS, accelerate, graph_parts, precision_of
from models.surrogates.base import Surrogate

MOST_PACKING = 4
"""A patch of nodes is one cell to the network. Past this many, the bound's work fills the cache."""


class Engine:
    """One thread at a time may call an engine. The surrogate that it is given is left as it is.

    `precision` is the lowest that a GPU may use; a CPU always computes in float32.
    """

    def __init__(
        self, surrogate: Surrogate, device: str | torch.device = "auto", precision: str = "float32"
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError("precision", repr(precision), "one of " + ", ".join(PRECISIONS))
        limit_threads()
        self.device = pick_device(device)
        on_gpu = self.device.type == "cuda"
        precision = PRECISIONS[precision] if on_gpu else "float32"
        self.surrogate = copy.deepcopy(surrogate).to(self.device).eval()
        self._signature = signature = surrogate.signature
        self._rolls_out = signature.stepping
        self._extents = [
            axis.name for axis in signature.axes if axis.kind not in ("component", "steps")
        ]
        patches = (each for each in surrogate.modules() if isinstance(each, Patches))
        nodes = next((each.side ** len(signature.space) for each in patches), 1)
        self._packing = min(nodes, MOST_PACKING)
        self._graphs = Graphs(self.device) if on_gpu else None
        self._transfers = Transfers(self.device) if on_gpu else None
        self._fast = accelerate(self.surrogate, self.device, precision)
        self.precision = precision_of(self._fast, precision)
        self.static = surrogate.static
        """False where the host steers each step, as for a solver. A call's cost is mostly fixed."""
        if self._graphs and not self.static:
            graph_parts(self._fast, self._graphs)
        self._step = pieces.by_points(self._fast, pieces.POINTS[self.device.type])
        # The surrogate's own rollout then replays one graph per frame, and stays on the device.
        self._fast.step = self._frame  # type: ignore[method-assign]
        observed = self._fast.assess if surrogate.assesses else self._step
        # Graphs are found by function, so each combination must stay the same object.
        self._step_then = functools.lru_cache(8)(functools.partial(_chain, observed))

    def predict(
        self, inputs: Arrays, steps: int | None = None, then: Function | None = None
    ) -> Arrays:
        """Raw predictions for any number of valid samples.

        `then` maps inputs and outputs to further results while they are on the device. It must
        treat each sample on its own and read no value on the host, as it may join a CUDA graph.
        With it, a model that `assesses` itself adds its uncertainty too.
        """
        tensors = to_tensors(inputs)
        total, size = sample_count(tensors), self._piece_size(tensors)
        function = functools.partial(self._forward, steps=steps, then=then)
        # Smaller pieces let a GPU's copies overlap even within one full batch. With no graph,
        # though, each piece pays again for launching every kernel.
        small = max(1, size // 4) if self.static else size
        with torch.inference_mode():
            if self._transfers is None:
                outputs = pieces.join(map(function, pieces.split(tensors, size)), total)
            elif total <= small:
                return self._transfers.once(function, tensors)
            else:
                parts = pieces.split(tensors, small if total <= 2 * size else size)
                outputs = pieces.join(self._transfers.overlapped(function, parts), total)
        return {name: value.contiguous().numpy() for name, value in outputs.items()}

    def observe(self, inputs: Arrays, outputs: Arrays, then: Function | None) -> Arrays:
        """What `predict` gives, for a few samples whose outputs are known already."""
        if then is None:
            return outputs
        with torch.inference_mode():
            given, found = to_tensors(inputs, self.device), to_tensors(outputs, self.device)
            if self.surrogate.assesses:
                found |= self._call(self._fast.assess, given, capture=False)
            return to_arrays(found | self._call(then, given | found, capture=False))

    def run(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        """Raw predictions for tensors that are and stay on the engine's device."""
        with torch.inference_mode():
            parts = pieces.split(inputs, self._piece_size(inputs))
            return pieces.join((self._forward(p, steps) for p in parts), sample_count(inputs))

    def _frame(self, inputs: Tensors) -> Tensors:
        return self._call(self._step, inputs, self.static)

    def _forward(self, inputs: Tensors, steps: int | None, then: Function | None = None) -> Tensors:
        if not self._rolls_out:
            function = self._step_then(then) if then else self._step
            return self._call(function, inputs, self.static)
        inputs = {name: x.to(self.device, non_blocking=True) for name, x in inputs.items()}
        outputs = self._fast(inputs, steps)
        if then and self.surrogate.assesses:
            outputs |= self._fast.assess(inputs)
        # A mesh and a log are observed on the host.
        capture = self._signature.geometry not in ("set", "log")
        return outputs | self._call(then, inputs | outputs, capture) if then else outputs

    def _call(self, function: Function, inputs: Tensors, capture: bool = True) -> Tensors:
        if self._graphs is None:
            return function(inputs)
        return (self._graphs.call if capture else self._graphs.eagerly)(function, inputs)

    def _piece_size(self, inputs: Tensors) -> int:
        if sample_count(inputs) == 1:
            return 1
        sizes = self._signature.sizes(inputs)
        cells = self.surrogate.sample_cells or math.prod(sizes[name] for name in self._extents)
        if working_grid := self.surrogate.working_grid:
            # The posted grid then holds a channel or two, against the network's dozens.
            cells = max(math.prod(working_grid) // self._packing, cells // 16)
        if self.surrogate.pointwise:
            return pieces.fitting(pieces.POINTS[self.device.type], cells)
        return pieces.fitting(pieces.budget(self.device), cells)


def _chain(step: Function, then: Function) -> Function:
    def both(inputs: Tensors) -> Tensors:
        outputs = step(inputs)
        return outputs | then(inputs | outputs)

    return both
