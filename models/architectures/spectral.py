"""The Fourier layer, computed for the kept modes alone as real matrix products."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from data_gen.numerics.constants import constant
from data_gen.signature import Convention, unit_nodes

Matrices = Sequence[tuple[torch.Tensor, torch.Tensor]]

FFT_MODES = 96
"""With more than this on a periodic last axis, an FFT is faster than its matrices."""


class Basis(NamedTuple):
    """The Fourier modes that one axis keeps, at one size."""

    size: int
    convention: Convention
    period: float
    """In domain lengths. Over 1 it equals padding with zeros, by the same share on every grid."""
    read: tuple[int | None, ...]
    """Each weight's frequency; None where the grid is too coarse to hold it."""
    write: tuple[int | None, ...]
    last: bool


class SpectralConv(nn.Module):
    """Multiplies each kept mode of [batch, *grid, channels] by its own complex matrix.

    `modes` counts the frequencies kept per axis: 0..m-1 on the last, and -(m//2)..(m-1)//2 on
    the others. `weight` is [*modes, in, 2, out], with the real and imaginary parts side by side.
    """

    def __init__(
        self,
        width: int,
        modes: Sequence[int],
        conventions: Sequence[Convention] | None = None,
        padding: float = 0.0,
        start: float = 1.0,
    ) -> None:
        super().__init__()
        self.modes = tuple(modes)
        self.conventions: tuple[Convention, ...] = tuple(conventions or ["periodic"] * len(modes))
        self.padding = padding
        self.weight = nn.Parameter(start * torch.randn(*modes, width, 2, width) / width)

    def basis(self, axis: int, size: int) -> Basis:
        count, convention = self.modes[axis], self.conventions[axis]
        last = axis == len(self.modes) - 1
        period = 1.0 if convention == "periodic" else 1.0 + self.padding
        nodes = int(_cells(convention, size) * period)
        first, highest = (0, nodes // 2) if last else (-(count // 2), (nodes - 1) // 2)
        kept = tuple(
            k if -(nodes // 2) <= k <= highest else None for k in range(first, first + count)
        )
        return Basis(size, convention, period, kept, kept, last)

    def lowest_modes(self, size: int) -> int:
        """How many of an ordinary real DFT's modes the last axis keeps; 0 for any other basis."""
        basis = self.basis(len(self.modes) - 1, size)
        count = len(basis.read) - basis.read.count(None)
        ordinary = basis.read[:count] == tuple(range(count)) and basis.read == basis.write
        return count if ordinary and basis.convention == "periodic" else 0

    def matrices(
        self, grid: Sequence[int], device: torch.device, dtype: torch.dtype
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Per axis, the forward and the inverse transform.

        The last axis's forward matrix is [(re/im, mode), node]. The others' is
        [(re/im, mode), (node, re/im)]. Each inverse has the transposed layout.
        """
        return [transforms(self.basis(axis, size), device, dtype) for axis, size in enumerate(grid)]

    def forward(self, x: torch.Tensor, matrices: Matrices | None = None) -> torch.Tensor:
        shape = x.shape
        # ONNX has no complex tensors.
        many = self.modes[-1] > FFT_MODES and not torch.compiler.is_exporting()
        if many and matrices is None and (count := self.lowest_modes(shape[-2])):
            return self._by_fft(x, count)
        matrices = matrices or self.matrices(shape[1:-1], x.device, x.dtype)
        forward, inverse = matrices[-1]
        rows = _apply(forward, x, shape[-1])
        return _apply(inverse, self.across_rows(rows, matrices), shape[-1]).reshape(shape)

    def _by_fft(self, x: torch.Tensor, count: int) -> torch.Tensor:
        size, width = x.shape[-2:]
        # Under autocast `x` may be float16, for which FFTs of most sizes do not exist.
        lines = x.reshape(-1, size, width).to(self.weight.dtype)
        spectrum = torch.fft.rfft(lines, dim=1, norm="forward")[:, :count]
        rows = torch.stack([spectrum.real, spectrum.imag], 1)
        rows = F.pad(rows, [0, 0, 0, self.modes[-1] - count])
        rows = self.across_rows(rows, self.matrices(x.shape[1:-2], x.device, x.dtype))
        real, imaginary = rows[:, :, :count].to(lines.dtype).unbind(1)
        # A mode that is its own pair has no imaginary part, and cuFFT does not ignore one.
        paired = 2 * torch.arange(count, device=x.device)[:, None] % size != 0
        spectrum = torch.complex(real, imaginary * paired)
        return torch.fft.irfft(spectrum, size, dim=1, norm="forward").reshape(x.shape)

    def across_rows(self, rows: torch.Tensor, matrices: Matrices) -> torch.Tensor:
        """Everything between the last axis's transform and its inverse; [rows, 2m, width]."""
        width = rows.shape[-1]
        inner = [width * math.prod(self.modes[axis + 1 :]) for axis in range(len(self.modes) - 1)]
        x = rows
        for (forward, _), columns in reversed(list(zip(matrices, inner, strict=False))):
            x = _apply(forward, x, columns)
        x = self.mix(x.reshape(-1, 2, math.prod(self.modes), width))
        for (_, inverse), columns in zip(matrices, inner, strict=False):
            x = _apply(inverse, x, columns)
        return x.reshape(rows.shape)

    def mix(self, spectrum: torch.Tensor) -> torch.Tensor:
        """The channel mixing, on [batch, re/im, modes, width]."""
        modes, width = spectrum.shape[2:]
        by_mode = spectrum.reshape(-1, modes, width).transpose(0, 1)
        products = torch.bmm(by_mode, self.weight.reshape(modes, width, 2 * width))
        real, imaginary = products.reshape(modes, -1, 2, 2, width).permute(2, 1, 3, 0, 4)
        (rr, ri), (ir, ii) = real.unbind(1), imaginary.unbind(1)
        return torch.stack([rr - ii, ri + ir], 1)


def _apply(matrix: torch.Tensor, x: torch.Tensor, columns: int) -> torch.Tensor:
    x = x.reshape(-1, matrix.shape[1], columns)
    if torch.is_autocast_enabled(x.device.type):
        # Left to autocast, the matrix would be copied once per row after it is expanded.
        matrix = matrix.to(torch.get_autocast_dtype(x.device.type))
    return torch.bmm(matrix.expand(x.shape[0], -1, -1), x)


def _cells(convention: Convention, size: int) -> int:
    return max(1, size - 1) if convention == "endpoints" else size


@constant
def transforms(
    basis: Basis, device: torch.device, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    nodes = torch.from_numpy(unit_nodes(basis.convention, basis.size)) / basis.period
    count = _cells(basis.convention, basis.size) * basis.period

    def waves(frequencies: tuple[int | None, ...]) -> torch.Tensor:
        kept = torch.tensor([k is not None for k in frequencies])[:, None]
        angle = 2 * math.pi * torch.tensor([k or 0 for k in frequencies])[:, None].double() * nodes
        cos, sin = angle.cos() * kept, angle.sin() * kept
        if basis.last:
            return torch.cat([cos, -sin])
        return torch.cat([torch.stack([cos, sin], -1), torch.stack([-sin, cos], -1)]).flatten(1)

    forward, inverse = waves(basis.read) / count, waves(basis.write).T
    if basis.convention == "endpoints":
        # The trapezium rule, so that the transform converges at second order between grids.
        ends = forward.view(len(forward), basis.size, -1)
        ends[:, [0, -1]] /= 2
    if basis.last:
        # A real field's other half-spectrum is implied, except for modes that are their own pair.
        pairs = [1.0 if 2 * (k or 0) in (0, count) else 2.0 for k in basis.write]
        inverse = inverse * torch.tensor(pairs * 2)
    return forward.to(device, dtype), inverse.contiguous().to(device, dtype)
