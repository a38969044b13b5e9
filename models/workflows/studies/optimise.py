"""The best inputs whose constraints hold with their bounds added, checked by the solver."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np
import scipy

from data_gen.errors import FieldcastError, InputError
from data_gen.signature import Array
from models.workflows.studies import plots
from models.workflows.studies.evaluation import Samples, Untrusted
from models.workflows.studies.findings import Findings, Plot, Table, listed, shown, with_units
from models.workflows.studies.session import Session
from models.workflows.studies.space import probes

SAMPLES, MOST_SAMPLES = 10_000, 10**6
MAX_INPUTS = 200
ATTEMPTS = 4
"""Each time that the solver finds a constraint broken, the search is repeated with more room."""
INFEASIBLE = 1e6
"""Above any objective, in units of its spread."""
ROOM = 2e-4
"""In a constraint's spreads. SLSQP ends on either side of a limit, so it aims this far within."""


class Infeasible(FieldcastError):
    """No inputs within the ranges are known to meet the constraints."""


class Optimise:
    def __init__(self, session: Session) -> None:
        self.session = session
        request, space, targets = session.request, session.space, session.targets
        space.require_numbers("optimise", MAX_INPUTS)
        for each in space.numbers:
            if each.law not in ("uniform", "loguniform", "choice"):
                raise InputError(each.label, each.rule, "LOW:HIGH, loguniform or choice to search")
        targets.add_inputs({v.label: space.variables[v.name].units for v in space.numbers})
        targets.add_stated(request.quantity)
        if (request.minimise is None) == (request.maximise is None):
            got = "neither" if request.minimise is None else "both"
            raise InputError("--minimise or --maximise", got, "one of them")
        self.sign, flag = (1, "--minimise") if request.minimise else (-1, "--maximise")
        self.objective = targets.reference(flag, request.minimise or request.maximise or "")
        if not self.objective.single:
            name, count = self.objective.text, len(self.objective.columns)
            remedy = "For a --quantity NAME, say NAME[-1], max(NAME), min(NAME) or mean(NAME)."
            raise InputError(flag, f"{name}, which has {count} values", "one number", remedy)
        self.constraints = [targets.condition("--subject-to", text) for text in request.subject_to]
        targets.add_defaults()
        if self.constraints:
            session.require_bounds("so that constraints can allow for its error")
        self.total = session.count(SAMPLES, least=256, most=MOST_SAMPLES)
        self.margins = np.zeros(len(self.constraints))
        """Further room under each limit, in its units."""
        self.spreads = np.ones(1 + len(self.constraints))
        self.centre = 0.0
        self.best, self.fitness = np.zeros(0), np.inf

    def run(self) -> Findings:
        session = self.session
        unit, scan = session.scan(self.total // 4)
        self._set_scales(scan)
        found, solved, warnings = self._checked_optimum(unit, scan)
        if found.tally.doubted and solved is None:
            if session.request.fallback == "refuse":
                raise Untrusted(f"The optimum is doubted. {found.tally.reason}")
            warnings.append(f"The optimum is doubted, so its bounds are wide. {found.tally.reason}")
        if scan.unknown.any():
            lead = f"The model knows nothing of {scan.unknown.mean():.1%} of the ranges"
            warnings.append(f"{lead}, where there may be a better optimum. {scan.tally.reason}")
        return self._findings(scan, found, solved, warnings)

    def _checked_optimum(
        self, unit: Array, scan: Samples
    ) -> tuple[Samples, Array | None, list[str]]:
        """The surrogate's answer there, the solver's if it has one, and any warning."""
        for _ in range(ATTEMPTS):
            self._search(unit, scan)
            found, solved, warnings = self.session.evaluate(self.best[None]), None, []
            if self.fitness >= INFEASIBLE:
                raise Infeasible(self._nearest(found))
            slack = np.maximum(-self._shortfalls(found)[0], 0)
            try:
                solved = self.session.solve(self.best) if self.session.solvable else None
            except Untrusted as error:
                warnings.append(f"The solver could not check the optimum: {error}")
            if solved is not None:
                # A bound that the solver has shown to be too low is raised to the miss.
                misses = np.abs(solved - found.values)
                if (
                    self.session.bounded
                    and (self.objective(misses) > 2 * self.objective(found.bounds)).all()
                ):
                    warnings.append(
                        "The solver's objective is far outside the surrogate's bound, so the true"
                        " optimum may lie elsewhere. Train on more runs near this one."
                    )
                found = found._replace(bounds=np.maximum(found.bounds, misses))
            shortfalls = self._shortfalls(found)[0]
            if not (broken := shortfalls > self.margins).any():
                return found, solved, warnings
            self.margins[broken] = 1.25 * (shortfalls + slack)[broken]
        raise Untrusted(f"The check found a constraint broken at each of {ATTEMPTS} optima.")

    def _set_scales(self, scan: Samples) -> None:
        known = scan.values[~scan.unknown] if not scan.unknown.all() else scan.values
        references = [self.objective, *(each.reference for each in self.constraints)]
        self.centre = float(self.objective(known).mean())
        self.spreads = np.array([each(known).std(0).max() or 1.0 for each in references])

    def _shortfalls(self, samples: Samples) -> Array:
        """[samples, constraints]: positive where one may be broken."""
        found = np.empty((len(samples.values), len(self.constraints)))
        for at, each in enumerate(self.constraints):
            found[:, at] = -each.leads(samples.values, samples.bounds).min(1)
        return found + self.margins

    def _scores(self, unit: Array, samples: Samples | None = None) -> tuple[Array, Array]:
        """The objective and the shortfalls in their spreads, and a fitness. Notes the best."""
        samples = samples or self.session.evaluate(unit)
        # A search is drawn to where a model errs in its favour, so a doubted value is handicapped.
        tolerance = self.session.evaluator.acceptance.tolerance or 0.0
        doubt = np.fmax(1 - tolerance / np.maximum(samples.error_bound, 1e-30), 0)[:, None]
        objective = self.objective(samples.values + self.sign * doubt * samples.bounds)
        scores = np.hstack([self.sign * (objective - self.centre), self._shortfalls(samples)])
        scores /= self.spreads
        broken = np.maximum(scores[:, 1:] + ROOM / 4, 0).sum(1)
        if self.session.request.fallback != "none":
            broken += 1e3 * samples.unknown
        fitness = np.where(broken > 0, INFEASIBLE + broken, scores[:, 0].clip(None, INFEASIBLE / 2))
        if fitness.min() < self.fitness:
            self.best, self.fitness = unit[fitness.argmin()].copy(), float(fitness.min())
        return scores, fitness

    def _search(self, unit: Array, scan: Samples) -> None:
        """Differential evolution from the best of the scan, and then SLSQP from its best."""
        self.fitness = np.inf
        size = min(max(32, 8 * unit.shape[1]), len(unit) // 2)
        fittest = np.argsort(self._scores(unit, scan)[1], kind="stable")[:size]
        box = [(0.0, 1.0)] * unit.shape[1]
        scipy.optimize.differential_evolution(
            lambda points: self._scores(points.T)[1],
            box,
            init=unit[fittest],
            maxiter=self.total // 2 // size,
            recombination=0.9,
            tol=0,
            atol=1e-5,
            seed=np.random.default_rng(self.session.request.seed),
            polish=False,
            vectorized=True,
            updating="deferred",
        )

        @functools.lru_cache(1)
        def local(*point: float) -> tuple[Array, Array]:
            if self.session.tally.evaluated > stop:
                raise StopIteration
            around, slopes = probes(np.array(point).clip(0, 1))
            scores = self._scores(around)[0]
            return scores[0], slopes(scores)

        stop = self.session.tally.evaluated + min(self.total // 4, 200 * (2 * len(box) + 1))
        room = {
            "type": "ineq",
            "fun": lambda point: -local(*point)[0][1:] - ROOM,
            "jac": lambda point: -local(*point)[1][:, 1:].T,
        }
        with suppress(StopIteration):
            scipy.optimize.minimize(
                lambda point: (local(*point)[0][0], local(*point)[1][:, 0].copy()),
                self.best,
                jac=True,
                method="SLSQP",
                bounds=box,
                constraints=[room] if self.constraints else [],
                options={"ftol": 1e-6, "maxiter": 50},
            )

    def _nearest(self, found: Samples) -> str:
        broken = [
            f"{each.text} by {shortfall:.3g}"
            for each, shortfall in zip(self.constraints, self._shortfalls(found)[0], strict=True)
            if shortfall > -ROOM * self.spreads[1:].max()
        ]
        inputs = zip(self.session.space.numbers, found.values[0], strict=False)
        place = ", ".join(f"{each.label} = {each.shown(value, 4)}" for each, value in inputs)
        return (
            "No inputs within the ranges meet the constraints once their bounds are added."
            f" The nearest, {place}, misses {' and '.join(broken)}."
        )

    def _findings(
        self, scan: Samples, found: Samples, solved: Array | None, warnings: list[str]
    ) -> Findings:
        session, values, bounds = self.session, found.values[0], found.bounds[0]
        targets = list(session.targets.all.values())
        inputs, quantities = targets[: session.dimension], targets[session.dimension :]
        answers: dict[str, dict[str, Any]] = {}
        for target in quantities:
            bound = target.of(bounds) if session.bounded else None
            answers[target.label] = {"value": target.of(values), "bound": bound}
            if solved is not None:
                answers[target.label]["solver"] = target.of(solved)
        chosen = session.space.described(session.draw(self.best[None]))
        followed = session.space.followed
        names = dict.fromkeys([*(each.name for each in session.space.numbers), *followed])
        results = {
            "inputs": {name: chosen[name][0].tolist() for name in names},
            "quantities": answers,
            "verified": solved is not None,
        }
        input_rows = [
            [with_units(target.label, target.units), varied.shown(values[at], 6), varied.rule]
            for at, (target, varied) in enumerate(zip(inputs, session.space.numbers, strict=True))
        ]
        for name in followed:
            label = with_units(name, session.space.variables[name].units)
            input_rows.append([label, f"{chosen[name][0]:.6g}", session.space.rules()[name]])
        rows = [
            [
                label,
                shown(values[at], bounds[at]),
                f"{bounds[at]:.2g}" if session.bounded else "none",
            ]
            + ([] if solved is None else [shown(solved[at], bounds[at])])
            for label, at in listed(quantities)
        ]
        header = ["quantity", "value", "bound"] + ["by the solver"] * (solved is not None)
        tables = [
            Table("The best inputs", ["input", "best", "range"], input_rows),
            Table("Quantities there", header, rows),
        ]
        feasible = self._shortfalls(scan)[~scan.unknown].max(1, initial=0) <= 0
        words = [each.words for each in session.space.numbers]
        draw = functools.partial(
            plots.search,
            inputs,
            self.objective,
            scan.values[~scan.unknown],
            feasible,
            values,
            words,
        )
        plot = Plot("The objective over the ranges, and the optimum.", draw)
        return Findings(results, tables, [plot], {}, warnings)
