"""An FNO for states that a flow carries: it learns where each node's value comes from.

A stencil reaches one node, so a plain FNO needs many layers to move a sharp feature far. Here a
coarse network gives velocities, the state is read at the far end of each node's path, and a second
network corrects that for sources and diffusion. All of it is learned from the frames alone.
"""

import math
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, Self

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import nn

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.numerics.constants import constant
from data_gen.numerics.multilinear import stencils
from data_gen.signature import Signature, Variable
from data_gen.tensors import Tensors
from models.architectures.fno import FNO
from models.architectures.layers import MLP, wrapped
from models.surrogates.channels import Channels
from models.surrogates.grid import GridSurrogate
from models.surrogates.scaling import Scaling

LEGS = 4
"""The straight parts of a path. Chained, they bend it more easily than a network could."""
LEG_LENGTH = 0.05
"""Of the domain, for a velocity of 1."""
REFINEMENT = 3
"""The state is read from a grid this much finer. An odd factor keeps cell centres as nodes."""
DETAIL, CORRECTION = 0.1, 0.25
"""The units of the detail and of the correction: of the state's spread, and of its change's."""
FIRST_WEIGHTS = 0.1
"""Scales each network's last layer, so that training starts from a state that stays put."""


class Transport(FNO):
    """`layers` counts the correcting network's blocks."""

    name: ClassVar[str] = "transport"

    flow_layers: PositiveInt = 4
    detail_layers: NonNegativeInt = 0
    """Of a third network, which guesses at what lies between the nodes before it is carried."""
    stencil: Literal[True] = True

    def sized(self, signature: Signature, samples: int) -> Self:
        sized = super().sized(signature, samples)
        assert sized.modes
        return sized.replace(modes=self.modes or math.ceil(sized.modes / 2))

    def check(self, signature: Signature, ragged: bool = False) -> None:
        sized = self.sized(signature, 0)
        if not _carried(signature):
            got = "data in which no field steps in time"
            raise InputError("arch", got, "frames of a field, for transport", "Use --arch fno.")
        if min(sized.working_grid(signature) or ()) <= (side := sized.widest_side):
            got = "a grid of " + "×".join(map(str, signature.grid))
            raise InputError("arch", got, f"over {side} nodes on each axis, for transport")

    def challenges(self, signature: Signature) -> bool:
        return len(signature.space) < 3  # In a volume its paths take many times the FNO's memory.

    @property
    def widest_side(self) -> int:
        return 2 * self.side

    def build(self, signature: Signature, equation: Equation | None) -> GridSurrogate:
        self.check(signature)
        sized = self.sized(signature, 0)
        assert sized.modes
        surrogate = TransportSurrogate(signature, equation, sized)
        given, carried, axes = surrogate.in_channels, surrogate.carried.count, len(signature.space)
        correcting = sized.replace(modes=math.ceil(sized.modes / 2))
        surrogate.network = correcting.network(surrogate, given + carried + axes)
        coarse = sized.replace(layers=self.flow_layers, patch=sized.widest_side, shifts=False)
        surrogate.flow = coarse.network(surrogate, given, LEGS * axes, by_patch=True)
        if self.detail_layers:
            local = sized.replace(layers=self.detail_layers, modes=1)
            surrogate.detail = local.network(surrogate, given, carried * REFINEMENT**axes)
        for network in surrogate.network, surrogate.flow, surrogate.detail:
            mlps = [part for part in network.modules() if isinstance(part, MLP)] if network else []
            for parameter in mlps[-1].layers[-1].parameters() if mlps else ():
                parameter.data *= FIRST_WEIGHTS
        return surrogate


