"""The inputs that explain sensors' readings, with intervals that allow for the surrogate's error.

The laws of the inputs are the prior. Least squares from several starts finds the modes, and
importance sampling around them gives the posterior. All of it works in the unit cube.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from data_gen.errors import FieldcastError, InputError
from data_gen.signature import Array
from models.workflows.studies import plots
from models.workflows.studies.evaluation import Untrusted
from models.workflows.studies.findings import (
    Z95,
    Findings,
    Plot,
    Table,
    interval,
    shown,
    with_units,
)
from models.workflows.studies.readings import Readings, between_nodes
from models.workflows.studies.session import Session
from models.workflows.studies.space import probes, slices

SAMPLES, MOST_SAMPLES = 8_000, 10**6
MAX_UNKNOWNS = 32
STARTS, ROUNDS, CENTRES = 6, 4, 24
FREEDOM = 5
"""Of the proposals, which are Student's so that their tails outlast the posterior's."""
PRIOR_PRECISION = 12.0
"""Of an even spread over the cube."""
LEAST_EFFECTIVE = 100
UNLIKELY, IMPOSSIBLE = 1e-3, 1e-12
"""Chances of a misfit at which the noise is taken to be understated, and at which all is wrong."""


class Unexplained(FieldcastError):
    """No inputs within the ranges give anything like the readings."""


class Mode(NamedTuple):
    point: Array
    misses: Array
    """Predictions less readings."""
    slopes: Array
    """[unknowns, readings]"""


class Infer:
    def __init__(self, session: Session) -> None:
        self.session = session
        session.space.require_numbers("infer", MAX_UNKNOWNS)
        for each in (each for each in session.space.numbers if each.words):
            remedy = f"Fix it, as in --value {each.name}={each.words[0]}."
            raise InputError(each.name, "a choice of words", "numbers alone to infer", remedy)
        session.require_bounds("so that intervals can allow for its error")
        self.readings = Readings.placed(session)
        self.noise = self._stated_noise()
        self.total = session.count(SAMPLES, least=512, most=MOST_SAMPLES)
        self.rng = np.random.default_rng(session.request.seed)
        self.warnings: list[str] = []

    def run(self) -> Findings:
        session, columns = self.session, self.readings.columns
        unit, scan = session.scan(self.total // 8)
        usual = np.median(scan.bounds[:, columns], 0)
        deviations = self._floored(np.hypot(0 if self.noise is None else self.noise, usual))
        costs = np.square((scan.values[:, columns] - self.readings.values) / deviations).sum(1)
        modes = [self._fit(start, deviations) for start in _apart(unit[np.argsort(costs)])]
        best = min(modes, key=lambda mode: np.square(mode.misses / deviations).sum())
        bounds = self._bounds(best.point)
        noise = self._noise(best, bounds)
        deviations = self._deviations(best, noise, bounds)
        best = self._fit(best.point, deviations)
        points, weights = self._posterior([best, *modes], deviations)
        return self._findings(best, points, weights, noise, bounds)

    def _stated_noise(self) -> Array | None:
        readings, texts = self.readings, self.session.request.noise
        outputs = list(dict.fromkeys(readings.outputs.tolist()))
        if not texts and len(outputs) == 1 and len(readings.values) >= self.session.dimension + 5:
            return None
        noise = np.full(len(readings.values), np.nan)
        for text in sorted(texts, key=lambda text: "=" in text):
            name, _, number = (part.strip() for part in text.rpartition("="))
            try:
                size = float(number)
            except ValueError:
                size = math.nan
            if not 0 <= size < math.inf or name not in ("", *outputs):
                expected = f"a standard deviation, or OUTPUT=SD for {' or '.join(outputs)}"
                raise InputError("--noise", repr(text), expected)
            noise[(readings.outputs == name) | (not name)] = size
        for name in readings.outputs[np.isnan(noise)]:
            raise InputError("--noise", f"none for {name}", "its readings' standard deviation")
        return noise

    def _floored(self, deviations: Array) -> Array:
        """A reading that is exact, at a node that is exact, must not outweigh rounding."""
        return np.maximum(deviations, 1e-4 * deviations.max() or 1.0)

    def _linearised(self, point: Array) -> Mode:
        around, slopes = probes(point)
        values = self.session.evaluate(around).values[:, self.readings.columns]
        return Mode(point, values[0] - self.readings.values, slopes(values))

    def _fit(self, start: Array, deviations: Array) -> Mode:
        local = functools.lru_cache(2)(lambda *point: self._linearised(np.array(point)))
        fitted = scipy.optimize.least_squares(
            lambda point: local(*point).misses / deviations,
            start.clip(1e-4, 1 - 1e-4),
            lambda point: (local(*point).slopes / deviations).T,
            bounds=(0, 1),
            ftol=1e-4,
            xtol=1e-6,
            max_nfev=25,
        )
        return local(*fitted.x)

    def _bounds(self, point: Array) -> Array:
        """On the surrogate's error in each reading. The solver, if there is one, may raise them."""
        session = self.session
        evaluator = replace(session.evaluator, fields=True)
        found = evaluator(session.place.backend, session.draw(point[None]))
        session.note(found.tally)
        bounds, fallback = found.bounds[0], session.request.fallback
        if (found.unknown[0] and fallback != "none") or (
            found.tally.doubted and fallback == "refuse"
        ):
            raise Untrusted(f"The inputs that fit best are doubted. {found.tally.reason}")
        if found.tally.doubted:
            lead = "The inputs that fit best are doubted, so the intervals are wide."
            self.warnings.append(f"{lead} {found.tally.reason}")
        if session.solvable:
            try:
                bounds = np.maximum(bounds, np.abs(session.solve(point) - found.values[0]))
            except Untrusted as error:
                self.warnings.append(f"The solver could not check the estimate: {error}")
        return (bounds + between_nodes(session, found.fields))[self.readings.columns]

    def _noise(self, best: Mode, bounds: Array) -> Array:
        """As stated, unless the misfit shows that it is more."""
        freedom = max(len(bounds) - len(best.point), 1)
        # Student's reach over the normal's allows for a deviation that is itself estimated.
        widening = scipy.special.stdtrit(freedom, 0.975) / Z95
        if self.noise is None:
            return np.full(len(bounds), widening * np.sqrt(np.square(best.misses).sum() / freedom))
        expected = self._floored(np.hypot(self.noise, bounds))
        misfit = np.square(best.misses / expected).sum()
        chance, excess = scipy.special.chdtrc(len(bounds), misfit), np.sqrt(misfit / freedom)
        if chance > UNLIKELY:
            return self.noise
        lead = f"The best fit misses the readings by {excess:.3g} times the noise and the bound."
        if chance < IMPOSSIBLE and excess > 3:
            remedy = "Check the readings' units and places, --noise, --base and the ranges."
            raise Unexplained(f"{lead} {self._at_ends(best.point)}{remedy}")
        self.warnings.append(f"{lead} The intervals are widened to match.")
        return excess * expected

    def _deviations(self, best: Mode, noise: Array, bounds: Array) -> Array:
        """Deviations for independent errors that do as much harm as the worst correlated ones.

        The surrogate's errors at neighbouring sensors go together, so more sensors do not average
        them away. They are raised until they move each estimate as far as they would if all of
        them pushed it one way.
        """
        errors, inflation = bounds / Z95, float(len(bounds))
        for _ in range(3):
            deviations = self._floored(np.sqrt(noise**2 + inflation * errors**2))
            precision = _precision(best.slopes / deviations)
            pushes = np.abs(np.linalg.solve(precision, best.slopes / deviations**2)) * errors
            inflation = max(1.0, (pushes.sum(1) ** 2 / (np.square(pushes).sum(1) + 1e-300)).max())
        return self._floored(np.sqrt(noise**2 + inflation * errors**2))

    def _posterior(self, modes: list[Mode], deviations: Array) -> tuple[Array, Array]:
        """Weighted points. Each round is centred on the last one's, and so follows a ridge."""
        session, proposals = self.session, []
        points, logs = np.empty((0, session.dimension)), np.empty(0)
        unknown, drawn = np.empty(0, bool), []
        for turn in range(1, ROUNDS + 1):
            each, fresh = self.total * 3 // 4 // ROUNDS // len(modes), []
            for mode in modes:
                shape = 1.5 * np.linalg.inv(_precision(mode.slopes / deviations))
                proposal = scipy.stats.multivariate_t(mode.point, shape, FREEDOM, True, self.rng)
                proposals.append(proposal)
                drawn.append(each)
                fresh.append(proposal.rvs(each).reshape(each, -1))
            inside = np.concatenate(fresh)
            inside = inside[((inside > 0) & (inside < 1)).all(1)]
            for rows in slices(len(inside), session.chunk):
                samples = session.evaluate(inside[rows])
                misses = samples.values[:, self.readings.columns] - self.readings.values
                logs = np.append(logs, -np.square(misses / deviations).sum(1) / 2)
                unknown = np.append(unknown, samples.unknown)
            points = np.concatenate([points, inside])
            if len(points) < 2:
                raise Unexplained(
                    "The readings tell too little of so many inputs. Fix some of them."
                )
            mixture = np.full(len(points), -np.inf)
            for proposal, count in zip(proposals, drawn, strict=True):
                mixture = np.logaddexp(mixture, proposal.logpdf(points) + math.log(count))
            weights = scipy.special.softmax(logs - mixture)
            if turn < ROUNDS:
                count = max(2, min(CENTRES, self.total // 32 // (2 * session.dimension + 1)))
                centres = points[self.rng.choice(len(points), count, p=weights)]
                modes = list(map(self._linearised, centres))
        session.check_known(weights[unknown].sum(), "the inputs that fit the readings")
        return points, weights

    def _at_ends(self, point: Array) -> str:
        labels = np.array(self.session.space.labels)[np.abs(point - 0.5) > 0.499]
        return "".join(f"It has {label} at an end of its range. " for label in labels)

    def _findings(
        self, best: Mode, points: Array, weights: Array, noise: Array, bounds: Array
    ) -> Findings:
        space, effective = self.session.space, 1 / np.square(weights).sum()
        shares = [0.025, 0.5, 0.975]
        if effective < LEAST_EFFECTIVE:
            shares = [1e-9, 0.5, 1 - 1e-9]
            self.warnings.append(
                f"Only {effective:.0f} samples count, so intervals span all that fit. Raise -n."
            )
        ends = np.quantile(points, shares, 0, method="inverted_cdf", weights=weights)
        # Equal tails would leave out a best fit that lies at the end of a range.
        pressed = np.abs(best.point - 0.5) > 0.499
        ends[0, pressed] = np.minimum(ends[0], best.point)[pressed]
        ends[2, pressed] = np.maximum(ends[2], best.point)[pressed]
        results, rows = {}, []
        for each, (low, estimate, high), span in zip(
            space.numbers, space.values(ends).T.tolist(), ends[2] - ends[0], strict=True
        ):
            results[each.label] = {"estimate": estimate, "low": low, "high": high}
            label = with_units(each.label, space.variables[each.name].units)
            rows.append([label, shown(estimate, high - low), interval(low, high), each.rule])
            if span > 0.8:
                self.warnings.append(f"The readings say little about {each.label}.")
            elif pressed[len(rows) - 1]:
                self.warnings.append(
                    f"{each.label} fits best at an end of its range, and may lie past it."
                )
        details = {
            "readings": len(bounds),
            "rms_misfit": float(np.sqrt(np.square(best.misses).mean())),
            "noise": {
                str(name): float(noise[self.readings.outputs == name].mean())
                for name in np.unique(self.readings.outputs)
            },
            "effective_samples": int(effective),
        }
        drawn = space.values(points[self.rng.choice(len(points), 4000, p=weights)])
        labels, allowed = [row[0] for row in rows], np.hypot(Z95 * noise, bounds)
        shows = [
            Plot(
                "What the readings say of each input.",
                functools.partial(plots.posterior, labels, drawn),
            ),
            Plot(
                "The best fit less each reading, within what the noise and the bound allow.",
                functools.partial(plots.misfits, best.misses, allowed),
            ),
        ]
        table = Table("Inputs", ["input", "estimate", "95% interval", "prior"], rows)
        return Findings(results, [table], shows, {"fit": details}, self.warnings)


def _precision(weighted_slopes: Array) -> Array:
    return weighted_slopes @ weighted_slopes.T + PRIOR_PRECISION * np.eye(len(weighted_slopes))


def _apart(ranked: Array) -> list[Array]:
    """The best points that are not near a better one."""
    starts: list[Array] = []
    while len(ranked) and len(starts) < STARTS:
        starts.append(ranked[0])
        ranked = ranked[np.abs(ranked - ranked[0]).max(1) > 0.12]
    return starts
