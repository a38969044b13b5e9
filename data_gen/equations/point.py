"""Equations whose inputs are a few numbers, and whose solution is asked for at any points."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, model_validator

from data_gen.equations.base import Equation, Solution
from data_gen.errors import SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.refinement import relative, rms
from data_gen.signature import Arrays, Axis, Signature, Variable
from data_gen.tensors import Tensors
from data_gen.validation import check_values


def _both_ends(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value, value
    if len(value) != 2:
        raise ValueError("one value, or a range as LOW,HIGH")
    return value


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("the lower end first")
    return ends


Range = Annotated[tuple[float, float], BeforeValidator(_both_ends), AfterValidator(_ordered)]
"""A parameter's lowest and highest value. One number stands for both."""


Values = Mapping[str, float | torch.Tensor]
"""One set of parameters. Each is a float, or a tensor with no axes while it is differentiated."""


def number(value: float | torch.Tensor) -> float:
    """A parameter's value, with no derivative."""
    return value.item() if isinstance(value, torch.Tensor) else value


class Field(NamedTuple):
    """A candidate solution and its derivatives at some points, each as [..., outputs]."""

    u: torch.Tensor
    u_x: torch.Tensor
    u_t: torch.Tensor
    """Along the second coordinate, which is y in a steady problem."""
    laplacian: torch.Tensor
    """Over the space coordinates."""


class PointEquation(Equation):
    """A PDE in two coordinates, with a `Range` setting named after each of its `parameters`.

    In the methods below, coordinates and parameters are tensors that end in an axis of 1 and
    broadcast against each other. Results end in an axis of the outputs.
    """

    domain: ClassVar[tuple[Axis, Axis]]
    """(x, t) or (x, y), with the sizes of the default grid."""
    conditions: ClassVar[Literal["periodic", "odd", "dirichlet"]]
    """An initial value that is periodic in x, or is odd in x and zero at both ends; or, for a
    steady problem, values on all four sides."""
    parameters: ClassVar[tuple[Variable, ...]] = ()
    logarithmic: ClassVar[tuple[str, ...]] = ()
    """The parameters that are drawn evenly in their logarithm."""
    outputs: ClassVar[dict[str, str]] = {"u": "The solution at each point"}
    second_order: ClassVar[bool] = True
    """False if the residual does not read the Laplacian, which is then not computed."""

    @abstractmethod
    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        """The initial and boundary values. Only asked for on the edges that `conditions` names."""

    @abstractmethod
    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        """What is left of the PDE for this field: zero for the solution."""

    @abstractmethod
    def reference(self, x: torch.Tensor, t: torch.Tensor, values: Values) -> torch.Tensor:
        """The converged solution for one set of parameters, at float64 points [n, 1]."""

    def reference_and_error(
        self, x: torch.Tensor, t: torch.Tensor, values: Values
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """With an estimate of the error at each point that `accuracy` does not cover."""
        u = self.reference(x, t, values)
        return u, torch.zeros_like(u)

    @property
    def bandwidth(self) -> tuple[float, float]:
        """Roughly the highest angular frequency along each coordinate, over the ranges."""
        first, second = (math.tau / (axis.stop - axis.start) for axis in self.domain)
        return first, second

    @property
    def sweep(self) -> float:
        """The same along the parameters, each scaled to [−1, 1]; 0 if nothing oscillates."""
        return 0.0

    def concentrate(self, unit: torch.Tensor) -> torch.Tensor:
        """Move even draws [..., 2] from the unit square towards where the solution is hard."""
        return unit

    def weight(self, x: torch.Tensor, values: Tensors) -> torch.Tensor | float:
        """A factor for the residual, so that no place or parameter value swamps a loss."""
        return 1.0

    @property
    def steady(self) -> bool:
        return self.conditions == "dirichlet"

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        settings = dict(self)
        return {variable.name: settings[variable.name] for variable in self.parameters}

    def parameter_ranges(self) -> dict[str, tuple[float, float]]:
        return self.ranges

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for variable in self.parameters:
            for end in self.ranges[variable.name]:
                check_values(variable, np.asarray(end))
        return self

    @property
    def signature(self) -> Signature:
        scalars = (
            variable.replace(default=low if low == high else None)
            for variable, (low, high) in zip(self.parameters, self.ranges.values(), strict=True)
        )
        points = Variable(
            name="points",
            axes=("n", "coordinate"),
            description=f"Where to answer, as ({', '.join(axis.name for axis in self.domain)})",
            domain=self.domain,
        )
        return Signature(
            axes=(
                Axis(name="n", kind="points", size=math.prod(axis.size for axis in self.domain)),
                Axis(name="coordinate", kind="component", size=2),
            ),
            inputs=(*scalars, points),
            outputs=tuple(
                Variable(name=name, axes=("n",), description=text)
                for name, text in self.outputs.items()
            ),
        )

    def sample(self, rng: np.random.Generator) -> Arrays:
        drawn = {}
        for name, (low, high) in self.ranges.items():
            share = rng.random()
            if name in self.logarithmic:
                drawn[name] = np.asarray(low * (high / low) ** share)
            else:
                drawn[name] = np.asarray(low + (high - low) * share)
        return drawn | {"points": self.signature.inputs[-1].default_value()}

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        answers = [self.reference(*sample) for sample in self._each_sample(inputs)]
        return self._named(answers, inputs["points"])

    def bounded_solve(
        self, inputs: Tensors, steps: int | None = None, tolerance: float | None = None
    ) -> Solution:
        solved = [self.reference_and_error(*sample) for sample in self._each_sample(inputs)]
        outputs = self._named([u for u, _ in solved], inputs["points"])
        bounds = torch.stack([relative(rms(error.T), u.T).max() for u, error in solved])
        return Solution(outputs, bounds + (math.nan if self.accuracy is None else self.accuracy))

    def _each_sample(self, inputs: Tensors) -> Iterator[tuple[torch.Tensor, torch.Tensor, Values]]:
        for index, points in enumerate(inputs["points"]):
            allow_interruption()
            x, t = points.double().split(1, dim=-1)
            own = {name: inputs[name][index].double() for name in self.ranges}
            yield x, t, {name: v if v.requires_grad else v.item() for name, v in own.items()}

    def _named(self, answers: list[torch.Tensor], points: torch.Tensor) -> Tensors:
        stacked = torch.stack([answer.T for answer in answers], 1).to(points)
        if not stacked.isfinite().all():
            raise SolverError(f"{self.name}: the solution is not finite for these parameters.")
        return dict(zip(self.outputs, stacked, strict=True))
