"""Holds a mesh against those of the training runs.

Each of a few measures, such as the sharpest curve or the cells' width, must be near its trained
range. The shape as a whole must be as near to some training shape as those are to each other.
"""

import json
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from data_gen.numerics.mesh_geometry.boundary import Boundary
from data_gen.numerics.mesh_geometry.description import COORDINATE, DIRECTIONS
from data_gen.numerics.mesh_geometry.mesh import Mesh, meshes
from data_gen.signature import Array, Arrays, Signature
from models.trust.alarms import OUTSIDE, Alarm, Rank, Reason, edge
from models.trust.trials import Trials, folds

OUTLINE = {1: 64, 2: 16, 3: 7}
"""A shape is compared by its boundary's distance at this many places per coordinate."""
OUTLINE_DEPTH = 0.05
"""Distances beyond this share of the shapes' size count little."""
LEAST_CHANGE = 0.002
"""Shapes that differ by less than this share of their size are the same."""
OTHER_UNITS = 2.0
"""A mesh that is this many times too large or too small is probably in other units."""
WALL_PROBES = 1024


class Measure(NamedTuple):
    label: str
    slack: float
    """The least margin of its range: in logarithms, or as a share of the size for a coordinate."""
    offset: float | None = 0.0
    """Added before the logarithm is taken. None for a coordinate."""


def _measures(dimensions: int) -> list[Measure]:
    """In the order of `_measured`, and with the plainest causes first."""
    ends = [f"{end} {name}" for end in ("lowest", "highest") for name in DIRECTIONS[:dimensions]]
    return [
        *(Measure(end, LEAST_CHANGE, None) for end in ends),
        Measure("typical distance between nodes", 0.1),
        Measure("measure (length, area or volume)", 2 * LEAST_CHANGE),
        Measure("share of the boundary at sharp inward corners", 0.1, 1e-3),
        Measure("highest curvature round a hole, times its size,", 0.05, 1.0),
        Measure("highest curvature round its outside, times its size,", 0.05, 1.0),
        Measure("thinnest wall", 0.05),
        Measure("boundary's length or area", 0.01),
        Measure("typical distance between boundary nodes", 0.1),
    ]


def _measured(mesh: Mesh) -> Array:
    size, boundary = _size(mesh.box), mesh.boundary
    if mesh.rank:
        sizes = abs(mesh.signed_sizes)
        whole = sizes.sum()
        spacing = (math.factorial(mesh.rank) * whole / len(sizes)) ** (1 / mesh.rank)
    else:
        whole, spacing = 1.0, size / len(mesh.points) ** (1 / mesh.dimensions)
    bends, extent = boundary.bends, boundary.sizes.sum()
    notches = bends.sharp & (bends.curvature > 0)
    return np.array(
        [
            *mesh.box.ravel(),
            spacing,
            whole,
            notches.sum() / len(boundary.facets),
            size * boundary.curvature.max(initial=0),
            -size * boundary.curvature.min(initial=0),
            _thinnest_wall(boundary, size) if extent else size,
            extent,
            np.sqrt(np.mean(boundary.widths**2)) if extent else 0.0,
        ]
    )


