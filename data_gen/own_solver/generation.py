"""Makes a dataset with the user's solver, and never pays for a run twice.

Runs go into `FILE.partial` as they end. They are then put in order in `FILE`, with those that it
held already, so the same command resumes, tries failed runs again, or adds runs to a design.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_gen.datasets.generated import partial_path
from data_gen.datasets.writer import SampleWriter, attributes_of
from data_gen.errors import SolverError
from data_gen.files import check_output, naming, sole_writer
from data_gen.own_solver.designs import Design
from data_gen.own_solver.equation import described
from data_gen.own_solver.exchange import as_argument
from data_gen.own_solver.processes import Answer, Pool, RunFailed
from data_gen.own_solver.run_files import FORMAT, INDEX, Header, RunFile, begin, write_runs
from data_gen.signature import Arrays


class Outcome(NamedTuple):
    header: Header
    earlier: int
    """The runs that an earlier command had made."""


def generate_runs(
    pool: Pool,
    design: Design,
    path: Path,
    overwrite: bool = False,
    report: Callable[[float], None] = lambda fraction: None,
) -> Outcome:
    pool.parameters.check(design.inputs, "the inputs that are given")
    work, partial = _Work(pool, design), partial_path(path)
    with sole_writer(path), naming(path):
        check_output(path, overwrite, work.unrelated, pool.solver.files)
        check_output(partial, overwrite, work.unrelated_partial, pool.solver.files)
        if work.unrelated_partial(partial):
            partial.unlink(missing_ok=True)
        sources = [partial] if overwrite or work.unrelated(path) else [path, partial]
        with ExitStack() as files:
            earlier = work.adopt(sources, files)
        work.solve([i for i in range(len(design)) if i not in earlier], partial, report)
        with ExitStack() as files:
            rows = work.adopt(sources, files)
            if not rows:
                first = next(iter(work.failures.values()))
                raise SolverError(f"No run succeeded, so {path} was not written. {first}")
            header = work.header.replace(
                names=[design.names[index] for index in sorted(rows)],
                failed={design.names[index]: why for index, why in sorted(work.failures.items())},
            )
            runs = [rows[index] for index in sorted(rows)]
            header = write_runs(path, header, runs, files.close)
        partial.unlink(missing_ok=True)
    return Outcome(header, len(earlier))


class _Work:
    def __init__(self, pool: Pool, design: Design) -> None:
        self.pool, self.design = pool, design
        self.keys = [_key(design.run(index)) for index in range(len(design))]
        self.header = Header(
            solver=pool.solver.digest(),
            design=hashlib.sha256(b"".join(self.keys)).hexdigest()[:12],
            inputs=tuple(design.inputs),
        )
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of what the first run to succeed returned."""
        self.failures: dict[int, str] = {}

    def unrelated(self, path: Path) -> str | None:
        if str(attributes_of(path).get("format")) != FORMAT:
            return "something other than a solver's runs"
        with RunFile(path) as file:
            if file.header.solver != self.header.solver:
                return "the runs of another solver, or of this one before it was edited"
            if not file.unsorted and len(self._places(file)) < len(file):
                return "runs that are not among these"
        return None

    def unrelated_partial(self, path: Path) -> str | None:
        if holds := self.unrelated(path):
            return holds
        with RunFile(path) as file:
            same = file.unsorted and file.header.design == self.header.design
        return None if same else "the unfinished runs of another design"

    def adopt(self, paths: list[Path], files: ExitStack) -> dict[int, tuple[RunFile, int]]:
        """The file and the row of each run that is done, by its place in the design."""
        rows: dict[int, tuple[RunFile, int]] = {}
        for file in (files.enter_context(RunFile(path)) for path in paths if path.exists()):
            self.shapes = {n: x for n, x in file.shapes.items() if n not in self.design.inputs}
            self.header = self.header.replace(units=file.header.units)
            rows |= {index: (file, row) for row, index in self._places(file).items()}
        return rows

    def solve(self, indices: list[int], partial: Path, report: Callable[[float], None]) -> None:
        design, writer = self.design, None
        runs = ((i, {n: as_argument(x) for n, x in design.run(i).items()}) for i in indices)
        with closing(self.pool.map(runs)) as results, ExitStack() as files:
            for done, (index, result) in enumerate(results, len(design) - len(indices) + 1):
                try:
                    if isinstance(result, RunFailed):
                        raise result
                    row = design.run(index) | self._outputs(result, design.run(index))
                except RunFailed as failure:
                    self.failures[index] = str(failure)
                    self.pool.report(described(design.run(index), design.names[index]), failure)
                else:
                    row[INDEX] = np.array(index)
                    if not partial.exists():
                        stated = {name: unit for name, unit in design.units.items() if unit}
                        header = self.header.replace(units=result.units | stated)
                        begin(partial, header, row, len(design))
                    writer = writer or files.enter_context(SampleWriter(partial))
                    writer.append({name: values[None] for name, values in row.items()})
                report(done / len(design))

    def _outputs(self, answer: Answer, run: Arrays) -> Arrays:
        outputs = {}
        for name, values in answer.arrays.items():
            if name in run and np.array_equal(values, run[name]):
                continue
            if name in run or name == INDEX or name in ("", ".") or "/" in name:
                raise RunFailed(f"returned {name!r}, which cannot be an output's name")
            if not values.size or np.isinf(values).any() or np.isnan(values).all():
                raise RunFailed(f"gave {name} values that are not finite")
            outputs[name] = values
        shapes = {name: values.shape for name, values in outputs.items()}
        if not shapes:
            raise RunFailed("returned no numbers")
        self.shapes = self.shapes or shapes
        if shapes != self.shapes:
            got, expected = (
                ", ".join(f"{name} {list(shape)}" for name, shape in each.items())
                for each in (shapes, self.shapes)
            )
            raise RunFailed(f"returned {got}; expected {expected}, as in the other runs")
        return outputs

    def _places(self, file: RunFile) -> dict[int, int]:
        """Where each of its rows is in the design, if it is there."""
        if file.unsorted:
            return dict(enumerate(file.column(INDEX).tolist()))
        free = defaultdict(list)
        for index, key in reversed(list(enumerate(self.keys))):
            free[key].append(index)
        inputs = {name: file.column(name) for name in file.header.inputs}
        keys = (_key({name: x[row, ...] for name, x in inputs.items()}) for row in range(len(file)))
        return {row: free[key].pop() for row, key in enumerate(keys) if free[key]}


def _key(run: Arrays) -> bytes:
    return b"".join(name.encode() + run[name].tobytes() for name in sorted(run))
