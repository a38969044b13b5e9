"""The FNO of the neuraloperator library, for imported checkpoints.

Up to 2.0.0 the library shifts its spectrum the same way before and after mixing. On an odd axis,
other than the last, each mode therefore comes back one frequency lower. A model trained on such a
grid has learned around the shift and needs it on every grid; one trained on an even grid must
never get it.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import nn
from torch.nn import functional as F

from data_gen.equations.base import Equation
from data_gen.errors import InputError, TrainingError
from data_gen.numerics.constants import constant
from data_gen.signature import Signature
from data_gen.tensors import Tensors
from models.architectures.base import Architecture
from models.architectures.layers import MLP, FourierBlock, FourierNetwork
from models.architectures.spectral import Basis, SpectralConv
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate
from models.training.stage import Stage, Task

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": F.gelu,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "selu": F.selu,
    "silu": F.silu,
    "mish": F.mish,
    "softplus": F.softplus,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
NORM_EPSILON = 1e-5

Sizes = tuple[PositiveInt, ...]
Bounds = tuple[tuple[float, float], ...]


class Release(IntEnum):
    """The library's behaviours, in order. Each keeps the changes of the one before."""

    ONE = 1
    TWO = 2
    """Centres an odd number of modes on frequency 0."""
    SHIFT_FIXED = 3
    ACTIVATION_FIXED = 4
    """A block with no channel MLP has no second norm or activation."""


