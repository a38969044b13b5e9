"""Observes a model that takes a few parameters and answers at any query points.

Its error is the root mean square miss at the posted points, over that of the solution there.
The divisor is at least `FLOOR` of the solution's size over the whole domain, as a point where the
solution is zero would otherwise have no relative error.

The miss is modelled as a level, interpolated between calibrated parameters, times a map of where in
the domain the model is weak.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch

from data_gen.datasets.dataset import Dataset, MemoryDataset
from data_gen.errors import SolverError
from data_gen.signature import Array, Arrays, Axis, Signature, Variable
from data_gen.tensors import Tensors, to_arrays, to_tensors
from models.trust.alarms import UNBOUNDED
from models.trust.observers.base import EVIDENCE, Observer, Subject
from models.trust.trials import Samples, Trials

FLOOR = 0.5
MAX_CELLS = 2**13
MAX_ANCHORS = 512
POINTS_PER_SAMPLE = 512
MAX_ENDS = 81
SINGLE_COVERAGE = 0.97


class PointObserver(Observer):
    """`state` holds the `map` [*cells, outputs], and the interpolant of the level and the size."""

    knows_error = True
    detects = False

    def __init__(self, subject: Subject, state: Arrays) -> None:
        super().__init__(subject, state)
        self.state = state
        self.points = _points(self.signature)
        self.cells = Cells(self.points.domain, subject.device)
        self._map = torch.tensor(state["map"], device=subject.device).flatten(0, -2)
        self._offsets = _offsets(subject)

    @classmethod
    def summarised(cls, signature: Signature) -> list[Variable]:
        return []

    @classmethod
    def fit(cls, subject: Subject, samples: Samples) -> Arrays:
        """Its level covers single points. The guard's own level then covers whole sets of them."""
        trials, judged = samples.unseen, samples.parts.conformal
        teachers = np.setdiff1d(samples.parts.fitting, judged)[:MAX_ANCHORS]
        taught = len(teachers) > 0
        if taught and (ends := _ends(subject, trials)):
            teachers = np.append(teachers, len(trials) + np.arange(len(ends)))
            trials = Trials([*trials.parts, (trials.parts[0][0], ends)])
        teachers = teachers if taught else judged[:MAX_ANCHORS]
        survey = _survey(subject, trials, teachers)
        weakness = np.sqrt(survey.map.reshape(-1, survey.sizes.shape[1]))[survey.cells]
        ratios = survey.misses / weakness
        # Where a sample's misses lie unlike the map, its level rises to cover them.
        levels = np.quantile(ratios, SINGLE_COVERAGE, axis=1) + 1e-30
        logs = np.log(np.stack([levels, survey.sizes], 1)[teachers])
        if not taught:
            # Interpolating their own errors would flatter them, so one level serves all parameters.
            logs[:, 0] = logs[:, 0].mean(0)
        anchors, centre = survey.positions[teachers], logs.mean(0)
        kernel = _kernel(anchors, anchors) + 1e-3 * np.eye(len(anchors))
        weights = np.linalg.solve(kernel, (logs - centre).reshape(len(logs), -1))
        state = {"anchors": anchors, "weights": weights, "centre": centre, "map": survey.map}
        expected = _interpolated(state, survey.positions[judged])[0]
        single = (ratios[judged] / expected[:, None]).max(2)
        centre[0] += math.log(np.quantile(single, SINGLE_COVERAGE) + 1e-30)
        return state

    def __call__(self, values: Tensors) -> Tensors:
        """Per output, the mean squares of the map and of the answer over the posted points."""
        weakness = self._map[self.cells.index(values[self.points.name])]
        answers = [values[name] - x if x else values[name] for name, x in self._offsets.items()]
        squares = [answer.square().unsqueeze(-1) for answer in answers]
        return {EVIDENCE: torch.cat([weakness, *squares], -1).mean(1)}

    def misfit_alone(self, values: Tensors) -> Tensors:
        return self(values)

    @np.errstate(all="ignore")
    def misfits(self, results: Arrays, positions: Array) -> Array:
        level, usual_size = _interpolated(self.state, positions[:, 0])
        weakness, size = np.sqrt(results[EVIDENCE]).reshape(len(level), 2, -1).swapaxes(0, 1)
        miss = level * weakness
        # The solution's size at the points may be under the answer's by as much as the miss.
        divisor = np.maximum(size - miss, FLOOR * usual_size)
        return np.fmin(np.where(np.isfinite(size), miss / divisor, np.nan).max(1), UNBOUNDED)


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
    sizes: Array
    cells: Array
    misses: Array
    """At a few single points, which lie in `cells`."""
    map: Array


def _points(signature: Signature) -> Variable:
    return next(variable for variable in signature.inputs if variable.domain)


def _offsets(subject: Subject) -> dict[str, float]:
    return {v.name: sum(subject.measure.scale(v.name).offset) for v in subject.signature.outputs}


def _ends(subject: Subject, trials: Trials) -> Dataset | None:
    """Solutions at the ranges' corners and edges, where a model is worst and no draw falls."""
    ranges, equation, signature = subject.ranges, subject.equation, subject.signature
    marks = (0.0, 0.5, 1.0) if 3**ranges.count <= MAX_ENDS else (0.0, 1.0)
    varied = [marks if high > low else (0.0,) for low, high in ranges.table[:2].T]
    if equation is None or not 1 < math.prod(map(len, varied)) <= MAX_ENDS:
        return None
    positions = np.array(list(itertools.product(*varied)))
    run = trials.sample(0)
    inputs = {v.name: run[v.name].repeat(len(positions), 0) for v in signature.inputs}
    for column, own in enumerate(positions.T):
        ranges.assign(inputs, column, own)
    try:
        truth = to_arrays(equation.solve(equation.with_defaults(to_tensors(inputs))))
    except SolverError:
        return None
    return MemoryDataset(signature, inputs | truth)


def _survey(subject: Subject, trials: Trials, teachers: Array) -> _Survey:
    """Only the `teachers` shape the map."""
    points, offsets = _points(subject.signature), _offsets(subject)
    cells = Cells(points.domain, torch.device("cpu"))
    visits = np.zeros(math.prod(cells.shape))
    total = np.zeros((len(visits), len(offsets)))
    rng, records = np.random.default_rng(0), list[tuple[Array, ...]]()
    for batch, truth, results in trials.predictions():
        for sample, position in enumerate(subject.ranges.positions(batch.inputs)[:, 0]):
            exact, answer = (
                np.stack([x[name][sample] for name in offsets], -1, dtype=np.float64)
                for x in (truth, results)
            )
            squares = np.fmin(np.square(answer - exact), 1e30)
            index = cells.index(torch.tensor(batch.inputs[points.name][sample])).numpy()
            level = squares.mean(0) + 1e-30
            size = np.square(exact - list(offsets.values())).mean(0) + 1e-30
            if len(records) in teachers:
                shares = [np.bincount(index, x, len(total)) for x in (squares / level).T]
                total += np.stack(shares, 1)
                visits += np.bincount(index, minlength=len(total))
            picks = rng.integers(len(index), size=POINTS_PER_SAMPLE)
            records.append((position, size**0.5, index[picks], squares[picks] ** 0.5))
    positions, sizes, picked, misses = map(np.array, zip(*records, strict=True))
    return _Survey(positions, sizes, picked, misses, _smoothed(total, visits, cells.shape))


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
