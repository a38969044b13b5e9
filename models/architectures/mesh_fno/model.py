"""The settings of `mesh-fno`, and the data that it takes."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from data_gen.datasets.dataset import Dataset
from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.numerics.mesh_geometry.cells import check_corners
from data_gen.numerics.mesh_geometry.description import (
    CELL,
    COORDINATE,
    CORNER,
    DIRECTIONS,
    NODE,
    has_cells,
    has_mesh,
    is_geometry,
)
from data_gen.numerics.mesh_geometry.mesh import meshes
from data_gen.signature import Array, Axis, Signature, Variable
from models.architectures.fno import FNO
from models.architectures.mesh_fno.latent import LatentGrid
from models.architectures.mesh_fno.surrogate import MeshSurrogate
from models.architectures.supervised import Supervised
from models.surrogates.base import Surrogate
from models.training.stage import Stage, Task

MOST_FLAWED = 0.05
"""Solvers' own meshes have slivers, but more than this share means that the cells are misread."""


class MeshFNO(Supervised):
    name: ClassVar[str] = "mesh-fno"

    resolution: int | None = Field(None, ge=4)
    """The latent grid's nodes per axis."""
    width: PositiveInt | None = None
    modes: PositiveInt | None = None
    layers: PositiveInt = 4
    head: PositiveInt = 64
    """The width of the three hidden layers that read the answer at each node."""
    mirrors: Literal["", "x", "y", "z", "xy", "xz", "yz", "xyz"] = ""
    """Mirroring a run in these coordinates, about the middle of all the meshes, gives another."""
    learning_rate: PositiveFloat = 8e-3

    def check(self, signature: Signature, ragged: bool = False) -> None:
        if not has_mesh(signature):
            raise InputError("arch", "data with no mesh", f"a mesh, for {self.name}")
        dimensions = signature.axis(COORDINATE).size
        if dimensions > 3:
            got = f"points with {dimensions} coordinates"
            raise InputError("arch", got, f"1 to 3, for {self.name}")
        if has_cells(signature):
            check_corners(dimensions, signature.axis(CORNER).size)
        if not set(self.mirrors) <= set(DIRECTIONS[:dimensions]):
            raise InputError("mirrors", self.mirrors, "coordinates that the points have")
        for variable in (v for v in signature.variables if not is_geometry(v)):
            elsewhere = signature.is_field(variable) and variable.axes[-1] not in (NODE, CELL)
            if variable.gaps or elsewhere:
                got = f"{variable.name}, which " + (
                    "has gaps" if variable.gaps else "is off the mesh"
                )
                raise InputError("arch", got, f"a value at every node or cell, for {self.name}")
            if self.mirrors and signature.components(variable):
                got = f"{variable.name}, which has components that a mirror may change"
                raise InputError("mirrors", got, "scalar values alone")

    def sized(self, signature: Signature, samples: int) -> Self:
        self.check(signature)
        usual = {1: (128, 32, 16), 2: (32, 32, 5), 3: (16, 16, 3)}
        resolution, width, modes = usual[signature.axis(COORDINATE).size]
        return self.replace(
            resolution=self.resolution or resolution,
            width=self.width or width,
            modes=self.modes or modes,
        )

    def build(self, signature: Signature, equation: Equation | None) -> MeshSurrogate:
        sized = self.sized(signature, 0)
        assert sized.resolution and sized.width
        latent = LatentGrid(signature.axis(COORDINATE).size, sized.resolution)
        mirrors = [DIRECTIONS.index(direction) for direction in self.mirrors]
        surrogate = MeshSurrogate(signature, latent, sized.width, [self.head] * 3, mirrors)
        surrogate.network = sized._network(latent, surrogate.in_channels)
        return surrogate

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, MeshSurrogate) and task.training is not None
        surrogate.latent.cover(_box_of(task.training))
        stages = super().stages(surrogate, task)
        # Drawing a mirror copies its signs from the host.
        return [replace(stage, static=not self.mirrors) for stage in stages]

    def _network(self, latent: LatentGrid, channels: int) -> nn.Module:
        """An FNO's, for a map from these channels to `width` on the latent grid."""
        names = DIRECTIONS[: latent.dimensions]
        axes = [Axis(name=name, size=latent.resolution) for name in names]
        axes += [Axis(name="in", kind="component", size=channels)]
        axes += [Axis(name="out", kind="component", size=self.width)]
        given, read = (Variable(name=name, axes=(name, *names)) for name in ("in", "out"))
        fno = FNO(
            width=self.width,
            modes=self.modes,
            layers=self.layers,
            head=self.width,
            stencil=True,
            coordinates=False,
        )
        return fno.build(Signature(axes=axes, inputs=(given,), outputs=(read,)), None).network


def _box_of(data: Dataset) -> Array:
    """The box round all the meshes. One with many bad cells is an error."""
    boxes = []
    for index, mesh in enumerate(mesh for chunk in data.chunks() for mesh in meshes(chunk)):
        if mesh.cells is not None and len(mesh.flawed) > MOST_FLAWED * len(mesh.cells):
            fault, run = mesh.fault, data.name(index) or f"sample {data.group(index)}"
            assert fault is not None
            raise InputError(f"{fault.field} of {run}", fault.got, fault.expected, fault.remedy)
        boxes.append(mesh.box)
    return np.array([np.min(boxes, (0, 1)), np.max(boxes, (0, 1))])
