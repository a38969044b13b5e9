"""The bound for a model that takes a few parameters and answers at any query points.

Its error is the root mean square miss at the posted points, over that of the solution there.
The divisor is at least `FLOOR` of the solution's size over the whole domain, as a point where the
solution is zero would otherwise have no relative error.

The miss is modelled as a level, interpolated between calibrated parameters, times a map of where in
the domain the model is weak.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch

from data_gen.datasets.dataset import Dataset
from data_gen.signature import Array, Arrays, Axis
from data_gen.tensors import Tensors
from data_gen.validation import Batch
from models.engine import Engine
from models.engine.pieces import Function
from models.trust import conformal
from models.trust.guard import EVIDENCE, UNBOUNDED, Guard, Verdict, raised
from models.trust.ranges import Range, Ranges

FLOOR = 0.5
MAX_CELLS = 2**13
MAX_ANCHORS = 512
POINTS_PER_SAMPLE = 64
SINGLE_COVERAGE = 0.97


class PointGuard(Guard):
    """`state` holds the `map` [*cells, outputs], and the interpolant of the level and the size."""

    def __init__(self, engine: Engine, ranges: dict[str, Range], state: Arrays) -> None:
        super().__init__(engine.surrogate.signature)
        self.state = state
        self.points = next(variable for variable in self.signature.inputs if variable.domain)
        self.outputs = [variable.name for variable in self.signature.outputs]
        self.ranges = Ranges(self.signature, ranges)
        self.cells = Cells(self.points.domain, engine.device)
        self._map = torch.tensor(state["map"], device=engine.device).flatten(0, -2)
        self._observer = self._observe

    def observer(self, batch: Batch) -> Function:
        return self._observer

    def _observe(self, values: Tensors) -> Tensors:
        """Per output, the mean squares of the map and of the answer over the posted points."""
        weakness = self._map[self.cells.index(values[self.points.name])]
        squares = [values[name].square().unsqueeze(-1) for name in self.outputs]
        return {EVIDENCE: torch.cat([weakness, *squares], -1).mean(1)}

    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        positions = self.ranges.positions(batch.inputs)
        level, usual_size = _interpolated(self.state, positions)
        weakness, size = np.sqrt(results[EVIDENCE]).reshape(len(batch), 2, -1).swapaxes(0, 1)
        with np.errstate(all="ignore"):
            miss = level * weakness
            # The solution's size at the points may be under the answer's by as much as the miss.
            divisor = np.maximum(size - miss, FLOOR * usual_size)
            bounds = np.where(np.isfinite(size), miss / divisor, np.nan).max(1, keepdims=True)
        bounds, reasons = np.fmin(bounds, UNBOUNDED), [""] * len(batch)
        for index, (novelty, reasons[index]) in self.ranges.outside(
            batch.inputs, positions
        ).items():
            bounds[index] = raised(np.maximum(bounds[index], 1e-3), np.array(novelty))
        return Verdict(bounds, reasons)


def point_errors(predicted: Arrays, truth: Arrays, everywhere: Arrays) -> Array:
    """The error that is bounded, given the truth at the posted points and over the domain."""

    def size(values: Array) -> Array:
        return np.sqrt(np.square(values, dtype=np.float64).mean(1))

    errors = [
        size(value - truth[name]) / np.maximum(size(truth[name]), FLOOR * size(everywhere[name]))
        for name, value in predicted.items()
    ]
    return np.max(errors, axis=0)


class Cells:
    """An even partition of the domain, about as fine as its default grid."""

    def __init__(self, domain: Sequence[Axis], device: torch.device) -> None:
        share = min(1.0, MAX_CELLS / math.prod(axis.size for axis in domain)) ** (1 / len(domain))
        self.shape = tuple(max(1, int(axis.size * share)) for axis in domain)
        # Slightly under the cell count, so that the domain's far edge is in the last cell.
        scale = [(n - 0.01) / (a.stop - a.start) for a, n in zip(domain, self.shape, strict=True)]
        shift = [-axis.start * factor for axis, factor in zip(domain, scale, strict=True)]
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(domain))]
        self._scale, self._shift, self._strides = torch.tensor(
            [scale, shift, strides], device=device
        )

    def index(self, points: torch.Tensor) -> torch.Tensor:
        cells = torch.addcmul(self._shift, points, self._scale).trunc_()
        return (cells @ self._strides).long().clamp_(0, math.prod(self.shape) - 1)


class _Survey(NamedTuple):
    """Per sample, but for the map. Misses are root mean squares, with the outputs last."""

    positions: Array
    levels: Array
    sizes: Array
    cells: Array
    misses: Array
    """At a few single points, which lie in `cells`."""
    map: Array


def fit_point_guard(
    engine: Engine, data: Dataset, ranges: dict[str, Range], parts: conformal.Parts
) -> Arrays:
    """The state of a `PointGuard`. Its level covers whole sets of points, and single points."""
    judged = parts.conformal
    teachers = parts.fitting[:MAX_ANCHORS] if len(parts.fitting) else judged
    survey = _survey(engine, data, Ranges(engine.surrogate.signature, ranges), teachers)
    logs = np.log(np.stack([survey.levels, survey.sizes], 1)[teachers])
    if teachers is judged:
        # Interpolating their own errors would flatter them, so one level serves all parameters.
        logs[:, 0] = logs[:, 0].mean(0)
    anchors, centre = survey.positions[teachers], logs.mean(0)
    kernel = _kernel(anchors, anchors) + 1e-3 * np.eye(len(anchors))
    weights = np.linalg.solve(kernel, (logs - centre).reshape(len(logs), -1))
    state = {"anchors": anchors, "weights": weights, "centre": centre, "map": survey.map}
    expected = _interpolated(state, survey.positions[judged])[0]
    whole = conformal.upper_level(conformal.logarithm((survey.levels[judged] / expected).max(1)))
    weakness = np.sqrt(survey.map.reshape(-1, expected.shape[1]))[survey.cells[judged]]
    single = (survey.misses[judged] / (expected[:, None] * weakness)).max(2)
    centre[0] += math.log(max(math.exp(whole), np.quantile(single, SINGLE_COVERAGE)))
    return state


def _survey(engine: Engine, data: Dataset, ranges: Ranges, teachers: Array) -> _Survey:
    """Only the `teachers` shape the map."""
    signature = engine.surrogate.signature
    points = next(variable for variable in signature.inputs if variable.domain)
    cells = Cells(points.domain, torch.device("cpu"))
    visits = np.zeros(math.prod(cells.shape))
    total = np.zeros((len(visits), len(signature.outputs)))
    rng, records = np.random.default_rng(0), []
    for number, (inputs, squares, truth) in enumerate(_misses(engine, data)):
        index = cells.index(torch.tensor(inputs[points.name][0])).numpy()
        level, size = squares.mean(0) + 1e-30, np.square(truth).mean(0) + 1e-30
        if number in teachers:
            total += np.stack([np.bincount(index, x, len(total)) for x in (squares / level).T], 1)
            visits += np.bincount(index, minlength=len(total))
        picks = rng.integers(len(index), size=POINTS_PER_SAMPLE)
        position = ranges.positions(inputs)[0]
        records.append((position, level**0.5, size**0.5, index[picks], squares[picks] ** 0.5))
    positions, levels, sizes, picked, misses = map(np.array, zip(*records, strict=True))
    return _Survey(positions, levels, sizes, picked, misses, _smoothed(total, visits, cells.shape))


def _misses(engine: Engine, data: Dataset) -> Iterator[tuple[Arrays, Array, Array]]:
    """Each sample's inputs, and its squared misses and truth as [points, outputs]."""
    signature = engine.surrogate.signature
    for chunk in data.chunks():
        batch = Batch({variable.name: chunk[variable.name] for variable in signature.inputs})
        outputs = engine.predict(batch.inputs)
        truth = np.stack([chunk[v.name] for v in signature.outputs], -1).astype(np.float64)
        misses = np.square(np.stack([outputs[v.name] for v in signature.outputs], -1) - truth)
        for index in range(len(batch)):
            yield batch[index : index + 1].inputs, np.fmin(misses[index], 1e30), truth[index]


def _smoothed(total: Array, visits: Array, shape: tuple[int, ...]) -> Array:
    """Mean squares over each cell and its neighbours, which also hold what lies between nodes."""
    window = [3] * len(shape) + [1]
    total, visits = (
        scipy.ndimage.uniform_filter(x.reshape(*shape, -1), window) for x in (total, visits)
    )
    means = np.where(visits > 1e-6, total / np.maximum(visits, 1e-6), 1.0)
    # Nowhere is trusted much more than the average place.
    return np.maximum(means, 0.05).astype(np.float32)


def _interpolated(state: Arrays, positions: Array) -> Array:
    """The level and the solution's size at these parameters, as [2, samples, outputs]."""
    logs = np.einsum("sa,av->sv", _kernel(positions, state["anchors"]), state["weights"])
    return np.exp(logs.reshape(len(logs), 2, -1) + state["centre"]).swapaxes(0, 1)


def _kernel(positions: Array, anchors: Array) -> Array:
    return np.exp(-np.linalg.norm(positions[:, None] - anchors, axis=2))
