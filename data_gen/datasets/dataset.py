"""Samples that can be read a slice at a time, wherever they are stored."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from data_gen.arrays import join
from data_gen.equations.base import Equation
from data_gen.signature import Arrays, Signature

CHUNK_BYTES = 2**25


class Dataset(ABC):
    """A context manager over samples. The signature's axis sizes are those of the data."""

    signature: Signature
    equation: Equation | None = None
    provenance: dict[str, Any]
    """JSON values that say where the data came from. Holds a file's name, never its folder."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, start: int, stop: int) -> Arrays:
        """Every variable of the signature for these samples: finite, C-ordered float32."""

    def close(self) -> None:  # noqa: B027 - only files have anything to release
        pass

    @property
    def sample_bytes(self) -> int:
        return sum(array.nbytes for array in self.read(0, 1).values())

    def chunks(self, size: int | None = None) -> Iterator[Arrays]:
        size = size or max(1, CHUNK_BYTES // self.sample_bytes)
        for start in range(0, len(self), size):
            yield self.read(start, min(start + size, len(self)))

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
        return len(next(iter(self.arrays.values())))

    def read(self, start: int, stop: int) -> Arrays:
        names = (v.name for v in self.signature.inputs + self.signature.outputs)
        return {n: np.ascontiguousarray(self.arrays[n][start:stop], np.float32) for n in names}


class Subset(Dataset):
    """Chosen samples of another dataset, in ascending order."""

    def __init__(self, parent: Dataset, indices: np.ndarray) -> None:
        self.parent = parent
        self.indices = np.sort(indices)
        self.signature = parent.signature
        self.equation = parent.equation
        self.provenance = parent.provenance

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, start: int, stop: int) -> Arrays:
        wanted = self.indices[start:stop]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        parts = [self.parent.read(int(run[0]), int(run[-1]) + 1) for run in runs]
        return join(parts)
