"""Turns a finished HDF5 result into the file type that its name asks for, a block at a time."""

import csv
import io
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import h5py
import numpy as np
import orjson
from numpy.lib import format as npy

from data_gen.errors import InputError
from data_gen.signature import Array
from models.inference.result_file import FORMAT

BLOCK_BYTES = 2**23
HDF5 = (".h5", ".hdf5", ".hdf", ".he5")
_MARKS = ("source", "error_bound", "reason")


def check_target(path: Path, ranks: Mapping[str, int], batched: bool) -> None:
    """Refuse, before any work, a file type that cannot hold outputs with this many axes."""
    suffix = path.suffix.lower()
    if suffix not in (*HDF5, *_WRITERS):
        raise InputError("--output", repr(path.name), "a name ending in .h5, .npz, .npy or .csv")
    table = suffix == ".csv" and not any(ranks.values())
    if suffix in (".npy", ".csv") and len(ranks) > 1 and not table:
        raise InputError("--output", f"{suffix}, which holds one array", ".h5 or .npz for several")
    if suffix == ".csv" and max(ranks.values()) + batched > 2:
        raise InputError("--output", ".csv, which has two axes", ".h5, .npz or .npy for more")


def holds_other_data(path: Path) -> bool:
    """Whether this is a file of named arrays that no prediction wrote."""
    if path.is_file() and h5py.is_hdf5(path):
        with h5py.File(path, locking=False) as file:
            return str(file.attrs.get("format")) != FORMAT
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return "error_bound.npy" not in archive.namelist()
    return False


def deliver(result: Path, path: Path, outputs: Sequence[str]) -> None:
    """Move `result` to `path`, which is replaced only by a whole file."""
    if path.suffix.lower() in HDF5:
        result.replace(path)
        return
    draft = result.with_name(f"{result.name}{path.suffix}")
    try:
        with h5py.File(result, locking=False) as source, draft.open("wb") as file:
            _WRITERS[path.suffix.lower()](file, source, outputs)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _blocks(dataset: h5py.Dataset, rows: int | None = None) -> Iterator[Array]:
    values = dataset.asstr() if dataset.dtype.kind == "S" else dataset
    if not dataset.ndim:
        yield np.atleast_1d(values[()])
        return
    rows = rows or max(1, BLOCK_BYTES // (math.prod(dataset.shape[1:]) * dataset.dtype.itemsize))
    for start in range(0, len(dataset), rows):
        yield values[start : start + rows]


def _write_array(file: IO[bytes], dataset: h5py.Dataset) -> None:
    dtype = dataset.dtype
    if dtype.kind == "S":
        dtype = np.dtype(f"U{max(max(map(len, block)) for block in _blocks(dataset)) or 1}")
    header = {"descr": dtype.str, "fortran_order": False, "shape": dataset.shape}
    npy.write_array_header_1_0(file, header)
    for block in _blocks(dataset):
        file.write(block.astype(dtype, copy=False).reshape(-1).view(np.uint8).data)


def _npy(file: IO[bytes], source: h5py.File, outputs: Sequence[str]) -> None:
    _write_array(file, source[outputs[0]])


def _npz(file: IO[bytes], source: h5py.File, outputs: Sequence[str]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name in (*outputs, *_MARKS):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, source[name])


def _csv(file: IO[bytes], source: h5py.File, outputs: Sequence[str]) -> None:
    if source[outputs[0]].shape != source["source"].shape:
        for block in _blocks(source[outputs[0]]):
            # JSON's numbers are the shortest that read back exactly, and ten times faster to write.
            rows = orjson.dumps(block.reshape(len(block), -1), option=orjson.OPT_SERIALIZE_NUMPY)
            file.write(rows[2:-2].replace(b"],[", b"\n").replace(b"null", b"nan") + b"\n")
        return
    names = (*outputs, *_MARKS[:2])
    text = io.TextIOWrapper(file, "utf-8", newline="")
    table = csv.writer(text)
    # A spreadsheet would run a name that starts like a formula.
    table.writerow(f"'{name}" if name[0] in "=+-@\t\r" else name for name in names)
    for columns in zip(*(_blocks(source[name], 2**14) for name in names), strict=True):
        table.writerows(zip(*(column.astype(str) for column in columns), strict=True))
    text.detach()


_WRITERS: dict[str, Callable[[IO[bytes], h5py.File, Sequence[str]], None]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".csv": _csv,
}
