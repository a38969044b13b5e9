"""What a model or an equation takes and gives: named arrays over described axes."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from data_gen.settings import Settings

Array = NDArray[Any]
Arrays = dict[str, Array]
"""Named arrays. Unless stated otherwise each has the sample axis first."""

Convention = Literal["periodic", "endpoints", "centres"]


class Axis(Settings):
    """One named axis.

    A `space` axis samples [start, stop] evenly and may come at any size. A `component` axis
    (channels, past frames, a point's coordinates) has a fixed size. A `points` axis lists any
    number of query points. A `steps` axis holds the frames of a rollout.
    """

    name: str
    kind: Literal["space", "component", "points", "steps"] = "space"
    size: int
    """The usual size: the trained grid, the default number of points or of steps."""
    start: float = 0.0
    stop: float = 1.0
    convention: Convention = "endpoints"

    def nodes(self, size: int | None = None) -> Array:
        return self.start + (self.stop - self.start) * unit_nodes(
            self.convention, size or self.size
        )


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
    """Makes a scalar optional."""
    domain: tuple[Axis, ...] = ()
    """Makes this a list of query points, [n, len(domain)], that defaults to these axes' grid."""

    @property
    def required(self) -> bool:
        return self.default is None and not self.domain

    def default_value(self) -> Array:
        if self.domain:
            mesh = np.meshgrid(*(axis.nodes() for axis in self.domain), indexing="ij")
            return np.stack(mesh, axis=-1).reshape(-1, len(self.domain)).astype(np.float32)
        return np.asarray(self.default, np.float32)


class Rollout(Settings):
    """Marks a map that steps in time. Its outputs lead with the `steps` axis."""

    state: tuple[tuple[str, str], ...]
    """(input, output) pairs: the output's last frame is the input of the next step."""
    interval: float = 1.0
    """Time between frames."""


class Signature(Settings):
    """Drives request validation, the dataset layout, OpenAPI and the web form."""

    axes: tuple[Axis, ...]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    rollout: Rollout | None = None

    def axis(self, name: str) -> Axis:
        return next(axis for axis in self.axes if axis.name == name)

    @property
    def space(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.kind == "space")

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.space)

    @property
    def default_steps(self) -> int | None:
        return next((axis.size for axis in self.axes if axis.kind == "steps"), None)

    def sizes(self, inputs: Mapping[str, Any], steps: int | None = None) -> dict[str, int]:
        """Each axis's size for these batched inputs; the usual one where they do not set it."""
        sizes = {axis.name: axis.size for axis in self.axes}
        if steps is not None:
            sizes |= {axis.name: steps for axis in self.axes if axis.kind == "steps"}
        for variable in self.inputs:
            sizes.update(zip(variable.axes, inputs[variable.name].shape[1:], strict=True))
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
        return self.replace(
            axes=tuple(axis.replace(size=sizes.get(axis.name, axis.size)) for axis in self.axes)
        )
