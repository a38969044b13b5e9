"""What the engineering problems of `own_problems` are built from. All are in SI units.

A shift takes one run's inputs, a strength between 0 and 1 and a generator, and gives the inputs
that it changes. Strengths sweep from harmless to plainly different.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from data_gen.datasets.dataset import MemoryDataset
from data_gen.signature import Array, Arrays, Axis, Rollout, Signature, Variable

Inputs = dict[str, Any]
Shift = Callable[[Inputs, float, Generator], Inputs]


@dataclass(frozen=True)
class Problem:
    runs: int
    signature: Signature
    draw: Callable[[Generator], Inputs]
    solve: Callable[..., Arrays]
    shifts: Mapping[str, Shift] = field(default_factory=dict)

    def dataset(self, count: int, seed: int, shift: Shift | None = None) -> MemoryDataset:
        rng, runs = np.random.default_rng(seed), []
        for index in range(count):
            inputs = self.draw(rng)
            inputs |= shift(inputs, (index + 1) / count, rng) if shift else {}
            runs.append(inputs | self.solve(**inputs))
        arrays = {name: np.array([run[name] for run in runs], np.float32) for name in runs[0]}
        return MemoryDataset(self.signature, arrays)


def described(axes: list[Axis], inputs: str, outputs: str, steps: int = 0) -> Signature:
    """Variables are written as `name:axis,axis`, and end in `?` if they have gaps.

    With `steps`, the axis `t` holds them, and the first output goes on from the first input.
    """

    def variable(text: str) -> Variable:
        name, _, along = text.rstrip("?").partition(":")
        return Variable(name=name, axes=tuple(filter(None, along.split(","))), gaps="?" in text)

    given, wanted = (tuple(map(variable, names.split())) for names in (inputs, outputs))
    if not steps:
        return Signature(axes=tuple(axes), inputs=given, outputs=wanted)
    forcing = tuple(v.name for v in given if "t" in v.axes)
    rollout = Rollout(state=((given[0].name, wanted[0].name),), forcing=forcing)
    time = Axis(name="t", kind="steps", size=steps)
    return Signature(axes=(time, *axes), inputs=given, outputs=wanted, rollout=rollout)


def cells(name: str, size: int, length: float) -> Axis:
    return Axis(name=name, size=size, stop=length, convention="centres", units="m")


def noise(rng: Generator, shape: tuple[int, ...], width: float) -> Array:
    """A Gaussian field of unit variance, which is correlated over `width` cells."""
    margin = int(3 * width) + 1
    smooth = ndimage.gaussian_filter(rng.normal(size=np.add(shape, 2 * margin)), width)
    inner = smooth[(slice(margin, -margin),) * len(shape)]
    return inner * (4 * np.pi * width**2) ** (len(shape) / 4)


def bump(nodes: Array, centre: float, width: float) -> Array:
    return np.exp(-(((nodes - centre) / width) ** 2))


def conduction(conductance: Array) -> sparse.csc_array:
    """The finite-volume matrix of −∇·(k∇), on square cells with insulated edges."""
    index, k = np.arange(conductance.size).reshape(conductance.shape), conductance.ravel()
    axes = range(index.ndim)
    first, second = (
        np.concatenate([np.delete(index, e, a).ravel() for a in axes]) for e in (-1, 0)
    )
    faces = 2 * k[first] * k[second] / np.maximum(k[first] + k[second], 1e-300)
    links = sparse.coo_array((faces, (first, second)), (len(k), len(k)))
    return (sparse.diags_array((links + links.T).sum(1)) - links - links.T).tocsc()


def solver(matrix: sparse.csc_array, diagonal: Array) -> Callable[[Array], Array]:
    return splu((matrix + sparse.diags_array(diagonal.ravel())).tocsc()).solve


def scaled(name: str, most: float, about: float = 0.0) -> Shift:
    return lambda run, strength, rng: {name: about + (run[name] - about) * most**strength}


def between(name: str, low: float, high: float) -> Shift:
    return lambda run, strength, rng: {name: low + strength * (high - low)}


def added(name: str, change: Callable[[Generator], Array | float]) -> Shift:
    return lambda run, strength, rng: {name: run[name] + strength * change(rng)}


def turned(name: str) -> Shift:
    return lambda run, strength, rng: {name: np.flip(run[name], 0)}
