"""Packs a Fourier network's weights for the Triton kernels, and launches them."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import torch
import triton
from torch import nn
from torch.nn import functional as F

from data_gen.numerics.constants import constant
from models.architectures.layers import FourierBlock, FourierNetwork
from models.engine.fusion import (
    FusedNetwork,
    Margins,
    bias_of,
    layers_of,
    padded,
    round_up,
    summing,
    taps_of,
    wrapping_of,
)
from models.engine.gpu import kernels
from models.engine.gpu.plans import Launch, Mix, Pass, Transform, Tuning, tunings

Planes = tuple[torch.Tensor, ...]
"""An operand as the kernels hold it; see `kernels`."""

PLANES = {"float32": 2, "float16": 1}
MAX_WIDTH = 128
MAX_ROW_SPECTRUM = 2**13
"""Wider than these, a row's chain no longer fits a multiprocessor's registers."""
CHUNK = 64
"""A hidden layer is computed this many units at a time."""
PROGRAMS = 128
"""Long rows are split until there are this many programs."""
HEADROOM = 16.0
"""A sample whose lifted size would pass this is stored in larger units."""


Start = Callable[[Launch], None]


class TritonNetwork(FusedNetwork):
    def __init__(self, network: FourierNetwork, precision: str, tuning: Tuning) -> None:
        super().__init__(network)
        self.precision, self.tuning = precision, tuning
        weight = self.blocks[0].spectral.weight
        self.device, channels, waves = weight.device, weight.shape[-1], 2 * self.modes[-1]
        self.width, self.stride = _block_size(channels), round_up(channels, 16)
        lift, head = layers_of(network.lift), layers_of(network.projection)
        # Moving each input's size from the weights to the values keeps both in float16's range.
        balance = lift[0].weight.detach().abs().amax(0).clamp(min=1e-30)
        self.gain = float(balance.max()) / HEADROOM
        common = Pass(
            tuning.tile, tuning.resident, self.width, self.stride, waves, _block_size(waves)
        )
        inputs = _block_size(len(balance))
        self.passes = [
            common._replace(
                lifts=True,
                inputs=len(balance),
                inputs_padded=inputs,
                hidden=_hidden(lift),
                margins=bool(network.padding),
            ),
            *(self._plan(block, common) for block in self.blocks),
        ]
        self.passes[-1] = self.passes[-1]._replace(
            projects=True,
            head=_hidden(head),
            outputs=self.out_channels,
            outputs_padded=_block_size(self.out_channels),
        )
        self.weights: list[Any] = [(padded(balance, inputs), self._pack_mlp(lift, balance))]
        self.weights += map(self._pack_block, self.blocks, self.passes[1:])
        self.head = self._pack_mlp(head)
        self.mixes = [self._pack_mix(block.spectral.weight) for block in self.blocks]

    @classmethod
    def compiled(cls, network: FourierNetwork, precision: str) -> Self:
        """With the fastest settings that fit this GPU."""
        *_, modes, width, _, _ = network.get_parameter("blocks.0.spectral.weight").shape
        fastest, smallest = tunings(width, 2 * modes)
        try:
            return cls(network, precision, fastest).prepare()
        except triton.OutOfResources:
            return cls(network, precision, smallest).prepare()

    @classmethod
    def accepts(cls, module: nn.Module) -> bool:
        if not super().accepts(module):
            return False
        assert isinstance(module, FourierNetwork)
        *_, modes, width, _, _ = module.get_parameter("blocks.0.spectral.weight").shape
        ends = layers_of(module.lift)[0].in_features, layers_of(module.projection)[-1].out_features
        spectrum = _block_size(2 * modes) * max(32, _block_size(width))
        return max(width, *ends) <= MAX_WIDTH and spectrum <= MAX_ROW_SPECTRUM

    def run(self, x: torch.Tensor, margins: Margins) -> torch.Tensor:
        return self._run(x, margins, Launch.start)

    def launches(self, x: torch.Tensor) -> list[Launch]:
        """What `run` would start, in order."""
        launches: list[Launch] = []
        self._run(x, tuple(self.margins(x.shape[1:-1])), launches.append)
        return launches

    def prepare(self) -> Self:
        """Compile the kernels side by side, by starting each once; their results mean nothing."""

        def start(launch: Launch) -> None:
            with torch.cuda.device(self.device):
                launch.start()
                torch.cuda.current_stream().synchronize()

        grid = [4] * (len(self.modes) - 1) + [2 * self.tuning.tile]
        x = torch.zeros(1, *grid, self.passes[0].inputs, device=self.device)
        distinct = {repr(launch.plan): launch for launch in self.launches(x)}
        triton.runtime.driver.active.get_current_target()
        with ThreadPoolExecutor(len(distinct)) as pool:
            list(pool.map(start, distinct.values()))
        return self

    def _run(self, x: torch.Tensor, margins: Margins, start: Start) -> torch.Tensor:
        samples, grid, tuning = len(x), tuple(x.shape[1:-1]), self.tuning
        rows, tiles = samples * math.prod(grid[:-1]), triton.cdiv(grid[-1], tuning.tile)
        span = triton.cdiv(tiles, triton.cdiv(PROGRAMS, rows))
        splits = triton.cdiv(tiles, span)
        share = triton.cdiv(rows * splits, tuning.programs)
        peaks = torch.linalg.vector_norm(x.flatten(1), math.inf, 1)
        sizes = (*(1, 1, *grid)[-3:], splits, span, share * span, rows * splits * span)

        def over_rows(index: int, source: Any, target: Any) -> None:
            arguments = (source, self.weights[index], target, self.head, peaks, self.gain, *sizes)
            options = {"num_warps": tuning.warps}
            programs = triton.cdiv(rows * splits, share)
            start(Launch(kernels.rows_kernel, programs, arguments, self.passes[index], options))

        source: Any = (x, _inside(grid, margins, self.device) if margins else x)
        activations = self._empty(rows * grid[-1] * self.stride)
        for index in range(len(self.blocks)):
            *outer, last = self.matrices(index, grid)
            nodes = splits * span * tuning.tile
            forward, inverse = _row_bases(*last, nodes, self.precision, self.device)
            if self.passes[index].taps > 1:  # Others still read the cells that this would replace.
                activations = self._empty(len(activations[0]))
            spectrum = self._empty(rows * splits * 2 * self.modes[-1] * self.stride)
            over_rows(index, source, (activations, spectrum, forward))
            spectrum = self._across_rows(index, spectrum, outer, splits, start)
            source = (activations, spectrum, inverse)
        outputs = x.new_empty(samples, *grid, self.out_channels)
        over_rows(-1, source, outputs)
        return outputs

    def _across_rows(
        self,
        index: int,
        x: Planes,
        matrices: Sequence[tuple[torch.Tensor, ...]],
        splits: int,
        start: Start,
    ) -> Planes:
        columns = [self.stride * math.prod(self.modes[axis:]) for axis in range(len(self.modes))]
        if not matrices and splits > 1:
            x = self._transform(_IDENTITY, x, columns[0], splits, start)
        for axis in reversed(range(len(matrices))):
            x, splits = self._transform(matrices[axis][0], x, columns[axis + 1], splits, start), 1
        x = self._mix(self.mixes[index], x, start)
        for axis, (_, inverse) in enumerate(matrices):
            x = self._transform(inverse, x, columns[axis + 1], 1, start)
        return x

    def _transform(
        self, matrix: torch.Tensor, x: Planes, columns: int, splits: int, start: Start
    ) -> Planes:
        plan = Transform(*self.tuning.transform[:3])
        height, depth = len(matrix), matrix.shape[1] * splits
        groups = len(x[0]) // (depth * columns)
        y = self._empty(groups * height * columns)
        programs = groups * triton.cdiv(height, plan.rows) * triton.cdiv(columns, plan.columns)
        basis = _outer_basis(matrix, splits, plan, self.precision, self.device)
        arguments = (basis, x, y, height, depth, columns)
        options = {"num_stages": self.tuning.transform[3]}
        start(Launch(kernels.transform_kernel, programs, arguments, plan, options))
        return y

    def _mix(self, weight: Planes, x: Planes, start: Start) -> Planes:
        block, outputs, warps = self.tuning.mix
        plan = Mix(block, min(outputs, self.width), self.width, self.stride)
        modes = math.prod(self.modes)
        samples, y = len(x[0]) // (2 * modes * self.stride), self._empty(len(x[0]))
        programs = modes * triton.cdiv(samples, block) * triton.cdiv(self.stride, plan.outputs)
        arguments = (x, weight, y, samples, modes)
        start(Launch(kernels.mix_kernel, programs, arguments, plan, {"num_warps": warps}))
        return y

    def _empty(self, size: int) -> Planes:
        planes = range(PLANES[self.precision])
        return tuple(torch.empty(size, dtype=torch.float16, device=self.device) for _ in planes)

    def _plan(self, block: FourierBlock, common: Pass) -> Pass:
        periodic = wrapping_of(block.local)
        return common._replace(
            hidden=_hidden(layers_of(block.mlp)),
            taps=3 ** len(periodic),
            wraps=sum(wraps << axis for axis, wraps in enumerate(reversed(periodic))),
            resident_taps=bool(periodic) and self.tuning.resident_taps,
            stages=self.tuning.stages if periodic else 1,
            prefetch=1 if periodic and not self.tuning.resident_taps else self.tuning.prefetch,
            inner_activation=block.inner_activation,
            has_mlp=block.mlp is not None,
            outer_activation=block.outer_activation,
        )

    def _pack_block(self, block: FourierBlock, plan: Pass) -> tuple[Any, ...]:
        local = padded(taps_of(block.local).transpose(0, 1), self.width, self.width)
        bias = padded(bias_of(block.local), self.width)
        gate = torch.ones_like(bias) if block.gate is None else padded(block.gate, self.width)
        mlp = self._pack_mlp(layers_of(block.mlp)) if block.mlp else bias
        return _planes(local, self.precision), bias, gate, mlp

    def _pack_mlp(
        self, layers: Sequence[nn.Linear], balance: torch.Tensor | float = 1.0
    ) -> tuple[Any, ...]:
        weights = [layers[0].weight / balance, *(layer.weight for layer in layers[1:])]
        weights = [padded(weight, *map(_block_size, weight.shape)) for weight in weights]
        biases = [
            padded(bias_of(x), len(weight)) for x, weight in zip(layers, weights, strict=True)
        ]
        if len(layers) == 1:
            return biases[0], _planes(weights[0], self.precision)
        parts = weights[0].split(CHUNK), biases[0].split(CHUNK), weights[1].split(CHUNK, 1)
        return biases[1], *(
            (_planes(first, self.precision), bias, _planes(second, self.precision))
            for first, bias, second in zip(*parts, strict=True)
        )

    def _pack_mix(self, weight: torch.Tensor) -> Planes:
        by_output = weight.flatten(0, -4).permute(0, 2, 3, 1)
        return _planes(padded(by_output, self.width, self.width), self.precision)


_IDENTITY = torch.eye(2)


def _block_size(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def _hidden(layers: Sequence[nn.Linear]) -> int:
    return min(CHUNK, _block_size(layers[0].out_features)) if len(layers) == 2 else 0


def _planes(values: torch.Tensor, precision: str) -> Planes:
    values = values.contiguous()
    high = values.half()
    return (high, ((values - high) * kernels.LOW_SCALE.value).half())[: PLANES[precision]]


@constant
def _row_bases(
    forward: torch.Tensor, inverse: torch.Tensor, nodes: int, precision: str, device: torch.device
) -> list[Planes]:
    """Both as [node, wave]. The kernel applies 1/size, which is too small for float16."""
    size, waves = inverse.shape
    shape = nodes, _block_size(waves)
    return [_planes(padded(m, *shape).to(device), precision) for m in (forward.T * size, inverse)]


@constant
def _outer_basis(
    matrix: torch.Tensor, splits: int, blocks: Transform, precision: str, device: torch.device
) -> Planes:
    matrix = summing(matrix, splits)
    shape = round_up(len(matrix), blocks.rows), round_up(matrix.shape[1], blocks.depth)
    return _planes(padded(matrix, *shape).to(device), precision)


@constant
def _inside(grid: tuple[int, ...], margins: Margins, device: torch.device) -> torch.Tensor:
    ones = torch.ones([size - sum(margin) for size, margin in zip(grid, margins, strict=True)])
    return F.pad(ones, [cells for margin in reversed(margins) for cells in margin]).to(device)
