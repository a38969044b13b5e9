"""Complex butterfly matrices, multiplied out into one or two real factors.

A butterfly on n = 2^m points is stored as [m, n/2, 2, 2, 2]: the stage, in order of decreasing
stride; the pair; the block's row and column; the real and imaginary parts. The stage of stride s
pairs p with p + s wherever ⌊p/s⌋ is even. A chain of them, [depth, m, ...], alternates direction:
its odd members are applied transposed, so their strides increase.

Run stage by stage, a butterfly would pass over the data m times. Its factors pass over it once or
twice, as matrix products.
"""

import math
from collections.abc import Sequence

import torch

Factors = list[torch.Tensor]
"""Block-diagonal factors in the order of application, each [..., blocks, row, 2, column, 2].

One factor has one block. Several act by turns on the high and the low bits of the index.
"""


def fourier(size: int, depth: int = 1, *, unitary: bool = True) -> torch.Tensor:
    """The chain that is the discrete Fourier transform, with its output in bit-reversed order."""
    chain = identity(size, depth)
    for index, stage in enumerate(chain[0]):
        stride = size >> (index + 1)
        angle = -math.pi * (torch.arange(size // 2, dtype=torch.float64) % stride) / stride
        omega = torch.stack([angle.cos(), angle.sin()], -1)
        stage[:, 0, 1, 0] = 1
        stage[:, 1, 0], stage[:, 1, 1] = omega, -omega
        stage *= 0.5**0.5 if unitary else 1.0
    return chain


def identity(size: int, depth: int = 1) -> torch.Tensor:
    chain = torch.zeros(depth, size.bit_length() - 1, size // 2, 2, 2, 2)
    chain[..., 0] = torch.eye(2)
    return chain


def multiply_out(chains: torch.Tensor, split: bool = False) -> Factors:
    """The factors of each of `chains`, [count, depth, m, n/2, 2, 2, 2].

    They are one dense matrix or, if `split`, factors with blocks of about √n points.
    """
    count, depth = chains.shape[:2]
    # With the chains last, the elementwise work runs along one contiguous axis.
    stages = _as_real(chains.flatten(0, 1).movedim(0, -1).contiguous()).unbind()
    middle = len(stages) // 2
    runs = [(stages[:middle], 1), (stages[middle:], 2**middle)] if split else [(stages, 1)]
    parts = [_product(*run).unflatten(0, (count, depth)).unbind(1) for run in runs]
    factors = [part[0] for part in parts]
    for member in range(1, depth):
        first, *rest = [part[member] for part in parts]
        if member % 2:
            first, *rest = [f.transpose(-4, -2) for f in reversed([first, *rest])]
        # Where two butterflies meet, their factors act on the same bits.
        factors[-1] = torch.einsum("...aubv,...bvcw->...aucw", first, factors[-1])
        factors += rest
    return factors


def _as_real(entries: torch.Tensor) -> torch.Tensor:
    """[..., 2, chains] complex numbers as [..., 2, 2, chains] real matrices."""
    real, imaginary = entries.unbind(-2)
    return torch.stack([real, -imaginary, imaginary, real], -2).unflatten(-2, (2, 2))


def _product(stages: tuple[torch.Tensor, ...], outer: int) -> torch.Tensor:
    """Consecutive stages as one factor; `outer` counts the values of the bits above theirs.

    One path joins each input to each output, so an entry is a product with no sum.
    """
    pairs, count = stages[0].shape[0], stages[0].shape[-1]
    # [outer and row bits so far, column bits to come, column bits so far, re/im, chains]
    first = stages[0][..., 0, :].reshape(outer, -1, 2, 2, 2, count)
    entries, side = first.transpose(1, 2), 2
    for stage in stages[1:]:
        rows = outer * side
        so_far = entries.reshape(rows, 1, 2, -1, side, 1, 2, count).movedim(2, 4)
        blocks = stage.reshape(rows, pairs // rows, 2, 1, 2, 2, 2, count).transpose(1, 2)
        entries, side = (blocks * so_far).sum(-2), 2 * side
    entries = _as_real(entries.reshape(outer, side, -1, side, 2, count))
    return entries.permute(6, 0, 2, 1, 4, 3, 5).reshape(count, -1, side, 2, side, 2)


def arrange(factors: Factors, real: bool) -> list[torch.Tensor]:
    """The factors as the matrices that `transform` takes; `real` is for a real input.

    A complex vector enters as (re/im, point) and leaves as (point, re/im), which lets the next
    axis, or the channel mixing, read it where it lies.
    """
    first = factors[0][..., :1] if real else factors[0].mT
    *early, last = first, *factors[1:]
    return [_flatten(factor.transpose(-4, -3)) for factor in early] + [_flatten(last)]


def arrange_adjoint(factors: Factors, real: bool) -> list[torch.Tensor]:
    """The same for the conjugate transpose and `transform_back`; `real` keeps the real part."""
    first = factors[0][..., :1] if real else factors[0]
    return [_flatten(f.movedim((-1, -2), (-4, -3))) for f in reversed([first, *factors[1:]])]


def _flatten(factor: torch.Tensor) -> torch.Tensor:
    return factor.flatten(-4, -3).flatten(-2).contiguous()


def transform(matrices: Sequence[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Apply arranged factors to the middle axis of x, [outer, points, inner].

    Several factors need a real x with an outer size of 1.
    """
    if len(matrices) == 1:
        return torch.bmm(matrices[0].expand(x.shape[0], -1, -1), x)
    for matrix in matrices:
        x = _across_blocks(matrix, x)
    return x.reshape(1, -1, x.shape[-1])


def transform_back(matrices: Sequence[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    first, *rest = matrices
    if not rest:
        return transform(matrices, x)
    x = torch.bmm(first, x.reshape(first.shape[0], -1, x.shape[-1]))
    for matrix in rest:
        x = _across_blocks(matrix, x)
    return x.transpose(0, 1).reshape(1, -1, x.shape[-1])


def _across_blocks(matrix: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The last factor's block index becomes this one's column, through strides and not a copy."""
    return torch.bmm(matrix, x.reshape(-1, matrix.shape[0], x.shape[-1]).transpose(0, 1))
