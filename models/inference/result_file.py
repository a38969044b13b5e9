"""An HDF5 file of predictions that can be filled bit by bit, killed, and resumed.

The structure is written once, with room for every sample. The numbers then go straight to their
places, so a kill finds no library halfway through an update. A trailer after the end of the HDF5
data counts the samples that are safely on disk.
"""

import contextlib
import errno
import hashlib
import math
import os
import shutil
import struct
import time
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from data_gen.errors import FormatError
from data_gen.signature import Arrays

FORMAT = "fieldcast-result"
FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 0.5
_TRAILER = struct.Struct("<32sQ")

Columns = Mapping[str, tuple[tuple[int, ...], str]]
"""Each dataset's shape for one sample, and its type."""


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def discard(path: Path) -> None:
    """Forget an unfinished run."""
    partial_path(path).unlink(missing_ok=True)


class ResultFile:
    """`samples` is None for one sample that is stored with no sample axis."""

    def __init__(self, path: Path, columns: Columns, samples: int | None, identity: str) -> None:
        self.path, self.partial = path, partial_path(path)
        self.columns = columns
        described = repr((FORMAT_VERSION, dict(columns), samples, identity))
        self.digest = hashlib.sha256(described.encode()).digest()
        resumed = self._resumed()
        if resumed is None:
            self._lay_out(samples)
        self.done = self.saved = resumed or 0
        self.saved_at = -math.inf
        with h5py.File(self.partial, locking=False) as file:
            self.offsets = {name: file[name].id.get_offset() for name in columns}
        self.file = self.partial.open("r+b")
        self.end = self.file.seek(-_TRAILER.size, os.SEEK_END)

    def _resumed(self) -> int | None:
        if not self.partial.exists() or self.partial.stat().st_size < _TRAILER.size:
            return None
        with self.partial.open("rb") as file:
            file.seek(-_TRAILER.size, os.SEEK_END)
            digest, done = _TRAILER.unpack(file.read())
        return done if digest == self.digest else None

    def _lay_out(self, samples: int | None) -> None:
        discard(self.path)
        row = sum(math.prod(shape) * np.dtype(t).itemsize for shape, t in self.columns.values())
        needed, free = row * (samples or 1) + 2**16, shutil.disk_usage(self.path.parent).free
        if needed > free:
            message = f"the result needs {needed / 1e9:.3g} GB and the disk has {free / 1e9:.3g} GB"
            raise OSError(errno.ENOSPC, message, str(self.path))
        leading = () if samples is None else (samples,)
        with h5py.File(self.partial, "w-", locking=False) as file:
            file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
            for name, (shape, dtype) in self.columns.items():
                layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                stored = h5py.string_dtype("utf-8", int(dtype[1:])) if dtype[0] == "S" else dtype
                file.create_dataset(name, leading + shape, stored, dcpl=layout, fill_time="never")
                if not leading + shape:  # h5py gives a scalar its place only when it is written.
                    file[name][()] = np.zeros((), stored)
        with self.partial.open("ab") as file:
            os.fsync(file.fileno())
            file.write(_TRAILER.pack(self.digest, 0))

    def append(self, arrays: Arrays) -> None:
        count = len(next(iter(arrays.values())))
        for name, (shape, dtype) in self.columns.items():
            values = np.ascontiguousarray(arrays[name], dtype).reshape(count, *shape)
            self.file.seek(self.offsets[name] + self.done * (values.nbytes // count))
            self.file.write(values.reshape(-1).view(np.uint8).data)
        self.done += count
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self.checkpoint()

    def checkpoint(self) -> None:
        # The samples reach the disk before the count that vouches for them.
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.seek(self.end)
        self.file.write(_TRAILER.pack(self.digest, self.done))
        self.file.flush()
        self.saved, self.saved_at = self.done, time.monotonic()

    def _owned(self) -> bool:
        """Another run to the same path starts by replacing the partial file with its own."""
        mine = os.fstat(self.file.fileno())
        return self.partial.exists() and os.path.samestat(mine, self.partial.stat())

    def finish(self) -> None:
        self.checkpoint()
        if not self._owned():
            raise FormatError(f"{self.path}: another run has taken over this file.")
        self.partial.replace(self.path)
        # HDF5 ignores what follows its data, so a kill just here does no harm.
        self.file.truncate(self.end)
        self.file.close()

    def abandon(self) -> None:
        """Keep what there is for a later run. The error that led here is the one to report."""
        with contextlib.suppress(OSError):
            self.checkpoint()
        if not self.saved and self._owned():
            discard(self.path)
        with contextlib.suppress(OSError):
            self.file.close()
