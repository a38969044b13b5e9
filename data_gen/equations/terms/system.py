"""Everything that defines a system u_t = Σ coefficient × term, as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from data_gen.equations.terms.vocabulary import Derivative, Term, written
from data_gen.settings import Settings
from data_gen.signature import Axis, Rollout, Signature, Variable

STEPS = "steps"

Equations = dict[str, dict[Term, float]]
"""The terms of each unknown's time derivative."""


class Side(Settings):
    """What one end of a bounded axis does to an unknown.

    `held` keeps its initial values, and `fixed` sets them to `offset`. `flux` sets the slope along
    the axis to offset + gain × value. `driven` follows a schedule. `open` continues what is inside.
    """

    axis: str
    end: Literal["low", "high"]
    kind: Literal["held", "fixed", "flux", "driven", "open"]
    depth: Literal[1, 2] = 1
    """The nodes that it sets. Derivatives above the second need two."""
    offset: float = 0.0
    gain: float = 0.0
    beyond: float = 0.0
    """How far past the last node a `flux` holds, in cells. It is a half for cell centres."""


class Unknown(Settings):
    name: str
    units: str = ""
    centre: float = 0.0
    spread: PositiveFloat = 1.0
    """Its usual value and variation, against which the integrator measures its error."""
    terms: tuple[tuple[Term, float], ...] = ()
    sides: tuple[Side, ...] = ()

    def schedule(self, side: Side) -> str:
        """The input that drives this side."""
        return f"{self.name}_{side.axis}_{side.end}"


class Control(Settings):
    """A variable that is given, not solved for."""

    name: str
    units: str = ""
    timed: bool = True
    spatial: bool = False


class Stencil(Settings):
    """Takes the place of the exact derivative along a periodic axis, on the system's own grid."""

    axis: str
    order: PositiveInt
    weights: tuple[float, ...]
    """Centred on the node, for a spacing of 1."""


class System(Settings):
    unknowns: tuple[Unknown, ...]
    controls: tuple[Control, ...] = ()
    axes: tuple[Axis, ...] = ()
    closed: tuple[str, ...] = ()
    """Periodic axes whose last node repeats the first."""
    stencils: tuple[Stencil, ...] = ()
    interval: PositiveFloat = 1.0
    time_units: str = ""
    steps: PositiveInt = 1
    tolerance: PositiveFloat = 1e-6
    """The integrator's error in each step, relative to an unknown's spread."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        axes = {axis.name for axis in self.axes}
        given = axes | {control.name for control in self.controls}
        for factor in (f for u in self.unknowns for term, _ in u.terms for f in term.factors):
            solved = factor.variable in self.names and axes.issuperset(factor.derivative)
            if not solved and (factor.derivative or factor.variable not in given):
                raise ValueError(f"terms in the system's own variables, not {factor}")
        return self

    @property
    def names(self) -> list[str]:
        return [unknown.name for unknown in self.unknowns]

    @property
    def equations(self) -> Equations:
        return {unknown.name: dict(unknown.terms) for unknown in self.unknowns}

    @property
    def coefficients(self) -> list[float]:
        return [value for unknown in self.unknowns for _, value in unknown.terms]

    def with_equations(self, equations: Equations) -> "System":
        unknowns = (u.replace(terms=tuple(equations[u.name].items())) for u in self.unknowns)
        return self.replace(unknowns=tuple(unknowns))

    def with_coefficients(self, values: Sequence[float]) -> "System":
        each = iter(values)
        return self.with_equations(
            {u.name: {term: float(next(each)) for term, _ in u.terms} for u in self.unknowns}
        )

    def wraps(self, axis: Axis) -> bool:
        return axis.convention == "periodic" or axis.name in self.closed

    def initial(self, name: str) -> str:
        """The input from which an unknown starts."""
        taken = {*self.names, *(control.name for control in self.controls)}
        return f"{name}_start" if f"{name}0" in taken or name[-1].isdigit() else f"{name}0"

    def driven(self) -> Iterator[tuple[Unknown, Side]]:
        return ((u, side) for u in self.unknowns for side in u.sides if side.kind == "driven")

    def linear_part(self, unknown: Unknown) -> dict[Derivative, float]:
        """The coefficients of an unknown's own derivatives, with all else at its usual value."""
        usual = {other.name: other.centre for other in self.unknowns}
        found: dict[Derivative, float] = {}
        for term, value in unknown.terms:
            if not term.factors:
                continue
            *others, last = term.factors
            own = last.variable == unknown.name and last.power == 1 and not last.function
            steady = all(
                f.variable in usual and not f.derivative and not f.function and f.power > 0
                for f in others
            )
            if own and steady and (last.derivative or not others):
                weight = Term(factors=tuple(others)).evaluate(lambda name, _: usual[name])
                found[last.derivative] = found.get(last.derivative, 0.0) + value * weight
        return found

    def ill_posed(self, name: str | None = None) -> str | None:
        """Why ever finer ripples would grow ever faster, in this unknown or in any."""
        for unknown in (u for u in self.unknowns if name in (None, u.name)):
            linear = self.linear_part(unknown)
            for axis in self.axes:
                second, fourth = (linear.get((axis.name,) * order, 0.0) for order in (2, 4))
                if fourth > 0 or (fourth == 0 and second < 0):
                    return f"{unknown.name} diffuses backwards along {axis.name}"
        return None

    @property
    def signature(self) -> Signature:
        space = tuple(axis.name for axis in self.axes)
        axes = [Axis(name=STEPS, kind="steps", size=self.steps), *self.axes]
        inputs = [
            Variable(name=self.initial(u.name), axes=space, units=u.units) for u in self.unknowns
        ]
        for control in self.controls:
            along = (STEPS,) * control.timed + space * control.spatial
            inputs.append(Variable(name=control.name, axes=along, units=control.units))
        for unknown, side in self.driven():
            name, size = unknown.schedule(side), int(side.depth)
            for axis in self.axes:
                size *= 1 if axis.name == side.axis else axis.size
            nodes = [Axis(name=f"{name}_nodes", kind="component", size=size)] if size > 1 else []
            axes += nodes
            along = (STEPS, *(axis.name for axis in nodes))
            inputs.append(Variable(name=name, axes=along, units=unknown.units))
        rollout = Rollout(
            state=tuple((self.initial(name), name) for name in self.names),
            forcing=tuple(variable.name for variable in inputs if STEPS in variable.axes),
            interval=self.interval,
            units=self.time_units,
        )
        outputs = (
            Variable(name=u.name, axes=(STEPS, *space), units=u.units) for u in self.unknowns
        )
        return Signature(
            axes=tuple(axes), inputs=tuple(inputs), outputs=tuple(outputs), rollout=rollout
        )


def equation_line(name: str, terms: Mapping[Term, float]) -> str:
    return f"{name}{'t' if name.endswith('_t') else '_t'} = {written(terms)}"
