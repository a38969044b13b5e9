"""The terms from which an equation may be built, and those that a user types."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_gen.equations.terms.vocabulary import FUNCTIONS, Factor, Term
from data_gen.errors import InputError, LimitError
from models.workflows.discover.records import Records

MAX_TERMS = 150
MAX_MONOMIALS = 60
MAX_TEXT = 2000
MAX_ANGLE = 100
"""A variable that reaches further is not taken for an angle in radians."""
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

Known = dict[str, dict[Term, float | None]]
"""Terms that each equation is sure to have. A coefficient of None is still to be fitted."""


@dataclass(frozen=True)
class Hints:
    """What the user said, as typed."""

    terms: Sequence[str] = ()
    known: Sequence[str] = ()
    default_terms: bool = True
    degree: int | None = None
    """Keeps the default terms to polynomials of this degree."""

    @property
    def names_sides(self) -> bool:
        """Whether the known terms say which derivative they give, and so fix the order."""
        return any(re.search("[=:]", entry) for entry in self.known)


def complexity(term: Term) -> float:
    """What a term costs in the selection. Of two that fit alike, the plainer one is chosen."""
    parts = sum(abs(f.power) + len(f.derivative) / 2 + 2 * bool(f.function) for f in term.factors)
    return 1 + 0.08 * parts


def library(records: Records, hints: Hints) -> tuple[list[Term], Known]:
    reader = _Reader(records)
    added = [
        reader.term(text.strip(), "--term") for entry in hints.terms for text in entry.split(",")
    ]
    known = reader.known(hints.known)
    defaults = _default_terms(records, hints.degree) if hints.default_terms else ()
    terms = list(dict.fromkeys([*defaults, *added, *itertools.chain(*known.values())]))
    if len(terms) > MAX_TERMS:
        remedy = "Name fewer variables with --outputs."
        raise LimitError("DATA", f"{len(terms)} terms to try", f"at most {MAX_TERMS}", remedy)
    return terms, known


def second_order(records: Records, hints: Hints) -> list[str]:
    """The unknowns whose rate or acceleration the user's terms mention."""
    text = " ; ".join([*hints.terms, *hints.known])
    return [
        name
        for name in records.measured
        if f"{name}_t" not in records.runs[0].values
        and re.search(rf"(?<![^\W\d]){re.escape(name)}_t(t\b|\b(?!\s*[=:]))", text)
    ]


def _default_terms(records: Records, highest: int | None) -> Iterator[Term]:
    plain = [Factor(variable=name) for name in records.unknowns]
    given = [Factor(variable=control.name) for control in records.controls]
    yield Term()
    for degree in range(1, (highest or 3) + 1):
        factors = plain + given if degree < 3 else plain
        products = list(itertools.combinations_with_replacement(factors, degree))
        if degree == 1 or len(products) <= MAX_MONOMIALS:
            yield from (Term.of(*product) for product in products)
    if records.axes:
        numbers = [Factor(variable=c.name) for c in records.controls if not c.spatial]
        yield from _derivative_terms(records, numbers)
    elif highest is None:
        yield from _mechanical_terms(records)


def _derivative_terms(records: Records, numbers: list[Factor]) -> Iterator[Term]:
    axes, names = list(records.nodes), records.measured
    plain = [Factor(variable=name) for name in names]
    for name, own in zip(names, plain, strict=True):

        def derivative(*along: str, of: str = name) -> Factor:
            return Factor(variable=of, derivative=along)

        for axis in axes:
            slope, curvature = derivative(axis), derivative(axis, axis)
            orders = (1, 2, 3, 4) if len(axes) == 1 else (1, 2, 4)
            yield from (Term.of(derivative(*[axis] * order)) for order in orders)
            yield from (Term.of(factor, slope) for factor in plain + numbers)
            yield from (Term.of(factor, curvature) for factor in [own, *numbers])
            yield Term.of(slope, slope)
            if len(axes) == 1:
                yield from (Term.of(own, own, slope), Term.of(own, own, curvature))
        if len(axes) == 2:
            yield from (Term.of(derivative(*axes)), Term.of(derivative(*sorted(axes * 2))))


