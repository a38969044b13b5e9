"""Where a result goes, and the type of file that the name asks for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from data_gen.errors import InputError
from data_gen.files import check_output, rename, replacing
from models.inference.results import folders, numpy_files, tables, vtk_files
from models.inference.results.description import Description
from models.inference.results.stored import Result, is_earlier_hdf5, write_netcdf

Write = Callable[[Path, Result], None]


@dataclass(frozen=True)
class FileType:
    write: Write | None
    """None for HDF5, which the result already is."""
    is_earlier: Callable[[Path, Description], bool]
    """Whether one of its files is from an earlier result of this shape."""
    check: Callable[[Description], None] = lambda description: None
    """Refuses a result that it cannot hold."""
    files: Callable[[Path], list[Path]] = lambda path: [path]
    """What writing it might replace."""


def _whole(write: Write) -> Write:
    def replace(path: Path, result: Result) -> None:
        with replacing(path) as draft:
            write(draft, result)

    return replace


def _vtk(kind: vtk_files.Kind) -> FileType:
    write, check = partial(vtk_files.write_vtk, kind), partial(vtk_files.check_vtk, kind)
    return FileType(_whole(write), vtk_files.is_earlier_vtk, check)


FILE_TYPES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), FileType(None, is_earlier_hdf5)),
    ".nc": FileType(_whole(write_netcdf), is_earlier_hdf5),
    ".npz": FileType(_whole(numpy_files.write_npz), numpy_files.is_earlier_npz),
    ".npy": FileType(
        _whole(numpy_files.write_npy), numpy_files.is_earlier_npy, numpy_files.check_one_array
    ),
    ".csv": FileType(_whole(tables.write_csv), tables.is_earlier_csv, tables.check_csv),
    ".vti": _vtk("ImageData"),
    ".vtr": _vtk("RectilinearGrid"),
    ".vtu": _vtk("UnstructuredGrid"),
    ".pvd": FileType(
        folders.write_series,
        vtk_files.is_earlier_vtk,
        folders.check_series,
        lambda path: [path, *folders.frames_folder(path).glob("*.vtu")],
    ),
    ".zip": FileType(_whole(folders.write_zip), folders.is_earlier_zip, folders.check_folder),
}
FOLDER = FileType(
    folders.write_folder, folders.is_earlier_in_folder, folders.check_folder, folders.files_in
)


@dataclass(frozen=True)
class Target:
    path: Path
    type: FileType

    @classmethod
    def named(cls, name: str | Path) -> Self:
        """A folder is one that exists, or a name that ends in a slash."""
        path = Path(name)
        if path.is_dir() or str(name).endswith(("/", os.sep)):
            return cls(path, FOLDER)
        if path.suffix.lower() not in FILE_TYPES:
            expected = "FOLDER/, or a name ending in .h5, .nc, .npz, .npy, .csv or .vtu"
            raise InputError("--output", repr(path.name), expected)
        return cls(path, FILE_TYPES[path.suffix.lower()])

    @property
    def is_folder(self) -> bool:
        return self.type is FOLDER

    @property
    def working(self) -> Path:
        """The HDF5 file that is filled first, and from which a stopped run goes on."""
        if self.is_folder:
            return self.path / ".unfinished"
        return self.path.with_name(f".{self.path.name}.unfinished")

    def check(self, description: Description, overwrite: bool, inputs: Sequence[Path]) -> None:
        """Refuse, before any work, to write what does not fit or would destroy something."""

        def unrelated(path: Path) -> str | None:
            earlier = path.is_file() and self.type.is_earlier(path, description)
            return None if earlier else "something other than an earlier result of this shape"

        self.type.check(description)
        if self.is_folder:
            check_output(self.path, overwrite, lambda folder: None, inputs)
        files = self.type.files(self.path)
        if len(files) > 1:
            # Thousands of files must not each be compared with thousands of inputs.
            places = {place for path in map(Path.resolve, files) for place in (path, *path.parents)}
            inputs = [source for source in inputs if source.resolve() in places]
        for path in files:
            check_output(path, overwrite, unrelated, inputs)

    def deliver(self) -> None:
        """Make the target from its `working` file, which is kept if that fails."""
        if self.type.write is None:
            rename(self.working, self.path)
            return
        with Result(self.working) as result:
            self.type.write(self.path, result)
        self.working.unlink()
