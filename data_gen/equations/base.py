"""What every equation offers."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from data_gen.settings import Settings
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_tensors


class Equation(Settings):
    """Frozen physical settings that map named inputs to named outputs.

    Tensors carry the sample axis first, hold every input of the signature, and may be on any
    device. Only `signature`, `sample` and `solve` are required.
    """

    name: ClassVar[str]
    accuracy: ClassVar[float | None] = None
    """The relative error that `solve` stays within."""
    exact_misfit: ClassVar[bool] = False
    """Whether `misfit` measures the error itself, for unfamiliar inputs too."""
    physical: ClassVar[tuple[str, ...]] = ()
    """The settings that change the map itself, which a data file must therefore agree with."""
    thread_safe: ClassVar[bool] = False
    """Whether several threads may generate at once."""
    cheap_samples: ClassVar[bool] = True
    """False where `sample` has to run the solver."""

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Arrays:
        """One random input on the signature's grid, with no sample axis."""

    @abstractmethod
    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        """The converged answer on the posted grid, or a `SolverError`. Its work is capped."""

    def generate(self, seed: int, indices: Sequence[int], device: torch.device) -> Tensors:
        """Inputs and outputs of these samples. Sample i depends only on the seed and i."""
        inputs = to_tensors(self.samples(seed, indices), device)
        return inputs | self.solve(inputs)

    def samples(self, seed: int, indices: Sequence[int]) -> Arrays:
        """The inputs that `generate` gives, without solving."""
        drawn = [self.sample(np.random.default_rng([seed, index])) for index in indices]
        return {
            name: np.stack([sample[name] for sample in drawn]).astype(np.float32)
            for name in drawn[0]
        }

    def approximate(self, inputs: Tensors, resolution: int, steps: int | None = None) -> Tensors:
        """A cheap, differentiable answer on the posted grid, from `resolution` nodes per axis."""
        raise NotImplementedError(f"{self.name} has no coarse solver")

    def misfit(self, inputs: Tensors, outputs: Tensors) -> torch.Tensor | None:
        """A cheap estimate of each sample's relative error in one step's outputs.

        It runs inside CUDA graphs. Scalars that the model does not take are absent.
        """
        return None

    def augment(self, fields: Tensors, generator: torch.Generator) -> Tensors:
        """Apply one random exact symmetry per sample to every field, whatever its name.

        Fields end with the space axes; scalars pass through. This runs inside CUDA graphs, so it
        must not read a tensor's value in Python or copy from the host.
        """
        return fields

    def context(self, grid: tuple[int, ...]) -> torch.Tensor | None:
        """Fixed fields that a network should see, such as a forcing, as [*grid, channels]."""
        return None
