"""Samples that can be read a slice at a time, wherever they are stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Self

import numpy as np

from data_gen.arrays import join, sample_count
from data_gen.equations.base import Equation
from data_gen.signature import Arrays, Signature

CHUNK_BYTES = 2**25

Shapes = dict[str, tuple[int, ...]]


class Dataset(ABC):
    """A context manager over samples.

    The signature's axes are those of the data: its own nodes, and its largest sample's sizes.
    """

    signature: Signature
    equation: Equation | None = None
    provenance: dict[str, Any]
    """JSON values that say where the data came from. Holds a file's name, never its folder."""
    ragged: bool = False
    """Whether samples differ in shape, as runs of different lengths do."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> Arrays:
        """Every variable for these samples, which must have one shape; see `spans`.

        Each is C-ordered, of its variable's type, and finite but for NaN at its gaps.
        """

    def shapes(self, index: int) -> Shapes:
        """Each variable's shape in this sample. A ragged dataset overrides this."""
        signature = self.signature
        return {v.name: tuple(signature.axis(a).size for a in v.axes) for v in signature.variables}

    def group(self, index: int) -> int:
        """Samples that are cut from one run share a number, and come in the order of time."""
        return index

    def name(self, index: int) -> str | None:
        """What the user calls this sample's run, if it has a name."""
        return None

    def close(self) -> None:  # noqa: B027 - only files have anything to release
        pass

    @property
    def sample_bytes(self) -> int:
        """The size of the largest sample."""
        signature = self.signature
        return sum(
            np.dtype(v.dtype).itemsize * math.prod(signature.axis(a).size for a in v.axes)
            for v in signature.variables
        )

    def spans(
        self, size: int | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, int]]:
        """Ranges of at most `size` samples of one shape, which cover those from start to stop."""
        size = size or max(1, CHUNK_BYTES // self.sample_bytes)
        samples = range(start, len(self) if stop is None else stop)
        alike = (
            (list(run) for _, run in groupby(samples, self.shapes)) if self.ragged else [samples]
        )
        for run in alike:
            for first in run[::size]:
                yield first, min(first + size, run[-1] + 1)

    def chunks(self, size: int | None = None) -> Iterator[Arrays]:
        return (self.read(start, stop) for start, stop in self.spans(size))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class MemoryDataset(Dataset):
    def __init__(
        self,
        signature: Signature,
        arrays: Arrays,
        equation: Equation | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> None:
        self.signature = signature
        self.arrays = arrays
        self.equation = equation
        self.provenance = provenance or {}

    def __len__(self) -> int:
        return sample_count(self.arrays)

    def read(self, start: int, stop: int) -> Arrays:
        return {
            v.name: np.ascontiguousarray(self.arrays[v.name][start:stop], v.dtype)
            for v in self.signature.variables
        }


class Subset(Dataset):
    """Chosen samples of another dataset, in ascending order."""

    def __init__(self, parent: Dataset, indices: np.ndarray) -> None:
        self.parent = parent
        self.indices = np.sort(indices)
        self.signature = parent.signature
        self.equation = parent.equation
        self.provenance = parent.provenance
        self.ragged = parent.ragged

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, start: int, stop: int) -> Arrays:
        wanted = self.indices[start:stop]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        return join(self.parent.read(int(run[0]), int(run[-1]) + 1) for run in runs)

    def shapes(self, index: int) -> Shapes:
        return self.parent.shapes(int(self.indices[index]))

    def group(self, index: int) -> int:
        return self.parent.group(int(self.indices[index]))

    def name(self, index: int) -> str | None:
        return self.parent.name(int(self.indices[index]))
