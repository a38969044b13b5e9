"""Holds the bound for each word of a choice, as a rare material hides among the others' 95%."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from data_gen.signature import Array
from models.trust import conformal
from models.trust.alarms import Alarm, Rank, Reason
from models.trust.ranges import Ranges

COVERAGE = 0.98
"""Above the promise, as each word has only a part of the held-out runs to show it."""
FEW_RUNS = 8
"""With fewer held out, nothing shows where a word's errors are lower than the worst of them."""
BLAMED = 1.5
"""A word is named as the reason if it raises a bound by this factor."""


class Choices:
    def __init__(self, ranges: Ranges, table: Array) -> None:
        """`table` holds, for each column of `ranges`, a factor, a floor and the held-out runs."""
        self.ranges = ranges
        self.factors, self.floors, self.runs = table

    def raised(self, positions: Array, bounds: Array) -> Array:
        chosen = self._chosen(positions)
        factors = np.where(chosen, self.factors, 1).max(1, keepdims=True)
        return np.maximum(bounds * factors, (chosen * self.floors).max(1, keepdims=True))

    def alarms(self, positions: Array, blamed: Array) -> Iterator[Alarm]:
        """The reason for each bound that is `blamed` on its word. Raises none."""
        yield Alarm(blamed * (1 + 1e-9), partial(self._reason, self._chosen(positions)))

    def _chosen(self, positions: Array) -> Array:
        return (positions[:, 0] > 0.5) & self.ranges.worded

    def _reason(self, chosen: Array, sample: int, step: int) -> Reason:
        column = max(
            np.flatnonzero(chosen[sample]), key=lambda i: (self.floors[i], self.factors[i])
        )
        variable, (place,) = self.ranges.owners[column]
        runs = int(self.runs[column])
        tested = f"was less accurate in its {runs} held-out runs" if runs else "was never tested"
        text = f"{variable.name} is {variable.choices[place]}, with which the model {tested}."
        return Reason(Rank.NEIGHBOUR, f"{text} Train on more such runs.")


def fit_choices(
    ranges: Ranges, positions: Array, errors: Array, bounds: Array, runs: Array
) -> Array:
    """The table of `Choices`, from held-out samples."""
    table = np.tile([[1.0], [0.0], [0.0]], ranges.count)
    scores = conformal.logarithm(errors) - conformal.logarithm(bounds)
    for column in np.flatnonzero(ranges.worded):
        own = positions[:, 0, column] > 0.5
        if count := len(np.unique(runs[own])):
            level = conformal.estimated_level(scores[own], runs[own], COVERAGE)
            table[:, column] = (
                np.exp(np.maximum(level, 0)),
                errors[own].max() * (count < FEW_RUNS),
                count,
            )
        else:
            table[1, column] = 1.0
    return table
