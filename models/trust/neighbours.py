"""Holds the inputs that are not fields against the nearest values that training saw.

Each may be within its range while together they are new: a corner that no run came near, or a
schedule that swings where all the trained ones held steady.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from data_gen.signature import Array, Arrays
from models.trust.alarms import Alarm, Rank, Reason, edge
from models.trust.ranges import Ranges
from models.trust.trials import Trials, folds

WINDOW = 4
"""A schedule is compared this many steps at a time, so that it may have any length."""
MAX_WINDOWS = 4000
LEAST_EDGES = {False: 0.1, True: 0.35}
"""Nearer than this share of a range is familiar, for constants and for schedules."""


class Neighbours:
    def __init__(self, ranges: Ranges, state: Arrays) -> None:
        """`state` holds the trained `points.N` and the `limits.N` of each of `_groups`."""
        self.ranges = ranges
        self.groups = [
            (columns, scipy.spatial.KDTree(state[f"points.{index}"]), state[f"limits.{index}"])
            for index, columns in enumerate(_groups(ranges))
            if f"points.{index}" in state
        ]

    @property
    def constants(self) -> Array | None:
        """The trained positions, if every input is a constant."""
        return self.groups[0][1].data if self.groups and not any(self.ranges.scheduled) else None

    def alarms(self, positions: Array) -> Iterator[Alarm]:
        for columns, tree, (usual, reach) in self.groups:
            points = _points(self.ranges, columns, positions.clip(-1e6, 1e6))
            distances, nearest = tree.query(points)
            reason = partial(self._reason, columns, points, tree.data, nearest)
            # The estimate itself follows the distance of the constants.
            strain = distances / usual if self.ranges.scheduled[columns[0]] else None
            yield Alarm(distances / reach, reason, strain)

    def _reason(
        self,
        columns: list[int],
        points: Array,
        known: Array,
        nearest: Array,
        sample: int,
        step: int,
    ) -> Reason:
        ranges = self.ranges
        if ranges.scheduled[columns[0]]:
            name, first = ranges.owners[columns[0]][0].name, max(1, step + 2 - WINDOW)
            steps = f"steps {first} to {step + 1}"
            text = f"{name} takes a course over {steps} that it took in no training run."
            return Reason(Rank.NEIGHBOUR, text)
        own, other = points[sample, 0], known[nearest[sample, 0]]
        worst = (np.abs(own - other) * ~ranges.worded[columns]).argmax()
        column = columns[worst]
        value, there = (ranges.value_at(column, point[worst]) for point in (own, other))
        others = ", ".join(dict.fromkeys(ranges.label(each) for each in columns if each != column))
        given = f"with these values of {others}, " if others else ""
        text = f"is {value:.4g}; {given}the nearest training run had {there:.4g}."
        return Reason(Rank.NEIGHBOUR, f"{ranges.label(column)} {text}")


def fit_neighbours(ranges: Ranges, known: Trials) -> Arrays:
    groups, state = _groups(ranges), {}
    signature = ranges.signature
    chunks = [ranges.positions(x, signature.steps_of(x)) for x in known.chunks()] if groups else []
    for index, columns in enumerate(groups):
        each = [sample for chunk in chunks for sample in _points(ranges, columns, chunk)]
        points, owner = np.concatenate(each), np.repeat(range(len(each)), list(map(len, each)))
        kept = np.random.default_rng(0).permutation(len(points)) < MAX_WINDOWS
        distances = np.zeros(len(each))
        for fold in folds(known.runs):
            held = fold[owner]
            found, _ = scipy.spatial.KDTree(points[kept & ~held]).query(points[held])
            np.maximum.at(distances, owner[held], found)
        least = LEAST_EDGES[ranges.scheduled[columns[0]]]
        state[f"points.{index}"] = np.unique(points[kept], axis=0).astype(np.float32)
        usual = max(np.quantile(distances, 0.95), least / 5)
        state[f"limits.{index}"] = np.array([usual, max(edge(distances), least)])
    return state


def _groups(ranges: Ranges) -> list[list[int]]:
    """The columns of all the constants together, and of each schedule."""
    groups: dict[str | None, list[int]] = {}
    for column, (variable, _) in enumerate(ranges.owners):
        groups.setdefault(variable.name if ranges.scheduled[column] else None, []).append(column)
    return list(groups.values())


def _points(ranges: Ranges, columns: list[int], positions: Array) -> Array:
    """[samples, steps or 1, values]. Before its first step, a schedule holds its first value."""
    if not ranges.scheduled[columns[0]]:
        return positions[:, :1, columns]
    count, steps, _ = positions.shape
    windows = np.maximum(np.arange(steps)[:, None] - np.arange(WINDOW), 0)
    return positions[..., columns][:, windows].reshape(count, steps, -1)
