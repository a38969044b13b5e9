"""What a discovery found, in words and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from data_gen.equations.terms.system import Side, Unknown, equation_line
from data_gen.equations.terms.vocabulary import Term
from models.workflows.discover.bundling import Coder
from models.workflows.discover.discovery import Draft
from models.workflows.discover.findings import Finding
from models.workflows.discover.held_out import Part

POOR_ROLLOUT = 0.1
"""In spreads, beyond the noise that smoothing leaves."""
UNSTEADY = 0.7
"""A term that fewer resamplings choose is called doubtful."""


@dataclass(frozen=True)
class Outcome:
    method: str
    draft: Draft
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """Empty if no equation was found."""
    parts: Sequence[Part] = ()
    """Empty unless it can be solved."""
    coder: Coder | None = None
    refusal: str = ""

    @property
    def equations(self) -> dict[str, dict[str, float]]:
        found = self.draft.system.equations if self.findings else {}
        return {name: _named(terms) for name, terms in found.items()}

    @property
    def rollout_error(self) -> float | None:
        """The median at the end of the held-out rollouts, in spreads."""
        ends = [part.errors[:, -1] for part in self.parts]
        return float(np.quantile(np.concatenate(ends), 0.5, method="lower")) if ends else None

    @property
    def verdict(self) -> str:
        if self.refusal:
            return "refused"
        smoother = self.draft.smoother
        noise = max(level / smoother.moments[name][1] for name, level in smoother.noise.items())
        strays = (self.rollout_error or 0) > POOR_ROLLOUT + noise / 4
        unexplained = self.coder.unexplained if self.coder and self.findings else 0.0
        return "poor" if strays or unexplained > POOR_ROLLOUT else self.draft.verdict

    @property
    def general(self) -> bool:
        """Whether the data pins the equation down well enough for starts unlike its own."""
        groups = [(t, *others) for f in self.findings.values() for t, others in f.stand_ins.items()]
        sound = self.verdict in ("good", "approximate") and not self.coder
        return sound and all(map(_interchangeable, groups))

    def equation_lines(self) -> list[str]:
        equations = self.draft.system.equations
        return [equation_line(name, equations[name]) for name in self.findings]

    def judgement(self) -> str:
        if not self.findings:
            return "No equation was found: no few terms explain how this data changes in time."
        if self.refusal:
            return f"This equation is refused. {self.refusal}"
        left = (
            f"Beyond noise, it leaves {self.draft.misfit:.1%} of the time derivative unexplained."
        )
        if self.draft.verdict != "poor" == self.verdict:
            left = "Its predictions stray from the data."
        return {
            "good": "The fit is good: it explains the data down to the noise, or within 0.2%.",
            "approximate": f"The fit is approximate. {left} A small term may be missing.",
            "poor": f"The fit is poor, so do not rely on this equation. {left} A term may be"
            " missing from the library (--term), or an input from the data.",
        }[self.verdict]

    def cautions(self) -> Iterator[str]:
        for finding in self.findings.values():
            for term, others in finding.stand_ins.items():
                names = " with ".join(map(str, others))
                yield f"This data cannot tell {term} apart from {names}. More varied runs could."
            for term, estimate in finding.estimates.items():
                if estimate.chosen < UNSTEADY and term not in finding.stand_ins:
                    yield f"{term} is doubtful: {estimate.chosen:.0%} of resamplings chose it."
        yield from self.draft.notes

    def remarks(self) -> Iterator[str]:
        system = self.draft.system
        if self.coder and self.findings:
            yield (
                f"{', '.join(system.names)} are hidden coordinates, fixed only up to a linear"
                f" change. Beyond noise, they leave {self.coder.unexplained:.1%} of the channels"
                " unexplained."
            )
        for axis in system.axes if self.findings else ():
            if system.wraps(axis):
                yield f"{axis.name} is periodic."
        for unknown in system.unknowns if self.findings else ():
            yield from (_side_text(unknown, side) for side in unknown.sides if side.kind != "open")
        if self.parts:
            yield (
                f"Held-out rollouts of {self.parts[0].windows.steps} steps typically end"
                f" {self.rollout_error:.2%} of the data's spread away from it."
            )

    def as_json(self) -> dict[str, Any]:
        findings = self.findings.items()
        return {
            "equations": self.equations,
            "method": self.method,
            "verdict": self.verdict,
            "messages": [self.judgement(), *self.cautions(), *self.remarks()],
            "intervals": {
                name: {
                    str(t): [e.value - e.reach, e.value + e.reach] for t, e in f.estimates.items()
                }
                for name, f in findings
            },
            "chosen": {
                name: _named({t: e.chosen for t, e in f.estimates.items()} | f.passed_over)
                for name, f in findings
            },
            "rivals": {
                name: [{"terms": _named(r.terms), "remainder": r.remainder} for r in f.rivals]
                for name, f in findings
            },
            "indistinguishable": {
                name: {str(term): list(map(str, others)) for term, others in f.stand_ins.items()}
                for name, f in findings
            },
            "misfit": {name: finding.misfit for name, finding in findings},
            "noise": self.draft.smoother.noise,
            "rollout_error": self.rollout_error,
        }


def _interchangeable(terms: Sequence[Term]) -> bool:
    """Functions of one variable that agree over its range do so in any run that stays there."""
    variables = {factor.variable for term in terms for factor in term.factors}
    derivatives = {tuple(f for f in term.factors if f.derivative) for term in terms}
    return len(variables) == len(derivatives) == 1


def _named(terms: Mapping[Term, float]) -> dict[str, float]:
    return {str(term): value for term, value in terms.items()}


def _side_text(unknown: Unknown, side: Side) -> str:
    name, slope = unknown.name, f"{unknown.name}_{side.axis} = {side.offset:.4g}"
    if side.gain:
        slope += f" {'+' if side.gain > 0 else '-'} {abs(side.gain):.4g} {name}"
    condition = {
        "held": f"{name} keeps its initial value",
        "fixed": f"{name} = {side.offset:.6g}",
        "flux": slope,
        "driven": f"{name} follows the input {unknown.schedule(side)}",
    }[side.kind]
    return f"At the {side.end} end of {side.axis}, {condition}."
