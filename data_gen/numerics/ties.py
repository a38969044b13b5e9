"""Finds the columns of a table of runs that follow from the others.

Such a column is a result, a derived number such as a Reynolds number, or a parameter that was
only ever changed together with others. The runs cannot show what it does on its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_gen.signature import Array

MAX_RUNS = 1000
MAX_FREE = 24
"""With more independent columns than this, later ones are not looked at."""
SPARE_RUNS = 4
"""It takes this many runs more than a fit has terms."""
UNEXPLAINED = 0.1
"""The share of a tied column's variance that the others may leave, in runs that are left out."""
CHANCE = 1e-5
"""With few runs that share is less, so that independent columns seldom seem tied."""
MAX_TERMS = 128
DEGREE = 5
PENALTIES = np.array([1e-10, 1e-6, 1e-3, 3e-2])


class Tie(NamedTuple):
    """A polynomial in the other columns, which gives one column."""

    column: int
    scales: Array
    """[3, columns]: whether each is taken in logarithms, and then its centre and its half-width."""
    powers: Array
    """[terms, columns]"""
    weights: Array
    slack: float
    """The most by which it missed a run that was left out, in half-widths."""

    def misses(self, values: Array) -> Array:
        """[runs]: how far the column is from what the others give, in half-widths."""
        scaled = _scaled(values[:, : self.scales.shape[1]], self.scales)
        return scaled[:, self.column] - _terms(scaled, self.powers) @ self.weights

    def expected(self, values: Array) -> Array:
        in_logs, _, half = self.scales[:, self.column]
        own, shift = values[:, self.column], half * self.misses(values)
        return np.maximum(own, 1e-300) * np.exp(-shift) if in_logs else own - shift

    @property
    def causes(self) -> list[int]:
        """The columns that it depends on most."""
        shares = np.abs(self.weights) @ (self.powers > 0)
        return np.flatnonzero(shares >= 0.1 * shares.max()).tolist()


def find_ties(values: Array, eligible: Array) -> list[Tie]:
    """Those among the `eligible` columns of [runs, columns] that follow from the rest.

    Where either of two could be said to follow, the later does, unless the rest are then clearly
    less independent of each other.
    """
    values = np.unique(values.astype(np.float64), axis=0)
    values = values[np.random.default_rng(0).permutation(len(values))[:MAX_RUNS]]
    varying = np.isfinite(values).all(0) & (np.ptp(values, 0) > 1e-6 * np.abs(values).max(0))
    free, tied = np.flatnonzero(varying & ~eligible).tolist(), list[int]()
    for column in np.flatnonzero(varying & eligible).tolist():
        if len(free) > min(MAX_FREE, len(values) - SPARE_RUNS - 1):
            break
        (tied if _fit(values, free, column) else free).append(column)
    for column in [column for column in reversed(free) if eligible[column]]:
        if _fit(values, [other for other in free if other != column], column):
            free.remove(column)
            tied.append(column)
    free, tied = _most_independent(values, free, tied, eligible)
    return [tie for column in sorted(tied) if (tie := _fit(values, free, column))]


def _most_independent(
    values: Array, free: list[int], tied: list[int], eligible: Array
) -> tuple[list[int], list[int]]:
    """A study's parameters are drawn independently, and its results go with several of them."""
    if not tied or len(free) < 2:
        return free, tied
    every = [*free, *tied[:MAX_FREE]]
    ranks = [np.unique(values[:, column], return_inverse=True)[1] for column in every]
    correlations = np.corrcoef(ranks) + 1e-3 * np.eye(len(every))

    def volume(columns: list[int]) -> float:
        places = [every.index(column) for column in columns]
        return float(np.linalg.slogdet(correlations[np.ix_(places, places)])[1])

    best = free
    while True:
        swaps = itertools.product(best, (column for column in every if column not in best))
        others = ([new if c == old else c for c in best] for old, new in swaps if eligible[old])
        if volume(other := max(others, key=volume, default=best)) <= volume(best):
            break
        best = other
    rest = [column for column in (*free, *tied) if column not in best]
    by_chance = (len(free) + 4) / len(values)
    if volume(best) > volume(free) + by_chance and all(_fit(values, best, c) for c in rest):
        return best, rest
    return free, tied


def _fit(values: Array, causes: Sequence[int], column: int) -> Tie | None:
    """The polynomial that best gives the column in runs that are left out, if it does so well."""
    best, least = None, UNEXPLAINED
    for scales in _scalings(values, causes, column) if causes else ():
        scaled = _scaled(values, scales)
        target = scaled[:, column]
        for powers in _polynomials(causes, values.shape[1]):
            terms = _terms(scaled, powers)
            left, sizes, right = np.linalg.svd(terms, full_matrices=False)
            along = left.T @ target
            for penalty in PENALTIES:
                kept = sizes**2 / (sizes**2 + penalty)
                if (spare := len(values) - kept.sum()) < SPARE_RUNS:
                    continue
                misses = (target - left @ (kept * along)) / (1 + 1e-14 - left**2 @ kept)
                share = np.mean(misses**2) / target.var() + 1e-12
                if share < min(least, CHANCE ** (2 / spare)):
                    weights = right.T @ (along * sizes / (sizes**2 + penalty))
                    best = Tie(column, scales, powers, weights, float(np.abs(misses).max()))
                    # A richer polynomial must be much better, as it is less sure between the runs.
                    least = share / 2
    return best


def _scalings(values: Array, causes: Sequence[int], column: int) -> Iterator[Array]:
    """Laws are plain in logarithms, of the causes, of the column, of both or of neither."""
    used = [*causes, column]
    positive = (values[:, used] > 0).all(0)
    choices = (positive & np.array([*[a] * len(causes), b]) for a in (1, 0) for b in (1, 0))
    for in_logs in dict.fromkeys(tuple(choice > 0) for choice in choices):
        scales = np.repeat([[0.0], [0.0], [1.0]], values.shape[1], 1)
        scales[0, used] = in_logs
        stretched = _scaled(values, scales)[:, used]
        scales[1:, used] = (stretched.max(0) + stretched.min(0)) / 2, np.ptp(stretched, 0) / 2
        yield scales


def _polynomials(causes: Sequence[int], width: int) -> Iterator[Array]:
    """The powers of a plane, of a curve in each cause, and of a quadratic and a cubic in all."""
    each = np.eye(width, dtype=int)[list(causes)]
    constant = np.zeros((1, width), int)
    yield np.vstack([constant, each])
    yield np.vstack([constant, *(power * each for power in range(1, DEGREE + 1))])
    terms = [constant, each]
    for degree in (2, 3) if len(causes) > 1 else ():
        products = itertools.combinations_with_replacement(each, degree)
        terms.append(np.array([sum(factors) for factors in products]))
        if sum(map(len, terms)) > MAX_TERMS:
            return
        yield np.vstack(terms)


def _scaled(values: Array, scales: Array) -> Array:
    stretched = np.where(scales[0] > 0, np.log(np.maximum(values, 1e-300)), values)
    return (stretched - scales[1]) / scales[2]


def _terms(scaled: Array, powers: Array) -> Array:
    """[runs, terms]"""
    raised = np.ones((powers.max() + 1, *scaled.T.shape))
    for power in range(1, len(raised)):
        np.multiply(raised[power - 1], scaled.T, out=raised[power])
    terms = np.ones((len(powers), len(scaled)))
    for column in np.flatnonzero(powers.any(0)).tolist():
        terms *= raised[powers[:, column], column]
    return terms.T
