"""The runs that would improve the model most.

Two things mark a place that needs a run. The error bound is high there. Or a plain interpolation
between the runs so far disagrees with the model, as it does around a feature that they barely
resolve. Each choice is then taken as made, which lowers both marks near it.
"""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy

from data_gen.datasets.study_designs import UnitPoints, table_text
from data_gen.errors import LimitError
from data_gen.signature import Array, Arrays
from models.workflows.studies import plots
from models.workflows.studies.evaluation import UNKNOWN, Backend, Evaluator, Tally
from models.workflows.studies.findings import Findings, Plot, Table
from models.workflows.studies.session import Session
from models.workflows.studies.space import Draw

TABLE = "runs.csv"
RUNS, MOST_RUNS = 10, 1_000
MAX_INPUTS, MAX_QUANTITIES = 200, 16
CANDIDATES = 4096
MOST_KNOWN = 1_000
SUMMARY = 32
"""The outputs are projected at random onto this many numbers, which keeps their distances."""
BOUND_WEIGHT = 0.5
LENGTH = 0.5
"""Of the interpolation's kernel, in ranges, for each square root of a dimension."""


class Suggest:
    def __init__(self, session: Session) -> None:
        self.session = session
        session.space.require_numbers("suggest", MAX_INPUTS)
        if (count := len(session.request.quantity)) > MAX_QUANTITIES:
            raise LimitError("--quantity", f"{count} of them", f"at most {MAX_QUANTITIES}")
        session.targets.add_stated(session.request.quantity)
        self.runs = session.count(RUNS, least=1, most=MOST_RUNS)
        self.total = CANDIDATES
        self.ranges = session.predictor.guard.ranges

    def run(self) -> Findings:
        session, known = self.session, self._known()
        points = UnitPoints(session.dimension, session.request.seed).take(CANDIDATES)
        # Errors are worst on the faces of the ranges, where an even draw never falls.
        unit = np.vstack([known, (1.1 * points - 0.05).clip(0, 1)])
        evaluator = replace(session.evaluator, fields=not session.targets.all)
        work, parts = functools.partial(_summarised, evaluator), []
        for summary, bound, tally in session.map(work, session.draws(unit)):
            parts.append((summary, bound))
            session.note(tally._replace(doubted=0, unknown=0, reason=""))
        summaries, bounds = map(np.concatenate, zip(*parts, strict=True))
        chosen = _choose(self._positions(unit), summaries, bounds, len(known), self.runs)
        return self._findings(unit, bounds, len(known), chosen)

    def _positions(self, unit: Array) -> Array:
        """Where each point's values lie in the ranges, so that equal choices coincide."""
        columns = []
        for each, shares in zip(self.session.space.numbers, unit.T, strict=True):
            levels = np.unique(each.parameters) if each.law == "choice" else None
            placed = (
                shares
                if levels is None
                else np.searchsorted(levels, each.values(shares)) / len(levels)
            )
            columns.append(placed)
        return np.stack(columns, 1)

    def _known(self) -> Array:
        """The runs that the model has seen within the ranges, as points of the cube."""
        session, ranges = self.session, self.ranges
        positions = session.predictor.guard.trained_positions
        if positions is None:
            return np.empty((0, session.dimension))
        grid, inside = np.linspace(0, 1, 1025), np.ones(len(positions), bool)
        held = ranges.positions(session.middle.inputs, session.middle.steps)[0, 0]
        varied = {(each.name, each.index): each for each in session.space.numbers}
        shares: Arrays = {}
        for column, (variable, index) in enumerate(ranges.owners):
            if variable.name in session.space.followed:
                continue
            each = varied.get((variable.name, () if variable.choices else index))
            if each is None:
                inside &= np.abs(positions[:, column] - held[column]) < 0.25
                continue
            values = np.array([ranges.value_at(column, x) for x in positions[:, column]])
            quantiles = each.values(grid)
            if variable.choices:
                own, having = grid[quantiles == index[0]], values > 0.5
                inside &= ~having | bool(len(own))
                shares.setdefault(each.label, np.zeros(len(values)))[having] = own[:1].sum()
                continue
            slack = 0.02 * (quantiles[-1] - quantiles[0])
            inside &= (quantiles[0] - slack <= values) & (values <= quantiles[-1] + slack)
            shares[each.label] = np.interp(values, quantiles, grid)
        known = np.stack([shares[label][inside] for label in session.space.labels], 1)
        return known[np.random.default_rng(0).permutation(len(known))[:MOST_KNOWN]]

    def _findings(self, unit: Array, bounds: Array, known: int, chosen: list[int]) -> Findings:
        session, space = self.session, self.session.space
        draw = session.draw(unit[chosen])
        batch, inputs = space.batch(draw), space.described(draw)
        arrays: Arrays = {
            v.name: np.broadcast_to(inputs[v.name], batch.inputs[v.name].shape)
            for v in session.signature.inputs
            if v.name in inputs and not session.signature.is_field(v)
        }
        # With the version in their names, the runs of one round do not clash with another's.
        names = [f"{session.predictor.bundle.version[:6]}_run{i + 1}" for i in range(len(chosen))]
        results = [
            {"run": name} | {key: values[at].tolist() for key, values in arrays.items()}
            for at, name in enumerate(names)
        ]
        values = space.values(unit)
        rows = [
            [
                name,
                *(each.shown(x, 5) for each, x in zip(space.numbers, values[at], strict=True)),
                f"{bounds[at]:.2g}",
            ]
            for name, at in zip(names, chosen, strict=True)
        ]
        table = Table("The next runs", ["run", *space.labels, "error bound"], rows)
        picture = functools.partial(plots.runs, space.labels, values, bounds, known, chosen)
        findings = Findings(results, [table], [Plot("The error bound, and the runs.", picture)])
        if len(chosen) < self.runs:
            findings.warnings.append(f"The ranges hold only {len(chosen)} runs that are new.")

        for variable in filter(session.signature.is_field, session.signature.inputs):
            if variable.required:
                findings.warnings.append(
                    f"A table cannot hold the field {variable.name}, so your solver must supply it."
                )

        def write(path: Path) -> None:
            path.write_text(table_text(arrays, names), encoding="utf-8")

        findings.files[TABLE] = write
        return findings


