"""What a user may say about data whose layout is not known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from data_gen.errors import InputError
from data_gen.formats.readers.contents import (
    AXIS_NAMES,
    COORDINATES,
    SAMPLE,
    SINGLE,
    TIME,
    Labels,
    is_space,
    label_of,
)
from data_gen.formats.readers.csv_grids import Wanted
from data_gen.numerics.mesh_geometry.description import CELL, CELLS, NODE, POINTS, has_mesh
from data_gen.settings import Settings
from data_gen.signature import Arrays, Geometry, Signature


class Layout(Settings):
    """Each setting is the command-line flag of the same name."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Arrays, each as ARRAY or NAME=ARRAY."""
    axes: tuple[str, ...] = ()
    """Each as ARRAY=sample,time,x,y; with no ARRAY= it holds for every array of that rank."""
    periodic: tuple[str, ...] | None = None
    """The periodic space axes. None leaves that to the file and the data."""
    ignore: tuple[str, ...] = ()
    """Arrays and attributes to pass over."""
    values: tuple[tuple[str, float | str], ...] = ()
    """Inputs that every sample shares and the file does not hold."""
    defaults: tuple[tuple[str, float | str], ...] = ()
    """Values for the scalar inputs that the data turns out not to hold. No flag gives these."""
    start: NonNegativeInt | None = None
    steps: PositiveInt | None = None
    """How many frames of a trajectory to skip, and how many to take after that."""
    table: Path | None = None
    """A CSV file of numbers for each run, whose first column names the run."""
    fill: tuple[float, ...] | None = None
    """Numbers that stand for an absent value. None refuses data that seems to have one."""
    gaps: tuple[str, ...] = ()
    """Arrays in which NaN marks an absent value, however few runs have one."""
    points: tuple[str, ...] = ()
    """The array of a mesh's nodes, or one array for each of their coordinates."""
    cells: str | None = None
    history: PositiveInt | None = None
    horizon: PositiveInt | None = None
    """The past rows that a model of a series takes, and the rows that it gives."""
    time: str | None = None
    sensor: str | None = None
    """The columns that hold a series' times, and its sensors' names."""
    graph: Path | None = None
    """A table of the sensors' links or coordinates."""
    geometry: Geometry | None = None
    """What the chosen architecture takes, if that says how to read a table. No flag gives it."""

    def with_mesh_apart(self) -> "Layout":
        """For a mesh, `--inputs points=A,cells=B` says what --points and --cells do."""
        named = renames(self.inputs)
        return self.replace(
            inputs=tuple(e for e in self.inputs if not renames([e]).keys() & {POINTS, CELLS}),
            points=self.points or ((named[POINTS],) if POINTS in named else ()),
            cells=self.cells or named.get(CELLS),
        )

    @property
    def named(self) -> set[str]:
        """The arrays that are to be inputs or outputs."""
        return {*renames(self.inputs).values(), *renames(self.outputs).values()}


@dataclass(frozen=True)
class Request:
    """All that is known before the data is opened."""

    layout: Layout
    signature: Signature | None
    untrusted: bool
    mesh: Arrays = field(default_factory=dict)
    """The one mesh on which a model was trained, for data that has none."""
    tracks: tuple[str, ...] = ()
    """The arrays that held the particles on which a model was trained."""
    known: frozenset[str] = frozenset()
    """The names of all else that its data held."""
    from_names: tuple[str, ...] = ()
    """The numbers that it took from the names of its runs."""

    def of_tables(self, one_of_many: bool) -> Wanted:
        signature, layout = self.signature, self.layout
        if signature is None:
            return Wanted(bool(layout.points), self.arrays, one_of_many, layout.ignore)
        listed = has_mesh(signature) or any(v.domain for v in signature.inputs)
        further = any(axis.name not in COORDINATES for axis in signature.space)
        return Wanted(listed, self.arrays, further, layout.ignore)

    @property
    def arrays(self) -> set[str]:
        variables = self.signature.variables if self.signature else ()
        return {*self.layout.named, *self.layout.points, *(v.name for v in variables)}


class NamedAxes:
    """What `--axes` says."""

    def __init__(self, layout: Layout) -> None:
        entries = [entry.rpartition("=") for entry in layout.axes]
        self.by_array = {name.strip(): _labels(text) for name, _, text in entries if name}
        self.by_rank = [_labels(text) for name, _, text in entries if not name]

    def of(self, name: str, shape: Sequence[int]) -> Labels | None:
        labels = self.by_array.get(name)
        if labels is None:
            return next((labels for labels in self.by_rank if len(labels) == len(shape)), None)
        if len(labels) != len(shape):
            expected = f"one for each axis of {list(shape)}"
            raise InputError("--axes", f"{len(labels)} names for {name}", expected)
        return labels

    def in_run(self, name: str, shape: Sequence[int], highest_rank: int) -> Labels | None:
        """For one of several files, where a leading `sample` may stand for the files themselves."""
        general = [labels for labels in self.by_rank if len(labels) > highest_rank]
        for labels in [self.by_array[name]] if name in self.by_array else general:
            if labels[0] == SAMPLE and len(labels) == len(shape) + 1:
                return labels[1:]
        return self.of(name, shape)


def renames(entries: Sequence[str]) -> dict[str, str]:
    """Arrays by the name that each is to have."""
    pairs = (entry.rpartition("=") for entry in entries)
    return {name.strip() or array.strip(): array.strip() for name, _, array in pairs}


def _labels(text: str) -> Labels:
    labels = tuple(label_of(word.strip()) for word in text.split(","))
    unique = [label for label in labels if label in (SAMPLE, TIME) or is_space(label)]
    own = (label for label in labels if is_space(label) and not AXIS_NAMES.fullmatch(label))
    known = all(label in (*COORDINATES, NODE, CELL) for label in own)
    if not known or len(set(unique)) < len(unique):
        expected = f"names from sample, time, component, x, y, z, r, node, cell and {SINGLE}"
        expected += ", as in sample,x,y"
        raise InputError("--axes", repr(text), expected)
    return labels
