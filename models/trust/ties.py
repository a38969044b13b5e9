"""Allows for inputs that break a relation which every training run kept.

If a viscosity always went with its temperature, or a width with its mesh, a model may put the
effect of both on either one. No held-out run shows that, and each may be well within its range.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from data_gen.arrays import named, under
from data_gen.numerics.ties import Tie, find_ties
from data_gen.signature import Array, Arrays, Signature, Variable
from models.trust.alarms import HEADROOM, Alarm, Rank, Reason
from models.trust.ranges import Ranges
from models.trust.trials import Trials

EFFECT = 1.5
"""The relative error that a number may cause by moving half its range, as no run shows it."""
STEEPEST_POWER = 4.0
"""The same for each unit of its logarithm, if that is more, as it is over several decades."""
ROUNDING = 1e-5
MAX_COMPONENTS = 4


class Ties:
    """Its columns are those of `ranges`, and then a few that sum up each input field."""

    def __init__(self, ranges: Ranges, state: Arrays) -> None:
        """`state` holds the members of each `Tie`, under its column."""
        self.ranges, self.ties = ranges, list[Tie]()
        for column in dict.fromkeys(name.partition(".")[0] for name in state):
            own = under(state, column)
            slack = HEADROOM * own["slack"].item() + ROUNDING
            self.ties.append(Tie(int(column), own["scales"], own["powers"], own["weights"], slack))
        logarithms = [tie.scales[0, tie.column] * tie.scales[2, tie.column] for tie in self.ties]
        self._effects = np.maximum(EFFECT, STEEPEST_POWER * np.array(logarithms))
        self._with_fields = any(tie.powers.shape[1] > ranges.count for tie in self.ties)

    def values(self, inputs: Arrays, steps: int | None) -> Array:
        """[samples, columns]"""
        return _values(self.ranges, inputs, steps, self._with_fields)

    def causes(self, tie: Tie) -> str:
        signature = self.ranges.signature
        names = [*map(self.ranges.label, range(self.ranges.count))]
        for variable in _fields(signature):
            names += [variable.name] * (3 * math.prod(signature.components(variable)))
        return ", ".join(dict.fromkeys(names[column] for column in tie.causes))

    def allowances(self, values: Array) -> Array:
        """[samples, ties]"""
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
            f" from {self.causes(tie)}, and here that gives {expected:.5g}.",
        )


def fit_ties(ranges: Ranges, known: Trials) -> Arrays:
    if all(ranges.scheduled):
        return {}
    steps_of = ranges.signature.steps_of
    values = np.concatenate([_values(ranges, x, steps_of(x), True) for x in known.chunks()])
    values[:, np.flatnonzero(ranges.scheduled)] = 0
    # Numbers come first, as fields that have nothing to do with a tie would blur it.
    ties = find_ties(values[:, : ranges.count], ~ranges.worded)
    if values.shape[1] > ranges.count:
        values[:, [tie.column for tie in ties]] = 0
        eligible = np.append(~ranges.worded, np.zeros(values.shape[1] - ranges.count, bool))
        ties += find_ties(values, eligible)
    state: Arrays = {}
    for tie in ties:
        members = {"scales": tie.scales, "powers": tie.powers, "weights": tie.weights}
        state |= named(str(tie.column), members | {"slack": np.array([tie.slack])})
    return state


def _fields(signature: Signature) -> Iterator[Variable]:
    for variable in filter(signature.is_field, signature.inputs):
        few = math.prod(signature.components(variable)) <= MAX_COMPONENTS
        if few and not (variable.indexes or variable.name in signature.forcing):
            yield variable


def _values(ranges: Ranges, inputs: Arrays, steps: int | None, with_fields: bool) -> Array:
    signature, columns = ranges.signature, [ranges.values(inputs, steps)[:, 0]]
    for variable in _fields(signature) if with_fields else ():
        field, kinds = inputs[variable.name], (signature.axis(a).kind for a in variable.axes)
        over = tuple(place for place, kind in enumerate(kinds, 1) if kind != "component")
        low, high = np.fmin.reduce(field, over), np.fmax.reduce(field, over)
        filled = np.nan_to_num(field) if variable.gaps else field
        # The mean of a mesh's nodes depends on how it was meshed.
        parts = low, high, 0 * low if variable.locates else filled.mean(over, np.float64)
        columns += [part.reshape(len(field), -1) for part in parts]
    return np.hstack(columns)
