"""A surrogate around a network that maps channels to channels on a regular grid."""

import math
from collections.abc import Iterable, Sequence

import torch

from data_gen.equations.base import Equation
from data_gen.numerics.constants import constant
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays, Axis, Signature, Variable, unit_nodes
from data_gen.tensors import Tensors
from models.surrogates.base import NetworkSurrogate
from models.surrogates.channels import Channels, finish_scalings
from models.surrogates.gaps import Gaps
from models.surrogates.scaling import Scaling, SecondScaling


class GridSurrogate(NetworkSurrogate):
    """Packs, scales and positions the fields for `network`, which the architecture then attaches.

    The network maps [batch, *grid, in_channels] to [batch, *grid, out_channels]. One that is tied
    to a grid names it as `working_grid`, and other grids are resampled to and from it. A rollout's
    network predicts the change of state. `derived` describes further fields that it is shown.
    A stretched grid is modelled by the index of its nodes.
    """

    static = True

    def __init__(
        self,
        signature: Signature,
        equation: Equation | None = None,
        *,
        coordinates: bool = True,
        working_grid: tuple[int, ...] | None = None,
        derived: Sequence[Variable] = (),
        both_scales: bool = False,
    ) -> None:
        super().__init__(signature)
        self.equation = equation
        self.coordinates = coordinates
        self.space = signature.space
        self.fields = {v.name for v in (*signature.variables, *derived) if signature.is_field(v)}
        self.derived = tuple(variable.name for variable in derived)
        self.bases = {output: start for start, output in signature.state.items()}
        """The input to which each of these outputs adds its change."""
        self.gaps = Gaps(signature) if signature.with_gaps else None
        self.network_grid = working_grid
        # A gap cannot be resampled, so such fields keep their grid and the channels move instead.
        self.working_grid = signature.grid if self.gaps else working_grid
        self.features = Channels(signature, (*signature.inputs, *derived))
        self.targets = Channels(signature, signature.outputs)
        self.input_scaling = Scaling(self.features.count)
        self.output_scaling = Scaling(self.targets.count)
        twice = self._given_fields() if both_scales else []
        self.second_scaling = SecondScaling(twice) if twice else None
        context = self.context(signature.grid, torch.device("cpu"), torch.float32)
        self.in_channels = self.features.count + len(twice) + context.shape[-1]
        self.out_channels = self.targets.count
        if self.gaps:
            self.in_channels += self.gaps.in_channels
            self.out_channels += self.gaps.outputs.count

    def step(self, inputs: Tensors) -> Tensors:
        outputs, margins = self.everywhere(inputs)
        return self.gaps.cut_out(outputs, margins) if self.gaps else outputs

    def everywhere(self, inputs: Tensors) -> tuple[Tensors, Tensors]:
        grid = self.grid_of(inputs)
        inputs = self.on_grid(inputs, self.signature.inputs, self.working_grid or grid)
        if self.derived and self.derived[0] not in inputs:  # Training derives them beforehand.
            inputs = inputs | self.derive(inputs)
        (channels, bases), margins = self.prepare(inputs), {}
        if self.gaps:
            channels = self._moved(self.network(self._moved(channels, self.network_grid)), grid)
            margins = self.gaps.margins(channels[..., self.targets.count :], inputs)
            channels = channels[..., : self.targets.count]
        else:
            channels = self.network(channels)
        return self.on_grid(self.decode(channels, bases), self.signature.outputs, grid), margins

    def held(self, values: Tensors, largest: Signature) -> Tensors:
        signature = self.signature
        return self.on_grid(values, signature.variables, self.working_grid or signature.grid)

    def prepare(self, inputs: Tensors) -> tuple[torch.Tensor, Tensors]:
        """What the network is shown, and what its changes of state are added to."""
        return self.encode(inputs), self.bases_of(inputs)

    def encode(self, inputs: Tensors) -> torch.Tensor:
        grid = self.grid_of(inputs)
        packed = self.features.pack(inputs, grid)
        if self.gaps:
            # Filled before they are scaled too, or a gradient would meet the NaN.
            absent = packed.isnan()
            scaled = self.input_scaling(packed.masked_fill(absent, 1.0)).masked_fill(absent, 0.0)
            parts = [scaled, *self.gaps.features(inputs)]
        else:
            parts = [self.input_scaling(packed)]
        if self.second_scaling:
            parts.append(self.second_scaling(packed))
        context = self.context(grid, packed.device, packed.dtype)
        return torch.cat([*parts, context.expand(packed.shape[0], *context.shape)], -1)

    def decode(self, channels: torch.Tensor, bases: Tensors) -> Tensors:
        outputs = self.targets.unpack(self.output_scaling.invert(channels))
        return outputs | {name: outputs[name] + base for name, base in bases.items()}

    def fit_scaling(self, examples: Iterable[Tensors]) -> None:
        inputs, outputs = self.input_scaling.fitter(), self.output_scaling.fitter()
        agreements = []
        for example in examples:
            grid = self.grid_of(example)
            change = {name: example[name] - base for name, base in self.bases_of(example).items()}
            inputs.add(self.features.pack(example, grid))
            outputs.add(self.targets.pack(example | change, grid))
            if self.gaps:
                agreements.append(self.gaps.agreement(example))
        finish_scalings(inputs, outputs)
        if self.second_scaling:
            self.second_scaling.fit(inputs)
        if self.gaps:
            self.gaps.follow(torch.stack(agreements).all(0))

    def context(
        self, grid: tuple[int, ...], device: torch.device, dtype: torch.dtype
    ) -> torch.Tensor:
        """The channels that do not depend on the sample, as [*grid, channels]."""
        return _context(self.space if self.coordinates else (), self.equation, grid, device, dtype)

    def grid_of(self, inputs: Tensors | Arrays) -> tuple[int, ...]:
        for variable in self.signature.inputs:
            if variable.name in self.fields:
                return tuple(inputs[variable.name].shape[-len(self.space) :])
        return self.signature.grid

    def on_grid(
        self, values: Tensors, variables: Sequence[Variable], grid: tuple[int, ...]
    ) -> Tensors:
        fields = (v.name for v in variables if v.name in self.fields)
        return values | {name: self.resampled(values[name], grid) for name in fields}

    def resampled(self, values: torch.Tensor, grid: tuple[int, ...]) -> torch.Tensor:
        return resample(values, self.space, grid)

    def bases_of(self, inputs: Tensors) -> Tensors:
        """What each state's change is added to: its latest frame, or its mean across a gap."""
        bases = {}
        for name, start in self.bases.items():
            base = self.latest(inputs, start)
            if self.gaps and start in self.signature.with_gaps:
                absent, axes = base.isnan(), tuple(range(-len(self.space), 0))
                base = base.masked_fill(absent, 0.0)
                base = base + absent * base.sum(axes, True) / (~absent).sum(axes, True).clamp(min=1)
            bases[name] = base
        return bases

    def _given_fields(self) -> list[int]:
        """The channels of the input fields that have no gaps and are no state."""
        signature = self.signature
        given = {v.name for v in signature.inputs if not v.gaps} - signature.state.keys()
        names = [
            name if is_field else None
            for name, (components, is_field) in self.features.layout.items()
            for _ in range(math.prod(components))
        ]
        return [channel for channel, name in enumerate(names) if name in given]

    def _moved(self, channels: torch.Tensor, grid: tuple[int, ...] | None) -> torch.Tensor:
        if grid is None or grid == channels.shape[1:-1]:
            return channels
        return self.resampled(channels.movedim(-1, 1), grid).movedim(1, -1)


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
