"""Finds the runs, and their tables, among the files, folders and zips that a user gives."""

import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers import settings_files, torch_files
from data_gen.formats.readers.csv_header import TABLE_SUFFIXES
from data_gen.formats.readers.storage import Opened
from data_gen.mesh_files import kinds

MAX_ZIP_MEMBERS = 200_000
MAX_DEPTH = 8
_BINARY = (".npz", ".npy", ".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".cdf", ".mat", ".pt", ".pth")
_SUFFIXES = (*_BINARY, *TABLE_SUFFIXES)
_TEXT_SUFFIXES = (".txt", ".dat", "")
"""These are as often notes as numbers, so they count only where there is nothing else."""
_ALL_SUFFIXES = (*_SUFFIXES, *kinds.SUFFIXES, ".txt", ".dat")
_NOTES = re.compile(
    r"readme|licen[cs]e|makefile|notes?\b|source\b|std(out|err)|(.*[._-])?log\b", re.I
)
_SHARED = ("grid", "mesh", "geometry", "coords", "coordinates")
"""Beside runs, a file of this name says where the values of all of them lie."""
LAST_NUMBER = re.compile(r"[\W_]*(\d+(?:\.\d+)?)\D*$")
_DIGITS = re.compile(r"(\d+)")


class Run(NamedTuple):
    name: str
    folder: str
    entry: str
    """Its own file or subfolder in `folder`."""
    files: tuple[str, ...] | None
    """Within its subfolder. Empty for a run that is one file, and None if it has only settings."""
    settings: tuple[str, ...] = ()
    """The files in `folder` that may hold those."""

    def paths(self) -> list[Path]:
        files = () if self.files is None else self.files or ("",)
        return [Path(self.folder, self.entry, file) for file in files]

    def settings_paths(self) -> list[Path]:
        return [Path(self.folder, file) for file in self.settings]


@dataclass
class Folder:
    """Runs that share a table."""

    runs: list[Run] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    """The CSV files that may be its table. Those that turn out not to be may be runs."""
    shared: list[Path] = field(default_factory=list)
    beside: list[Path] = field(default_factory=list)
    """Its own files that may hold settings."""
    above: list[Path] = field(default_factory=list)
    """The same in the folders that led to it, outermost first."""
    bare: list[Path] = field(default_factory=list)
    """Its subfolders that hold no data."""
    passed_over: list[str] = field(default_factory=list)
    name: str = ""

    def within(self, outer: "Folder") -> "Folder":
        """Takes on the tables and the settings of a folder that has no other runs."""
        self.tables, self.above = self.tables + outer.tables, outer.beside + self.above
        return self


def natural(name: str) -> str:
    """A key by which run2 comes before run10. Text takes less memory than a list of parts."""
    padded = _DIGITS.sub(lambda number: number[0].zfill(12), name.lower())
    return f"{padded} {name}"


def family(name: str) -> str:
    """What names that differ only in their numbers have in common."""
    return _DIGITS.sub("#", name)


def stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(_ALL_SUFFIXES) else name


def is_litter(name: str) -> bool:
    """Whether it is one that editors and operating systems leave."""
    return name.startswith((".", "~$", "__MACOSX", "__pycache__"))


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def list_paths(paths: Sequence[Path], arrays: Collection[str]) -> list[Folder]:
    """`arrays` are the names that are looked for, which tell a run's files from runs."""
    loose, folders = Folder(), []
    directories = [path for path in paths if path.is_dir()]
    # A pattern such as runs/* gives each run's own folder, and perhaps the table.
    are_runs = len(directories) > 1 and _are_runs(directories[:2])
    for path in paths:
        folder, entry = sys.intern(str(path.absolute().parent)), path.absolute().name
        if settings_files.may_be_settings(entry) and path.is_file():
            loose.beside.append(path.absolute())
        if path.is_dir() and not are_runs:
            folders.append(_list_folder(path, arrays))
        elif path.is_dir():
            loose.runs.append(Run(entry, folder, entry, _run_files(str(path)) or None))
        elif entry.lower().endswith(settings_files.SUFFIXES):
            path.stat()
        elif are_runs and not entry.lower().endswith(_SUFFIXES):
            loose.passed_over.append(entry)
        elif are_runs and entry.lower().endswith(TABLE_SUFFIXES):
            loose.tables.append(path)
        else:
            path.stat()  # A mistyped name is an error, not a failed run.
            loose.runs.append(Run(stem(entry), folder, entry, ()))
    if len({run.name for run in loose.runs}) < len(loose.runs):
        loose.runs = _named_by_path(loose.runs)
    return [*folders, loose] if loose.runs or loose.beside else folders


def _named_by_path(runs: list[Run]) -> list[Run]:
    """For a pattern such as runs/*/field.npz."""
    places = [Path(os.path.normpath(Path(run.folder, run.entry))) for run in runs]
    for place, count in Counter(places).most_common(1):
        if count > 1:
            raise FormatError(f"{place.name}: is given {count} times.")
    if len({run.entry for run in runs}) == 1:
        places = [place.parent for place in places]
    root = os.path.commonpath(places)
    names = (place.relative_to(root).as_posix() for place in places)
    return [run._replace(name=name) for run, name in zip(runs, names, strict=True)]


def _are_runs(directories: Sequence[Path]) -> bool:
    """Whether these folders each hold the same few files, rather than runs."""
    (files, subfolders), (others, _) = (_entries(str(path)) for path in directories)
    numbered = len({family(path.name) for path in directories}) == 1
    return not subfolders and not _are_numbered(files) and (numbered or files == others)


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The data files and the subfolders."""
    files: list[str] = []
    subfolders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_litter(entry.name):
                (subfolders if entry.is_dir() else files).append(entry.name)
    data = [name for name in files if name.lower().endswith(_SUFFIXES)]
    if "constant" in subfolders and Path(folder, kinds.FOAM_CASE).is_file():
        return [kinds.FOAM_CASE], []
    meshes = [name for name in files if name.lower().endswith(kinds.SUFFIXES)]
    meshes = [name for name in meshes if not kinds.describes_grid(Path(folder, name))]
    tables = [name for name in data if name.lower().endswith(TABLE_SUFFIXES)]
    indexes = [name for name in meshes if name.lower().endswith(kinds.INDEX_SUFFIXES)]
    if indexes and (len(subfolders) <= len(indexes) or "constant" in subfolders):
        # The files and subfolders beside these are their parts.
        return sorted(indexes + tables, key=natural), []
    # Beside as many files of arrays, meshes are copies that were saved for a viewer.
    many = not indexes and len(meshes) > len(data) - min(2, len(tables))
    data += [name for name in meshes if many or stem(name).lower() in _SHARED]
    if not subfolders and all(name.lower().endswith(TABLE_SUFFIXES) for name in data):
        texts = (name for name in files if _suffix(name) in _TEXT_SUFFIXES)
        data += [name for name in texts if not _NOTES.match(name)]
    return sorted(data, key=natural), sorted(subfolders, key=natural)


def _run_files(folder: str, depth: int = 0) -> tuple[str, ...]:
    files, subfolders = _entries(folder)
    for name in subfolders if depth < MAX_DEPTH else ():
        files += [f"{name}/{file}" for file in _run_files(f"{folder}/{name}", depth + 1)]
    return tuple(files)


def _list_folder(path: Path, arrays: Collection[str], depth: int = 0) -> Folder:
    root = str(path)
    files, subfolders = _entries(root)
    found = Folder(name=path.absolute().name)
    if any(stem(name) in arrays for name in files):
        found.runs = [Run(found.name, root, "", tuple(files))]
        return found
    named = (x for x in path.iterdir() if settings_files.may_be_settings(x.name) and x.is_file())
    found.beside = sorted(
        (x for x in named if not is_litter(x.name)), key=lambda x: natural(x.name)
    )
    shared = [name for name in files if stem(name).lower() in _SHARED]
    if len(files) - len(shared) + len(subfolders) > 2:
        found.shared = [path / name for name in shared]
        files = [name for name in files if name not in shared]
    families = Counter(map(family, files))
    tables = [n for n in files if n.lower().endswith(TABLE_SUFFIXES) and families[family(n)] < 3]
    found.tables = [path / name for name in tables]
    # Most runs hold the same names, which are then kept once.
    listings: dict[tuple[str, ...], tuple[str, ...]] = {}
    for name in subfolders:
        if held := _run_files(f"{root}/{name}"):
            found.runs.append(Run(name, root, name, listings.setdefault(held, held)))
        else:
            found.bare.append(path / name)
    if len(subfolders) == 1 and found.bare and len(tables) == len(files) and depth < MAX_DEPTH:
        inner = _list_folder(found.bare[0], arrays, depth + 1)
        if not (files or found.beside) or _are_numbered(
            [x.name for x in inner.bare + inner.beside]
        ):
            return inner.within(found)
    if len(found.runs) == 1 and len(tables) == len(files) and depth < MAX_DEPTH:
        inner = _list_folder(path / found.runs[0].entry, arrays, depth + 1)
        if len(inner.runs) != 1 or not found.tables:
            return inner.within(found)
    run_families = {family(run.name) for run in found.runs}
    beside_runs = len(found.runs) > len(files) - len(tables)
    for name in files:
        if not beside_runs or family(stem(name)) in run_families:
            found.runs.append(Run(stem(name), root, name, ()))
        elif name not in tables:
            found.passed_over.append(name)
    found.runs.sort(key=lambda run: natural(run.name))
    return found


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether any two differ only in their numbers."""
    return len({*map(family, names)}) < len(names)


def is_zipped_folder(opened: Opened) -> bool:
    """An npz, a torch file and a workbook are zips too, and an upload has no name to go by."""
    if opened.size < 4 or opened.bytes.read(0, 4) != b"PK\x03\x04":
        return False
    with zipfile.ZipFile(opened.path) as archive:
        names = archive.namelist()
        if torch_files.is_torch(archive):
            return False
    if not all(name.endswith(".npy") for name in names):
        return any(name.lower().endswith(_ALL_SUFFIXES + settings_files.SUFFIXES) for name in names)
    return _are_numbered(names) and (opened.path.suffix == ".zip" or "/" in names[0])


def unzip(opened: Opened) -> Path:
    """Unpack the plain files into a scratch folder, which goes when `opened` is closed."""
    scratch = opened.enter_context(tempfile.TemporaryDirectory(prefix="fieldcast-"))
    root = Path(scratch, "upload" if opened.untrusted else opened.path.stem)
    root.mkdir()
    with zipfile.ZipFile(opened.path) as archive:
        members = list(_members(archive))
        # Each file takes a block of the disk, however small it is.
        opened.check_unpacked(sum(max(member.file_size, 2**12) for member, _ in members))
        for member, parts in members:
            target = root.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            # A link becomes a file that holds its target's name. zipfile stops at the stated size.
            with archive.open(member) as packed, target.open("xb") as file:
                shutil.copyfileobj(packed, file)
    return root


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[zipfile.ZipInfo, tuple[str, ...]]]:
    if len(archive.infolist()) > MAX_ZIP_MEMBERS:
        raise LimitError("file", "a zip with more entries", f"at most {MAX_ZIP_MEMBERS:,}")
    for member in archive.infolist():
        name = member.filename.replace("\\", "/")
        parts = PurePosixPath(name).parts
        if name.startswith("/") or ".." in parts or re.search(r"(^|/)[A-Za-z]:", name):
            raise FormatError(f"{name[:80]}: lies outside the zip. Zip the folder of runs itself.")
        if len(parts) > 2 * MAX_DEPTH:
            raise LimitError("file", "folders nested deeper", f"at most {2 * MAX_DEPTH} levels")
        data = _suffix(name) in _SUFFIXES + _TEXT_SUFFIXES + kinds.SUFFIXES
        if name.endswith("/") or not (data or settings_files.may_be_settings(parts[-1])):
            continue
        # Other methods unpack each block whole, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{name[:80]}: is not packed with deflate. Zip it in the usual way.")
        yield member, parts
