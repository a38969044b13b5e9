"""Reads the files of one run as if they were a single file."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.layout.bare_meshes import find_mesh, is_placing
from data_gen.formats.layout.companions import lines_of, misplaced, on_other_mesh
from data_gen.formats.layout.folders import LAST_NUMBER, Run, family, natural, stem
from data_gen.formats.layout.options import NamedAxes, Request
from data_gen.formats.layout.published import recognise
from data_gen.formats.layout.run_settings import RunSettings
from data_gen.formats.layout.stack import SPOOLED_BYTES, Joined, Stack
from data_gen.formats.particles.finding import SAME_PARTICLES, find_particles
from data_gen.formats.readers.contents import (
    COORDINATES,
    GEOMETRY,
    SAMPLE,
    SINGLE,
    TIME,
    Contents,
    Index,
    Stored,
    coordinate_label,
    in_memory,
    is_space,
    on_mesh,
)
from data_gen.formats.readers.csv_grids import Wanted
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.opening import read_contents
from data_gen.formats.readers.storage import Opened, by_sample, check_count, reading
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS
from data_gen.numerics.particles.description import POSITION
from data_gen.signature import Array

MAX_OTHER_FILES = 200
"""In one run, beside its numbered frames. They are open together."""
_FRACTION = re.compile(r"(?<=\d)\.\d+(?=\D*$)")


def read_file(opened: Opened, wanted: Wanted) -> Contents:
    contents = read_contents(opened, wanted)
    recognise(contents)
    opened.check_unpacked(sum(x.nbytes for x in (contents.arrays | contents.others).values()))
    return contents


class _Member(Opened):
    """A file of an uploaded zip. All of them together get the zip's allowance."""

    def __init__(self, path: Path, reader: "RunReader") -> None:
        super().__init__(path, untrusted=True)
        self.reader = reader

    def check_unpacked(self, size: int) -> None:
        self.reader.charge(self.path, size)


