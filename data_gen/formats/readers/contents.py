"""What a file holds, before anything is decided about what it means."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from data_gen.equations.base import Equation
from data_gen.errors import FormatError
from data_gen.formats.readers.remarks import is_remark
from data_gen.formats.readers.words import Words
from data_gen.mesh_files.kinds import PIECES, TYPES
from data_gen.numerics.mesh_geometry.description import CELL, CELLS, CORNER, NODE, POINTS
from data_gen.signature import Array, Convention, Signature

Index = tuple[slice, ...]
"""One slice per axis, each with its start and stop inside the array."""

Labels = tuple[str, ...]
"""Per axis: one of the four roles below, or the name of a space axis."""

SAMPLE, TIME, COMPONENT, SINGLE = "sample", "time", "component", "1"
SPACE_NAMES = ("x", "y", "z")
_ALIASES = {
    SAMPLE: "n sample samples run runs case member ensemble realization realisation batch"
    " trajectory sim simulation",
    TIME: "t time times step steps frame frames valid_time",
    COMPONENT: "c component components channel channels species",
}
COORDINATES = {
    TIME: ("t", "time", "times", "tt", "t-coordinate"),
    **{name: (name, name.upper(), f"{name}-coordinate") for name in SPACE_NAMES},
    **{name: (name,) for name in ("lat", "latitude", "lon", "longitude")},
}
"""The names of the arrays that list each axis's nodes."""
AXIS_NAMES = re.compile(
    r"r|radius|s|arc_?length|distance|pos(ition)?|station|chainage|depth|altitude|level|theta|phi"
    r"|angle|freq(uency)?|omega|wavelength|wavenumber|[rxyz]_?(coords?|grid|pos|[kcmu]?m)|[xyz][sc]",
    re.IGNORECASE,
)
"""Others that an axis may have, which are as often a parameter's or a profile's."""
MAX_COMPONENTS = 4
"""An axis this short holds components, unless something says otherwise."""
PIECE = "piece"
MESH_AXES = (NODE, CELL, CORNER, PIECE)
"""Each run may have its own size along these."""
GEOMETRY: dict[str, Labels] = {
    POINTS: (NODE, COMPONENT),
    CELLS: (CELL, CORNER),
    TYPES: (CELL,),
    PIECES: (PIECE, CORNER),
}
"""The arrays that make up a mesh."""


def label_of(name: str) -> str:
    """The role that an axis's name implies, or else the name itself."""
    return next((role for role, names in _ALIASES.items() if name.lower() in names.split()), name)


def coordinate_label(name: str) -> str:
    """The axis whose nodes an array of this name would list."""
    return next((label for label, names in COORDINATES.items() if name in names), name)


def is_space(label: str) -> bool:
    return label not in (SAMPLE, TIME, COMPONENT, SINGLE)


def on_mesh(labels: Labels | None) -> bool:
    return any(label in MESH_AXES for label in labels or ())


@dataclass(frozen=True)
class Stored:
    """An array in a file, with its axes as its author wrote them."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], Array]
    order: tuple[int, ...] | None = None
    """The axes from slowest to fastest on disk, where that is not C order."""
    labels: Labels | None = None
    units: str = ""
    choices: tuple[str, ...] = ()
    """The words among which its numbers are places, if the file held words."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def everything(self) -> Index:
        return tuple(slice(0, size) for size in self.shape)

    def along(self, label: str) -> int | None:
        """The size of the axis that has this label."""
        labels = self.labels or ()
        return self.shape[labels.index(label)] if label in labels else None

    def whole(self) -> Array:
        return self.read(self.everything)


def in_memory(value: Any, labels: Labels | None = None, units: str = "") -> Stored:
    array = np.asarray(value)
    return Stored(array.shape, array.dtype, lambda at: np.asarray(array[at]), None, labels, units)


def joined_letters(stored: Stored) -> Stored:
    """Classic NetCDF holds each text as a row of single letters."""
    if stored.dtype != "S1" or len(stored.shape) != 2:
        return stored
    dtype = np.dtype(f"S{stored.shape[1]}")

    def read(index: Index) -> Array:
        return np.ascontiguousarray(stored.read((*index, stored.everything[1]))).view(dtype)[:, 0]

    return Stored(stored.shape[:1], dtype, read)