class TransportSurrogate(GridSurrogate):
    flow: nn.Module

    def __init__(
        self, signature: Signature, equation: Equation | None, settings: Transport
    ) -> None:
        super().__init__(
            signature,
            equation,
            coordinates=settings.coordinates,
            working_grid=settings.working_grid(signature),
            both_scales=bool(settings.both_scales),
        )
        self.detail: nn.Module | None = None
        self.carried = Channels(signature, _carried(signature))
        self.carried_scaling = Scaling(self.carried.count)
        self.periodic = [axis.convention == "periodic" for axis in self.space]
        # How many fine nodes lie before the first node, and after the last.
        self.ends = [
            {"periodic": (0, 2), "endpoints": (0, 0)}.get(axis.convention, (1, 1))
            for axis in self.space
        ]

    def fit_scaling(self, examples: Iterable[Tensors]) -> None:
        fitter = self.carried_scaling.fitter()

        def noted() -> Iterator[Tensors]:
            for example in examples:
                fitter.add(self.carried.pack(self.bases_of(example), self.grid_of(example)))
                yield example

        super().fit_scaling(noted())
        fitter.finish(logarithms=False)
        self.output_scaling.spread *= CORRECTION

    def prepare(self, inputs: Tensors) -> tuple[torch.Tensor, Tensors]:
        channels, bases = super().prepare(inputs)
        grid = self.grid_of(inputs)
        nodes = _nodes(grid, channels.device, channels.dtype)
        shift = self._shift(channels, nodes, grid)
        fine = self._refined(self.carried_scaling(self.carried.pack(bases, grid)), channels)
        places = REFINEMENT * (nodes + shift)
        places = torch.stack(
            [x + before for x, (before, _) in zip(places.unbind(1), self.ends, strict=True)], 1
        )
        moved = self._read(fine, places).movedim(1, -1).unflatten(1, grid)
        reach = [x / (LEGS * LEG_LENGTH * n) for x, n in zip(shift.unbind(1), grid, strict=True)]
        channels = torch.cat([channels, moved, torch.stack(reach, -1).unflatten(1, grid)], -1)
        return channels, bases | self.carried.unpack(self.carried_scaling.invert(moved))

    def _shift(
        self, channels: torch.Tensor, nodes: torch.Tensor, grid: tuple[int, ...]
    ) -> torch.Tensor:
        """From each node back to where its value was a step ago, as [batch, axis, node]."""
        coarse = self.flow(channels).to(channels.dtype).movedim(-1, 1).unflatten(1, (LEGS, -1))
        in_nodes = [LEG_LENGTH * n * x for x, n in zip(coarse.unbind(2), grid, strict=True)]
        first, *others = self.resampled(torch.stack(in_nodes, 2), grid).unbind(1)
        shift = first.flatten(2)
        for leg in others:
            shift = shift + self._read(leg, nodes + shift)
        return shift

    def _refined(self, state: torch.Tensor, channels: torch.Tensor) -> torch.Tensor:
        grid, axes = state.shape[1:-1], len(self.space)
        sizes = [REFINEMENT * (n - 1) + 1 + sum(e) for n, e in zip(grid, self.ends, strict=True)]
        fine = self.resampled(state.movedim(-1, 1), tuple(sizes))
        if self.detail is None:
            return fine
        detail = self.detail(channels).unflatten(-1, (-1, *[REFINEMENT] * axes))
        order = (dim for axis in range(1, axes + 1) for dim in (axis, axes + 1 + axis))
        detail = detail.permute(0, axes + 1, *order)
        detail = detail.reshape(-1, fine.shape[1], *(REFINEMENT * n for n in grid))
        return fine.add(detail[(..., *map(slice, sizes))], alpha=DETAIL)

    def _read(self, fields: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """From [batch, channel, *grid] and [batch, axis, place] to [batch, channel, place]."""
        along = list(places.unbind(1))
        for axis, wraps in enumerate(self.periodic):
            if wraps:
                size = fields.shape[2 + axis]
                along[axis] = along[axis] + (1 - size * (along[axis].detach() / size).floor())
                fields = wrapped(fields, 2 + axis)
        indices, shares = stencils(torch.stack(along, 1), tuple(fields.shape[2:]))
        rows = fields.transpose(0, 1).flatten(1)
        corners = rows.gather(1, indices.flatten().expand(len(rows), -1))
        read = (corners.view(len(rows), len(shares), -1) * shares).sum(1)
        return read.view(len(rows), -1, places.shape[-1]).transpose(0, 1)


def _carried(signature: Signature) -> list[Variable]:
    states = signature.state.values() if signature.stepping else ()
    return [v for v in signature.outputs if v.name in states and signature.is_field(v)]


@constant
def _nodes(grid: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    lines = (torch.arange(size, device=device, dtype=dtype) for size in grid)
    return torch.stack(torch.meshgrid(*lines, indexing="ij")).flatten(1)