class RunReader:
    def __init__(self, request: Request, upload: Opened | None) -> None:
        self.request, self.layout, self.upload = request, request.layout, upload
        self.axes = NamedAxes(self.layout)
        self._wanted = request.of_tables(one_of_many=True)
        self.settings = RunSettings(request, self.open)
        self._shared: dict[str, Contents] = {}
        self._falling: dict[str, bool] = {}
        self._charged: dict[int, int] = {}
        self._total = 0

    def open(self, path: Path) -> Opened:
        return _Member(path, self) if self.upload else Opened(path)

    def charge(self, path: Path, size: int) -> None:
        before = self._charged.get(hash(path), 0)
        if self.upload and size > before:
            self._charged[hash(path)] = size
            self._total += size - before
            self.upload.check_unpacked(self._total)

    def peek(self, path: Path) -> Contents | None:
        """A mesh file's contents, which are held in memory. Its faults are for `read` to tell."""
        with ExitStack() as files, suppress(FormatError):
            return self._file(path, files)
        return None

    def share(self, path: Path, files: ExitStack) -> None:
        """Give the runs beside a file its coordinates or mesh, if they have none of their own."""
        contents = self._file(path, files)
        kept = (n for n in contents.arrays if is_placing(n, self.layout) or n in contents.tags)
        arrays = {name: _held(contents[name]) for name in kept}
        self._shared[str(path.parent)] = replace(contents, arrays=arrays)

    def read(self, run: Run, files: ExitStack) -> tuple[Contents, str]:
        """The run's arrays, and why any file of it could not be read."""
        settings, paths = self.settings.read(run)
        contents, fault = self._data(run, paths, files)
        self.settings.add(contents, run, settings)
        return contents, fault

    def _data(self, run: Run, every: Sequence[Path], files: ExitStack) -> tuple[Contents, str]:
        found: dict[str, Contents] = {}
        fault = ""
        for title, paths in _grouped(every).items():
            try:
                many = len(paths) > 1
                found[title] = self._frames(paths, files) if many else self._file(paths[0], files)
            except FormatError as error:
                fault = fault or _about(paths[0], error)
                continue
            if (run.files or every[1:]) and LONE in found[title].arrays:
                found[title].arrays[title] = found[title].arrays.pop(LONE)
        contents = _merged(found)
        if contents.arrays and (shared := self._shared.get(run.folder)) and not contents.has_mesh:
            contents.arrays = shared.arrays | contents.arrays
            contents.coordinates = shared.coordinates | contents.coordinates
            contents.units, contents.tags = shared.units | contents.units, shared.tags
            contents.auxiliary |= shared.auxiliary & shared.arrays.keys()
        if contents.arrays and find_particles(contents, self.request, one_of_many=True):
            return contents, fault
        if contents.arrays:
            find_mesh(contents, self.request, one_of_many=bool(run.entry))
        if self.layout.axes:
            rank = max((len(stored.shape) for stored in contents.arrays.values()), default=0)
            for name, stored in contents.arrays.items():
                if labels := self.axes.in_run(name, stored.shape, rank):
                    contents.arrays[name] = replace(stored, labels=labels)
        self._align(contents)
        return contents, fault

    def _align(self, contents: Contents) -> None:
        """Turn an axis that runs against the first run's, if every array's axes are named."""
        lines = {coordinate_label(n): n for n, s in contents.arrays.items() if len(s.shape) == 1}
        lines = {label: name for label, name in lines.items() if label in COORDINATES}
        data = (contents[name] for name in contents.candidates() if name not in lines.values())
        if any(stored.labels is None and stored.size > 1 for stored in data):
            return
        for label in filter(is_space, {*lines, *contents.coordinates}):
            listed = contents.coordinates.get(label)
            nodes = contents[lines[label]].whole() if listed is None else listed
            falling = bool(nodes[0] > nodes[-1])
            if falling == self._falling.setdefault(label, falling):
                continue
            if listed is not None:
                contents.coordinates[label] = listed[::-1]
            for name, stored in contents.arrays.items():
                labels = (label,) if name == lines.get(label) else stored.labels or ()
                if label in labels:
                    contents.arrays[name] = _turned(stored, labels.index(label))

    def _file(self, path: Path, files: ExitStack) -> Contents:
        with reading(path.name):
            opened = files.enter_context(self.open(path))
            contents = read_file(opened, self._wanted)
            for name, stored in contents.arrays.items():
                if contents.kind.startswith("MATLAB") and _is_matlab_vector(stored):
                    contents.arrays[name] = in_memory(stored.whole().squeeze(), units=stored.units)
                elif stored.order and stored.nbytes > SPOOLED_BYTES:
                    contents.arrays[name] = by_sample(stored, 0, opened)
        return contents

    def _frames(self, paths: Sequence[Path], files: ExitStack) -> Contents:
        """Numbered files, each with one frame. Their numbers are the times if they state none."""
        stack = files.enter_context(Stack(lambda i, more: entries(self._file(paths[i], more))))
        for index, path in enumerate(paths):
            with ExitStack() as more, reading(path.name):
                contents = self._file(path, more)
                stack.add(index, entries(contents))
        fields = contents.candidates() if contents.has_mesh else contents.arrays
        largest = max(fields, key=lambda name: contents.arrays[name].size, default="")
        frames = replace(contents, arrays={}, coordinates={}, attributes={}, words={})
        loose = contents.has_mesh and CELLS not in contents.arrays
        if loose and len({form.shape for form in stack.columns[POINTS].forms}) > 1:
            raise FormatError(f"the number of its points changes. {SAME_PARTICLES}")
        for name, column in stack.columns.items():
            joined = Joined(stack, name, np.arange(len(paths) + 1), plain_is_sampled=False)
            if {SAMPLE, TIME} & set(column.usual.labels or ()) and name != TIME:
                raise FormatError("is one of several files of whole runs. Give their own folder.")
            for part, fault in joined.misfits(may_be_ragged=False).items():
                raise FormatError(f"{paths[part].name}: {fault}.")
            stored = joined.stored
            if contents.has_mesh and not loose and name in GEOMETRY and not column.uniform:
                raise FormatError(f"its {name} differ between frames, which must share one mesh.")
            if coordinate_label(name) == TIME and stored.size == len(paths):
                frames.coordinates[TIME], frames.units[TIME] = stored.whole().ravel(), stored.units
            elif column.uniform and name != largest:
                once = stored.read((slice(0, 1), *stored.everything[1:]))[0]
                frames.arrays[name] = in_memory(once, column.usual.labels, stored.units)
            else:
                labels = stored.labels and (TIME, *stored.labels[1:])
                frames.arrays[name] = replace(stored, labels=labels)
        numbers = [float(match[1]) for p in paths if (match := LAST_NUMBER.search(stem(p.name)))]
        if loose and TIME in (frames[POINTS].labels or ()):
            # As in a .pvd file, points that move become the field `position`.
            frames.arrays |= {POSITION: frames[POINTS], POINTS: _held(contents[POINTS])}
        if TIME not in frames.coordinates:
            frames.coordinates[TIME] = np.array(numbers)
            frames.numbered = True
        return frames


