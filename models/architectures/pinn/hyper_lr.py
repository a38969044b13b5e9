"""Hyper-LR-PINN (Cho et al., 2023): one physics-informed network for a range of parameters.

Each hidden layer's weight is U diag(s) V. In phase 1 a hypernetwork maps the parameters to s,
and its ReLU's zeros set the layer's rank. Phase 2 specialises that network to one value.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from data_gen.equations.base import Equation
from data_gen.equations.point import PointEquation
from data_gen.errors import InputError
from data_gen.signature import Signature
from data_gen.tensors import Tensors
from models.architectures.base import Architecture
from models.architectures.pinn.collocation import Collocation
from models.surrogates import jets
from models.surrogates.ansatz import CONSTRAINED, Waves
from models.surrogates.base import Surrogate
from models.surrogates.points import PointNetwork, PointSurrogate, point_equation
from models.training.stage import Group, Stage, Task

WAVE_SPACING = 2.5
"""Under π, so that waves of a scaled parameter do not repeat within its range."""
MAX_WAVES = 32


class LowRankNetwork(PointNetwork):
    def __init__(self, features: int, width: int, ranks: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, width)
        self.left = nn.ParameterList(nn.init.orthogonal_(torch.empty(width, r)) for r in ranks)
        self.right = nn.ParameterList(nn.init.orthogonal_(torch.empty(r, width)) for r in ranks)
        self.biases = nn.ParameterList(torch.zeros(width) for _ in ranks)
        self.last = nn.Linear(width, outputs)
        nn.init.normal_(self.first.weight, std=0.5)

    @abstractmethod
    def coefficients(self, scaled: torch.Tensor) -> Sequence[torch.Tensor]:
        """Each hidden layer's s, as [batch, rank] or [1, rank]."""

    def forward(self, features: torch.Tensor, scaled: torch.Tensor) -> torch.Tensor:
        hidden = self.first(features).tanh_()
        # Multiplying the factors out halves the work per point, but costs a matrix per sample.
        dense = not torch.compiler.is_exporting() and hidden.shape[1] >= hidden.shape[2]
        layers = zip(self.left, self.coefficients(scaled), self.right, self.biases, strict=True)
        for left, s, right, bias in layers:
            if dense:
                weight = ((left * s[:, None]) @ right).expand(len(hidden), -1, -1)
                hidden = torch.baddbmm(bias, hidden, weight).tanh_()
            else:
                hidden = (((hidden @ left) * s[:, None]) @ right + bias).tanh()
        return self.last(hidden)

    def jet(self, features: torch.Tensor, scaled: torch.Tensor, space: int) -> torch.Tensor:
        hidden = jets.tanh(features @ self.first.weight.T, self.first.bias, space)
        layers = zip(self.left, self.coefficients(scaled), self.right, self.biases, strict=True)
        for left, s, right, bias in layers:
            mixed = hidden.flatten(1, 2) @ ((left * s[:, None]) @ right)
            hidden = jets.tanh(mixed.view_as(hidden), bias, space)
        return jets.add_constant(hidden @ self.last.weight.T, self.last.bias)

    def ranks(self, scaled: torch.Tensor) -> torch.Tensor:
        """How many directions each layer uses, as [batch, layers]."""
        return torch.stack([s.count_nonzero(dim=1) for s in self.coefficients(scaled)], dim=1)


class HyperNetwork(LowRankNetwork):
    """Phase 1: s = ReLU(1 + head(parameters))."""

    def __init__(
        self, features: int, width: int, depth: int, outputs: int, equation: PointEquation
    ) -> None:
        super().__init__(features, width, [width] * depth, outputs)
        # Three tanh layers are slow to learn an s that oscillates, unless they are given waves.
        count = min(MAX_WAVES, round(equation.sweep / WAVE_SPACING))
        self.waves = Waves(equation.sweep, count) if count else None
        parameters = max(1, len(equation.ranges))
        embedding = nn.Linear(parameters * (1 + 2 * count), width)
        middle = [nn.Linear(width, width) for _ in range(2)]
        heads = nn.Linear(width, depth * width)
        nn.init.normal_(embedding.weight, std=parameters**-0.5)
        for layer in middle:
            nn.init.orthogonal_(layer.weight)
        nn.init.ones_(heads.bias)
        tanh_layers = (module for layer in [embedding, *middle] for module in (layer, nn.Tanh()))
        self.hyper = nn.Sequential(*tanh_layers, heads, nn.ReLU())

    def coefficients(self, scaled: torch.Tensor) -> Sequence[torch.Tensor]:
        if self.waves is not None:
            scaled = torch.cat([scaled, self.waves(scaled[..., None]).flatten(1)], dim=-1)
        return self.hyper(scaled).chunk(len(self.biases), dim=-1)

    def skew(self) -> torch.Tensor:
        """The mean square by which U and V miss being orthogonal."""
        bases = torch.stack([*self.left, *self.right])
        return (bases.mT @ bases - torch.eye(bases.shape[1], device=bases.device)).square().mean()


