"""An HDF5 file of samples that can be filled bit by bit, killed, and resumed.

The structure is written once, with room for every sample. The numbers then go straight to their
places, and the attribute `written` counts the samples that are safely on disk.

HDF5 itself never writes to the disk. It cannot recover from a write that fails, and on a full disk
it would take the process down with it.
"""

import io
import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from data_gen.arrays import sample_count
from data_gen.files import check_room, replacing
from data_gen.signature import Arrays

CHECKPOINT_SECONDS = 0.5


@dataclass(frozen=True)
class Column:
    """An array with an entry for each sample."""

    shape: tuple[int, ...]
    """Of the largest entry."""
    dtype: np.dtype


def lay_out(
    path: Path,
    columns: Mapping[str, Column],
    samples: int | None,
    describe: Callable[[h5py.File], None],
) -> None:
    """Make an empty file to fill. `describe` adds its attributes and any small, fixed arrays.

    `samples` is None for one sample that is stored with no sample axis.
    """
    row = sum(math.prod(column.shape) * column.dtype.itemsize for column in columns.values())
    check_room(path, row * (samples or 1))

    def build(file: h5py.File) -> None:
        file.attrs.update(samples=samples or 1, written=0, complete=np.int8(False))
        for name, column in columns.items():
            shape = column.shape if samples is None else (samples, *column.shape)
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset(name, shape, column.dtype, dcpl=layout, fill_time="never")
            if not shape:  # h5py gives a scalar its place only when it is written.
                file[name][()] = np.zeros((), column.dtype)
        describe(file)

    with replacing(path) as draft, io.FileIO(draft, "w+") as disk:
        _edit(disk, "w", build)


def attributes_of(path: Path) -> dict[str, Any]:
    """Empty if there is no HDF5 file."""
    try:
        with h5py.File(path, locking=False) as file:
            return dict(file.attrs)
    except OSError:
        return {}


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class SampleWriter:
    """Fills a file from `lay_out`, from where its last writer stopped. A context manager."""

    def __init__(self, path: Path) -> None:
        with h5py.File(path, locking=False) as file:
            self.written, self.samples = int(file.attrs["written"]), int(file.attrs["samples"])
            self.arrays = {n: _Place(x.id.get_offset(), x.shape, x.dtype) for n, x in file.items()}
        self._disk = io.FileIO(path, "r+")
        self._saved_at = -math.inf

    def append(self, arrays: Arrays) -> None:
        """The next samples of every column. Entries that are short are filled out: NaN, or 0."""
        for name, values in arrays.items():
            offset, whole, dtype = self.arrays[name]
            shape = whole[len(whole) - values.ndim + 1 :]
            if values.shape[1:] != shape:
                padded = np.full((len(values), *shape), np.nan if dtype.kind == "f" else 0, dtype)
                padded[tuple(map(slice, values.shape))] = values
                values = padded
            content = np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8).data
            _write(self._disk, offset + self.written * math.prod(shape) * dtype.itemsize, content)
        self.written += sample_count(arrays)
        if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._disk:
            try:
                self._checkpoint()
                os.fsync(self._disk.fileno())
            except OSError:
                if not failure:  # Or else that is the one to report.
                    raise

    def _checkpoint(self) -> None:
        def count(file: h5py.File) -> None:
            # Only these bytes change, so a kill cannot leave the structure half updated.
            file.attrs.modify("written", self.written)
            file.attrs.modify("complete", self.written == self.samples)

        # The samples reach the disk before the count that vouches for them.
        os.fsync(self._disk.fileno())
        _edit(self._disk, "r+", count)
        self._saved_at = time.monotonic()


def _write(disk: io.FileIO, offset: int, content: memoryview) -> None:
    disk.seek(offset)
    while content:
        content = content[disk.write(content) :]


def _edit(disk: io.FileIO, mode: str, change: Callable[[h5py.File], None]) -> None:
    staged = _Staged(disk)

    def stage() -> None:
        # The earliest format has no checksums, and no flag that a killed writer leaves set.
        with h5py.File(staged, mode, libver="earliest") as file:
            change(file)

    # On the main thread, Ctrl-C would fail one of HDF5's writes.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(stage).result()
    if staged.size > disk.seek(0, os.SEEK_END):
        disk.truncate(staged.size)
    for offset, content in staged.writes:
        _write(disk, offset, memoryview(content))


class _Staged(io.RawIOBase):
    """A file as HDF5 sees it: what is on the disk, under writes that are held in memory."""

    def __init__(self, disk: io.FileIO) -> None:
        self.disk = disk
        self.size = disk.seek(0, os.SEEK_END)
        self.position = 0
        self.writes: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def write(self, buffer: Any) -> int:
        content = bytes(buffer)
        self.writes.append((self.position, content))
        self.position += len(content)
        self.size = max(self.size, self.position)
        return len(content)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer), self.position
        self.disk.seek(start)
        view[:] = self.disk.read(len(view)).ljust(len(view), b"\0")
        for offset, content in self.writes:
            first, last = max(start, offset), min(start + len(view), offset + len(content))
            if first < last:
                view[first - start : last - start] = content[first - offset : last - offset]
        self.position += len(view)
        return len(view)
