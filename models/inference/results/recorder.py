"""Lays a model's answers out as the input has its own values, with all that describes them."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from data_gen.errors import InputError
from data_gen.formats import FileDataset
from data_gen.numerics.mesh_geometry.description import CELL, NODE, POINTS, has_mesh
from data_gen.numerics.particles.description import PARTICLE
from data_gen.series import HISTORY, HORIZON
from data_gen.signature import Array, Arrays, Axis, Signature, Variable
from data_gen.validation import Batch
from models.inference.prediction import Prediction
from models.inference.results.description import (
    MARKS,
    RUN,
    SAMPLE,
    Description,
    Dimension,
    Entry,
)
from models.inference.results.mesh_entries import AXES, DTYPES, MeshEntries

REASON_BYTES = 320
UNEVEN = 1e-3
"""The share of a cell by which a node may be off an even grid: float32's rounding, and no more."""

Fill = Callable[[range, Batch], Array]
"""An entry's values for these samples."""


class Recorder:
    """Describes the result for a dataset, and turns each prediction into its rows.

    `first` is the dataset's first sample. `steps` is what the user asked for.
    """

    def __init__(
        self, dataset: FileDataset, signature: Signature, first: Batch, steps: int | None
    ) -> None:
        self.dataset, self.signature = dataset, signature
        self.shared: Arrays = {}
        """The coordinates that all samples have in common."""
        self._first, self._steps = first, steps
        self._taken = {*MARKS, SAMPLE, RUN}
        self._entries: list[Entry] = []
        self._fills: dict[str, Fill] = {}
        self._dimensions: dict[str, Dimension] = {}
        on_mesh = any({NODE, CELL} & set(variable.axes) for variable in signature.outputs)
        self._mesh = (
            MeshEntries(dataset) if on_mesh and has_mesh(signature) and dataset.meshes else None
        )
        self._taken.update(AXES if self._mesh else ())
        # Outputs choose their names first, then coordinates, then inputs.
        self._outputs = {self._name(v.name, "output"): v for v in signature.outputs}
        small = [variable for variable in signature.inputs if not signature.is_field(variable)]
        self._add_dimensions({name for v in (*signature.outputs, *small) for name in v.axes})
        for name in self._mesh.names if self._mesh else ():
            self._add_mesh(name)
        self._runs_digest = self._add_runs()
        for name, variable in self._outputs.items():
            self._entries.append(self._output(name, variable))
        self._entries += [
            Entry(name="source", role="mark", dtype="S9"),
            Entry(name="error_bound", role="mark", long_name="bound on the relative error"),
            Entry(name="reason", role="mark", dtype=f"S{REASON_BYTES}"),
        ]
        particles = self._dimensions.get(PARTICLE)
        each = [v for v in signature.inputs if particles and v.axes == (PARTICLE,)]
        for variable in (*small, *each):
            self._add_input(variable)
        if particles and dataset.ids(0) is not None:
            name = self._name("id", "input")
            entry = Entry(name=name, role="input", axes=(particles.name,), dtype="<i8")
            self._add(entry, lambda samples, _: np.array([dataset.ids(i) for i in samples], "<i8"))

    def describe(self, model: str, version: str) -> Description:
        return Description(
            model=model,
            version=version,
            samples=len(self.dataset) if self.dataset.batched else None,
            dimensions=tuple({d.name: d for d in self._dimensions.values()}.values()),
            entries=tuple(self._entries),
            runs_digest=self._runs_digest,
        )

    def given(self, start: int, batch: Batch) -> Arrays:
        """The entries that follow from the inputs, for the samples from `start` on."""
        samples = range(start, start + len(batch))
        return {name: fill(samples, batch) for name, fill in self._fills.items()}

    def answered(self, prediction: Prediction, start: int) -> Arrays:
        as_stored = self.dataset.arrangement.as_stored
        rows = {name: as_stored(v, prediction.outputs[v.name]) for name, v in self._outputs.items()}
        for name, variable in self._outputs.items():
            if self._mesh and CELL in variable.axes:
                rows[name] = self._mesh.on_own_cells(rows[name], start)
        reasons = np.zeros(len(prediction), f"S{REASON_BYTES}")
        for sample, reason in enumerate(prediction.reasons):
            if reason:
                # The cut must not fall inside a character.
                reasons[sample] = reason.encode()[:REASON_BYTES].decode(errors="ignore").encode()
        marks = (prediction.source, prediction.error_bound, reasons)
        return rows | dict(zip(MARKS, marks, strict=True))

    def _name(self, wanted: str, role: str) -> str:
        name = wanted.replace("/", "_")
        while name in self._taken:
            name = f"{role}_{name}"
        self._taken.add(name)
        return name

    def _entry(self, variable: Variable) -> Entry:
        axes = self.dataset.arrangement.axes(variable)
        return Entry(
            name=variable.name,
            role="input",
            axes=tuple(self._dimensions[name].name for name in axes),
            units=variable.units,
            long_name=variable.description,
        )

    def _output(self, name: str, variable: Variable) -> Entry:
        dtype, locates = np.dtype(variable.float_type).str, variable.locates is not None
        return self._entry(variable).replace(name=name, role="output", dtype=dtype, locates=locates)

    def _add(self, entry: Entry, values: Array | Fill) -> None:
        if isinstance(values, np.ndarray):
            self.shared[entry.name], entry = values, entry.replace(shared=True)
        else:
            self._fills[entry.name] = values
        self._entries.append(entry)

    def _add_input(self, variable: Variable) -> None:
        # NetCDF has no booleans.
        dtype = "i1" if variable.dtype == "bool" else np.dtype(variable.dtype).str
        entry = self._entry(variable).replace(name=self._name(variable.name, "input"), dtype=dtype)
        if variable.choices:
            words = np.char.encode(variable.choices)
            entry = entry.replace(dtype=f"S{words.itemsize}")
            self._add(entry, lambda _, batch: words[batch.inputs[variable.name]])
        else:
            self._add(entry, lambda _, batch: batch.inputs[variable.name])

    def _add_mesh(self, name: str) -> None:
        mesh = self._mesh
        assert mesh is not None
        axes = tuple(self._dimensions[axis].name for axis in AXES[name])
        units = mesh.meshes.units if name == POINTS else ""
        entry = Entry(name=name, role="mesh", axes=axes, dtype=DTYPES[name], units=units)
        if mesh.meshes.shared:
            self._add(entry, mesh.rows(name, range(1))[0])
        else:
            self._add(entry, lambda samples, _: mesh.rows(name, samples))

    def _add_runs(self) -> str:
        if self.dataset.name(0) is None:
            return ""

        def names(samples: range) -> Iterator[bytes]:
            return ((self.dataset.name(i) or str(i)).encode(errors="replace") for i in samples)

        digest, width = hashlib.sha256(), 1
        for name in names(range(len(self.dataset))):
            digest.update(name + b"\0")
            width = max(width, len(name))
        entry = Entry(name=RUN, role="run", dtype=f"S{width}")
        self._add(entry, lambda samples, _: np.array(list(names(samples))))
        return digest.hexdigest()[:16]

    def _sizes(self, index: int) -> dict[str, int]:
        sizes = self.signature.sizes(self._first.inputs, self._first.steps)
        if self.dataset.ragged:
            shapes = self.dataset.shapes(index)
            for variable in self.signature.inputs:
                sizes.update(zip(variable.axes, shapes[variable.name], strict=True))
            if self._steps:
                sizes |= {a.name: self._steps for a in self.signature.axes if a.kind == "steps"}
        sizes |= self._mesh.sizes(index) if self._mesh else {}
        return sizes | {axis.name: axis.size for axis in self.dataset.signature.space}

    def _add_dimensions(self, used: set[str]) -> None:
        largest, varying = self._sizes(0), set()
        axes = {axis.name: axis for axis in self.signature.axes if axis.name in used}
        axes |= {axis.name: axis for axis in (self._mesh.axes if self._mesh else ())}
        ragged = self.dataset.ragged or (self._mesh and not self._mesh.meshes.shared)
        for index in range(len(self.dataset) if ragged else 0):
            for name, size in self._sizes(index).items():
                if size != largest.setdefault(name, size):
                    varying.add(name)
                    largest[name] = max(size, largest[name])
        fixed = self._fixed_times(largest)
        for axis in axes.values():
            size = largest[axis.name]
            if axis.name in fixed:
                dimension = fixed[axis.name]
            elif axis.kind == "space":
                dimension = self._space(axis.name)
            elif axis.kind == "steps" or axis.name in self._frame_axes():
                dimension = self._time(axis.name, size)
            else:
                dimension = Dimension(name=self._name(axis.name, "axis"), kind=axis.kind, size=size)
                if self.signature.is_series and axis.name != HISTORY:
                    dimension = self._labelled(dimension, axis)
                for variable in self.signature.inputs:
                    if variable.domain and variable.axes[0] == axis.name:
                        self._add_points(variable, dimension.name)
            if axis.name in varying:
                dimension = dimension.replace(count=self._add_count(axis, dimension))
            self._dimensions[axis.name] = dimension

    def _labelled(self, dimension: Dimension, axis: Axis) -> Dimension:
        """Sensors that have no names are numbered."""
        names = np.char.encode(axis.labels or [str(index) for index in range(axis.size)])
        entry = _coordinate(dimension.name, dimension.name, "").replace(dtype=f"S{names.itemsize}")
        self._add(entry, names)
        return dimension.replace(labelled=True)

    def _fixed_times(self, sizes: dict[str, int]) -> dict[str, Dimension]:
        """The axes along which a model answers for all of its times, which share one dimension."""
        times, signature = self.dataset.arrangement.fixed_times, self.signature
        if times is None or times.nodes is None:
            return {}
        found, count = set(), len(times.nodes)
        for variable in signature.outputs:
            fitting = [
                axis.name
                for axis in map(signature.axis, variable.axes)
                if sizes[axis.name] == count and _may_be_time(signature, axis)
            ]
            # Time comes first in a result, and two axes of its length cannot be told apart.
            if fitting == list(variable.axes[:1]):
                found.update(fitting)
        if not found:
            return {}
        name = self._name("time", "axis")
        self._add(_coordinate(name, name, times.units), times.nodes)
        return dict.fromkeys(found, Dimension(name=name, kind="time", size=count))

    def _frame_axes(self) -> set[str]:
        """A model that gives its frames all at once has them along a component axis."""
        rollout = self.signature.rollout
        continued = {output for _, output in rollout.state} if rollout else ()
        axes = {v.axes[0] for v in self.signature.outputs if v.name in continued}
        return axes | {HORIZON} if self.signature.is_series else axes

    def _add_count(self, axis: Axis, dimension: Dimension) -> str:
        counted = "time" if dimension.kind == "time" else dimension.name
        name = self._name(f"{counted}_count", "axis")

        def sizes(samples: range, _: Batch) -> Array:
            # A batch has one shape, though the cells that its meshes were split from may differ.
            each = samples if self._mesh else samples[:1]
            return np.broadcast_to([self._sizes(i)[axis.name] for i in each], len(samples))

        self._add(Entry(name=name, role="count", dtype="<i8"), sizes)
        return name

    def _space(self, name: str) -> Dimension:
        axis = self.dataset.signature.axis(name)
        stored = next((a for a in self.dataset.arrangement.space if a.name == name), None)
        label = self._name(stored.label if stored else name, "axis")
        if stored and stored.nodes is not None:
            nodes, units = np.asarray(stored.nodes, np.float64), stored.units
        elif axis.located:
            nodes, units = axis.nodes()[:: -1 if stored and stored.descending else 1], axis.units
        else:
            return Dimension(name=label, kind="space", size=axis.size)
        if len(nodes) != axis.size:
            raise InputError(label, f"{len(nodes)} coordinates", f"{axis.size}, one for each node")
        self._add(_coordinate(label, label, units), nodes)
        off = np.abs(nodes - np.linspace(nodes[0], nodes[-1], len(nodes))).max()
        even = bool(off <= UNEVEN * np.ptp(nodes) / len(nodes))
        return Dimension(name=label, kind="space", size=axis.size, even=even)

    def _time(self, axis: str, size: int) -> Dimension:
        rollout, dataset = self.signature.rollout, self.dataset
        assert rollout is not None
        stated = dataset.times(0, 1) is not None

        def times(index: int) -> Array:
            steps = self._sizes(index)[axis]
            if stated:
                return np.asarray(dataset.times(index, steps))
            if rollout.durations:
                durations = dataset.read(index, index + 1)[rollout.durations][0, :steps]
                return np.cumsum(durations, dtype=np.float64)
            return rollout.interval * np.arange(1, steps + 1)

        common: Array | None = rollout.interval * np.arange(1, size + 1)
        if stated or rollout.durations:
            common = _common(map(times, range(len(dataset))))
        name = self._name("time", "axis")
        # In NetCDF, an array that is named as its dimension cannot differ between samples.
        along = name if common is not None else self._name("step", "axis")
        units = (dataset.arrangement.time_units if stated else "") or rollout.units
        entry = _coordinate(name, along, units)
        if not stated:
            counted = "time" if rollout.timed else "frames"
            entry = entry.replace(long_name=f"{counted} since the initial state")
        if common is None:
            self._add(entry, lambda samples, _: np.stack([times(index) for index in samples]))
        else:
            self._add(entry, common)
        return Dimension(name=along, kind="time", size=size)

    def _add_points(self, variable: Variable, along: str) -> None:
        first = self._first.inputs[variable.name]
        chunks = (chunk[variable.name] for chunk in self.dataset.chunks())
        same = all(x.shape[1:] == first.shape[1:] and (x == first).all() for x in chunks)

        def column(index: int) -> Fill:
            return lambda _, batch: batch.inputs[variable.name][..., index]

        for index, axis in enumerate(variable.domain):
            entry = _coordinate(self._name(axis.name, "axis"), along, axis.units)
            self._add(entry, first[0, :, index] if same else column(index))


def _coordinate(name: str, along: str, units: str) -> Entry:
    return Entry(name=name, role="coordinate", axes=(along,), dtype="<f8", units=units)


def _may_be_time(signature: Signature, axis: Axis) -> bool:
    """A history is learned as components, or as a line that has no coordinates."""
    return axis.kind == "component" or (tuple(signature.space) == (axis,) and not axis.located)


def _common(series: Iterator[Array]) -> Array | None:
    """The longest of them, if each of the others is how that one begins."""
    longest = next(series)
    for times in series:
        shorter, longest = sorted((times, longest), key=len)
        if not np.array_equal(shorter, longest[: len(shorter)]):
            return None
    return longest