def _thinnest_wall(boundary: Boundary, size: float) -> float:
    """The least distance through the shape between facets that face each other."""
    chosen = slice(None, None, -(-len(boundary.centres) // WALL_PROBES))
    others = slice(None, None, -(-len(boundary.centres) // (16 * WALL_PROBES)))
    centres, facing = boundary.centres, 0.3 * size * boundary.inward
    tree = KDTree(np.hstack([centres[others], facing[others]]))
    distances, nearest = tree.query(np.hstack([centres[chosen], -facing[chosen]]))
    through = ((centres[others][nearest] - centres[chosen]) * facing[chosen]).sum(1) > 0
    return float(distances.min(where=through, initial=size))


def _outline(mesh: Mesh, box: Array) -> Array:
    count = OUTLINE[mesh.dimensions]
    lines = box[0] + np.outer((np.arange(count) + 0.5) / count, box[1] - box[0])
    places = np.stack(np.meshgrid(*lines.T), -1).reshape(-1, mesh.dimensions)
    depths = np.tanh(mesh.boundary.nearest(places).distance / (OUTLINE_DEPTH * _size(box)))
    return (depths / math.sqrt(len(depths))).astype(np.float32)


def _size(box: Array) -> float:
    return float((box[1] - box[0]).max()) or 1.0


def _flawed_share(mesh: Mesh) -> float:
    return 0.0 if mesh.cells is None else len(mesh.flawed) / len(mesh.cells)


def binned(places: Array, box: Array, count: int) -> Array:
    """Each place's part of the box, which has `count` along each coordinate."""
    # The shift keeps the rows of a regular mesh off the lines between parts.
    along = (places - box[0]) / (box[1] - box[0] + 1e-300) * count + 1e-3 / math.pi
    return along.clip(0, count - 1).astype(int) @ count ** np.arange(places.shape[1])


class _Judged(NamedTuple):
    mesh: Mesh
    values: Array
    excess: Array
    """How far each measure is past its range, in margins."""
    distance: float
    """From the nearest training shape, where 1 is the edge of the familiar."""
    nearest: int


class Shapes:
    def __init__(self, signature: Signature, state: Arrays) -> None:
        self.measures = _measures(signature.axis(COORDINATE).size)
        self.box, self.seen, self.margins = state["box"], state["seen"], state["margins"]
        self.reach, self.flawed, self.least_size, self.most_size = state["limits"].tolist()
        self.outlines = torch.from_numpy(state["outlines"].astype(np.float32))
        self.names: list[str] = json.loads(state["names"].tobytes())
        self._low, self._high = _stretched(self.measures, self.seen)

    def alarms(self, inputs: Arrays) -> Iterator[Alarm]:
        judged = list(map(cache(self._judged), meshes(inputs)))  # Samples often share one mesh.
        excess = np.array([[each.excess.max()] for each in judged])
        novelty = np.where(excess > 1, OUTSIDE + np.log(excess.clip(1)), 0.0)
        novelty = np.maximum(novelty, [[each.distance] for each in judged])
        novelty[[self._is_broken(each.mesh) for each in judged]] = np.inf
        # Inside a margin the bound has not been tested, so it is raised up to threefold.
        yield Alarm(novelty, partial(self._reason, judged), 1 + 2 * excess.clip(0, 1))

    def _judged(self, mesh: Mesh) -> _Judged:
        values = _measured(mesh)
        own = _stretched(self.measures, values)
        excess = np.maximum(self._low - own, own - self._high) / self.margins
        outline = torch.from_numpy(_outline(mesh, self.box))
        distance, nearest = torch.linalg.vector_norm(self.outlines - outline, dim=1).min(0)
        excess = np.nan_to_num(excess, nan=1e6)
        return _Judged(mesh, values, excess, float(distance) / self.reach, int(nearest))

    def _is_broken(self, mesh: Mesh) -> bool:
        return _flawed_share(mesh) > 2 * self.flawed

    def _reason(self, judged: list[_Judged], sample: int, step: int) -> Reason:
        mesh, values, excess, _, nearest = judged[sample]
        if self._is_broken(mesh):
            return Reason(Rank.NUMBER, str(mesh.fault))
        size = _size(mesh.box)
        if not self.least_size / OTHER_UNITS <= size <= self.most_size * OTHER_UNITS:
            seen = _span(self.least_size, self.most_size)
            text = f"points span {size:.4g}, and those of the training runs spanned {seen}."
            return Reason(Rank.NUMBER, f"{text} Are they in other units?")
        case = f"The nearest training case is {self.names[nearest]}."
        if excess.max() <= 1:
            return Reason(Rank.NEIGHBOUR, f"The shape is unlike any that was trained on. {case}")
        column = int((excess > 1).argmax())
        text = f"The mesh's {self.measures[column].label} is {values[column]:.4g}"
        seen = _span(*self.seen[:, column])
        return Reason(Rank.FIELD_RANGE, f"{text}; the model was trained on {seen}. {case}")


def _span(low: float, high: float) -> str:
    return f"{low:.4g}" if f"{low:.4g}" == f"{high:.4g}" else f"{low:.4g} to {high:.4g}"


def _stretched(measures: list[Measure], values: Array) -> Array:
    offsets = np.array([math.nan if each.offset is None else each.offset for each in measures])
    return np.where(np.isnan(offsets), values, np.log(abs(values + offsets) + 1e-300))


def fit_shapes(known: Trials) -> Arrays:
    """The state of `Shapes`."""

    def every() -> Iterator[Mesh]:
        return (mesh for chunk in known.chunks() for mesh in meshes(chunk))

    boxes = np.array([mesh.box for mesh in every()])
    box, sizes = np.array([boxes.min((0, 1)), boxes.max((0, 1))]), list(map(_size, boxes))
    found = ((_measured(mesh), _outline(mesh, box), _flawed_share(mesh)) for mesh in every())
    values, outlines, flawed = map(np.array, zip(*found, strict=True))
    distances = np.zeros(len(outlines))
    for fold in folds(known.runs):
        held, others = (torch.from_numpy(outlines[x]).double() for x in (fold, ~fold))
        distances[fold] = torch.cdist(held, others).amin(1).numpy()
    reach = max(float(edge(distances)), LEAST_CHANGE / OUTLINE_DEPTH / 2)
    measures, seen = _measures(box.shape[1]), np.array([values.min(0), values.max(0)])
    low, high = _stretched(measures, seen)
    slack = [each.slack * (_size(box) if each.offset is None else 1) for each in measures]
    names = [
        data.name(index) or f"sample {data.group(index)}"
        for _, data in known.parts
        for index in range(len(data))
    ]
    # A fixed mesh is kept once.
    outlines, first = np.unique(outlines.astype(np.float16), axis=0, return_index=True)
    return {
        "box": box,
        "seen": seen,
        "margins": np.clip(8 / len(values), 0.03, 0.3) * (high - low) + slack,
        "limits": np.array([reach, flawed.max(), min(sizes), max(sizes)]),
        "outlines": outlines,
        "names": np.frombuffer(json.dumps([names[i] for i in first]).encode(), np.uint8).copy(),
    }
