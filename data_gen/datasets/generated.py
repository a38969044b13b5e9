"""Writes generated samples to HDF5 in constant memory, and resumes a run that was stopped.

A run fills `FILE.partial`, which becomes `FILE` once it is whole. Its structure and space are laid
out before it gets that name, so later writes only replace bytes and a kill cannot corrupt it.
"""

import errno
import hashlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import torch
from filelock import FileLock, Timeout

from data_gen.datasets.generation import generate_arrays, stored_signature
from data_gen.equations.base import Equation
from data_gen.errors import FormatError, InputError
from data_gen.signature import Arrays

FORMAT = "fieldcast-dataset"
FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 0.5


@dataclass(frozen=True)
class Request:
    """Samples 0 to `samples` - 1 of an equation, and where to compute them."""

    equation: Equation
    seed: int
    samples: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ray: str | None = None


def write_dataset(
    request: Request,
    path: Path,
    overwrite: bool = False,
    report: Callable[[float], None] = lambda fraction: None,
) -> int:
    """Make `path` hold these samples. Returns how many of them an earlier run had written.

    A file that holds anything else is refused or, with `overwrite`, replaced at the very end.
    """
    identity, partial = _identity(request), partial_path(path)
    with _sole_writer(path):
        if path.exists() and not overwrite:
            return _written(path, identity, finished=True)
        try:
            start = _written(partial, identity) if partial.exists() else 0
        except FormatError:
            if not overwrite:
                raise
            partial.unlink()
            start = 0
        report(start / request.samples)
        indices = range(start, request.samples)
        work = generate_arrays(request.equation, request.seed, indices, request.device, request.ray)
        with closing(work):
            first = list(itertools.islice(work, 1))
            if not partial.exists():
                _lay_out(partial, identity, request.equation, first[0])
            _fill(partial, itertools.chain(first, work), report)
        partial.replace(path)
        return start


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    name = path.with_name(f".{path.name}.lock")
    try:
        held = FileLock(name).acquire(timeout=0)
    except Timeout:
        raise FormatError(f"{path}: another run is writing this file.") from None
    with held:
        try:
            yield
        finally:
            name.unlink(missing_ok=True)


def _identity(request: Request) -> dict[str, Any]:
    """The attributes that must match for a file to be this run's."""
    equation = request.equation
    # An edited solver must not finish, or pass off as its own, the samples of the one before.
    source = getattr(sys.modules.get(type(equation).__module__), "__file__", None)
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "equation": equation.name,
        "settings": equation.model_dump_json(),
        "seed": str(request.seed),
        "samples": request.samples,
        "code": hashlib.sha256(Path(source).read_bytes() if source else b"").hexdigest()[:12],
    }


def _written(path: Path, identity: dict[str, Any], finished: bool = False) -> int:
    remedy = "Choose another name, or pass --overwrite."
    try:
        with h5py.File(path) as file:
            attributes = dict(file.attrs)
    except OSError:
        attributes = {}
    if str(attributes.get("format")) != FORMAT:
        raise FormatError(f"{path} exists and is not a generated dataset. {remedy}")
    for key, value in identity.items():
        if attributes.get(key) != value:
            raise FormatError(f"{path} exists, and differs from this run in its {key}. {remedy}")
    if finished and not attributes["complete"]:
        raise FormatError(f"{path} is unfinished. To resume, rename it {partial_path(path).name}.")
    return int(attributes["written"])


def _lay_out(path: Path, identity: dict[str, Any], equation: Equation, first: Arrays) -> None:
    signature = stored_signature(equation, first)
    needed = identity["samples"] * sum(array[0].nbytes for array in first.values())
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        message = f"the dataset needs {needed / 1e9:.3g} GB and the disk has {free / 1e9:.3g} GB"
        raise OSError(errno.ENOSPC, message, str(path.with_suffix("")))
    draft = path.with_name(f".{path.name}")
    with h5py.File(draft, "w") as file:
        file.attrs.update(
            identity, signature=signature.model_dump_json(), written=0, complete=False
        )
        for variable in signature.inputs + signature.outputs:
            shape = (identity["samples"], *first[variable.name].shape[1:])
            layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            data = file.create_dataset(variable.name, shape, "f4", dcpl=layout, fill_time="never")
            data.attrs.update(description=variable.description, units=variable.units)
            for dimension, label in zip(data.dims, ("sample", *variable.axes), strict=True):
                dimension.label = label
    draft.replace(path)


def _fill(path: Path, chunks: Iterator[Arrays], report: Callable[[float], None]) -> None:
    with h5py.File(path, "r+") as file:
        written, samples = int(file.attrs["written"]), int(file.attrs["samples"])
        datasets = dict(file)
        saved = 0.0

        def checkpoint() -> None:
            # The samples reach the disk before the count that vouches for them.
            file.flush()
            os.fsync(file.id.get_vfd_handle())
            file.attrs.modify("written", written)
            file.attrs.modify("complete", written == samples)
            file.flush()

        try:
            for chunk in chunks:
                written += _store(datasets, written, chunk)
                report(written / samples)
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoint()
                    saved = time.monotonic()
        finally:
            checkpoint()


def _store(datasets: dict[str, h5py.Dataset], start: int, chunk: Arrays) -> int:
    for name, array in chunk.items():
        shape = datasets[name].shape[1:]
        if array.shape[1:] != shape:
            got = f"shape {list(array.shape[1:])} in sample {start}"
            raise InputError(name, got, f"{list(shape)}, as in the samples before")
        datasets[name][start : start + len(array)] = array
    return len(array)