@dataclass
class Contents:
    """The arrays of one file, and whatever its layout says about them."""

    kind: str
    arrays: dict[str, Stored] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """What each of the other entries holds."""
    others: dict[str, Stored] = field(default_factory=dict)
    """Those of them that hold text or dates, which may name sensors or give times."""
    words: dict[str, Callable[[], Words]] = field(default_factory=dict)
    """What reads each column, array or attribute of text that may hold a word for each sample."""
    supplied: dict[str, Stored] = field(default_factory=dict)
    """Values that are read like arrays, but come from a flag, an attribute or a default."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    """The fields that mark a mesh's boundaries, which are inputs unless the user names others."""
    placed: bool = True
    """False for a graph with no coordinates, whose `points` only count its nodes."""
    tracks: tuple[str, ...] = ()
    """For particles: the arrays of their positions, whose frames follow one another."""
    names: tuple[str, ...] = ()
    """What the file calls its samples, if it names them."""
    initial: dict[str, str] = field(default_factory=dict)
    """The array from which each trajectory starts, where the layout says so."""
    coordinates: dict[str, Array] = field(default_factory=dict)
    """Node positions and times by axis label, in float64."""
    units: dict[str, str] = field(default_factory=dict)
    """The units of those coordinates, as the file states them: `m`, `hours since 2020-01-01`."""
    numbered: bool = False
    """Whether the times are only the numbers in the names of the frames' files."""
    conventions: dict[str, Convention] = field(default_factory=dict)
    attributes: dict[str, float] = field(default_factory=dict)
    """Numbers that describe the whole file."""
    synonyms: dict[str, str] = field(default_factory=dict)
    """What fieldcast's equations call an attribute, where the layout has another name."""
    published: bool = False
    """Whether the layout is a known one, whose attributes are all physical."""
    auxiliary: set[str] = field(default_factory=set)
    """Arrays that are known to be neither inputs nor outputs."""
    settings: dict[str, bool] = field(default_factory=dict)
    """Those that come from a run's files of settings, and whether from one of its parameters."""
    prescribed: set[str] = field(default_factory=set)
    """Those of them that a solver is known to read, so that they cannot be results."""
    signature: Signature | None = None
    equation: Equation | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def has_mesh(self) -> bool:
        return POINTS in self.auxiliary and POINTS in self.arrays and on_mesh(self[POINTS].labels)

    def add(self, name: str, stored: Stored) -> None:
        name = "".join(letter if letter.isprintable() else " " for letter in name)
        if stored.dtype.kind not in "fiubc":
            self.unreadable[name] = "objects" if stored.dtype.hasobject else "text or records"
            if stored.dtype.kind in "USM" and stored.nbytes:
                self.others[name] = stored
            if stored.dtype.kind in "US" and stored.nbytes:
                self.add_words(name, stored)
        elif stored.size == 0:
            self.unreadable[name] = "an empty array"
        else:
            self.arrays[name] = stored

    def add_words(self, name: str, stored: Stored) -> None:
        stored = joined_letters(stored)
        if len(stored.shape) < 2 and name.isprintable():
            self.words[name] = partial(Words.read, stored.shape, stored.read)

    def read_words(self, named: Collection[str]) -> dict[str, Words]:
        """Those that are named, and those that may matter."""
        return {
            name: read()
            for name, read in self.words.items()
            if name not in self.arrays
            and (name in (*named, *self.inputs) or not (is_remark(name) or name in self.auxiliary))
        }

    def __getitem__(self, name: str) -> Stored:
        if name in self.supplied:
            return self.supplied[name]
        if name in self.unreadable:
            raise FormatError(f"{name}: holds {self.unreadable[name]}; expected numbers.")
        if name not in self.arrays:
            raise FormatError(f"{name[:80]}: no such array. The file holds {self.listing()}.")
        return self.arrays[name]

    def label(self, name: str, labels: Labels) -> None:
        stored = self[name]
        if len(labels) != len(stored.shape):
            raise FormatError(f"{name}: got {list(stored.shape)}; expected [{', '.join(labels)}].")
        self.arrays[name] = replace(stored, labels=labels)

    def shown(self) -> dict[str, Stored]:
        """The arrays that the user knows of."""
        hidden = (TYPES, PIECES, *[POINTS] * (not self.placed)) if self.has_mesh else ()
        return {name: stored for name, stored in self.arrays.items() if name not in hidden}

    def listing(self) -> str:
        entries = [f"{name[:40]} {list(stored.shape)}" for name, stored in self.shown().items()]
        entries += [f"{name[:40]} ({what})" for name, what in self.unreadable.items()]
        more = f" and {len(entries) - 12} more" if len(entries) > 12 else ""
        return (", ".join(entries[:12]) or "no arrays") + more

    def candidates(self) -> list[str]:
        """The arrays that could be inputs or outputs."""
        return [name for name in self.arrays if name not in self.auxiliary]


def spacing(nodes: Array) -> float | None:
    """The distance between nodes, if they are evenly spaced."""
    if len(nodes) < 2 or not np.isfinite(nodes).all():
        return None
    step = float(nodes[-1] - nodes[0]) / (len(nodes) - 1)
    return step if step and np.abs(np.diff(nodes) - step).max() <= 0.02 * abs(step) else None