def _mechanical_terms(records: Records) -> Iterator[Term]:
    """Those of pendulums, of dry friction and of drag."""
    for name in records.unknowns:
        if name not in records.rates:
            values = np.concatenate([run.values[name] for run in records.runs])
            if np.abs(values).max() < MAX_ANGLE and np.ptp(values) > 0.5:
                yield from (Term.of(Factor(variable=name, function=f)) for f in ("sin", "cos"))
            if not 0.1 < (values > 0).mean() < 0.9:
                continue
        yield Term.of(Factor(variable=name, function="sign"))
        yield Term.of(Factor(variable=name), Factor(variable=name, function="abs"))


class _Reader:
    """Matches text against the vocabulary and the data's names. Nothing is evaluated."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.names = [*records.unknowns, *(c.name for c in records.controls), *records.nodes]
        name = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        axis = "|".join(map(re.escape, records.nodes)) or "(?!)"
        self._axis = re.compile(axis)
        self._factor = re.compile(
            rf"\s*(?P<joint>[*/])?\s*(?:(?P<function>{'|'.join(FUNCTIONS)})\(\s*"
            rf"(?:(?P<scale>-?(?:{_NUMBER})?)\s*\*?\s*)?)?"
            rf"(?P<name>{name})(?:_(?P<along>(?:{axis})+))?(?!\w)(?(function)\s*\))"
            r"(?:\s*(?:\^|\*\*)\s*(?P<power>-?\d)(?![\d.]))?"
        )
        self._lead = re.compile(rf"\s*(?P<sign>[-+])?\s*(?P<number>{_NUMBER})?")

    def term(self, text: str, flag: str) -> Term:
        found = self._sum(text, flag)
        if len(found) != 1:
            raise self._refusal(flag, text)
        return next(iter(found))

    def known(self, entries: Sequence[str]) -> Known:
        """Each entry is like `x_t = 1.3*x; y_t = y`."""
        records = self.records
        targets = {name: name for name in records.measured if name not in records.rates.values()}
        sides = {form.format(n): n for form in ("{}", "{}'", "d{}/dt", "{}_t") for n in targets}
        sides |= {form.format(n): n for form in ("{}t", "{}_t", "{}'") for n in records.rates}
        known: Known = {}
        for part in filter(str.strip, re.split("[;,\n]", ";".join(entries))):
            *left, right = (side.strip() for side in re.split("[=:]", part, maxsplit=1))
            if left and left[0] in sides:
                name = sides[left[0]]
            elif not left and len(set(sides.values())) == 1:
                name = next(iter(sides.values()))
            else:
                expected = f"NAME_t = TERMS, where NAME is one of {', '.join(records.measured)}"
                raise InputError("--known", repr(part.strip()), expected)
            known.setdefault(name, {}).update(self._sum(right, "--known"))
        return known

    def _sum(self, text: str, flag: str) -> dict[Term, float | None]:
        if len(text) > MAX_TEXT:
            raise LimitError(flag, f"{len(text):,} characters", f"at most {MAX_TEXT:,}")
        found: dict[Term, float | None] = {}
        position = 0
        while position < len(text):
            lead = self._lead.match(text, position)
            assert lead is not None
            factors, position = [], lead.end()
            while match := self._factor.match(text, position):
                factors.append(self._built(match, flag))
                position = match.end()
            if not (factors or lead["number"]) or (found and not lead["sign"]):
                raise self._refusal(flag, text)
            value = float((lead["sign"] or "") + lead["number"]) if lead["number"] else None
            found[Term.of(*factors)] = value
        return found

    def _built(self, match: re.Match[str], flag: str) -> Factor:
        along = tuple(sorted(self._axis.findall(match["along"] or "")))
        if along and match["name"] not in self.records.unknowns:
            raise InputError(flag, repr(match[0].strip()), "derivatives of the unknowns only")
        scale = match["scale"] or "1"
        return Factor.parse(
            {
                "variable": match["name"],
                "derivative": along,
                "function": match["function"],
                "scale": -1.0 if scale == "-" else float(scale),
                "power": int(match["power"] or 1) * (-1 if match["joint"] == "/" else 1),
            }
        )

    def _refusal(self, flag: str, text: str) -> InputError:
        return InputError(
            flag,
            repr(text),
            f"products of {', '.join(self.names)}, their derivatives and whole powers,"
            f" and {', '.join(FUNCTIONS)} of one of them",
            "Examples are u^2*u_x and sin(2*u).",
        )
