"""Sobol's indices: the share of a quantity's variance that each input accounts for.

The design and the estimators are those of Saltelli and others (2010), as SALib has them. They are
kept here as running sums, since SALib holds every sample, and a hundred resamplings of them.
"""

import functools
from collections.abc import Iterator

import numpy as np

from data_gen.datasets.study_designs import UnitPoints
from data_gen.errors import LimitError
from data_gen.signature import Array, Arrays
from models.workflows.studies import plots
from models.workflows.studies.evaluation import Samples
from models.workflows.studies.findings import Z95, Findings, Plot, Table, listed
from models.workflows.studies.request import MAX_SAMPLES
from models.workflows.studies.session import Session
from models.workflows.studies.space import slices

ROWS = 4096
MAX_INDICES = 2**18
ORDERS = ("first", "total")
ROUNDING = 2e-7
"""A deviation under this share of the mean is float32's, and not the model's."""


class Sensitivity:
    def __init__(self, session: Session) -> None:
        self.session = session
        session.targets.add_stated(session.request.quantity)
        session.targets.add_defaults()
        self.group = session.dimension + 2
        """Each row of the design is A, B, and A with each factor in turn taken from B."""
        self.rows = session.count(ROWS, least=16, most=MAX_SAMPLES // self.group)
        self.total = self.rows * self.group
        if (indices := session.dimension * session.targets.width) > MAX_INDICES:
            raise LimitError("--quantity", f"{indices:,} indices", f"at most {MAX_INDICES:,}")

    def run(self) -> Findings:
        session = self.session
        totals = session.sweep(self.total, self._units, _reduce, self._add, averaged_bounds=True)
        indices, reach, turn, varies = self._indices(totals)
        low, high = _intervals(indices, reach, turn)
        indices = indices.clip(0, 1)
        targets, labels = list(session.targets.all.values()), session.space.labels
        results: dict[str, dict[str, object]] = {}
        for target in targets:
            own = results[target.label] = {}
            for at, order in enumerate(ORDERS):
                own[order] = dict(zip(labels, map(target.of, indices[at]), strict=True))
                ends = zip(map(target.of, low[at]), map(target.of, high[at]), strict=True)
                own[f"{order}_interval"] = dict(zip(labels, map(list, ends), strict=True))
        entries, rows = listed(targets), []
        for label, column in entries:
            for factor in np.argsort(-indices[1, :, column], kind="stable"):
                found = (x[:, factor, column] for x in (indices, low, high))
                cells = [f"{x:.3f} ({a:.3f} to {b:.3f})" for x, a, b in zip(*found, strict=True)]
                rows.append([label, labels[factor], *cells])
        header = ["quantity", "input", "alone (95% interval)", "in all (95% interval)"]
        draw = functools.partial(plots.indices, entries[: len(targets)], labels, indices, low, high)
        plot = Plot("Each input's share of the variance, alone and with its interactions.", draw)
        warnings = session.doubts() + [
            f"{target.label} does not vary, so its indices are 0."
            for target in targets
            if not varies[target.columns].any()
        ]
        if (high - low).max() > max(0.1, 4 * reach.max()):
            warnings.append(
                f"The draw leaves each index within {reach.max():.2g}. The rest of its interval is"
                " the model's bound, which more runs would lower (see `study suggest`)."
            )
        return Findings(results, [Table("Sobol indices", header, rows)], [plot], {}, warnings)

    def _units(self, start: int) -> Iterator[Array]:
        count, chunk = self.session.dimension, self.session.chunk
        first, skip = divmod(start, self.group)
        points = UnitPoints(2 * count, self.session.request.seed, first)
        from_b = np.vstack([np.zeros(count), np.ones(count), np.eye(count)]).astype(bool)
        for rows in slices(self.rows, max(1, chunk // self.group), first):
            pairs = points.take(rows.stop - rows.start)[:, None]
            unit = np.where(from_b, pairs[..., count:], pairs[..., :count]).reshape(-1, count)
            yield from (unit[part] for part in slices(len(unit), chunk, skip))
            skip = 0

    def _add(self, totals: Arrays, part: Arrays) -> None:
        """A chunk of large fields may end within a row, whose samples then wait for the rest."""
        totals["misses"] = totals.get("misses", 0) + part["misses"]
        values = np.concatenate([totals.get("waiting", part["values"][:0]), part["values"]])
        whole = len(values) // self.group * self.group
        totals["waiting"] = values[whole:]
        if not whole:
            return
        # Any fixed centre leaves the estimates unbiased, and one near the mean makes them steady.
        centre = totals.setdefault("centre", values[:whole].mean(0))
        rows = (values[:whole] - centre).reshape(-1, self.group, len(centre))
        a, b, change = rows[:, :1], rows[:, 1:2], rows[:, 2:] - rows[:, :1]
        terms, spread = np.stack([b * change, change**2 / 2], 1), ((a**2 + b**2) / 2)[:, None]
        sums = {
            "mean": (a + b) / 2,
            "change": change,
            "terms": terms,
            "spread": spread,
            "terms_squared": terms**2,
            "spread_squared": spread**2,
            "products": terms * spread,
        }
        for key, value in sums.items():
            totals[key] = totals.get(key, 0) + value.sum(0)

    def _indices(self, totals: Arrays) -> tuple[Array, Array, Array, Array]:
        """Indices [order, factor, column], their two kinds of doubt, and which columns vary."""
        means = {key: value / self.rows for key, value in totals.items()}
        variance = (means["spread"] - means["mean"] ** 2)[0, 0]
        varies = variance > (ROUNDING * totals["centre"]) ** 2
        variance = np.where(varies, variance, np.inf)
        terms = means["terms"].copy()
        terms[0] -= means["mean"] * means["change"]
        indices = terms / variance
        # The delta method, for a ratio of two means.
        scatter = means["terms_squared"] - 2 * indices * means["products"]
        scatter += indices**2 * means["spread_squared"]
        reach = Z95 * np.sqrt(np.maximum(scatter, 0) / self.rows) / variance
        # An index is the squared cosine of an angle between the quantity and a subspace. The
        # surrogate's error turns the quantity by at most this angle.
        misses = totals["misses"] / self.session.tally.judged
        turn = np.arcsin(np.minimum(np.sqrt(misses / variance), 1))
        return indices, reach, turn, varies


def _intervals(indices: Array, reach: Array, turn: Array) -> tuple[Array, Array]:
    def end(side: int) -> Array:
        angle = np.arcsin(np.sqrt((indices + side * reach).clip(0, 1))) + side * turn
        return np.sin(angle.clip(0, np.pi / 2)) ** 2

    return np.minimum(end(-1), indices.clip(0, 1)), np.maximum(end(1), indices.clip(0, 1))


def _reduce(samples: Samples) -> Arrays:
    return {"values": samples.values, "misses": np.square(samples.bounds).sum(0)}
