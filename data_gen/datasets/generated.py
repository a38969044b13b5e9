"""Writes generated samples to HDF5 in constant memory, and resumes a run that was stopped.

A run fills `FILE.partial`, which becomes `FILE` once it is whole.
"""

import functools
import hashlib
import itertools
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from data_gen.datasets.generation import generate_arrays, stored_signature
from data_gen.datasets.writer import Column, SampleWriter, attributes_of, lay_out
from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.files import check_output, naming, rename, sole_writer
from data_gen.signature import Arrays, Signature

FORMAT = "fieldcast-dataset"
FORMAT_VERSION = 2
"""Format 1 lies on the disk alike. Its `signature` has fewer fields, which all have defaults."""
SIZE = "~size."
"""With a set axis's name: each sample's size along it. The arrays are padded to the largest."""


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
    unrelated = functools.partial(_unrelated, identity)
    with sole_writer(path), naming(path):
        for existing in (path, partial):
            check_output(existing, overwrite, unrelated, _source_files(request.equation))
        if not overwrite and attributes_of(path).get("complete"):
            return request.samples
        start = 0 if unrelated(partial) else int(attributes_of(partial)["written"])
        report(start / request.samples)
        indices = range(start, request.samples)
        work = generate_arrays(request.equation, request.seed, indices, request.device, request.ray)
        with closing(work):
            first = list(itertools.islice(work, 1))
            if not start:
                _lay_out(partial, identity, request, first[0])
            with SampleWriter(partial) as writer:
                for chunk in itertools.chain(first, work):
                    sizes = _set_sizes(request.equation.signature, chunk)
                    if not sizes:
                        _check_shapes(chunk, writer)
                    writer.append(chunk | {SIZE + a: np.array([n]) for a, n in sizes.items()})
                    report(writer.written / request.samples)
        rename(partial, path)
        return start


def partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _source_files(equation: Equation) -> list[Path]:
    module = sys.modules.get(type(equation).__module__)
    source = vars(module).get("__file__") if module else None
    return [Path(source)] if source else []


def _identity(request: Request) -> dict[str, Any]:
    """The attributes that must match for a file to be this run's."""
    equation = request.equation
    # An edited solver must not finish, or pass off as its own, the samples of the one before.
    code = b"".join(path.read_bytes() for path in _source_files(equation))
    return {
        "format": FORMAT,
        "equation": equation.name,
        "settings": equation.model_dump_json(),
        "seed": str(request.seed),
        "samples": request.samples,
        "code": hashlib.sha256(code).hexdigest()[:12],
    }


def _unrelated(identity: dict[str, Any], path: Path) -> str | None:
    found = attributes_of(path)
    if str(found.get("format")) != FORMAT:
        return "something other than a generated dataset"
    if found["format_version"] > FORMAT_VERSION:
        return "a dataset from a later release"
    for key, value in identity.items():
        if found.get(key) != value:
            changed = "solver's code, as after an upgrade" if key == "code" else key
            return f"a dataset that differs from this run in its {changed}"
    if not found["complete"] and path.suffix != ".partial":
        return f"an unfinished run, which resumes if it is renamed {partial_path(path).name}"
    return None


def _lay_out(path: Path, identity: dict[str, Any], request: Request, first: Arrays) -> None:
    equation = request.equation
    largest = _set_sizes(equation.signature, first)
    for index in range(request.samples) if largest else ():
        sizes = _set_sizes(equation.signature, equation.samples(request.seed, [index]))
        largest |= {axis: max(size, largest[axis]) for axis, size in sizes.items()}
    signature = stored_signature(equation, first).resized(largest)

    def describe(file: h5py.File) -> None:
        file.attrs.update(
            identity, format_version=FORMAT_VERSION, signature=signature.model_dump_json()
        )
        for variable in signature.variables:
            data = file[variable.name]
            data.attrs.update(description=variable.description, units=variable.units)
            for dimension, label in zip(data.dims, ("sample", *variable.axes), strict=True):
                dimension.label = label

    columns = {SIZE + axis: Column((), np.dtype(np.int64)) for axis in largest}
    for variable in signature.variables:
        shape = tuple(signature.axis(name).size for name in variable.axes)
        columns[variable.name] = Column(shape, np.dtype(variable.dtype))
    lay_out(path, columns, identity["samples"], describe)


def _set_sizes(signature: Signature, sample: Arrays) -> dict[str, int]:
    """Samples on a set, such as a mesh, come one at a time."""
    sets = {axis.name for axis in signature.axes if axis.kind == "set"}
    sizes = signature.sizes(sample) if sets else {}
    return {axis: size for axis, size in sizes.items() if axis in sets}


def _check_shapes(chunk: Arrays, writer: SampleWriter) -> None:
    for name, values in chunk.items():
        shape = writer.arrays[name].shape[1:]
        if values.shape[1:] != shape:
            got = f"shape {list(values.shape[1:])} in sample {writer.written}"
            raise InputError(name, got, f"{list(shape)}, as in the samples before")
