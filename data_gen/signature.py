"""What a model or an equation takes and gives: named arrays over described axes."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt, model_validator

from data_gen.masks import decode_mask
from data_gen.settings import Settings

Array = NDArray[Any]
Arrays = dict[str, Array]
"""Named arrays. Unless stated otherwise each has the sample axis first."""

Convention = Literal["periodic", "endpoints", "centres"]
Geometry = Literal["grid", "points", "set", "table", "log", "sensors"]


class Axis(Settings):
    """One named axis, of one of these kinds:

    - `space` samples [start, stop], evenly unless it lists its `positions`;
    - `component` has a fixed size: channels, past frames, sensors, a point's coordinates;
    - `points` lists any number of query points, each answered on its own;
    - `set` lists any number of things that act on each other: nodes, cells, particles;
    - `steps` holds the frames of a rollout.
    """

    name: str
    kind: Literal["space", "component", "points", "set", "steps"] = "space"
    size: PositiveInt
    """The usual size: the trained grid, the default number of points or of steps."""
    start: float = 0.0
    stop: float = 1.0
    convention: Convention = "endpoints"
    units: str = ""
    located: bool = True
    """False where the data gave no coordinates. [0, 1] then stands in for the domain."""
    positions: tuple[float, ...] | None = None
    """The nodes in ascending order, where `convention` does not give them."""
    labels: tuple[str, ...] | None = None
    """The name of each entry of a component axis, such as each sensor's."""
    links: tuple[tuple[int, int, float], ...] = ()
    """A given graph over the entries, as (row, column, weight) of its matrix, less the diagonal."""

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        listed = self.positions
        if listed and (len(listed) != self.size or any(a >= b for a, b in pairwise(listed))):
            raise ValueError(f"{self.size} ascending positions along {self.name}")
        if self.labels is not None and not len(self.labels) == len(set(self.labels)) == self.size:
            raise ValueError(f"{self.size} labels that differ along {self.name}")
        if any(not 0 <= end < self.size for link in self.links for end in link[:2]):
            raise ValueError(f"links between the {self.size} entries along {self.name}")
        return self

    def nodes(self, size: int | None = None) -> Array:
        """In float64. At another size, listed positions keep their stretching."""
        size = size or self.size
        if self.positions:
            return np.interp(np.linspace(0, self.size - 1, size), range(self.size), self.positions)
        return self.start + (self.stop - self.start) * unit_nodes(self.convention, size)

    def resized(self, size: int) -> "Axis":
        if size == self.size:
            return self
        return self.replace(size=size, positions=self.positions and tuple(self.nodes(size)))


def unit_nodes(convention: Convention, size: int) -> Array:
    """Where `size` nodes lie in [0, 1]."""
    if convention == "endpoints":
        return np.linspace(0.0, 1.0, size)
    return (np.arange(size) + (0.5 if convention == "centres" else 0.0)) / size


class Variable(Settings):
    """One named array. Its axes are ordered steps, components, space. No axes makes a scalar."""

    name: str
    axes: tuple[str, ...] = ()
    description: str = ""
    units: str = ""
    positive: bool = False
    minimum: float | None = None
    maximum: float | None = None
    """`positive`, `minimum` and `maximum` say what is admissible, not what a model has seen."""
    default: float | None = None
    """Makes an input optional. A field then has this value at every node."""
    domain: tuple[Axis, ...] = ()
    """Makes this a list of query points, [n, len(domain)], that defaults to these axes' grid."""
    dtype: Literal["float32", "float64", "int64", "bool"] = "float32"
    locates: str | None = None
    """The axis whose coordinates or times these are."""
    indexes: str | None = None
    """The axis into which these whole numbers point."""
    gaps: bool = False
    """NaN marks a value as absent: land, a hole, an inactive cell."""
    mask: str | None = None
    """Where the gaps are, if every sample and frame has the same ones; see `data_gen.masks`."""
    choices: tuple[str, ...] = ()
    """Makes this input one of these words, which it holds as a place among them."""

    @property
    def required(self) -> bool:
        return self.default is None and not self.domain

    @property
    def float_type(self) -> Literal["float32", "float64"]:
        """Of its predicted values, which are NaN where they are refused."""
        return "float64" if self.dtype == "float64" else "float32"

    def default_value(self) -> Array:
        if self.domain:
            mesh = np.meshgrid(*(axis.nodes() for axis in self.domain), indexing="ij")
            return np.stack(mesh, axis=-1).reshape(-1, len(self.domain)).astype(self.dtype)
        return np.asarray(self.default, self.dtype)


