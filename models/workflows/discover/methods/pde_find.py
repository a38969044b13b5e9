"""PDE-FIND (Rudy, Brunton, Proctor and Kutz, 2017): a regression on pointwise derivatives.

Its thresholded ridge regression searches for its own threshold on a fifth of the points.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_gen.equations.terms.vocabulary import Derivative, Factor, Term
from data_gen.signature import Array
from models.workflows.discover.boundaries import with_sides
from models.workflows.discover.discovery import Draft, selected
from models.workflows.discover.library import Hints
from models.workflows.discover.records import TIME, Records, Run
from models.workflows.discover.selection import Regression, Selection, triangular
from models.workflows.discover.smoothing import Smoother

MAX_POINTS = 50_000
RIDGE, SWEEPS, THRESHOLDS = 1e-5, 10, 25
PRICE = 0.05
"""A term must lower the held-out residual by this share, or by `LEAST` of the target."""
LEAST = 2e-3


def pde_find(records: Records, hints: Hints) -> Draft:
    """The weak form still sets each equation's order, and judges the terms that are found."""
    draft = selected(records, hints)
    if draft.verdict == "none":
        return draft
    rates = [Term.of(Factor(variable=name, derivative=(TIME,))) for name in draft.choices]
    count = MAX_POINTS // len(records.runs) + 1
    blocks = [_sampled(draft.smoother, run, draft.terms + rates, count) for run in records.runs]
    columns = np.random.default_rng(0).permutation(np.concatenate(blocks))
    equations, reaches, size = draft.system.equations, {}, len(draft.terms)
    for index, (name, choice) in enumerate(draft.choices.items(), size):
        regression = Regression(columns[:, [*range(size), index]]).less(choice.fixed)
        kept = _thresholded(regression.columns, choice.selection.forced).tolist()
        selection = Selection(regression, choice.selection.prices, kept, len(kept))
        equations[name] = choice.equation_of(selection.best)
        reaches[name] = dict(
            zip(draft.terms, 2 * selection.resampled(selection.best)[1], strict=True)
        )
        choice.adopt(equations[name])
    system = with_sides(draft.system.with_equations(equations), draft.smoother)
    return replace(draft, system=system, reaches=reaches)


@np.errstate(all="ignore")
def _sampled(smoother: Smoother, run: Run, terms: Sequence[Term], count: int) -> Array:
    """At random points away from the ends, from local polynomials."""
    shape = run.values[smoother.records.measured[0]].shape
    inner = tuple(slice(size // 20 + 1, -(size // 20 + 1)) for size in shape)
    places = np.arange(np.prod(shape)).reshape(shape)[inner].ravel()
    places = np.random.default_rng(0).choice(places, min(count, len(places)), replace=False)

    @functools.cache
    def lookup(name: str, derivative: Derivative) -> Array:
        return np.broadcast_to(smoother.values(run, name, derivative), shape).flat[places]

    return np.stack([term.evaluate(lookup) * np.ones(len(places)) for term in terms], 1)


def _thresholded(columns: Array, forced: Sequence[int]) -> Array:
    """Columns have unit norm, so thresholds and scores do not depend on the data's units."""
    norms = np.linalg.norm(columns, axis=0)
    split = len(columns) // 5
    test, train = (triangular(x / np.where(norms, norms, 1)) for x in np.split(columns, [split]))
    gram, best, least = train.T @ train, np.array(forced, int), np.inf
    for threshold in np.geomspace(1e-3, 1, THRESHOLDS):
        kept = np.flatnonzero(norms[:-1])
        for _ in range(SWEEPS):
            ridged = gram[np.ix_(kept, kept)] + RIDGE * np.eye(len(kept))
            values = np.linalg.solve(ridged, gram[kept, -1])
            kept = kept[(np.abs(values) >= threshold) | np.isin(kept, forced)]
        values = np.linalg.lstsq(train[:, kept], train[:, -1])[0]
        left = np.linalg.norm(test[:, -1] - test[:, kept] @ values) / np.linalg.norm(test[:, -1])
        if (score := np.log(left + LEAST / PRICE) + PRICE * len(kept)) < least:
            best, least = kept, score
    return best
