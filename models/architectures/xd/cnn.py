"""The convolutional baseline, which is also the backbone that XD-operations are put in."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import nn
from torch.nn import functional as F

from data_gen.equations.base import Equation
from data_gen.signature import Signature
from models.architectures.layers import MLP
from models.architectures.supervised import Supervised
from models.architectures.xd.convolution import Convolution, padded_size
from models.architectures.xd.frames import FramesAsAxis, Stepping, frame_count
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate
from models.training.stage import Stage, Task


class Block(nn.Module):
    """x + W GELU(Sx + Kx) if `residual`, else the paper's ReLU(norm(Sx + Kx)). K is pointwise."""

    def __init__(self, operation: nn.Module, width: int, residual: bool, last: bool) -> None:
        super().__init__()
        self.operation = operation
        self.local = nn.Linear(width, width)
        self.norm = None if residual else nn.BatchNorm1d(width)
        self.mix = nn.Linear(width, width) if residual else None
        self.last = last

    def forward(self, x: torch.Tensor, *arguments: Any) -> torch.Tensor:
        h = self.operation(x, *arguments) + self.local(x)
        if self.mix is not None:
            return x + self.mix(F.gelu(h))
        if self.norm is not None:
            h = self.norm(h.flatten(0, -2)).reshape(h.shape)
        return h if self.last else F.relu(h)

    def fold_norm(self) -> None:
        if self.norm is None:
            return
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        self.operation.scale_outputs(scale)  # type: ignore[operator]
        self.local.weight.mul_(scale[:, None])
        self.local.bias.sub_(self.norm.running_mean).mul_(scale).add_(self.norm.bias)
        self.norm = None


class Backbone(nn.Module):
    """Lift, blocks, projection."""

    def __init__(self, lift: nn.Module, blocks: Sequence[Block], projection: nn.Module) -> None:
        super().__init__()
        self.lift = lift
        self.blocks = nn.ModuleList(blocks)
        self.projection = projection

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.lift(x)
        for block in self.blocks:
            x = block(x)
        return self.projection(x)

    @torch.no_grad()
    def for_inference(self) -> Self:
        folded = copy.deepcopy(self).eval()
        for block in folded.blocks:
            block.fold_norm()  # type: ignore[operator]
        return folded


class CNN(Supervised):
    """It works on one grid. Other grids are resampled to and from that one."""

    name: ClassVar[str] = "cnn"
    backbone: ClassVar[type[Backbone]] = Backbone

    width: PositiveInt | None = None
    taps: PositiveInt | None = None
    """The filter's length along each axis, as far as the grid holds it."""
    layers: PositiveInt = 4
    block: Literal["residual", "paper"] = "residual"
    resolution: int | None = Field(None, ge=2)
    """The most nodes per axis that the network runs at."""
    coordinates: bool = True
    head: PositiveInt = 64
    """The projection's hidden width."""
    frames: Literal["channels", "steps", "axis"] = "channels"
    """How past frames map to later ones: all at once, one at a time, or with time as an axis."""
    learning_rate: PositiveFloat = 1e-2

    @field_validator("taps")
    @classmethod
    def _centred(cls, taps: int | None) -> int | None:
        if taps is not None and taps % 2 == 0:
            raise ValueError("an odd number, so that the filter has a centre")
        return taps

    def sized(self, signature: Signature, samples: int) -> Self:
        dimensions = min(3, self.dimensions(signature) + (self.frames == "axis"))
        return self.replace(
            width=self.width or {1: 32, 2: 24, 3: 12}[dimensions],
            taps=self.taps or self.usual_taps(dimensions),
            resolution=self.resolution or {1: 1024, 2: 128, 3: 64}[dimensions],
        )

    def usual_taps(self, dimensions: int) -> int:
        return {1: 17, 2: 13, 3: 9}[dimensions]

    def operation(self, width: int, grid: Sequence[int], taps: Sequence[int]) -> nn.Module:
        return Convolution(width, taps)

    def build(self, signature: Signature, equation: Equation | None) -> Surrogate:
        sized = self.sized(signature, 0)
        if self.frames == "steps":
            step = sized.replace(frames="channels")
            return Stepping(signature, step.build(Stepping.of_one_step(signature), equation))
        grid = sized.working_grid(signature)
        surrogate = GridSurrogate(
            signature, equation, coordinates=self.coordinates, working_grid=grid
        )
        if self.frames == "axis":
            count = frame_count(signature, dimensions=2)
            network = sized.network(surrogate.in_channels + 1, 1, (*grid, count))
            surrogate.network = FramesAsAxis(network, count)
        else:
            surrogate.network = sized.network(surrogate.in_channels, surrogate.out_channels, grid)
        return surrogate

    def working_grid(self, signature: Signature) -> tuple[int, ...]:
        assert self.resolution
        # Zeros would break a periodic axis's wrap, so it is refined to a power of two instead.
        return tuple(
            padded_size(size) if axis.convention == "periodic" else size
            for axis in signature.space
            for size in [min(axis.size, self.resolution)]
        )

    def network(self, inputs: int, outputs: int, grid: Sequence[int]) -> Backbone:
        assert self.width and self.taps
        width, residual = self.width, self.block == "residual"
        taps = [min(self.taps, padded_size(size) - 1) for size in grid]
        blocks = [
            Block(self.operation(width, grid, taps), width, residual, index == self.layers - 1)
            for index in range(self.layers)
        ]
        projection: nn.Module = MLP(width, self.head, outputs)
        if not residual:
            layers = nn.Linear(width, self.head), nn.ReLU(), nn.Linear(self.head, outputs)
            projection = nn.Sequential(*layers)
        return self.backbone(MLP(inputs, width), blocks, projection)

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        if isinstance(surrogate, Stepping):
            training, validation = (
                None if data is None else surrogate.runs(data)
                for data in (task.training, task.validation)
            )
            surrogate, task = surrogate.one, replace(task, training=training, validation=validation)
        return super().stages(surrogate, task)
