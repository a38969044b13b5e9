"""What the data says about one unknown's equation, and how sure that is."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from data_gen.equations.terms.vocabulary import Term
from data_gen.errors import InputError
from data_gen.signature import Array
from models.workflows.discover.library import complexity
from models.workflows.discover.selection import MAX_SIZE, Fit, Selection
from models.workflows.discover.weak import WeakForm

ROUNDS = 3
RIVALS = 4
APPROXIMATE, POOR, NONE = 0.002, 0.04, 0.6
"""Shares of the time derivative that neither the equation nor the noise explains."""
MANY_TERMS = 6
"""So many terms that still miss are standing in for one that the library lacks."""
BEYOND_NOISE = 2.0
"""A remainder of less than this many times the noise's own is not counted as a misfit."""

Verdict = Literal["good", "approximate", "poor", "none"]
VERDICTS: tuple[Verdict, ...] = ("good", "approximate", "poor", "none")


class Estimate(NamedTuple):
    value: float
    reach: float
    """Half of the 95% interval. It is 0 for a coefficient that the user gave."""
    chosen: float
    """The share of resamplings that chose the term."""


class Rival(NamedTuple):
    terms: dict[Term, float]
    remainder: float
    """What it leaves unexplained, as a multiple of what the chosen equation does."""


@dataclass(frozen=True)
class Finding:
    estimates: dict[Term, Estimate]
    verdict: Verdict
    misfit: float
    rivals: list[Rival] = field(default_factory=list)
    stand_ins: dict[Term, list[Term]] = field(default_factory=dict)
    """Other terms that can take a chosen one's place and fit as well."""
    passed_over: dict[Term, float] = field(default_factory=dict)
    """The terms that only some resamplings chose, and the share that did."""


class Choice:
    """The selection for one target. Its rows are weighted anew by each round's equation."""

    def __init__(self, form: WeakForm, target: str, known: Mapping[Term, float | None]) -> None:
        self.terms, self.known = form.terms, known
        self._only_noise = form.smoother.only_noise(target)
        self.fixed = np.array([known.get(term) or 0.0 for term in self.terms])
        forced = [i for i, term in enumerate(self.terms) if known.get(term, 0.0) is None]
        prices = np.array([complexity(term) for term in self.terms])
        coefficients, subset = None, None
        for _ in range(ROUNDS):
            regression = form.regression(target, coefficients)
            for column in np.flatnonzero(~np.isfinite(regression.columns[:, :-1]).all(0)):
                got = f"{self.terms[column]}, which is not finite on this data"
                raise InputError("--term", got, "terms that are defined for all its values")
            regression = regression.less(self.fixed)
            self.selection = Selection(regression, prices, forced, MAX_SIZE + len(forced))
            self.fit = self.selection.best
            if self.fit.subset == subset:
                break
            coefficients, subset = self.fit.coefficients + self.fixed, self.fit.subset

    @property
    def equation(self) -> dict[Term, float]:
        return self.equation_of(self.fit)

    @property
    def verdict(self) -> Verdict:
        fit = self.fit
        misfit = fit.misfit if fit.excess > BEYOND_NOISE else 0.0
        if (
            self._only_noise
            or not self.equation
            or (misfit > NONE and not any(self.known.values()))
        ):
            return "none"
        if misfit <= APPROXIMATE:
            return "good"
        return "poor" if misfit > POOR or len(fit.subset) >= MANY_TERMS else "approximate"

    def equation_of(self, fit: Fit) -> dict[Term, float]:
        values = fit.coefficients + self.fixed
        return {self.terms[index]: float(values[index]) for index in np.flatnonzero(values)}

    def adopt(self, equation: Iterable[Term]) -> None:
        """Take these terms as the chosen ones."""
        free = (term for term in equation if not self.known.get(term))
        self.fit = self.selection.fit(tuple(sorted(map(self.terms.index, free))))
        self.__dict__.pop("resampled", None)

    @functools.cached_property
    def resampled(self) -> tuple[Array, Array]:
        """For each term, the share of resamplings that choose it, and its 95% reach."""
        shares, errors = self.selection.resampled(self.fit)
        return shares, errors * stdtrit(max(self.selection.rows - len(self.fit.subset), 1), 0.975)

    def finding(self, equation: Mapping[Term, float], reaches: Mapping[Term, float]) -> Finding:
        """`reaches` are those of a later fit, where there was one."""
        selection, fit, terms = self.selection, self.fit, self.terms
        shares, own = self.resampled
        estimates = {}
        for term, value in equation.items():
            index = terms.index(term)
            chosen = 1.0 if term in self.known else float(shares[index])
            estimates[term] = Estimate(value, reaches.get(term, float(own[index])), chosen)
        others = {i: selection.without(i, fit) for i in fit.subset if i not in selection.forced}
        stand_ins = {
            terms[index]: added
            for index, rival in others.items()
            if (added := [terms[i] for i in rival.subset if i not in fit.subset])
            and selection.fits_as_well(rival, fit)
            and (len(rival.subset) <= len(fit.subset) or _other_derivatives(added, equation))
        }
        # An equation that only adds a term to the chosen one is no rival to it.
        pool = {f.subset: f for f in (*others.values(), *selection.ranked)}.values()
        nearest = sorted(
            (f for f in pool if set(fit.subset) - set(f.subset)), key=lambda f: f.score
        )
        rivals = [
            Rival(self.equation_of(rival), float(np.exp((rival.remainder - fit.remainder) / 2)))
            for rival in nearest[:RIVALS]
        ]
        rare = {t: float(s) for t, s in zip(terms, shares, strict=True) if s and t not in equation}
        return Finding(estimates, self.verdict, fit.misfit, rivals, stand_ins, rare)


def _other_derivatives(added: Iterable[Term], chosen: Iterable[Term]) -> bool:
    """If not, more terms only approximate the same function, as a series would."""
    new, old = ({f for t in terms for f in t.factors if f.derivative} for terms in (added, chosen))
    return bool(new - old)