class Rollout(Settings):
    """Marks a map that goes forward in time, and says how its arrays lie in time.

    Its outputs lead with a `steps` axis of any length. They may lead with a component axis
    instead, and the map then gives that many frames at once.
    """

    state: tuple[tuple[str, str], ...]
    """(input, output) pairs: the output's frames continue the input."""
    history: PositiveInt = 1
    """The frames that a state input holds. Above 1, they lie along its first axis."""
    forcing: tuple[str, ...] = ()
    """Schedules: inputs that lead with the `steps` axis. Step k is given slice k alone."""
    interval: PositiveFloat = 1.0
    """Time between frames."""
    units: str = ""
    timed: bool = True
    """False where the data gave no times, so that `interval` only counts frames."""
    durations: str | None = None
    """The schedule that gives each step's length, for frames that are not evenly spaced."""
    times: str | None = None
    """The input that holds the past frames' times. It marks a series; see `data_gen.series`."""
    period: PositiveFloat | None = None
    """The length of a cycle that a series follows on its clock, such as a day."""


class Signature(Settings):
    """Drives request validation, the dataset layout, OpenAPI and the web form."""

    axes: tuple[Axis, ...]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    rollout: Rollout | None = None

    def axis(self, name: str) -> Axis:
        return next(axis for axis in self.axes if axis.name == name)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.inputs + self.outputs

    @property
    def space(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.kind == "space")

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.space)

    @property
    def geometry(self) -> Geometry:
        """What the values lie on. A table has only numbers and short vectors."""
        if self.is_series:
            return "log" if self.stepping else "sensors"
        kinds = {axis.kind for axis in self.axes}
        if "set" in kinds:
            return "set"
        return "points" if "points" in kinds else "grid" if "space" in kinds else "table"

    @property
    def is_series(self) -> bool:
        """Whether this is a log or a sensor network: readings in time, some of them missing."""
        return self.rollout is not None and self.rollout.times is not None

    @property
    def with_gaps(self) -> frozenset[str]:
        return frozenset(v.name for v in self.variables if v.gaps)

    @property
    def fixed_grid(self) -> bool:
        """Whether a grid's size alone cannot say where its nodes, or its gaps, are."""
        return bool(self.with_gaps) or any(axis.positions for axis in self.axes)

    @property
    def default_steps(self) -> int | None:
        return next((axis.size for axis in self.axes if axis.kind == "steps"), None)

    @property
    def stepping(self) -> bool:
        """Whether the map goes a frame at a time, for any number of steps."""
        return self.default_steps is not None

    @property
    def forcing(self) -> tuple[str, ...]:
        return self.rollout.forcing if self.rollout else ()

    @property
    def state(self) -> dict[str, str]:
        """For a map that steps, the output that each state input goes on from."""
        return dict(self.rollout.state) if self.rollout and self.stepping else {}

    def is_field(self, variable: Variable) -> bool:
        return any(self.axis(name).kind in ("space", "points", "set") for name in variable.axes)

    def components(self, variable: Variable) -> tuple[int, ...]:
        return tuple(a.size for a in map(self.axis, variable.axes) if a.kind == "component")

    def encoded(self, variable: Variable) -> tuple[int, ...]:
        """Its components as a model sees them, where each word of a choice has its own 0 or 1."""
        return (len(variable.choices),) if variable.choices else self.components(variable)

    def frame_shape(self, variable: Variable) -> tuple[int, ...]:
        """The usual shape of one sample, less any steps axis."""
        return tuple(a.size for a in map(self.axis, variable.axes) if a.kind != "steps")

    def absent(self, variable: Variable) -> Array | None:
        """True at a variable's gaps, over `frame_shape`, if they are always the same."""
        return decode_mask(variable.mask, self.frame_shape(variable)) if variable.mask else None

    def steps_of(self, arrays: Mapping[str, Any]) -> int | None:
        """The frames that these batched arrays hold; the usual number if none lies in time."""
        for variable in self.variables if self.stepping else ():
            in_time = variable.axes and self.axis(variable.axes[0]).kind == "steps"
            if in_time and variable.name in arrays:
                return arrays[variable.name].shape[1]
        return self.default_steps

    def sizes(self, inputs: Mapping[str, Any], steps: int | None = None) -> dict[str, int]:
        """Each axis's size for these batched inputs; the usual one where they do not set it."""
        sizes = {axis.name: axis.size for axis in self.axes}
        for variable in self.inputs:
            sizes.update(zip(variable.axes, inputs[variable.name].shape[1:], strict=True))
        if steps is not None:
            sizes |= {axis.name: steps for axis in self.axes if axis.kind == "steps"}
        return sizes

    def output_shapes(
        self, inputs: Mapping[str, Any], steps: int | None = None
    ) -> dict[str, tuple[int, ...]]:
        """The shape of one sample of each output."""
        sizes = self.sizes(inputs, steps)
        return {v.name: tuple(sizes[axis] for axis in v.axes) for v in self.outputs}

    def without(self, names: Collection[str]) -> "Signature":
        return self.replace(
            inputs=tuple(v for v in self.inputs if v.name not in names),
            outputs=tuple(v for v in self.outputs if v.name not in names),
        )

    def resized(self, sizes: Mapping[str, int]) -> "Signature":
        return self.on_axes(tuple(a.resized(sizes.get(a.name, a.size)) for a in self.axes))

    def on_axes(self, axes: Collection[Axis]) -> "Signature":
        """With these in place of its axes of the same names. Masks belong to the old nodes."""
        given = {axis.name: axis for axis in axes}
        moved = {a.name for a in self.axes if a.kind != "steps" and given.get(a.name, a) != a}
        inputs, outputs = (
            tuple(v.replace(mask=None) if v.mask and moved & set(v.axes) else v for v in group)
            for group in (self.inputs, self.outputs)
        )
        kept = tuple(given.get(axis.name, axis) for axis in self.axes)
        return self.replace(axes=kept, inputs=inputs, outputs=outputs)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for faults in (self._name_faults, self._value_faults, self._time_faults):
            for expected in faults():
                raise ValueError(expected)
        return self

    def _name_faults(self) -> Iterator[str]:
        for group in (self.axes, self.inputs, self.outputs):
            names = [each.name for each in group]
            if len(set(names)) < len(names):
                yield f"names that differ, not {', '.join(names)}"
        known = {axis.name for axis in self.axes}
        for variable in self.variables:
            for name in {*variable.axes, variable.locates, variable.indexes} - known - {None}:
                yield f"an axis named {name}, which {variable.name} uses"

    def _value_faults(self) -> Iterator[str]:
        for variable in self.variables:
            if variable.indexes and variable.dtype != "int64":
                yield f"int64 for {variable.name}, which holds indices"
            if variable.choices and (variable.axes or variable.dtype != "int64"):
                yield f"one int64 for {variable.name}, which is a choice"
            if variable.gaps and not variable.dtype.startswith("float"):
                yield f"floats for {variable.name}, as NaN marks its gaps"
            if self.absent(variable) is not None and not variable.gaps:
                yield f"gaps in {variable.name}, which has a mask"

    def _time_faults(self) -> Iterator[str]:
        inputs = {variable.name: variable for variable in self.inputs}
        steps = {axis.name for axis in self.axes if axis.kind == "steps"}
        if len(steps) > 1 or (steps and self.rollout is None):
            yield "at most one steps axis, and a rollout to go with it"
        if {v.name for v in self.inputs if steps & set(v.axes[:1])} != set(self.forcing):
            yield "the rollout's forcing to be the inputs that lead with the steps axis"
        if self.rollout is None:
            return
        if self.rollout.durations not in (None, *self.forcing):
            yield f"{self.rollout.durations} among the rollout's forcing"
        if self.rollout.times not in (None, *inputs):
            yield f"an input {self.rollout.times}, which holds the rollout's times"
        for start, end in self.rollout.state:
            # Data that is read for prediction has no outputs.
            if start not in inputs or (self.outputs and all(v.name != end for v in self.outputs)):
                yield f"an input {start} and an output {end}, which the rollout joins"
            history = self.rollout.history
            if history > 1 and self.components(inputs[start])[:1] != (history,):
                yield f"{start} to lead with its {history} past frames"
