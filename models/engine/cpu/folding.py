"""A periodic line folded into a plane, which splits its transform in two as an FFT would.

With N = P Q nodes, row q holds the nodes q, q + Q, q + 2Q, ... Along a row, mode k looks like its
alias, ±k mod P. So each row takes a short transform, and each alias then takes its own across the
rows. That costs about P/2 + 4m/P products a cell in place of m or 2m, and is still exact.
"""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from data_gen.numerics.constants import constant
from data_gen.signature import Array
from models.architectures.spectral import Basis, transforms
from models.engine.cpu.planner import SEGMENT, Planner, Tasks
from models.engine.cpu.program import Matrix, Product, Size
from models.engine.fusion import Margins

if TYPE_CHECKING:
    from models.engine.cpu.network import VectorNetwork

ROW_COST, ALIAS_COST, FFT_COST = 600, 100, 500
"""In products a channel: to begin a row, to store an alias, and for a cell of the plain FFT."""
LONG_LINE, SHARING_WORTH = 512, 16
"""Threads can share the rows of a single sample, which on a long line is worth a few products."""


@functools.lru_cache(256)
def row_length(size: int, modes: int) -> int | None:
    """The P at which folding costs least, if that is less than not folding."""

    def cost(length: int) -> float:
        each, aliases = _aliased(modes, length).shape
        return aliases + (ROW_COST + (4 * each + ALIAS_COST) * aliases) / length

    lengths = [n for n in range(2, min(size, SEGMENT + 1)) if size % n == 0]
    best = min(lengths, key=cost, default=None)
    # Only a whole row can use its mirror symmetry.
    unfolded = modes * (1 + (size > SEGMENT)) + SHARING_WORTH * (size >= LONG_LINE)
    return best if best and cost(best) < min(unfolded, FFT_COST) else None


def _aliased(modes: int, length: int) -> Array:
    """[place, alias]: the modes that share each alias in a row of this length, then −1."""
    k = np.arange(modes)
    alias = np.minimum(k % length, -k % length)
    place = np.where(2 * k % length == 0, k // length, 2 * k // length)
    table = np.full((place.max() + 1, alias.max() + 1), -1)
    table[place, alias] = k
    return table


class FoldedPlanner(Planner):
    """Pointwise layers do not mind the order of cells, so only the ends and the spectra differ."""

    def __init__(
        self, network: "VectorNetwork", shape: tuple[int, ...], modes: int, length: int
    ) -> None:
        samples, size, inputs = shape
        self.aliased, self.height = _aliased(modes, length), size // length
        super().__init__(network, (samples, self.height, length, inputs), self.aliased.shape)
        self.across = list(map(self.plan.constant, _across(modes, length, self.height)))

    def _given(self, memory: int, channels: int, tasks: Tasks) -> Matrix:
        sample, row = np.divmod(tasks.row, self.height)
        first = Matrix(memory, 0, channels).at(sample * self.height * self.size + row)
        return first.strided(self.height * channels)

    def _between_margins(self, tasks: Tasks, margins: Margins) -> tuple[Size, Size]:
        ((low, high),), row = margins, tasks.row % self.height
        return -((row - low) // self.height), self.size - (row + high) // self.height

    def _row_matrices(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        aliases = tuple(range(self.modes[-1]))
        basis = Basis(self.size, "periodic", 1.0, aliases, aliases, True)
        return transforms(basis, torch.device("cpu"), torch.float32)

    def _across_rows(self, index: int) -> Matrix:
        (forward, inverse), (places, aliases) = self.across, self.modes
        sample, alias = np.divmod(np.arange(self.samples * aliases), aliases)

        def apply(matrix: Matrix, height: int, x: Matrix, y: Matrix) -> Matrix:
            depth = matrix.stride
            source, out = (
                part.at(sample * rows * aliases + alias).strided(aliases * self.width)
                for part, rows in ((x, depth), (y, height))
            )
            product = Product(out, height, self.width, [(matrix.at(alias * height), source, depth)])
            self.plan.phases.append((len(alias), [product]))
            return y

        rows, modes, mixed = self.spectra
        apply(forward, 2 * places, rows, modes)
        self._mix(index, modes, mixed, self.aliased.clip(0).ravel())
        return apply(inverse, 2 * self.height, mixed, modes)


@constant
def _across(modes: int, length: int, height: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The forward matrices as [alias, (re/im, place), (row, re/im)], and the inverse ones."""
    k, size = torch.from_numpy(_aliased(modes, length).T.copy())[..., None], length * height
    angle = math.tau / size * (k * torch.arange(height)).double()
    cos, sin = angle.cos() * (k >= 0), angle.sin() * (k >= 0)
    # A mode with a negative alias reads that alias's conjugate.
    sign = torch.where(2 * (k % length) > length, -1, 1)
    parts = torch.stack([cos, sign * sin], -1), torch.stack([-sin, sign * cos], -1)
    forward = torch.stack(parts, 1).flatten(3)
    # The line doubles each mode that is not its own pair, where a row doubles each such alias.
    doubled = (1 + (2 * k % size != 0)) / (1 + (2 * k % length != 0))
    inverse = (forward * doubled[:, None]).flatten(1, 2).mT
    return (forward.flatten(1, 2) / height).float().contiguous(), inverse.float().contiguous()
