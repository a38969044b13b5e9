"""The samples that a plan cuts from the user's files."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.dataset import Shapes
from data_gen.errors import InputError
from data_gen.formats.file_dataset import MAX_LISTED, FileDataset
from data_gen.formats.layout.arrangement import FileArrangement
from data_gen.formats.layout.description import describe, origins
from data_gen.formats.layout.meshes import Meshes
from data_gen.formats.layout.plan import Plan, UsableRuns
from data_gen.formats.readers.storage import reading
from data_gen.numerics.mesh_geometry.description import CELL, NODE, is_geometry
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.units import conversion
from data_gen.validation import check_values


class PlannedDataset(FileDataset):
    """Runs of more steps than the signature has are cut into windows, which share a `group`."""

    def __init__(
        self,
        usable: UsableRuns,
        signature: Signature,
        arrangement: FileArrangement,
        unused: list[str],
        meshes: Meshes | None = None,
    ) -> None:
        plan = self._plan = usable.plan
        self._data = plan.viewer.data
        self.signature, self.arrangement = signature, arrangement
        self.meshes = meshes
        self.batched = plan.count is not None
        self.left_out = usable.left_out
        self.unused = unused
        self.origins = origins(plan)
        self._window = signature.default_steps or plan.steps or 1
        self._runs, self._shifts, self._steps = _cuts(plan, usable, signature.default_steps)
        self.ragged = signature.stepping and bool((self._steps != self._window).any())
        self.ragged |= bool(meshes and meshes.ragged)
        self.runs = len(usable.kept)
        self.equation = self._data.contents.equation
        self.provenance: dict[str, Any] = self._data.contents.provenance | {
            "samples": len(self),
            "unused": unused[:MAX_LISTED],
        }
        if meshes:
            self.provenance |= {"extents": meshes.extents, "one_mesh": meshes.shared}
        if self.left_out:
            self.provenance["left_out"] = dict(list(self.left_out.items())[:MAX_LISTED])

    @property
    def files(self) -> list[Path]:
        return list(self._data.files())

    def describe(self) -> list[str]:
        return describe(self, self._data, self.runs, self._plan)

    def __len__(self) -> int:
        return len(self._runs)

    def group(self, index: int) -> int:
        return int(self._runs[index])

    def name(self, index: int) -> str | None:
        return self._data.name(self.group(index))

    def shapes(self, index: int) -> Shapes:
        if not self.ragged:
            return super().shapes(index)
        steps = int(self._steps[index])
        sizes = {a.name: steps if a.kind == "steps" else a.size for a in self.signature.axes}
        sizes |= self.meshes.sizes(self.group(index)) if self.meshes else {}
        return {v.name: tuple(sizes[axis] for axis in v.axes) for v in self.signature.variables}

    def times(self, index: int, steps: int) -> Array | None:
        plan, rollout, run = self._plan, self.signature.rollout, self.group(index)
        if plan.clock is None or rollout is None:
            return None
        now = plan.start + int(self._shifts[index]) + plan.history - 1
        listed = plan.clock.read(run, run + 1)[0, now : now + steps + 1]
        listed = listed[np.isfinite(listed)]
        if len(listed) == steps + 1:
            return listed[1:]
        if not len(listed) or rollout.durations or not rollout.timed:
            return None
        interval = rollout.interval * (conversion(rollout.units, plan.clock.units) or 1.0)
        return listed[0] + interval * np.arange(1, steps + 1)

    def read(self, start: int, stop: int) -> Arrays:
        return join(self._read(*span) for span in self._stretches(start, min(stop, len(self))))

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Samples that lie next to each other in the file."""
        apart = (np.diff(self._runs[start:stop]) != 1) | (np.diff(self._shifts[start:stop]) != 0)
        apart |= self.meshes is not None  # Each mesh is cut to its own size.
        edges = [start, *(start + 1 + np.flatnonzero(apart)).tolist(), stop]
        return pairwise(edges)

    def _read(self, start: int, stop: int) -> Arrays:
        run, arrays = self.group(start), {}
        frame, steps = self._plan.start + int(self._shifts[start]), int(self._steps[start])
        variables, runs = self.signature.variables, (run, run + stop - start)
        for name in (variable.name for variable in variables if not is_geometry(variable)):
            with reading(name):
                arrays[name] = _values(self._plan, name, runs, frame, steps)
        if self.meshes:
            lying = (v for v in variables if v.axes[-1:] in ((NODE,), (CELL,)))
            arrays |= self.meshes.modelled(
                run, {v.name: (v.axes[-1], arrays[v.name]) for v in lying}
            )
        return {v.name: self._checked(v, arrays[v.name], run) for v in variables}

    def _checked(self, variable: Variable, values: Array, first: int) -> Array:
        absent = self.signature.absent(variable)
        try:
            return check_values(variable, values, first, absent)
        except InputError:
            # Find the sample again, to name its run.
            for run, sample in enumerate(values, first) if self._data.name(first) else ():
                try:
                    check_values(variable, sample, absent=absent)
                except InputError as error:
                    got = f"{error.got} in {self._data.name(run)}"
                    raise InputError(error.field, got, error.expected, error.remedy) from None
            raise


def _values(plan: Plan, name: str, runs: tuple[int, int], frame: int, steps: int) -> Array:
    if name in plan.steady:
        return plan.steady[name].read(*runs)[:, 0]
    if name in plan.schedules:
        return plan.schedules[name].read(*runs, frame, steps)
    course = next(course for course in plan.courses if name in (course.state, course.output))
    if name == course.output:
        return course.timeline.read(*runs, frame + plan.history, steps)
    past = course.timeline.read(*runs, frame, plan.history)
    return past if plan.history > 1 else past[:, 0]


def _cuts(plan: Plan, usable: UsableRuns, window: int | None) -> tuple[Array, Array, Array]:
    """Each sample's run, how many frames into it the sample begins, and its steps."""
    kept = usable.kept
    steps = usable.steps[kept]
    if not (window and plan.with_outputs and steps.max() > window):
        return kept, np.broadcast_to(0, len(kept)), np.minimum(steps, window or steps)
    counts = -(-steps // window)
    shifts = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)) * window
    return np.repeat(kept, counts), shifts, np.minimum(np.repeat(steps, counts) - shifts, window)
