"""The Fourier neural operator, in one to three dimensions."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from data_gen.equations.base import Equation
from data_gen.signature import Signature
from models.architectures.compiling import with_compiled_blocks
from models.architectures.layers import MLP, FourierBlock, FourierNetwork, Stencil
from models.architectures.patches import Patches, patch_grid, usual_side
from models.architectures.spectral import SpectralConv
from models.architectures.supervised import Kept, Supervised
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate
from models.training.stage import Group, Stage, Task

PLAIN_TRAINING: dict[str, Any] = {
    "schedule": "cosine",
    "betas": (0.95, 0.99),
    "stencil_rate": 1.0,
    "spectral_rate": 1.0,
    "spectral_start": 1.0,
    "shifts": False,
    "both_scales": False,
}
"""As the other architectures train. An FNO's own defaults were chosen for short runs on a CPU."""


class FNO(Supervised):
    """`residual` blocks are x + W GELU(Sx + Kx); the `paper`'s are GELU(Sx + Kx)."""

    name: ClassVar[str] = "fno"

    width: PositiveInt | None = None
    modes: PositiveInt | None = None
    """Frequencies below this are kept, as far as the grid holds them."""
    layers: PositiveInt = 4
    block: Literal["residual", "paper"] = "residual"
    stencil: bool | None = None
    """K reads neighbouring nodes too. That is more accurate, and ties the network to its grid."""
    resolution: int | None = Field(None, ge=2)
    """Run the network at this many nodes per axis, whatever grid is posted."""
    patch: PositiveInt | None = None
    """Take this many nodes per axis as one cell. That is far cheaper, and ties it to its grid."""
    shifts: bool | None = None
    """Training cuts the patches at varying nodes, so that few samples are not learned by heart."""
    both_scales: bool | None = None
    """Show the network a positive field both as it is and in logarithms."""
    coordinates: bool = True
    padding: float = Field(0.125, ge=0, le=1)
    """The share by which a non-periodic axis is extended, so that its ends do not meet."""
    head: PositiveInt = 64
    """The projection's hidden width."""
    learning_rate: PositiveFloat = 1e-2
    stencil_rate: PositiveFloat = 0.3
    """A stencil's share of the learning rate, as it sums many more terms than the other layers."""
    spectral_rate: PositiveFloat | None = None
    """The spectral weights' share of it. They are the most numerous, and the first to fit noise."""
    spectral_start: PositiveFloat | None = None
    """Scales their random first values, which few samples would never train away."""
    betas: tuple[Kept, Kept] = (0.9, 0.95)
    schedule: Literal["cosine", "linear", "halving"] = "linear"
    compiled: bool = False
    """Train through torch.compile on a GPU, which repays its half minute on long runs."""

    def sized(self, signature: Signature, samples: int) -> Self:
        dimensions = self.dimensions(signature)
        width = self.width or {1: 48, 2: 32, 3: 16}[dimensions]
        # Whoever chooses the modes or the grid, or wants no tie to a grid, gets no patches unasked.
        free = not (self.modes or self.resolution or self.stencil is False or self.block == "paper")
        patch = self.patch or (usual_side(signature, width) if free else 1)
        grid = patch_grid(signature.grid, patch)
        # On a coarse grid, and in one step of time, much of the answer lies between neighbours.
        local = {1: patch > 1 and signature.stepping, 2: True, 3: patch > 1}[dimensions]
        coarse = local and (max(grid) <= 128 or dimensions == 1)
        stencil = coarse and self.block == "residual" if self.stencil is None else self.stencil
        most = {1: 16, 2: 8, 3: 5}[dimensions]
        if patch > 1:
            most = min(most, max(3, max(grid) // 4))
        # Many more spectral weights than known values only train slower and fit the noise.
        # Where no stencil supplies the fine detail, patches must not take modes away.
        known = grid if stencil else signature.grid
        values = samples * (signature.default_steps or 1) * math.prod(known)
        afforded = (1.5 * values / (self.layers * width**2)) ** (1 / dimensions) / 2
        modes = self.modes or int(min(most, max({1: 8, 2: 4, 3: 2}[dimensions], afforded)))
        # With no stencil, the modes are all that links one node to another.
        rate, start = (0.25, 0.03) if stencil else (1.0, 1.0)
        return self.replace(
            width=width,
            modes=modes,
            stencil=stencil,
            patch=patch,
            shifts=dimensions == 2 if self.shifts is None else self.shifts,
            both_scales=self.both_scales is not False,
            spectral_rate=self.spectral_rate or rate,
            spectral_start=self.spectral_start or start,
        )

    @property
    def side(self) -> int:
        """Of a patch. A bundle that states none has none."""
        return self.patch or 1

    @property
    def widest_side(self) -> int:
        """Of the patches of any of its networks."""
        return self.side

    def build(self, signature: Signature, equation: Equation | None) -> GridSurrogate:
        surrogate = GridSurrogate(
            signature,
            equation,
            coordinates=self.coordinates,
            working_grid=self.working_grid(signature),
            both_scales=bool(self.both_scales),
        )
        surrogate.network = self.network(surrogate)
        return surrogate

    def groups(self, surrogate: Surrogate) -> list[Group]:
        plain, spectral = super().groups(surrogate)
        spectral = spectral.slowed(1 / (self.spectral_rate or 1))
        stencils = [m.weight for m in surrogate.modules() if isinstance(m, Stencil)]
        if not stencils:
            return [plain, spectral]
        rest = [p for p in plain.parameters if not any(p is each for each in stencils)]
        slower = replace(plain, parameters=stencils).slowed(1 / self.stencil_rate)
        return [replace(plain, parameters=rest), slower, spectral]

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        stages = super().stages(surrogate, task)
        if not self.compiled or task.device.type != "cuda":
            return stages
        return [
            replace(stage, loss=with_compiled_blocks(stage.loss, surrogate)) for stage in stages
        ]

    def working_grid(self, signature: Signature) -> tuple[int, ...] | None:
        if not (self.resolution or self.stencil or self.side > 1):
            return None
        grid = [self.resolution or size for size in signature.grid]
        # Zeros would break a periodic axis's wrap, so it is refined to whole patches instead.
        return tuple(
            size + (-size % self.widest_side if axis.convention == "periodic" else 0)
            for axis, size in zip(signature.space, grid, strict=True)
        )

    def network(
        self, surrogate: GridSurrogate, inputs: int = 0, outputs: int = 0, by_patch: bool = False
    ) -> nn.Module:
        """By default it has the surrogate's channels. `by_patch` gives one answer a patch."""
        sized = self.replace(patch=self.side).sized(surrogate.signature, 0)
        assert sized.width and sized.modes
        width = sized.width
        conventions = [axis.convention for axis in surrogate.space]
        periodic = [convention == "periodic" for convention in conventions]
        # A mode that the trained grid cannot hold would stay random, and spoil finer grids.
        grid = patch_grid(surrogate.network_grid or surrogate.signature.grid, self.side)
        kept = [min(sized.modes, max(1, math.ceil((size - 1) / 2))) for size in grid]
        modes = [2 * m for m in kept[:-1]] + kept[-1:]
        residual = self.block == "residual"
        blocks = [
            FourierBlock(
                SpectralConv(width, modes, conventions, self.padding, self.spectral_start or 1.0),
                Stencil(width, periodic) if self.stencil else nn.Linear(width, width),
                MLP(width, width) if residual else None,
                inner_activation=residual or index < self.layers - 1,
            )
            for index in range(self.layers)
        ]
        nodes = self.side ** len(grid)
        lift = MLP(nodes * (inputs or surrogate.in_channels), width)
        answers = (1 if by_patch else nodes) * (outputs or surrogate.out_channels)
        projection = MLP(width, self.head, answers)
        network = FourierNetwork(lift, blocks, projection)
        if self.side == 1:
            return network
        return Patches(network, self.side, periodic, bool(self.shifts), by_patch)
