"""From the paths that a user gives to one set of named arrays, whatever holds them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout import folders
from data_gen.formats.layout.bare_meshes import find_mesh
from data_gen.formats.layout.batches import sampled_arrays
from data_gen.formats.layout.folders import Folder, Run
from data_gen.formats.layout.options import Request
from data_gen.formats.layout.run_files import RunReader, entries, read_file
from data_gen.formats.layout.run_settings import SETTINGS, UnreadSettings
from data_gen.formats.layout.run_tables import (
    check_unique,
    find_table,
    rows_of,
    unmatched,
)
from data_gen.formats.layout.stack import Joined, Stack
from data_gen.formats.particles.finding import find_particles
from data_gen.formats.particles.frame_files import with_frames_joined
from data_gen.formats.readers.contents import GEOMETRY, SAMPLE, Contents, Stored, in_memory
from data_gen.formats.readers.csv_header import TABLE_SUFFIXES
from data_gen.formats.readers.remarks import is_remark
from data_gen.formats.readers.settings_files import SUFFIXES, parsed, surely_settings
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.readers.tables import Table, read_table
from data_gen.formats.readers.words import ABSENT, Words
from data_gen.signature import Array

Tables = Sequence[tuple[Table | None, Array]]
"""Each folder's table, and its runs' rows there."""


@dataclass
class Gathered:
    contents: Contents
    title: str
    opened: Opened | None = None
    """The file, if there is only one."""
    runs: Sequence[Run] = ()
    bounds: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """Each run's first sample, and then the number of samples. A file may hold several."""
    joined: dict[str, Joined] = field(default_factory=dict)
    axes: set[str] = field(default_factory=set)
    """The joined arrays that their files declare to be coordinates."""
    shared_by_file: set[str] = field(default_factory=set)
    """The joined arrays of which each file holds one for all of its samples."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a file of each of these runs could not be read."""
    unsettled: list[int] = field(default_factory=list)
    """Those of them in which that is a file of settings."""
    table: dict[str, Stored] = field(default_factory=dict)
    words: dict[str, Words] = field(default_factory=dict)
    """Text that may say something of each sample, from the files or from the table."""
    table_words: set[str] = field(default_factory=set)
    unlisted: list[int] = field(default_factory=list)
    """The samples that have no row in the table."""
    verdicts: dict[str, Words] = field(default_factory=dict)
    """Text that says whether each sample succeeded, once it is sorted out of `words`."""
    spare_rows: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    """The entries of `--ignore` that name files."""
    sources: list[Path] = field(default_factory=list)
    """The files that are read, beside those of `runs`."""
    shared: list[Path] = field(default_factory=list)
    """The files with the coordinates, the mesh or the settings of all runs."""
    scratch: list[Path] = field(default_factory=list)
    """The folders into which zips are unpacked."""

    def name(self, sample: int) -> str | None:
        if not self.runs:
            return self.contents.names[sample] if self.contents.names else None
        run = int(np.searchsorted(self.bounds, sample, "right")) - 1
        first, stop = self.bounds[run : run + 2]
        return self.runs[run].name + (f"-{sample - first}" if stop - first > 1 else "")

    def samples(self, run: int) -> range:
        return range(self.bounds[run], self.bounds[run + 1])

    def files(self) -> Iterator[Path]:
        for path in (
            *self.sources,
            *self.shared,
            *(path for run in self.runs for path in (*run.paths(), *run.settings_paths())),
        ):
            if not any(path.is_relative_to(folder) for folder in self.scratch):
                yield path


def gather(paths: Sequence[Path], request: Request, resources: ExitStack) -> Gathered:
    if not paths:
        raise InputError("DATA", "nothing", "a file or a folder")
    zips: dict[Path, Opened] = {}
    for path in (path for path in paths if not _holds_settings(path)):
        if (len(paths) == 1 and not path.is_dir()) or path.suffix.lower() == ".zip":
            opened = resources.enter_context(Opened(path, request.untrusted))
            with reading(_called(opened)):
                if not folders.is_zipped_folder(opened) and len(paths) == 1:
                    return _one_file(opened, request)
                zips[path] = opened
    unpacked = {}
    for path, opened in zips.items():
        with reading(_called(opened)):
            unpacked[path] = folders.unzip(opened)
    found = folders.list_paths([unpacked.get(path, path) for path in paths], request.arrays)
    title = paths[0].absolute().name + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    upload = next(iter(zips.values()), None) if request.untrusted else None
    data = _folders(found, "upload" if request.untrusted else title, request, upload, resources)
    data.sources += zips
    data.scratch += unpacked.values()
    return data