def _summarised(evaluator: Evaluator, backend: Backend, draw: Draw) -> tuple[Array, Array, Tally]:
    """Each sample's quantities or outputs as a few numbers for each, and its error bound."""
    samples = evaluator(backend, draw)
    groups = [samples.values[:, t.columns.ravel()] for t in evaluator.targets.all.values()]
    summaries = []
    for values in groups or samples.fields.values():
        flat = np.nan_to_num(values.reshape(len(values), -1), posinf=0, neginf=0)
        summaries.append(flat.astype(np.float64) @ _projection(flat.shape[1]))
    return np.stack(summaries, 1), samples.error_bound, samples.tally


@functools.lru_cache(4)
def _projection(size: int) -> "scipy.sparse.csr_array":
    """Adds each number, with a random sign, to one of the summary's."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
    places = np.arange(size), np.arange(size) % SUMMARY
    return scipy.sparse.csr_array((signs, places), (size, SUMMARY))


def _choose(points: Array, summaries: Array, bounds: Array, known: int, count: int) -> list[int]:
    """Greedy kernel interpolation. The first `known` points are taken before any is chosen."""
    misses = summaries - np.median(summaries, 0)
    sizes = np.median(np.linalg.norm(misses, axis=2, keepdims=True), 0)
    misses = (misses / np.where(sizes > 0, sizes, 1)).reshape(len(points), -1)
    points = points / (LENGTH * np.sqrt(points.shape[1]))
    basis, power = np.zeros((known + count, len(points))), np.ones(len(points))

    def take(turn: int, index: int) -> None:
        if power[index] < 1e-9:
            return
        distances = np.linalg.norm(points - points[index], axis=1)
        column = (1 + distances) * np.exp(-distances) - basis[:turn, index] @ basis[:turn]
        basis[turn] = column / np.sqrt(power[index])
        misses[:] -= np.outer(column / power[index], misses[index])
        power[:] = np.maximum(power - basis[turn] ** 2, 0)

    for index in range(known):
        take(index, index)
    first, chosen = np.maximum(power, 1e-9), []
    bounds = np.nan_to_num(np.minimum(bounds, UNKNOWN), nan=UNKNOWN)
    usual = np.linalg.norm(misses, axis=1).max() or 1.0
    for turn in range(known, known + count):
        scores = np.linalg.norm(misses, axis=1) / usual
        scores += BOUND_WEIGHT * bounds / bounds.max() * np.sqrt(power / first)
        scores[power < 1e-9] = -1
        if scores.max() < 0:
            break
        chosen.append(int(scores.argmax()))
        take(turn, chosen[-1])
    return chosen
