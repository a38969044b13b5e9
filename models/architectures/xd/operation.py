"""The XD-operation y_o = crop Re K(Σ_i (L w̃_oi) ⊙ M pad(x_i)), as real matrix products.

Roberts et al., "Rethinking Neural Operations for Diverse Tasks" (NeurIPS 2021). K, L and M are
each a Kronecker product of one chain of butterflies per axis.
"""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from data_gen.hardware import has_tensor_cores
from data_gen.numerics.constants import constant
from models.architectures.xd import butterfly
from models.architectures.xd.convolution import padded_size, random_filter

DENSE_POINTS = 32
"""A longer line is transformed by two factors. On a plane, the other axis repays a dense one."""
PIECE_BYTES = 2**21
"""A CPU makes L w̃ in pieces this large and uses each at once, while it is still in cache."""
KEPT_BYTES = {"cpu": 2**22, "cuda": 2**28}
"""The largest L w̃ that a layer keeps for serving. A CPU remakes a larger one as fast as it could
read it from memory."""


class Matrices(NamedTuple):
    """One layer's butterflies multiplied out. Each list has an entry per axis."""

    k: list[list[torch.Tensor]]
    l: list[list[torch.Tensor]]  # noqa: E741 - the paper's name
    """Already applied to each tap's part of w̃, so its columns are taps."""
    m: list[list[torch.Tensor]]