class NeuralOperator(Architecture):
    name: ClassVar[str] = "neuraloperator"

    release: Release = Release.TWO
    width: PositiveInt
    layers: PositiveInt
    modes: Sizes
    """The frequencies in use per axis, counted as `SpectralConv` does."""
    layer_modes: tuple[Sizes, ...] = ()
    """In place of `modes`, where the layers differ."""
    stored_modes: Sizes
    lift: Sizes = ()
    projection: Sizes = ()
    mlp: Sizes | None = None
    """Hidden widths. With no `mlp`, the blocks have none."""
    linear_mlp_skip: bool = False
    bounds: Bounds = ()
    """The range of each coordinate that is appended to the input."""
    padding: Bounds = ()
    activation: str = "gelu"
    norm: Literal["instance_norm", "group_norm", "batch_norm"] | None = None
    norm_groups: PositiveInt = 1
    stabilizer: bool = False
    preactivation: bool = False
    trained_grid: Sizes | None = None
    statistics: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """The grid axes of the input's and the output's normaliser, where it varies by pixel."""

    @property
    def fusable(self) -> bool:
        unusual = self.norm or self.stabilizer or self.preactivation or self.linear_mlp_skip
        return self.activation == "gelu" and not unusual

    @property
    def has_second_half(self) -> bool:
        """Whether a block goes on after its first activation."""
        return self.mlp is not None or self.release < Release.ACTIVATION_FIXED

    @property
    def refuses_odd_grids(self) -> bool:
        """Whether the model may or may not have learned around the shift."""
        shifts = self.release < Release.SHIFT_FIXED and len(self.modes) > 1
        return shifts and self.trained_grid is None

    def basis(self, layer: int, axis: int, size: int) -> Basis:
        """Gives each weight the frequencies that the library gave it in training."""
        count = self.stored_modes[axis]
        used = (self.layer_modes[layer] if self.layer_modes else self.modes)[axis]
        if axis == len(self.modes) - 1:
            kept = tuple(k if k < min(used, size // 2 + 1) else None for k in range(count))
            return Basis(size, "periodic", 1.0, kept, kept, True)
        like, shift = size, 0
        if self.release < Release.SHIFT_FIXED:
            shift = self.padded(self.trained_grid)[axis] % 2 if self.trained_grid else 0
            # On a grid of the other parity, take the library's choices for the next one up.
            like = size + (size + shift) % 2
        used = min(used, like)
        lowest = (like - used) // 2 - like // 2 if self.release == Release.ONE else -(used // 2)
        read: list[int | None] = [None] * count
        write = read.copy()
        for index, k in enumerate(range(lowest, lowest + used), (count - used) // 2):
            if like == size or -(size // 2) <= k - shift <= k <= (size - 1) // 2:
                read[index], write[index] = k, k - shift
        return Basis(size, "periodic", 1.0, tuple(read), tuple(write), False)

    def padded(self, grid: Sequence[int]) -> list[int]:
        shares = self.padding or [(0.0, 0.0)] * len(grid)
        return [n + round(a * n) + round(b * n) for n, (a, b) in zip(grid, shares, strict=True)]

    def check_grid(self, grid: Sequence[int]) -> None:
        got = " × ".join(map(str, grid))
        for fixed in filter(None, self.statistics):
            if any(size not in (1, other) for size, other in zip(fixed, grid, strict=True)):
                expected = f"{' × '.join(map(str, fixed))}, as its normaliser is stored by pixel"
                raise InputError("x", f"a grid of {got}", expected)
        if self.refuses_odd_grids and any(size % 2 for size in self.padded(grid)[:-1]):
            raise InputError(
                "x",
                f"a grid of {got}" + (", which is odd once padded" if self.padding else ""),
                "even sizes on all axes but the last, as neuraloperator shifts modes on odd ones",
                "Import the model again with --trained-grid, giving the grid it was trained on.",
            )

    def build(self, signature: Signature, equation: Equation | None) -> "ImportedSurrogate":
        surrogate = ImportedSurrogate(signature, self)
        lift = self._pointwise(surrogate.in_channels, *self.lift, self.width)
        projection = self._pointwise(self.width, *self.projection, surrogate.out_channels)
        blocks = [self._block(layer) for layer in range(self.layers)]
        surrogate.network = FourierNetwork(lift, blocks, projection, self.padding)
        return surrogate

    def _pointwise(self, *widths: int) -> MLP:
        return MLP(*widths) if self.activation == "gelu" else ActivatedMLP(self.activation, *widths)

    def _block(self, layer: int) -> nn.Module:
        activated = layer < self.layers - 1
        spectral, local = LibraryConv(self, layer), nn.Linear(self.width, self.width)
        mlp = None if self.mlp is None else MLP(self.width, *self.mlp, self.width)
        if not self.fusable:
            return PlainBlock(self, spectral, mlp, activated)
        gates = {
            "inner_activation": activated,
            "outer_activation": activated and self.has_second_half,
        }
        return FourierBlock(spectral, local, mlp, gated=mlp is not None, **gates)

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        raise TrainingError("The neuraloperator architecture is for imports. Train --arch fno.")


class ImportedSurrogate(GridSurrogate):
    def __init__(self, signature: Signature, settings: NeuralOperator) -> None:
        self.settings = settings
        super().__init__(signature)
        scalings = (self.input_scaling, self.output_scaling)
        for scaling, grid in zip(scalings, settings.statistics, strict=True):
            scaling.mean = scaling.mean.repeat(*grid, 1)
            scaling.spread = scaling.spread.repeat(*grid, 1)

    def step(self, inputs: Tensors) -> Tensors:
        self.settings.check_grid(self.grid_of(inputs))
        return super().step(inputs)

    def context(
        self, grid: tuple[int, ...], device: torch.device, dtype: torch.dtype
    ) -> torch.Tensor:
        return _coordinates(self.settings.bounds, grid, device, dtype)


@constant
def _coordinates(
    bounds: Bounds, grid: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> torch.Tensor:
    if not bounds:
        return torch.empty(*grid, 0, device=device, dtype=dtype)
    lines = (torch.linspace(*ends, n + 1)[:-1] for ends, n in zip(bounds, grid, strict=True))
    return torch.stack(torch.meshgrid(*lines, indexing="ij"), -1).to(device, dtype)


class LibraryConv(SpectralConv):
    def __init__(self, settings: NeuralOperator, layer: int) -> None:
        super().__init__(settings.width, settings.stored_modes)
        self.settings, self.layer = settings, layer

    def basis(self, axis: int, size: int) -> Basis:
        return self.settings.basis(self.layer, axis, size)


class ActivatedMLP(MLP):
    def __init__(self, activation: str, *widths: int) -> None:
        super().__init__(*widths)
        self.activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(ACTIVATIONS[self.activation](x) if index else x)
        return x


class Norm(nn.Module):
    """Channels-last. A batch norm's running statistics are folded into its weight and bias."""

    def __init__(self, kind: str | None, width: int, groups: int) -> None:
        super().__init__()
        self.kind = kind
        self.groups = width if kind == "instance_norm" else groups
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kind in ("instance_norm", "group_norm"):
            over = [*range(1, x.ndim - 1), x.ndim]
            x = x.unflatten(-1, (self.groups, -1))
            x = x - x.mean(over, keepdim=True)
            x = (x * torch.rsqrt(x.square().mean(over, keepdim=True) + NORM_EPSILON)).flatten(-2)
        return torch.addcmul(self.bias, x, self.weight) if self.kind else x


class PlainBlock(nn.Module):
    """The library's block with every option, for those that `FourierBlock` lacks."""

    def __init__(
        self, settings: NeuralOperator, spectral: SpectralConv, mlp: MLP | None, activated: bool
    ) -> None:
        super().__init__()
        width = settings.width
        self.settings, self.activated = settings, activated
        self.spectral, self.mlp = spectral, mlp
        self.bias = nn.Parameter(torch.zeros(width))
        self.local = nn.Linear(width, width, bias=False)
        self.shortcut = nn.Linear(width, width, bias=False) if mlp else None
        self.norms = nn.ModuleList(
            Norm(settings.norm, width, settings.norm_groups) for _ in range(2)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activation, before = ACTIVATIONS[self.settings.activation], self.settings.preactivation
        if before:
            x = self.norms[0](activation(x))
        h = self.spectral(torch.tanh(x) if self.settings.stabilizer else x) + self.bias
        h = (h if before else self.norms[0](h)) + self.local(x)
        h = activation(h) if self.activated else h
        if not self.settings.has_second_half:
            return h
        h = self.norms[1](h) if before else h
        if self.mlp is not None and self.shortcut is not None:
            h = self.mlp(h) + self.shortcut(x)
        if before:
            return h
        h = self.norms[1](h)
        return activation(h) if self.activated else h