def _holds_settings(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES or not (surely_settings(path.name) and path.is_file()):
        return False
    if suffix in SUFFIXES:
        return True
    with suppress(FormatError), Opened(path) as opened:
        return parsed(opened) is not None
    return False


def _called(opened: Opened) -> str:
    return "file" if opened.untrusted else opened.path.name


def _one_file(
    opened: Opened, request: Request, complete: Callable[[Contents], None] = lambda _: None
) -> Gathered:
    with reading(_called(opened)):
        contents = read_file(opened, request.of_tables(one_of_many=False))
        if not find_particles(contents, request, one_of_many=False):
            find_mesh(contents, request, one_of_many=False)
        complete(contents)
        words = contents.read_words(request.arrays)
    data = Gathered(contents, _called(opened), opened, words=words, sources=[opened.path])
    if path := request.layout.table:
        table = read_table(path)
        if not contents.names and table.key in contents.arrays:
            contents.names = tuple(f"{key:.15g}" for key in contents[table.key].whole().ravel())
            contents.auxiliary.add(table.key)
        if not contents.names:
            raise FormatError(
                f"--table: {data.title} does not name its samples, and rows are never paired by"
                f" position. Give it an array {table.key[:40]!r}, or give a file for each run."
            )
        rows = _rows(data, path, table, contents.names)
        data.unlisted = np.flatnonzero(rows < 0).tolist()
        _add_tables(data, [(table, rows)], 1, request)
    return data


def _folders(
    found: list[Folder], title: str, request: Request, upload: Opened | None, resources: ExitStack
) -> Gathered:
    given, reader = request.layout.table, RunReader(request, upload)
    for folder in found:
        folder.runs = with_frames_joined(folder.runs, request, reader.peek)
        reader.settings.attach(folder)
    if given and len(found) > 1:
        shared = [path for folder in found for path in folder.shared]
        found = [Folder(runs=[run for folder in found for run in folder.runs], shared=shared)]
    data = Gathered(Contents("no data"), title, ignored=reader.settings.ignored)
    tables: list[tuple[Table | None, Array]] = []
    for folder in found:
        chosen = (given, read_table(given)) if given else find_table(folder, request.untrusted)
        if chosen:
            path, table = chosen
            reader.settings.columns |= {*table.numbers, *table.text}
            folder.runs = [run for run in folder.runs if not _is_file(run, path)]
            tables.append((table, _rows(data, path, table, [run.name for run in folder.runs])))
        else:
            tables.append((None, np.full(len(folder.runs), -1)))
        entered = {run.entry for run in folder.runs} | {path.name for path in data.sources}
        data.passed_over += folder.passed_over
        data.passed_over += [path.name for path in folder.tables if path.name not in entered]
    runs = _named_apart(found)
    if not runs:
        raise FormatError(
            f"{title}: holds no data files, such as .npz, .h5, .nc, .mat, .csv or .vtu."
        )
    data.shared += reader.settings.shared_files
    if len(runs) == 1 and runs[0].files == () and not data.sources:
        settings, left = reader.settings.read(runs[0])
        if left == runs[0].paths():
            opened = resources.enter_context(reader.open(left[0]))
            one = _one_file(opened, request, lambda x: reader.settings.add(x, runs[0], settings))
            return replace(one, ignored=data.ignored, shared=[*data.shared, *settings])
    data.runs = runs
    for path in (path for folder in found for path in folder.shared):
        reader.share(path, resources)
        data.shared.append(path)
    certain = bool(data.sources) or all(
        run.files is None or (run.files and run.entry) for run in runs
    )
    in_folder = all(folder.name for folder in found)
    _stack(data, reader, request, resources, (certain, in_folder))
    if data.sources:
        counts = np.diff(data.bounds)
        rows = np.concatenate([rows for _, rows in tables])
        data.unlisted = np.flatnonzero(np.repeat(rows, counts) < 0).tolist()
        _add_tables(data, tables, counts, request)
    return data


def _is_file(run: Run, path: Path) -> bool:
    return run.entry == path.name and run.paths()[0].samefile(path)


def _named_apart(found: Sequence[Folder]) -> list[Run]:
    runs = [run for folder in found for run in folder.runs]
    if len({run.name for run in runs}) == len(runs):
        return runs
    if len(found) == 1:
        return [run._replace(name=run.entry) for run in runs]
    apart = len({folder.name for folder in found}) == len(found)
    return [
        run._replace(name=f"{folder.name if apart else number}/{run.name}")
        for number, folder in enumerate(found, 1)
        for run in folder.runs
    ]


def _rows(data: Gathered, path: Path, table: Table, names: Sequence[str]) -> Array:
    check_unique(path, table)
    rows = rows_of(table, names)
    if (rows < 0).all():
        raise unmatched(path, table, names)
    data.sources.append(path)
    data.spare_rows += [table.names[row] for row in np.setdiff1d(range(len(table.names)), rows)]
    data.contents.unreadable |= dict.fromkeys(table.text, "text")
    return rows


def _add_tables(data: Gathered, tables: Tables, counts: Array | int, request: Request) -> None:
    """`counts` are the samples of each run."""
    data.table = _columns(tables, counts)
    for name in dict.fromkeys(name for table, _ in tables if table for name in table.text):
        if name in request.arrays or not is_remark(name):
            by_run, data.words[name] = Words(), Words()
            for table, rows in tables:
                cells = table.text.get(name) or table.numbers.get(name, ()) if table else ()
                by_run.extend(
                    Words.of(cells, name), rows if len(cells) else np.full_like(rows, ABSENT)
                )
            data.words[name].extend(by_run, np.arange(*by_run.shape).repeat(counts))
            data.table_words.add(name)
            data.table.pop(name, None)


def _columns(tables: Tables, counts: Array | int) -> dict[str, Stored]:
    units = {name: unit for table, _ in tables if table for name, unit in table.units.items()}
    columns = {}
    for name, unit in units.items():
        parts = []
        for table, rows in tables:
            if table and table.units.get(name, unit) not in (unit, ""):
                raise InputError(
                    name, f"{table.units[name]} in one table", f"{unit}, as in another"
                )
            numbers = table.numbers.get(name, ()) if table else ()
            parts.append(
                np.append(numbers, np.nan)[rows if len(numbers) else np.full_like(rows, -1)]
            )
        values = np.repeat(np.concatenate(parts), counts)
        columns[name] = in_memory(values, (SAMPLE,), unit)
    return columns


def _stack(
    data: Gathered,
    reader: RunReader,
    request: Request,
    resources: ExitStack,
    known: tuple[bool, bool],
) -> None:
    """Read every run once, and join their arrays in `data.contents`."""
    runs = data.runs
    stack = resources.enter_context(Stack(lambda i, files: entries(reader.read(runs[i], files)[0])))
    attributes, alike = set[str](), True
    first: Contents | None = None
    tags: dict[str, None] = {}
    mesh = set[str]()
    words = defaultdict[str, dict[int, Words]](dict)
    for index, run in enumerate(runs):
        with ExitStack() as files:
            try:
                with reading(run.entry):
                    contents, fault = reader.read(run, files)
                    stack.add(index, entries(contents))
                    for name, own in contents.read_words(request.arrays).items():
                        words[name][index] = own
            except FormatError as error:
                contents, fault = Contents("no data"), str(error).rstrip(".")
                data.unsettled += [index] * isinstance(error, UnreadSettings)
        if fault:
            data.faults[index] = fault
        if contents.arrays or (contents.words and not run.paths()):
            first = first if first and first.kind != SETTINGS else contents
            alike &= (contents.signature, contents.equation) == (first.signature, first.equation)
            attributes.update(contents.attributes.keys() - contents.arrays.keys())
            data.axes.update(contents.coordinates)
            tags |= dict.fromkeys(contents.tags)
            mesh.update(GEOMETRY if contents.has_mesh else ())
    if first is None:
        raise FormatError(
            f"{data.title}: no run can be read. {runs[0].name}: {data.faults.get(0)}."
        )
    lead = max(stack.columns.values(), key=lambda c: len(c.parts) * np.prod(c.usual.shape))
    typical = lead.parts[lead.kinds.index(lead.forms[lead.usual])]
    with ExitStack() as files, reading(runs[typical].entry):
        example = reader.read(runs[typical], files)[0]
        sampled = sampled_arrays(example, request.layout, request.signature, len(runs), *known)
    data.bounds = _bounds(stack, sampled, len(runs))
    data.words = {name: _joined(each, np.diff(data.bounds)) for name, each in words.items()}
    data.shared_by_file.update(words)
    unreadable = example.unreadable | data.contents.unreadable
    contents = replace(example, arrays={}, coordinates={}, attributes={}, unreadable=unreadable)
    data.contents, contents.names, contents.tags = contents, (), tuple(tags)
    contents.auxiliary |= mesh
    contents.provenance.pop("seed", None)
    if not alike:
        contents.signature, contents.equation, contents.provenance = None, None, {}
    for name, column in stack.columns.items():
        joined = Joined(stack, name, data.bounds, name in sampled)
        if name in attributes and column.uniform:
            place = data.bounds[column.parts[0]]
            contents.attributes[name] = joined.stored.read((slice(place, place + 1),)).item()
        else:
            data.joined[name], contents.arrays[name] = joined, joined.stored
            if joined.usual.sample_axis is None:
                data.shared_by_file.add(name)


def _joined(by_run: Mapping[int, Words], counts: Array) -> Words:
    """A run's file may have one word for all of its samples, or one for each."""
    words = Words()
    for run, count in enumerate(counts.tolist()):
        own = by_run.get(run) or Words()
        words.usable &= len(own.distinct) < 2 or own.shape == (count,)
        alike = np.full(count, 0 if own.distinct else ABSENT)
        words.extend(own, np.arange(count) if own.distinct[1:] else alike)
    return words


def _bounds(stack: Stack, sampled: set[str], parts: int) -> Array:
    counts = np.ones(parts, np.int64)
    # The largest array has the last word, and the others must agree with it.
    for name in sorted(stack.columns, key=lambda name: np.prod(stack.columns[name].usual.shape)):
        column = stack.columns[name]
        axes = [form.sample_axis(name in sampled) for form in column.forms]
        sizes = [
            0 if a is None else form.shape[a] for form, a in zip(column.forms, axes, strict=True)
        ]
        held = np.array(sizes)[np.array(column.kinds)]
        counts[np.array(column.parts)[held > 0]] = held[held > 0]
    return np.concatenate([[0], np.cumsum(counts)])
