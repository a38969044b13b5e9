"""Allows for a jump in the answer, such as a snap or an ignition, that the runs place only roughly.

A model puts the jump somewhere between the runs on either side. Between there and the true place
it gives the other branch, which looks like any ordinary answer. So calibration finds where the
model's own answer jumps, and an input near there has the size of the jump added to its bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from data_gen.signature import Array, Arrays
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.engine import Engine
from models.training.metrics import ErrorMeasure
from models.trust.alarms import Alarm, Rank, Reason
from models.trust.observers.base import Subject
from models.trust.ranges import Ranges
from models.trust.trials import Trials

STEPS = 16
"""A path between two runs is tried at this many intervals."""
ABRUPT = 5.0
"""A jump changes the answer this many times more than the stretches on one side of it do."""
HALVINGS = 4
PATHS = (96, 2**25), (1024, 2**27)
"""The paths that look for a jump, and those that map one, with the values that each may hold."""
LEAST_PATHS = 16
PIECE_VALUES = 2**22
WIDTHS = 0.01, 0.15
"""The least and the most that is doubted on each side of a jump, as a share of the ranges."""


class Jumps:
    def __init__(self, ranges: Ranges, state: Arrays) -> None:
        """`state` holds `places` on the jumps, with their `normals` and `sizes`, and `limits`."""
        self.ranges, self.tree = ranges, scipy.spatial.KDTree(state["places"])
        self.normals, self.sizes = state["normals"], state["sizes"]
        self.width, self.reach = state["limits"].tolist()
        """How far a place counts, across its jump and in any direction."""

    def allowances(self, positions: Array) -> Array:
        """[samples, 1]"""
        points = positions[:, 0].clip(-1e6, 1e6)
        apart, nearest = self.tree.query(points)
        across = np.abs(np.vecdot(points - self.tree.data[nearest], self.normals[nearest]))
        return (self.sizes[nearest] * (across <= self.width) * (apart <= self.reach))[:, None]

    def alarms(self, positions: Array, added: Array) -> Iterator[Alarm]:
        """The reason for each allowance. Raises no bound."""
        yield Alarm((added > 0) * (1 + 1e-9), partial(self._reason, positions))

    def _reason(self, positions: Array, sample: int, step: int) -> Reason:
        own = positions[sample, 0]
        column = int(np.abs(self.normals[self.tree.query(own)[1]]).argmax())
        name, value = self.ranges.label(column), self.ranges.value_at(column, own[column])
        return Reason(
            Rank.NEIGHBOUR,
            f"The answer changes abruptly near {name} = {value:.4g},"
            " and the training runs do not show on which side this input lies.",
        )


def fit_jumps(
    engine: Engine, subject: Subject, known: Trials, swept: list[int], trained: int
) -> Arrays:
    """The state of `Jumps`, or nothing, for a model of `trained` runs.

    Its runs may differ only in numbers, as a field or a schedule would move a jump unseen.
    """
    ranges, run = subject.ranges, known.sample(0)
    free = ~np.isin(range(ranges.count), swept) & (ranges.table[1] > ranges.table[0])
    free &= ~(ranges.worded | np.array(ranges.scheduled, bool))
    if not free.any() or not _differ_only_in_numbers(ranges, known, run):
        return {}
    runs = ranges.of_all(known)[:, 0]
    search, rng = _Search(engine, subject.measure, ranges, run), np.random.default_rng(0)
    for most, values in PATHS:
        count = min(most, max(LEAST_PATHS, values // search.path_values))
        first, second = runs[np.resize(rng.permutation(len(runs)), count)], rng.choice(runs, count)
        # Their ends are pushed outwards, or few paths would come near a corner of the ranges.
        pushed = 0.5 + (np.array([first, second]) - 0.5) * 4 ** rng.uniform(size=(count, 1))
        places, sizes = search.jumps(*np.where(free, pushed.clip(0, 1), first))
        if not len(places):
            return {}
    # The runs that pin a surface are about one more than its dimensions, on each side.
    pinning = int(free.sum()) + 1
    count = min(2 * pinning, len(places))
    apart, near = scipy.spatial.KDTree(places).query(places, range(1, count + 1))
    around, normals = places[near][..., free], np.zeros_like(places)
    normals[:, free] = np.linalg.svd(around - around.mean(1, keepdims=True))[2][:, -1]
    limits = np.clip(1.5 * pinning / trained, *WIDTHS), WIDTHS[1] + np.median(apart[:, -1])
    return {"places": places, "normals": normals, "sizes": sizes, "limits": np.array(limits)}


def _differ_only_in_numbers(ranges: Ranges, known: Trials, run: Arrays) -> bool:
    """As runs on one mesh do, or runs from one initial state."""
    signature = ranges.signature
    others = [v.name for v in signature.inputs if signature.is_field(v)] + [*signature.forcing]
    return all(
        np.array_equal(value, run[name][0], equal_nan=True)
        for chunk in known.chunks()
        for name in others
        for value in chunk[name]
    )


def _excess(changes: Array) -> Array:
    """Positive for each two of the intervals [steps, paths] that end a quiet stretch with a jump.

    What follows need not be quiet, as a front may move on from where it appears. But it may not be
    much steeper still, as a smooth power is; past the end of a path, it is taken to be.
    """
    pairs = changes[:-1] + changes[1:]
    padded = np.pad(pairs, [(4, 2), (0, 0)], constant_values=np.nan)
    quiet, following = np.maximum(padded[:-6], padded[2:-4]), padded[6:]
    following = np.where(np.isnan(following), 2 * ABRUPT**2 * quiet, following)
    excess = pairs - np.maximum(ABRUPT * quiet, following / 2)
    return np.nan_to_num(excess) * (pairs > MAX_DEFAULT_TOLERANCE)


@dataclass(frozen=True)
class _Search:
    engine: Engine
    measure: ErrorMeasure
    ranges: Ranges
    run: Arrays

    @property
    def path_values(self) -> int:
        return STEPS * sum(self.run[v.name].size for v in self.ranges.signature.outputs)

    def jumps(self, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The place and the size of the sharpest jump on each path that has one."""
        paths = np.linspace(starts, stops, STEPS + 1, axis=1)
        size = max(1, PIECE_VALUES // self.path_values)
        pieces = np.split(paths, range(size, len(paths), size))
        places, sizes = zip(*map(self._on, pieces), strict=True)
        return np.concatenate(places), np.concatenate(sizes)

    def _on(self, paths: Array) -> tuple[Array, Array]:
        answers, each = self._answers(paths.reshape(-1, paths.shape[2])), np.arange(len(paths))

        def at(steps: Array | int) -> Arrays:
            rows = each * (STEPS + 1) + np.clip(steps, 0, STEPS)
            return {name: value[rows] for name, value in answers.items()}

        change = partial(self._change, [at(0), at(STEPS)])
        single = np.array([change(at(step), at(step + 1)) for step in range(STEPS)])
        # The quiet may come before the jump or after it.
        excess = np.maximum(_excess(single), _excess(single[::-1])[::-1])
        step, found = excess.argmax(0), excess.max(0) > 0
        low, high = paths[each, step][found], paths[each, step + 2][found]
        if not found.any():
            return low, np.empty(0)
        before, after = ({n: x[found] for n, x in at(s).items()} for s in (step, step + 2))
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            there = partial(self._change, [before, after], self._answers(middle))
            passed = (there(after) < there(before))[:, None]
            low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        errors = self.measure.errors
        return (low + high) / 2, np.maximum(errors(before, after), errors(after, before))

    def _change(self, ends: list[Arrays], first: Arrays, second: Arrays) -> Array:
        """Relative to the larger of the `ends`, so that passing through zero is no jump."""
        moved = {name: np.nan_to_num(first[name] - second[name]) for name in first}
        shifted = ({name: end[name] + moved[name] for name in moved} for end in ends)
        return np.minimum(*map(self.measure.errors, shifted, ends))

    def _answers(self, positions: Array) -> Arrays:
        ranges, signature = self.ranges, self.ranges.signature
        inputs = {v.name: self.run[v.name].repeat(len(positions), 0) for v in signature.inputs}
        for column in np.flatnonzero(np.logical_not(ranges.scheduled)).tolist():
            ranges.assign(inputs, column, positions[:, column])
        return self.engine.predict(inputs, signature.steps_of(self.run))
