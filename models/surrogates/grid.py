"""A surrogate around a network that maps channels to channels on a regular grid."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from data_gen.equations.base import Equation
from data_gen.numerics.constants import constant
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays, Axis, Signature, Variable, unit_nodes
from data_gen.tensors import Tensors
from models.surrogates.base import Surrogate
from models.surrogates.scaling import Scaling


class GridSurrogate(Surrogate):
    """Packs, scales and positions the fields for `network`, which the architecture then attaches.

    The network maps [batch, *grid, in_channels] to [batch, *grid, out_channels]. One that is tied
    to a grid names it as `working_grid`, and other grids are resampled to and from it. A rollout's
    network predicts the change of state. `derived` describes further fields that it is shown.
    """

    static = True
    network: nn.Module

    def __init__(
        self,
        signature: Signature,
        equation: Equation | None = None,
        *,
        coordinates: bool = True,
        working_grid: tuple[int, ...] | None = None,
        derived: Sequence[Variable] = (),
    ) -> None:
        super().__init__(signature)
        self.equation = equation
        self.coordinates = coordinates
        self.working_grid = working_grid
        self.space = signature.space
        self.features = (*signature.inputs, *derived)
        self.state = {output: start for start, output in signature.state.items()}
        self.components = {
            v.name: tuple(a.size for a in map(signature.axis, v.axes) if a.kind == "component")
            for v in self.features + signature.outputs
        }
        self.input_scaling = Scaling(self._channels(self.features))
        self.output_scaling = Scaling(self._channels(signature.outputs))
        self.out_channels = self._channels(signature.outputs)
        context = self.context(signature.grid, torch.device("cpu"), torch.float32)
        self.in_channels = self._channels(self.features) + context.shape[-1]

    def step(self, inputs: Tensors) -> Tensors:
        grid = self.grid_of(inputs)
        inputs = self.on_grid(inputs, self.signature.inputs, self.working_grid or grid)
        if self.features[-1].name not in inputs:  # Training derives them once, beforehand.
            inputs = inputs | self.derive(inputs)
        outputs = self.decode(self.network(self.encode(inputs)), inputs)
        return self.on_grid(outputs, self.signature.outputs, grid)

    def derive(self, inputs: Tensors) -> Tensors:
        """The `derived` fields, from inputs on the working grid."""
        return {}

    def encode(self, inputs: Tensors) -> torch.Tensor:
        grid = self.grid_of(inputs)
        packed = self.input_scaling(self.pack(inputs, self.features, grid))
        context = self.context(grid, packed.device, packed.dtype)
        return torch.cat([packed, context.expand(packed.shape[0], *context.shape)], -1)

    def decode(self, channels: torch.Tensor, inputs: Tensors) -> Tensors:
        outputs = self.unpack(self.output_scaling.invert(channels))
        return outputs | {name: outputs[name] + inputs[start] for name, start in self.state.items()}

    def fit_scaling(self, examples: Iterable[Tensors]) -> None:
        """Set the scalings from single steps: inputs and outputs, with no steps axis."""
        inputs, outputs = self.input_scaling.fitter(), self.output_scaling.fitter()
        for example in examples:
            grid = self.grid_of(example)
            change = {name: example[name] - example[start] for name, start in self.state.items()}
            inputs.add(self.pack(example, self.features, grid))
            outputs.add(self.pack(example | change, self.signature.outputs, grid))
        inputs.finish(logarithms=True)
        outputs.finish(logarithms=False)

    def context(
        self, grid: tuple[int, ...], device: torch.device, dtype: torch.dtype
    ) -> torch.Tensor:
        """The channels that do not depend on the sample, as [*grid, channels]."""
        return _context(self.space if self.coordinates else (), self.equation, grid, device, dtype)

    def grid_of(self, inputs: Tensors | Arrays) -> tuple[int, ...]:
        for variable in self.signature.inputs:
            if self._is_field(variable):
                return tuple(inputs[variable.name].shape[-len(self.space) :])
        return self.signature.grid

    def on_grid(
        self, values: Tensors, variables: Sequence[Variable], grid: tuple[int, ...]
    ) -> Tensors:
        fields = (v.name for v in variables if self._is_field(v))
        return values | {name: resample(values[name], self.space, grid) for name in fields}

    def pack(
        self, values: Tensors, variables: Sequence[Variable], grid: tuple[int, ...]
    ) -> torch.Tensor:
        """The variables side by side as [batch, *grid, channels]; scalars fill the grid."""
        parts = []
        for variable in variables:
            count = math.prod(self.components[variable.name])
            extent = grid if self._is_field(variable) else (1,) * len(grid)
            value = values[variable.name].reshape(-1, count, *extent)
            parts.append(value.movedim(1, -1).expand(-1, *grid, count))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def unpack(self, channels: torch.Tensor) -> Tensors:
        outputs, start = {}, 0
        for variable in self.signature.outputs:
            components = self.components[variable.name]
            stop = start + math.prod(components)
            value = channels[..., start:stop].movedim(-1, 1)
            if not self._is_field(variable):
                value = value.flatten(2).mean(2)
            outputs[variable.name] = value.reshape(-1, *components, *value.shape[2:])
            start = stop
        return outputs

    def _is_field(self, variable: Variable) -> bool:
        return self.space[-1].name in variable.axes

    def _channels(self, variables: Sequence[Variable]) -> int:
        return sum(math.prod(self.components[variable.name]) for variable in variables)


@constant
def _context(
    axes: tuple[Axis, ...],
    equation: Equation | None,
    grid: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> torch.Tensor:
    channels = [torch.empty(*grid, 0, dtype=torch.float64)]
    for dim, axis in enumerate(axes):
        nodes = torch.from_numpy(unit_nodes(axis.convention, grid[dim]))
        if axis.convention == "periodic":
            # A ramp would put a jump where the domain wraps.
            along = torch.stack([(2 * math.pi * nodes).sin(), (2 * math.pi * nodes).cos()], -1)
        else:
            along = (2 * nodes - 1)[:, None]
        shape = [size if other == dim else 1 for other, size in enumerate(grid)]
        channels.append(along.reshape(*shape, -1).expand(*grid, -1))
    known = equation.context(grid) if equation else None
    if known is not None:
        channels.append(known.double())
    return torch.cat(channels, -1).to(device, dtype)
