"""How the quantities and the fields are distributed, and how likely a limit is to be passed."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from data_gen.datasets.study_designs import UnitPoints
from data_gen.signature import Array, Arrays, Signature
from models.workflows.studies import plots
from models.workflows.studies.evaluation import Samples
from models.workflows.studies.fields import FIELDS, FieldStatistics
from models.workflows.studies.findings import Z95, Findings, Plot, Table, interval, listed, shown
from models.workflows.studies.running import Sketch, add_moments, mean_and_deviation, moments
from models.workflows.studies.session import Session
from models.workflows.studies.space import slices
from models.workflows.studies.targets import Condition

SAMPLES = 10_000
SHARES = np.array([0.001, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.999])
PRINTED = (0.05, 0.5, 0.95)
LEAST_IN_TAIL = 4
"""A further quantile is given only if more samples than this lie beyond it."""
_SIDES = ("lower", "values", "upper")


class Uncertainty:
    def __init__(self, session: Session) -> None:
        self.session = session
        request, targets, pools = session.request, session.targets, session.given.pools
        targets.add_stated(request.quantity)
        self.limits = [targets.condition("--limit", text) for text in request.limit]
        targets.add_defaults()
        self.total = session.count(SAMPLES, least=2)
        self.in_turn = False
        """Whether the samples are those of one file, each taken once."""
        if pools and session.dimension == 1:
            self.total = min(request.n or len(pools[0]), len(pools[0]))
            self.in_turn = self.total == len(pools[0])
        supported = np.minimum(SHARES, 1 - SHARES) * self.total > LEAST_IN_TAIL
        self.shares = SHARES[supported | np.isin(SHARES, PRINTED)]

    def run(self) -> Findings:
        session = self.session
        reduce = functools.partial(_reduce, session.signature, self.limits)
        totals = session.sweep(self.total, self._units, reduce, _add, fields=True)
        targets = list(session.targets.all.values())
        summary = self._summary(totals)
        results = {
            target.label: {
                "mean": target.of(summary["mean"]),
                "std": target.of(summary["std"]),
                "quantiles": _by_share(
                    self.shares, [target.of(row) for row in summary["quantiles"]]
                ),
                "mean_interval": [target.of(row) for row in summary["mean_interval"]],
                "quantile_intervals": _by_share(
                    self.shares,
                    [[target.of(low), target.of(high)] for low, high in summary["intervals"]],
                ),
                "units": target.units,
            }
            for target in targets
        }
        chances = {
            limit.text: _chance(counts, self.total)
            for limit, counts in zip(self.limits, totals["passed"].tolist(), strict=True)
        }
        tables = [self._table(summary)]
        findings = Findings(results, tables, [], {"limits": chances}, session.doubts())
        if chances:
            findings.tables.append(_chances_table(chances))
        draw = functools.partial(
            plots.distributions, targets, *Sketch(totals, "values").weighted(), self.limits
        )
        findings.plots.append(Plot("How each quantity is distributed.", draw))
        outputs = enumerate(session.signature.outputs)
        found = {v.name: mean_and_deviation(totals[f"field.{i}"]) for i, v in outputs}
        fields = FieldStatistics(session.signature, session.middle, found)
        findings.plots += fields.plots()
        findings.files[FIELDS] = fields.write
        return findings

    def _units(self, start: int) -> Iterator[Array]:
        points = UnitPoints(self.session.dimension, self.session.request.seed, start)
        for rows in slices(self.total, self.session.chunk, start):
            if self.in_turn:
                yield (np.arange(rows.start, rows.stop)[:, None] + 0.5) / self.total
            else:
                yield points.take(rows.stop - rows.start)

    def _summary(self, totals: Arrays) -> Arrays:
        """Each interval allows for the finite draw, and for every sample's bound as well."""
        mean, deviation = mean_and_deviation(totals["moments"])
        error = scipy.special.stdtrit(self.total - 1, 0.975) * deviation / np.sqrt(self.total)
        reach = error + totals["bounds"] / self.total
        ranks = Z95 * np.sqrt(self.shares * (1 - self.shares) / self.total)
        low, middle, high = (
            Sketch(totals, side).quantiles(self.shares + sign * ranks)
            for side, sign in zip(_SIDES, (-1, 0, 1), strict=True)
        )
        return {
            "mean": mean,
            "std": deviation,
            "mean_interval": np.stack([mean - reach, mean + reach]),
            "quantiles": middle,
            "intervals": np.stack([low, high], 1),
        }

    def _table(self, summary: Arrays) -> Table:
        printed = summary["quantiles"][np.isin(self.shares, PRINTED)]
        rows = [
            [
                label,
                shown(summary["mean"][at], summary["std"][at]),
                interval(*summary["mean_interval"][:, at]),
                shown(summary["std"][at]),
                *(shown(value, summary["std"][at]) for value in printed[:, at]),
            ]
            for label, at in listed(list(self.session.targets.all.values()))
        ]
        header = ["quantity", "mean", "95% interval of the mean", "std", "5%", "50%", "95%"]
        return Table("Quantities", header, rows)


def _reduce(signature: Signature, limits: Sequence[Condition], samples: Samples) -> Arrays:
    values, bounds = samples.values, samples.bounds
    # Surely, as predicted, and possibly. A limit is passed if any frame or component passes it.
    passed = [
        [np.count_nonzero((limit.leads(values, side * bounds) > 0).any(1)) for side in (1, 0, -1)]
        for limit in limits
    ]
    part = {
        "moments": moments(values),
        "bounds": bounds.sum(0),
        "passed": np.array(passed, int).reshape(-1, 3),
    }
    for side, sign in zip(_SIDES, (-1, 0, 1), strict=True):
        part[side] = (values + sign * bounds).T.clip(-3e38, 3e38).astype(np.float32, order="C")
    for index, output in enumerate(signature.outputs):
        part[f"field.{index}"] = moments(samples.fields[output.name], output.gaps)
    return part


def _add(totals: Arrays, part: Arrays) -> None:
    for key, value in part.items():
        if key in _SIDES:
            Sketch(totals, key).add(value)
        elif key in ("bounds", "passed"):
            totals[key] = totals.get(key, 0) + value
        else:
            add_moments(totals, key, value)


def _by_share(shares: Array, values: list[Any]) -> dict[str, Any]:
    return dict(zip(map(str, shares.tolist()), values, strict=True))


def _chance(counts: list[int], total: int) -> dict[str, float]:
    """Clopper and Pearson's interval, from the samples that surely pass to those that may."""
    surely, passed, possibly = counts
    low = scipy.special.betaincinv(surely, total - surely + 1, 0.025) if surely else 0
    high = (
        scipy.special.betaincinv(possibly + 1, total - possibly, 0.975) if possibly < total else 1
    )
    return {"chance": passed / total, "low": float(low), "high": float(high)}


def _chances_table(chances: dict[str, dict[str, float]]) -> Table:
    rows = [
        [text, f"{found['chance']:.3g}", f"{found['low']:.3g} to {found['high']:.3g}"]
        for text, found in chances.items()
    ]
    return Table("Limits", ["limit", "chance", "95% interval"], rows)
