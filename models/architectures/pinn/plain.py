"""A plain PINN: a residual tanh network fitted to the given values and the equation's residual.

Only periodicity is built in. A parameter that has a range is one more input.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays, to_tensors
from models.architectures.base import Architecture
from models.architectures.pinn.collocation import Collocation
from models.architectures.pinn.dpm import Pulling
from models.surrogates import jets
from models.surrogates.ansatz import Free
from models.surrogates.base import Surrogate
from models.surrogates.points import PointNetwork, PointSurrogate, point_equation
from models.training.metrics import relative_errors
from models.training.stage import Group, Stage, Task

VALIDATIONS = 300
"""Accuracy beyond the trained times comes and goes, so selection needs many looks."""


class ResidualNetwork(PointNetwork):
    def __init__(self, features: int, width: int, depth: int, outputs: int, count: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, width)
        self.conditioning = nn.Linear(max(1, count), width, bias=False)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.last = nn.Linear(width, outputs)
        nn.init.normal_(self.first.weight)

    def forward(self, features: torch.Tensor, scaled: torch.Tensor) -> torch.Tensor:
        hidden = (self.first(features) + self.conditioning(scaled)[:, None]).tanh()
        for layer in self.hidden:
            hidden = hidden + layer(hidden).tanh()
        return self.last(hidden)

    def jet(self, features: torch.Tensor, scaled: torch.Tensor, space: int) -> torch.Tensor:
        shift = self.conditioning(scaled)[:, None, None]
        hidden = jets.add_constant(features @ self.first.weight.T, shift)
        hidden = jets.tanh(hidden, self.first.bias, space)
        for layer in self.hidden:
            assert isinstance(layer, nn.Linear)
            hidden = hidden + jets.tanh(hidden @ layer.weight.T, layer.bias, space)
        return jets.add_constant(hidden @ self.last.weight.T, self.last.bias)


class PINN(Architecture):
    name = "pinn"
    needs_data = False

    width: PositiveInt = 50
    depth: PositiveInt = 4
    batch: PositiveInt = 16
    """Parameter sets in a step."""
    points: PositiveInt = 64
    """Collocation points for each of them. Each prescribed edge gets a quarter as many."""
    horizon: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the time interval to train on."""
    slowing: NonNegativeFloat = 0.0
    """k in the network's clock, s(1 + k)/(1 + ks) at the share s of the time. For a solution that
    settles, it leaves the network less far to extrapolate."""
    given_weight: PositiveFloat = 100.0
    """Multiplies the loss on initial and boundary values, which a flat solution would sacrifice."""
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    dpm: bool = False
    """Combine the two losses' gradients by the dynamic pulling method, with the next three."""
    epsilon: PositiveFloat = 1e-5
    delta: PositiveFloat = 1e-4
    growth: Annotated[float, Field(ge=1)] = 1.01

    def build(self, signature: Signature, equation: Equation | None) -> PointSurrogate:
        equation = point_equation(self.name, equation)
        if equation.steady and self.horizon < 1:
            raise InputError("horizon", f"{self.horizon:g}", f"1, as {equation.name} has no time")
        ansatz = Free(equation, self.slowing)
        features, _, outputs = ansatz.sizes
        network = ResidualNetwork(features, self.width, self.depth, outputs, len(equation.ranges))
        return PointSurrogate(signature, ansatz, network)

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, PointSurrogate)
        collocation = Collocation(surrogate, self.batch, self.points, horizon=self.horizon)
        weights = list(surrogate.parameters())
        pulling = Pulling(self.epsilon, self.delta, self.growth, task.device)

        def draw(generator: torch.Generator) -> Tensors:
            edges = collocation.edges(generator, max(1, self.points // 4))
            return collocation(generator) | {"edges": edges}

        def losses(batch: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
            x, t = batch["edges"].split(1, dim=-1)
            given = surrogate.equation.prescribed(x, t, surrogate.values(batch))
            answers = surrogate.step(batch | {"points": batch["edges"]})
            miss = torch.stack(list(answers.values()), dim=-1) - given
            residual = surrogate.weighted_residual(batch)
            return self.given_weight * miss.square().mean(), residual.square().mean()

        def pull(batch: Tensors) -> torch.Tensor:
            given, physics = losses(batch)
            pulling.backward(given, physics, weights)
            return given + physics

        stage = Stage(
            "DPM" if self.dpm else "PINN",
            [Group(weights, self.learning_rate, self.optimiser)],
            draw,
            lambda batch: torch.add(*losses(batch)),
            static=True,
            validate=_validator(surrogate, task),
            validations=VALIDATIONS,
            backward=pull if self.dpm else None,
            state=[pulling.pull],
            schedule=self.schedule,
        )
        return [stage]


def solution_error(predicted: Arrays, truth: Arrays) -> float:
    """The mean relative error. Several outputs are one solution's parts, compared by magnitude."""
    parts = (np.stack([side[name] for name in predicted]) for side in (predicted, truth))
    both = ({"u": p[0] if len(p) == 1 else np.linalg.norm(p, axis=0)} for p in parts)
    return float(relative_errors(*both).mean())


def _validator(surrogate: Surrogate, task: Task) -> Callable[[], float] | None:
    if task.validation is None:
        return None
    truth = task.validation.read(0, len(task.validation))
    inputs = to_tensors(truth, task.device)
    return torch.no_grad()(lambda: solution_error(to_arrays(surrogate(inputs)), truth))