class XDOperation(nn.Module):
    """Maps [*grid, batch, channels] to the same, and starts as a convolution with `weight`.

    `weight` is [*taps, out, in]. Each axis has one entry of `butterflies`, which stacks the chains
    of K's conjugate transpose, L and M. `graded` spreads the taps as `tap_shapes` describes. The
    `general` form multiplies by gate_oi (L w̃_oi + b).
    """

    def __init__(
        self,
        width: int,
        grid: Sequence[int],
        taps: Sequence[int],
        *,
        depth: int = 1,
        graded: bool = False,
        general: bool = False,
    ) -> None:
        super().__init__()
        self.grid, self.graded = tuple(grid), graded
        sizes = [padded_size(size) for size in grid]
        self.weight = nn.Parameter(random_filter(width, taps))
        self.butterflies = nn.ParameterList(_warm_start(size, depth).clone() for size in sizes)
        self.b = nn.Parameter(torch.zeros(math.prod(sizes), 2)) if general else None
        self.gate = nn.Parameter(torch.ones(width, width)) if general else None

    def forward(self, x: torch.Tensor, matrices: Matrices | None = None) -> torch.Tensor:
        matrices = matrices or multiply_out([self])[0]
        # Out of training it stays plain torch, so that it has every derivative.
        return _operate(x, matrices, self.kernel(matrices), fused=self.training)

    def kernel(self, matrices: Matrices) -> Iterator[torch.Tensor]:
        """L w̃ in pieces, each [modes, (re/im, out), in]."""
        width = self.weight.shape[-1]
        weight = self.weight if self.gate is None else self.weight * self.gate
        rows = _transform(matrices.l[:-1], weight, self.weight.shape[:-3])
        last = matrices.l[-1][0][0]
        rows = rows.reshape(-1, last.shape[1], width * width)
        if weight.is_cuda and (spare := -last.shape[1] % 8):
            # Zero taps bring the strides, the gradients' too, to what the fast products need.
            last, rows = F.pad(last, (0, spare)), F.pad(rows, (0, 0, 0, spare))
        # A power of two, so that the pieces are equal.
        modes = padded_size(PIECE_BYTES // (8 * width**2) + 1) // 2
        if weight.is_cuda or torch.compiler.is_compiling():
            modes = len(rows) * len(last)
        start = 0
        for some_rows in _split(rows, max(1, 2 * modes // len(last))):
            for part in _split(last, 2 * modes):
                piece = butterfly.transform([part[None]], some_rows).reshape(-1, 2, width, width)
                if self.b is not None and self.gate is not None:
                    piece = piece + self.b[start : start + len(piece), :, None, None] * self.gate
                start += len(piece)
                yield piece.flatten(1, 2)

    def scale_outputs(self, scale: torch.Tensor) -> None:
        (self.weight if self.gate is None else self.gate).mul_(scale[:, None])


class FixedOperation(nn.Module):
    """A trained XD-operation, with the work that no input changes done once."""

    def __init__(self, operation: XDOperation, matrices: Matrices) -> None:
        super().__init__()
        self.operation = operation
        self.factors = nn.ModuleList(
            nn.ModuleList(_constants(axis) for axis in matrix) for matrix in matrices
        )
        modes = math.prod(map(padded_size, operation.grid))
        size = 8 * modes * operation.weight.shape[-1] ** 2
        kept = size <= KEPT_BYTES[operation.weight.device.type]
        self.kept = _constants([torch.cat(list(operation.kernel(matrices)))] if kept else [])

    @property
    def matrices(self) -> Matrices:
        return Matrices(*([list(axis) for axis in matrix] for matrix in self.factors))  # type: ignore[attr-defined]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        matrices = self.matrices
        kernel = iter(self.kept or self.operation.kernel(matrices))
        return _operate(x, matrices, kernel, fused=True)


def multiply_out(operations: Sequence[XDOperation]) -> list[Matrices]:
    """The matrices of layers that have the same shape, all made by the same few kernels."""
    first = operations[0]
    sizes = [padded_size(size) for size in first.grid]
    split = len(sizes) == 1 and sizes[0] > DENSE_POINTS
    factors: dict[int, butterfly.Factors] = {}
    for size in dict.fromkeys(sizes):
        axes = [axis for axis, other in enumerate(sizes) if other == size]
        chains = torch.cat([op.butterflies[axis] for axis in axes for op in operations])
        made = [
            factor.unflatten(0, (len(axes), -1, 3)).unbind()
            for factor in butterfly.multiply_out(chains, split)
        ]
        factors |= {axis: [factor[place] for factor in made] for place, axis in enumerate(axes)}
    layers = [Matrices([], [], []) for _ in operations]
    for axis, size in enumerate(sizes):
        k, filters, m = map(list, zip(*(f.unbind(1) for f in factors[axis]), strict=True))
        if not split:
            # Padding and cropping only leave out columns.
            k, m = ([matrix[0][..., : first.grid[axis], :]] for matrix in (k, m))
        real = axis == 0
        arranged = (
            butterfly.arrange_adjoint(k, real),
            butterfly.arrange(filters, real),
            map(_aligned, butterfly.arrange(m, real)),
        )
        weight = first.weight
        taps = _taps(size, weight.shape[axis], first.graded, real, weight.device, weight.dtype)
        by_layer = (zip(*map(_unbind, matrix), strict=True) for matrix in arranged)
        for layer, k_, l_, m_ in zip(layers, *by_layer, strict=True):
            layer.k.append(list(k_))
            layer.l.append([butterfly.transform(l_, taps)])
            layer.m.append(list(m_))
    return layers


def tap_shapes(size: int, taps: int, graded: bool) -> np.ndarray:
    """The [size, taps] matrix that turns a filter w into w̃.

    Tap j of 2r + 1 lies at index (r − j) mod size. Graded taps lie ever further apart, out to a
    third of the axis, and each is the mean under a hat that reaches its neighbours: few taps then
    see the nearest nodes one by one and the whole domain coarsely, as a Green's function does.
    """
    reach = taps // 2
    offsets = np.arange(1, reach + 1)
    if graded:
        offsets = np.maximum(offsets, np.geomspace(1, size / 3, reach).round())
    places = np.concatenate([offsets[::-1], [0], -offsets]) % size
    if not graded:
        return np.equal.outer(np.arange(size), places).astype(float)
    hats = np.stack([np.interp(np.arange(size), places, t, period=size) for t in np.eye(taps)], 1)
    return hats / hats.sum(0)


def _operate(
    x: torch.Tensor, matrices: Matrices, kernel: Iterator[torch.Tensor], fused: bool
) -> torch.Tensor:
    shape, width = x.shape, x.shape[-1]
    grid, points = shape[:-2], matrices.m[0][0].shape[0] * matrices.m[0][0].shape[2]
    if points > grid[0]:
        x = F.pad(x, (0, 0, 0, 0, 0, points - grid[0]))
    spectrum = _transform(matrices.m, x, (points, *grid[1:]))
    sizes = [padded_size(size) for size in grid]
    spectrum = spectrum.reshape(math.prod(sizes), 2, -1, width)
    if (
        fused
        and _on_tensor_cores(spectrum)
        and (mix := _fused_mix(x.device, width, spectrum.dtype))
    ):
        x = mix(spectrum, next(kernel).to(spectrum.dtype))
    else:
        x = _mix(spectrum, kernel)
    for axis in reversed(range(len(grid))):
        x = x.reshape(math.prod(sizes[:axis]), 2 * sizes[axis], -1)
        x = butterfly.transform_back(matrices.k[axis], x)
    return (x[:, : grid[0]] if points > grid[0] else x).reshape(shape)


def _transform(
    matrices: list[list[torch.Tensor]], x: torch.Tensor, grid: Sequence[int]
) -> torch.Tensor:
    """Transform the leading axes of a real x; the result is ordered [*modes, re/im, rest]."""
    outer = 1
    for axis, (factors, size) in enumerate(zip(matrices, grid, strict=True)):
        x = butterfly.transform(factors, x.reshape(outer, 2 * size if axis else size, -1))
        outer *= x.shape[1] // 2
    return x


def _mix(spectrum: torch.Tensor, kernel: Iterator[torch.Tensor]) -> torch.Tensor:
    """Multiply each mode of [modes, re/im, batch, in] by its complex matrix."""
    sign = _signs(spectrum.device, spectrum.dtype)
    width, mixed = spectrum.shape[-1], list[torch.Tensor]()
    parts: Sequence[torch.Tensor] = ()
    for piece in kernel:
        parts = parts or _split(spectrum.flatten(1, 2), len(piece))
        products = torch.bmm(parts[len(mixed)], piece.mT)
        by_real, by_imaginary = products.reshape(len(piece), 2, -1, 2, width).unbind(3)
        mixed.append(torch.addcmul(by_real, by_imaginary.flip(1), sign))
    return mixed[0] if len(mixed) == 1 else torch.cat(mixed)


def _on_tensor_cores(x: torch.Tensor) -> bool:
    """Without them the Triton kernels run out of registers."""
    return has_tensor_cores(x.device) and (
        x.dtype == torch.float16 or torch.backends.cuda.matmul.fp32_precision == "tf32"
    )


@functools.cache
def _fused_mix(
    device: torch.device, width: int, dtype: torch.dtype
) -> Callable[..., torch.Tensor] | None:
    # Triton may be absent, lack the C compiler that it needs, or not support this GPU.
    try:
        from models.architectures.xd.kernels import MAX_WIDTH, Mix

        if width > MAX_WIDTH or dtype not in (torch.float16, torch.float32):
            return None
        kernel = torch.zeros(1, 2, width, width, device=device, dtype=dtype)
        Mix.apply(kernel[:, :, :1].contiguous(), kernel)
    except Exception as error:
        reason = " ".join(str(error).split())[-200:]
        logging.getLogger(__name__).warning("XD runs unfused, which is slower: %s", reason)
        return None
    return Mix.apply


def _split(tensor: torch.Tensor, size: int) -> Sequence[torch.Tensor]:
    # The gradient of a split is a copy, even when there is one part.
    return tensor.split(size) if size < len(tensor) else [tensor]


def _aligned(matrix: torch.Tensor) -> torch.Tensor:
    """Stored by columns on a GPU, whose fast products need a stride that is a multiple of 8."""
    return matrix.mT.contiguous().mT if matrix.is_cuda and matrix.shape[-1] % 8 else matrix


def _unbind(matrices: torch.Tensor) -> Sequence[torch.Tensor]:
    device = matrices.device.type
    if torch.is_autocast_enabled(device):
        # Left to autocast, a matrix would be copied once per row after it is expanded.
        matrices = matrices.to(torch.get_autocast_dtype(device))
    return matrices.unbind()


def _constants(tensors: Sequence[torch.Tensor]) -> nn.ParameterList:
    return nn.ParameterList(nn.Parameter(tensor, requires_grad=False) for tensor in tensors)


@constant
def _warm_start(size: int, depth: int) -> torch.Tensor:
    unitary = butterfly.fourier(size, depth)
    return torch.stack([unitary, butterfly.fourier(size, depth, unitary=False), unitary])


@constant
def _taps(
    size: int, taps: int, graded: bool, real: bool, device: torch.device, dtype: torch.dtype
) -> torch.Tensor:
    shapes = np.kron(np.eye(1 if real else 2), tap_shapes(size, taps, graded))
    return torch.from_numpy(shapes)[None].to(device, dtype)


@constant
def _signs(device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor([-1.0, 1.0], device=device, dtype=dtype)[:, None, None]
