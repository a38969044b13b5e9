"""Allows for inputs that break a relation which every training run kept.

If a viscosity always went with its temperature, a model may put the effect of both on either one.
No held-out run shows that, and each number may be well within its range.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from data_gen.arrays import named, under
from data_gen.numerics.ties import Tie, find_ties
from data_gen.signature import Array, Arrays
from models.trust.alarms import HEADROOM, Alarm, Rank, Reason
from models.trust.ranges import Ranges
from models.trust.trials import Trials

EFFECT = 1.5
"""The relative error that a number may cause by moving half its range, as no run shows it."""
STEEPEST_POWER = 4.0
"""The same for each unit of its logarithm, if that is more, as it is over several decades."""
ROUNDING = 1e-5


class Ties:
    def __init__(self, ranges: Ranges, state: Arrays) -> None:
        """`state` holds the members of each `Tie`, under its column."""
        self.ranges, self.ties = ranges, list[Tie]()
        for column in dict.fromkeys(name.partition(".")[0] for name in state):
            own = under(state, column)
            slack = HEADROOM * own["slack"].item() + ROUNDING
            self.ties.append(Tie(int(column), own["scales"], own["powers"], own["weights"], slack))
        logarithms = [tie.scales[0, tie.column] * tie.scales[2, tie.column] for tie in self.ties]
        self._effects = np.maximum(EFFECT, STEEPEST_POWER * np.array(logarithms))

    def allowances(self, values: Array) -> Array:
        """[samples, ties], from values [samples, columns]."""
        beyond = np.column_stack([np.abs(tie.misses(values)) - tie.slack for tie in self.ties])
        return self._effects * np.fmax(beyond, 0)

    def alarms(self, values: Array, added: Array, doubted: Array) -> Iterator[Alarm]:
        """The reason for each `doubted` bound that has an allowance. Raises none."""
        blamed = doubted & added.any(1, keepdims=True)
        yield Alarm(blamed * (1 + 1e-9), partial(self._reason, values, added))

    def _reason(self, values: Array, added: Array, sample: int, step: int) -> Reason:
        tie = self.ties[added[sample].argmax()]
        value, expected = values[sample, tie.column], tie.expected(values[[sample]])[0]
        return Reason(
            Rank.NEIGHBOUR,
            f"{self.ranges.label(tie.column)} is {value:.5g}; in every training run it followed"
            f" from {causes(self.ranges, tie)}, and here that gives {expected:.5g}.",
        )


def causes(ranges: Ranges, tie: Tie) -> str:
    return ", ".join(dict.fromkeys(map(ranges.label, tie.causes)))


def fit_ties(ranges: Ranges, known: Trials) -> Arrays:
    if ranges.count < 2:
        return {}
    steps_of = ranges.signature.steps_of
    values = np.concatenate([ranges.values(x, steps_of(x))[:, 0] for x in known.chunks()])
    values[:, ranges.scheduled] = 0
    state: Arrays = {}
    for tie in find_ties(values, ~ranges.worded):
        members = {"scales": tie.scales, "powers": tie.powers, "weights": tie.weights}
        state |= named(str(tie.column), members | {"slack": np.array([tie.slack])})
    return state
