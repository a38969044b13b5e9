"""Samples in memory that each have sizes of their own, as meshes do."""

from collections.abc import Iterable
from typing import Any

from data_gen.arrays import join, sample_count
from data_gen.datasets.dataset import Dataset, Shapes
from data_gen.equations.base import Equation
from data_gen.signature import Arrays, Signature


class RaggedDataset(Dataset):
    def __init__(
        self,
        signature: Signature,
        chunks: Iterable[Arrays],
        equation: Equation | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> None:
        """Each chunk holds samples of one shape. The signature takes the largest sizes."""
        variables = signature.variables
        self.samples = [
            {v.name: chunk[v.name][i : i + 1].astype(v.dtype, "C", copy=False) for v in variables}
            for chunk in chunks
            for i in range(sample_count(chunk))
        ]
        sizes = {
            axis: max(sample[v.name].shape[dim] for sample in self.samples)
            for v in variables
            for dim, axis in enumerate(v.axes, 1)
        }
        self.signature = signature.resized(sizes)
        self.equation = equation
        self.provenance = provenance or {}
        self.ragged = any(self.shapes(index) != self.shapes(0) for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, start: int, stop: int) -> Arrays:
        return dict(join(self.samples[start:stop]))

    def shapes(self, index: int) -> Shapes:
        return {name: value.shape[1:] for name, value in self.samples[index].items()}

    def name(self, index: int) -> str | None:
        seed = self.provenance.get("seed")
        return None if seed is None else f"sample {index} of seed {seed}"
