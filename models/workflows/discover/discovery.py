"""From records to a system: the flow that all methods share."""

from dataclasses import dataclass, field, replace

import numpy as np

from data_gen.equations.terms.system import Equations, System, Unknown
from data_gen.equations.terms.vocabulary import Factor, Term
from models.workflows.discover.boundaries import with_sides
from models.workflows.discover.findings import (
    BEYOND_NOISE,
    POOR,
    VERDICTS,
    Choice,
    Finding,
    Verdict,
)
from models.workflows.discover.library import Hints, Known, library, second_order
from models.workflows.discover.records import Records
from models.workflows.discover.refit import Refit, Refitter, shooting_windows
from models.workflows.discover.selection import FLOOR
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.weak import WeakForm

FEW_SAMPLES = 1000
"""An ODE with no more samples than this has its terms chosen again through the solver."""
MAX_SECOND_ORDER = 3
NEAREST = 30
HOPELESS = 0.1
"""With plenty of samples, a misfit above this is not one that a refit can mend."""


@dataclass(frozen=True)
class Draft:
    """A choice of terms for each target, and the system that they make."""

    smoother: Smoother
    terms: list[Term]
    known: Known
    choices: dict[str, Choice]
    system: System
    reaches: Equations = field(default_factory=dict)
    """Of the 95% intervals, where the coefficients come from a fit through the solver."""
    notes: tuple[str, ...] = ()

    @property
    def records(self) -> Records:
        return self.smoother.records

    @property
    def verdict(self) -> Verdict:
        return max((choice.verdict for choice in self.choices.values()), key=VERDICTS.index)

    @property
    def misfit(self) -> float:
        return max(choice.fit.misfit for choice in self.choices.values())

    @property
    def solvable(self) -> bool:
        return self.verdict != "none" and not self.system.ill_posed()

    def choice(self, name: str) -> Choice:
        """For a measured unknown, whether its equation is of first or second order."""
        return self.choices.get(name) or self.choices[f"{name}_t"]

    def noting(self, note: str) -> "Draft":
        return replace(self, notes=(*self.notes, note))

    def with_refit(self, refit: Refit) -> "Draft":
        for name, choice in self.choices.items():
            choice.adopt(refit.system.equations[name])
        return replace(self, system=refit.system, reaches=refit.reaches)

    def findings(self) -> dict[str, Finding]:
        equations = self.system.equations
        return {
            name: choice.finding(equations[name], self.reaches.get(name, {}))
            for name, choice in self.choices.items()
        }


def selected(records: Records, hints: Hints, orders: bool = True) -> Draft:
    """With `orders`, it tries a second order where a first fails, and takes the rest as given."""
    draft = _draft(records.with_rates(second_order(records, hints)), hints)
    for axis in sorted(records.periodic.intersection(records.guessed)):
        # A field that is faint at both ends shows no seam there, but may still fit worse for one.
        if draft.verdict in ("approximate", "poor"):
            trial = _draft(draft.records.bounded(axis), hints)
            draft = trial if trial.misfit < 0.7 * draft.misfit else draft
    if orders:
        draft = _with_given(_with_second_orders(draft, hints), hints)
    if draft.verdict == "none":
        return draft
    return replace(draft, system=with_sides(draft.system, draft.smoother))


def _with_second_orders(draft: Draft, hints: Hints) -> Draft:
    records = draft.records
    failing = [
        name
        for name in records.measured
        if name in draft.choices
        and draft.choices[name].verdict in ("poor", "none")
        and not (name in draft.known and hints.names_sides)
        and f"{name}_t" not in records.runs[0].values
    ]
    while 0 < len(failing) <= MAX_SECOND_ORDER:
        trial = _draft(records.with_rates(failing), hints)
        helped = [name for name in failing if _helped(draft.choice(name), trial.choice(name))]
        if helped == failing:
            return trial
        failing = helped
    return draft


def _with_given(draft: Draft, hints: Hints) -> Draft:
    records = draft.records
    given = [name for name in records.measured if draft.choice(name).verdict == "none"]
    if given and len(given) < len(records.measured) and not set(given) & {*records.rates.values()}:
        note = f"No equation explains {', '.join(given)}, which is therefore taken as given."
        trial = _draft(records.with_controls(given), hints)
        return draft if trial.verdict == "none" else trial.noting(note)
    return draft


def _helped(first: Choice, second: Choice) -> bool:
    return second.verdict in ("good", "approximate") or second.fit.misfit < first.fit.misfit / 4


def _draft(records: Records, hints: Hints) -> Draft:
    smoother = Smoother(records)
    terms, known = library(records, hints)
    form = WeakForm(smoother, terms)
    choices = {name: Choice(form, name, known.get(name, {})) for name in form.targets}
    equations = {name: choice.equation for name, choice in choices.items()}
    equations |= {base: {Term.of(Factor(variable=r)): 1.0} for r, base in records.rates.items()}
    unknowns = (
        Unknown(
            name=name,
            units=records.units.get(name, ""),
            centre=centre,
            spread=spread,
            terms=tuple(equations[name].items()),
        )
        for name, (centre, spread) in smoother.moments.items()
    )
    noise = min(level / smoother.moments[name][1] for name, level in smoother.noise.items())
    system = System(
        unknowns=tuple(unknowns),
        controls=records.controls,
        axes=records.axes,
        closed=records.closed,
        interval=records.interval,
        time_units=records.time_units,
        # An equation from noisy data gains nothing from being solved more exactly.
        tolerance=float(np.clip(0.01 * noise, 1e-6, 1e-4)),
    )
    return Draft(smoother, terms, known, choices, _well_posed(system, choices))


def _well_posed(system: System, choices: dict[str, Choice]) -> System:
    """A small term that would make the equation unsolvable goes, if the fit can do without it."""
    for name, choice in choices.items():
        for fit in choice.selection.ranked[:NEAREST] if system.ill_posed(name) else ():
            trial = system.with_equations(system.equations | {name: choice.equation_of(fit)})
            if fit.misfit < POOR and not trial.ill_posed(name):
                choice.adopt(trial.equations[name])
                system = trial
                break
    return system


def refitted(draft: Draft) -> Draft:
    """Through the solver, wherever that can improve on the regression.

    A field's rollouts start from smoothed data. Where noise is all that the regression leaves, the
    noise in those starts would make them the less accurate of the two.
    """
    fits = [choice.fit for choice in draft.choices.values()]
    biased = any(fit.excess > BEYOND_NOISE and fit.misfit > 2 * FLOOR for fit in fits)
    few = sum(map(len, draft.records.runs)) <= FEW_SAMPLES
    if (
        not draft.solvable
        or (draft.misfit > HOPELESS and not few)
        or (draft.system.axes and not biased)
    ):
        return draft
    refitter = Refitter(shooting_windows(draft.smoother, draft.system), draft.known)
    refit = refitter.fit(draft.system)
    if refit is None:
        return draft
    if draft.system.axes or few:
        refit, _ = refitter.reselected(refit, () if draft.system.axes else draft.terms)
    same_terms = set(refit.slots) == set(refitter.free(draft.system))
    return draft if same_terms and _less_precise(refit, draft) else draft.with_refit(refit)


def _less_precise(refit: Refit, draft: Draft) -> bool:
    """Short rollouts can say less about a slow process than the regression's long integrals do."""
    reaches = refit.reaches
    ratios = [
        reaches[name][term] / (draft.choices[name].resampled[1][draft.terms.index(term)] + 1e-300)
        for name, term in refit.slots
    ]
    return bool(np.median(ratios) > 2)
