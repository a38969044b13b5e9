"""Allows for the error between the few values at which a parameter was swept.

No held-out run lies between them, so calibration cannot see that error. The model's answers at the
swept values are known to be good, though, and interpolating them gives a second opinion. The
allowance is the model's distance from that opinion, plus the opinion's own uncertainty, which is
its distance from an interpolation of one order less.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from data_gen.signature import Array, Arrays
from models.bundles.calibration import MAX_DEFAULT_TOLERANCE
from models.engine import Engine
from models.training.metrics import ErrorMeasure
from models.trust.alarms import Alarm, Rank, Reason
from models.trust.ranges import Ranges
from models.trust.trials import Trials

MAX_VALUES = 20
REPEATS = 3
"""A parameter was swept if its values recur in this many runs on average."""
PROBES = 4
"""The runs on which each gap is tried."""


class Sweeps:
    def __init__(self, ranges: Ranges, state: Arrays) -> None:
        """`state` holds, by column, the swept positions and the allowance in the gap below each."""
        self.ranges = ranges
        self.tables = {int(column): table for column, table in state.items()}

    def allowances(self, positions: Array) -> tuple[Array | None, Array]:
        """What each column adds to a bound; and the positions, moved to the nearest swept ones."""
        if not self.tables:
            return None, positions
        added, nearest = np.zeros_like(positions[:, 0]), positions.copy()
        for column, (swept, allowance) in self.tables.items():
            own = positions[:, 0, column]
            above = np.searchsorted(swept, own).clip(1, len(swept) - 1)
            share = ((own - swept[above - 1]) / (swept[above] - swept[above - 1])).clip(0, 1)
            added[:, column] = allowance[above] * np.minimum(1, 4 * np.minimum(share, 1 - share))
            nearest[..., column] = swept[above - (share < 0.5)][:, None]
        return added, nearest

    def alarms(self, positions: Array, added: Array, doubted: Array) -> Iterator[Alarm]:
        """The reason for each `doubted` bound, which owes much to an allowance. Raises none."""
        yield Alarm(doubted * (1 + 1e-9), partial(self._reason, positions, added))

    def _reason(self, positions: Array, added: Array, sample: int, step: int) -> Reason:
        column = int(added[sample].argmax())
        own, swept = positions[sample, 0, column], self.tables[column][0]
        above = np.searchsorted(swept, own)
        value, low, high = (self.ranges.value_at(column, x) for x in (own, *swept[above - 1 :][:2]))
        text = (
            f"is {value:.4g}; the model was trained on no value between {low:.4g} and {high:.4g}."
        )
        return Reason(Rank.NEIGHBOUR, f"{self.ranges.label(column)} {text}")


def fit_sweeps(engine: Engine, measure: ErrorMeasure, ranges: Ranges, known: Trials) -> Arrays:
    if not ranges.count:
        return {}
    positions, state = ranges.of_all(known)[:, 0], {}
    for column in np.flatnonzero(~(ranges.worded | ranges.scheduled)).tolist():
        swept = np.unique(positions[:, column])
        if not 2 <= len(swept) <= min(MAX_VALUES, (known.runs.max() + 1) / REPEATS):
            continue
        probes = np.linspace(0, len(known) - 1, PROBES, dtype=int)
        tried = [
            _allowances(engine, measure, ranges, known.sample(i), column, swept) for i in probes
        ]
        state[str(column)] = np.array([swept, np.append([0.0], np.max(tried, 0))])
    return state


def usual_allowance(state: Arrays) -> float:
    """What a default tolerance adds, so as to accept the gaps that are interpolated well."""
    return sum(table[1][table[1] <= MAX_DEFAULT_TOLERANCE / 2].max() for table in state.values())


def _allowances(
    engine: Engine, measure: ErrorMeasure, ranges: Ranges, run: Arrays, column: int, swept: Array
) -> Array:
    """For the middle of each gap, with the other inputs of one run."""
    signature, middles = ranges.signature, (swept[:-1] + swept[1:]) / 2
    positions = np.append(swept, middles)
    inputs = {v.name: run[v.name].repeat(len(positions), 0) for v in signature.inputs}
    ranges.assign(inputs, column, positions)
    answers = engine.predict(inputs, signature.steps_of(run))
    order, allowances = min(4, len(swept)), []
    for gap, middle in enumerate(middles):
        # The gap's own ends come first.
        outside = np.abs(np.arange(len(swept)) - gap - 0.5) > 1
        used = np.lexsort([np.abs(swept - middle), outside])
        better, worse = (
            _interpolated(answers, swept, used[:n], middle) for n in (order, order - 1)
        )
        own = {name: value[len(swept) + gap][None] for name, value in answers.items()}
        allowances.append(measure.errors(own, better) + measure.errors(worse, better))
    return np.concatenate(allowances)


def _interpolated(answers: Arrays, swept: Array, used: Array, position: float) -> Arrays:
    powers = np.vander(swept[used] - position, increasing=True)
    weights = np.linalg.inv(powers)[:1]
    return {name: np.tensordot(weights, value[used], 1) for name, value in answers.items()}