def entries(contents: Contents) -> dict[str, Stored]:
    """Everything that may differ between files, as arrays."""
    arrays = {name: in_memory(value) for name, value in contents.attributes.items()}
    arrays |= contents.arrays
    for label, nodes in contents.coordinates.items():
        along = label if len(nodes) > 1 or label == TIME else SINGLE
        arrays[label] = in_memory(nodes, (along,), contents.units.get(label, ""))
    return arrays


def _grouped(paths: Sequence[Path]) -> Mapping[str, list[Path]]:
    """Each file by its name, but for frames such as u_000, u_001, which go together as u."""
    if len(paths) == 1:
        return {stem(paths[0].name): list(paths)}
    families = defaultdict(list)
    for path in paths:
        # T_0, T_0.5 and T_1 are one series.
        whole = _FRACTION.sub("", stem(path.name)) + path.suffix
        families[family(f"{path.parent.name}/{whole}")].append(path)
    groups: dict[str, list[Path]] = {}
    for members in families.values():
        title = stem(members[0].name)
        number = LAST_NUMBER.search(title)
        # u1, u2 and u3 are more likely to be components.
        if number and (len(members) > 3 or (len(members) > 1 and len(number[1]) > 1)):
            series = [(title[: number.start()] or LONE, sorted(members, key=_frame_order))]
        else:
            series = [(stem(path.name), [path]) for path in members]
        for name, files in series:
            groups[f"{files[0].parent.name}_{name}" if name in groups else name] = files
    check_count(len(groups), MAX_OTHER_FILES)
    return groups


def _frame_order(path: Path) -> tuple[str, float]:
    """As a number, 0.25 comes before 0.5."""
    title = stem(path.name)
    number = LAST_NUMBER.search(title)
    return (natural(title[: number.start()]), float(number[1])) if number else (title, 0.0)


def _merged(files: Mapping[str, Contents]) -> Contents:
    """An array that two files hold differently goes by both names, as in `before_u`."""
    if len(files) < 2:
        return next(iter(files.values()), None) or Contents("no data")
    ranked = sorted(files, key=lambda title: -sum(s.nbytes for s in files[title].arrays.values()))
    merged = replace(files[ranked[0]], arrays={})
    holders, elsewhere = defaultdict(list), {}
    leading = lines_of(files[ranked[0]])
    meshed = [title for title in ranked if files[title].has_mesh]
    for title in ranked:
        contents = files[title]
        for name, label in list(misplaced(contents, leading)) if title != ranked[0] else ():
            contents.arrays.pop(name, None)
            elsewhere[name] = f"values in {title}, whose {label} is not that of {ranked[0]}"
        for name in on_other_mesh(contents, files[meshed[0]]) if title in meshed[1:] else ():
            del contents.arrays[name]
            contents.tags = ()
            elsewhere[name] = f"values in {title}, whose mesh is not that of {meshed[0]}"
        for name, stored in contents.arrays.items():
            holders[name].append((title, stored))
        merged.attributes = contents.attributes | merged.attributes
        merged.unreadable = contents.unreadable | merged.unreadable
        merged.words = contents.words | merged.words
        merged.coordinates = contents.coordinates | merged.coordinates
        merged.units = contents.units | merged.units
        merged.tags = tuple(dict.fromkeys(merged.tags + contents.tags))
        merged.auxiliary = contents.auxiliary | merged.auxiliary
    merged.unreadable |= {name: what for name, what in elsewhere.items() if name not in holders}
    for name, ((_, first), *others) in holders.items():
        # A log has times of its own. The coordinates that matter are those of the largest file.
        if coordinate_label(name) in COORDINATES or all(_same(first, s) for _, s in others):
            merged.arrays[name] = first
        else:
            merged.arrays |= {f"{title}_{name}": stored for title, stored in holders[name]}
    return merged


def _turned(stored: Stored, axis: int) -> Stored:
    def read(index: Index) -> Array:
        size, part = stored.shape[axis], index[axis]
        mirrored = slice(size - part.stop, size - part.start)
        return np.flip(stored.read((*index[:axis], mirrored, *index[axis + 1 :])), axis)

    return replace(stored, read=read)


def _held(stored: Stored) -> Stored:
    return in_memory(stored.whole(), stored.labels, stored.units)


def _same(first: Stored, second: Stored) -> bool:
    small = first.shape == second.shape and (first.nbytes <= SPOOLED_BYTES or on_mesh(first.labels))
    return small and np.array_equal(first.whole(), second.whole(), equal_nan=True)


def _is_matlab_vector(stored: Stored) -> bool:
    return stored.labels is None and len(stored.shape) == 2 and 1 in stored.shape


def _about(path: Path, error: FormatError) -> str:
    message = str(error).rstrip(".")
    return message if message.startswith(path.name) else f"{path.name}: {message}"
