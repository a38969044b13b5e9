"""Draws and solves samples of an equation, a chunk at a time."""

import functools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import torch

from data_gen.arrays import join
from data_gen.datasets.cluster import ordered_map, threaded_map
from data_gen.datasets.dataset import Dataset, MemoryDataset
from data_gen.datasets.sample_sets import RaggedDataset
from data_gen.equations.base import Equation
from data_gen.errors import InputError, SolverError
from data_gen.numerics.batching import batch_size
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays

MAX_CHUNK = 4096


def chunk_size(equation: Equation, device: torch.device) -> int:
    signature = equation.signature
    if signature.geometry == "set":
        return 1  # Each sample has a size of its own.
    nodes = math.prod(equation.generation_grid())
    points = math.prod(axis.size for axis in signature.axes if axis.kind == "points")
    return min(MAX_CHUNK, batch_size(nodes * points, device))


def generate_chunk(
    equation: Equation, seed: int, indices: Sequence[int], device: torch.device
) -> Tensors:
    """Every variable of these samples, checked against the signature and finite in float32."""
    where = f"sample {indices[0]}" if len(indices) == 1 else f"samples {indices[0]}-{indices[-1]}"
    try:
        with torch.no_grad():
            fields = equation.generate(seed, indices, device)
    except SolverError as error:
        raise SolverError(f"{where}: {error}") from None
    signature = equation.signature
    chunk = {}
    for variable in signature.inputs + signature.outputs:
        name, value = variable.name, fields.get(variable.name)
        expected = f"a real tensor of shape [{', '.join([str(len(indices)), *variable.axes])}]"
        if not isinstance(value, torch.Tensor):
            raise InputError(name, f"no tensor from {equation.name}", expected)
        if value.is_complex() or value.ndim != 1 + len(variable.axes) or len(value) != len(indices):
            got = f"{value.dtype} of shape {list(value.shape)} from {equation.name}"
            raise InputError(name, got, expected)
        chunk[name] = value.float() if variable.dtype == "float32" else value
        finite = chunk[name].isfinite().reshape(len(indices), -1).all(1)
        if not finite.all():
            index = indices[int(finite.int().argmin())]
            raise SolverError(f"sample {index}: {equation.name} gave a {name} that is not finite.")
    return chunk


def generate_chunks(
    equation: Equation, seed: int, indices: Sequence[int], device: str | torch.device
) -> Iterator[Tensors]:
    """These samples in order, on `device`, in batches of the size that suits it."""
    device = torch.device(device)
    work = functools.partial(generate_chunk, equation, seed, device=device)
    # A user's solver may keep files or other state, so only one that says so runs on threads.
    threaded = device.type == "cpu" and equation.thread_safe
    return (threaded_map if threaded else map)(work, _slices(equation, indices, device))


def generate_arrays(
    equation: Equation, seed: int, indices: Sequence[int], device: torch.device, ray: str | None
) -> Generator[Arrays, None, None]:
    """The same chunks as host arrays, computed here or on the Ray cluster at this address."""
    if ray is None:
        yield from map(to_arrays, generate_chunks(equation, seed, indices, device))
    else:
        work = functools.partial(_chunk_arrays, equation, seed, device)
        slices = _slices(equation, indices, device)
        yield from ordered_map(work, slices, ray, gpu=device.type == "cuda")


def generate_dataset(
    equation: Equation, seed: int, indices: Sequence[int], device: str | torch.device = "cpu"
) -> Dataset:
    chunks = [to_arrays(chunk) for chunk in generate_chunks(equation, seed, indices, device)]
    provenance = {"equation": equation.name, "seed": seed, "samples": len(indices)}
    if equation.signature.geometry == "set":
        return RaggedDataset(equation.signature, chunks, equation, provenance)
    arrays = join(chunks)
    return MemoryDataset(stored_signature(equation, arrays), arrays, equation, provenance)


def stored_signature(equation: Equation, fields: Mapping[str, Any]) -> Signature:
    """The equation's signature with the sizes of these samples, whose rollouts may be longer."""
    signature = equation.signature
    sizes: dict[str, int] = {}
    for variable in signature.inputs + signature.outputs:
        shape = fields[variable.name].shape[1:]
        for name, size in zip(variable.axes, shape, strict=True):
            if sizes.setdefault(name, size) != size:
                got = f"shape {list(shape)} from {equation.name}"
                raise InputError(variable.name, got, f"{sizes[name]} along {name}")
    return signature.resized(sizes)


def _slices(
    equation: Equation, indices: Sequence[int], device: torch.device
) -> Iterator[Sequence[int]]:
    size = chunk_size(equation, device)
    return (indices[start : start + size] for start in range(0, len(indices), size))


def _chunk_arrays(
    equation: Equation, seed: int, device: torch.device, indices: Sequence[int]
) -> Arrays:
    return to_arrays(generate_chunk(equation, seed, indices, device))