class TunedNetwork(LowRankNetwork):
    """Phase 2: s is learned directly, for one value of the parameters."""

    def __init__(self, features: int, width: int, ranks: Sequence[int], outputs: int) -> None:
        super().__init__(features, width, ranks, outputs)
        self.diagonals = nn.ParameterList(torch.ones(rank) for rank in ranks)

    def coefficients(self, scaled: torch.Tensor) -> Sequence[torch.Tensor]:
        return [diagonal[None] for diagonal in self.diagonals]

    @torch.no_grad()
    def inherit(self, parent: LowRankNetwork, scaled: torch.Tensor) -> None:
        """Become the parent at these scaled parameters [1, P], less its unused directions."""
        for name in ("first", "last", "biases"):
            self.get_submodule(name).load_state_dict(parent.get_submodule(name).state_dict())
        for i, (s,) in enumerate(parent.coefficients(scaled)):
            used = s != 0
            self.left[i].copy_(parent.left[i][:, used])
            self.right[i].copy_(parent.right[i][used])
            self.diagonals[i].copy_(s[used])


class HyperLRPINN(Architecture):
    name = "hyper-lr-pinn"
    needs_data = False

    width: PositiveInt = 64
    depth: PositiveInt = 3
    """Low-rank layers."""
    waves: PositiveInt = 12
    """Frequencies among the features of each coordinate that is not periodic."""
    ranks: tuple[NonNegativeInt, ...] | None = None
    """Set by fine-tuning: each layer's rank at the one value that the model then serves."""
    batch: PositiveInt = 16
    """Parameter sets in a step."""
    points: PositiveInt = 64
    """Points for each of them."""
    margin: Annotated[float, Field(ge=0, le=0.5)] = 0.06
    orthogonality: NonNegativeFloat = 1e-3
    learning_rate: PositiveFloat = 5e-3

    def build(self, signature: Signature, equation: Equation | None) -> PointSurrogate:
        equation = point_equation(self.name, equation)
        if self.ranks is not None and any(low < high for low, high in equation.ranges.values()):
            raise InputError("ranks", "a value", "none for a range, as fine-tuning sets it")
        ansatz = CONSTRAINED[equation.conditions](equation, self.waves)
        features, gates, outputs = ansatz.sizes
        network: LowRankNetwork
        if self.ranks is None:
            network = HyperNetwork(features, self.width, self.depth, gates * outputs, equation)
        else:
            network = TunedNetwork(features, self.width, self.ranks, gates * outputs)
        return PointSurrogate(signature, ansatz, network)

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, PointSurrogate)
        network = surrogate.network

        def physics(batch: Tensors) -> torch.Tensor:
            return surrogate.weighted_residual(batch).square().mean()

        draw = Collocation(surrogate, self.batch, self.points, self.margin)
        if isinstance(network, HyperNetwork):

            def loss(batch: Tensors) -> torch.Tensor:
                return physics(batch).add(network.skew(), alpha=self.orthogonality)

            group = Group(list(network.parameters()), self.learning_rate)
            return [Stage("phase 1", [group], draw, loss, static=True)]

        assert isinstance(network, TunedNetwork)
        free = [*network.first.parameters(), *network.diagonals, *network.last.parameters()]
        network.requires_grad_(False)
        for parameter in free:
            parameter.requires_grad_()
        return [Stage("phase 2", [Group(free, self.learning_rate)], draw, physics, static=True)]
