"""Triton kernels for an XD-operation's complex product per mode, and for its gradients.

Real matrix products need two more passes over the spectrum to combine their four parts. Every
tensor here is contiguous, and [modes, re/im, rows, width]. Products are in float16 or TF32.
"""

# mypy: ignore-errors
import torch
import triton
import triton.language as tl

MAX_WIDTH = 64
"""One mode's matrix must fit in a program's registers."""


@triton.jit
def _places(first, rows, ROWS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    """This program's mode: where some rows' real parts are, and which of them exist."""
    row, column = first + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    start = tl.program_id(0).to(tl.int64) * 2 * rows
    return (start + row) * WIDTH + column, (row < rows) & (column < WIDTH)


@triton.jit
def _load(tensor, first, rows, ROWS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    places, inside = _places(first, rows, ROWS, WIDTH, PADDED)
    real = tl.load(tensor + places, inside, 0.0)
    return real, tl.load(tensor + places + rows * WIDTH, inside, 0.0)


@triton.jit(do_not_specialize=["batch"])
def _apply(
    x, kernel, y, batch, ADJOINT: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
):  # fmt: skip
    """y = x kernelᵀ, or x conj(kernel) for the adjoint."""
    first = tl.program_id(1) * ROWS
    xr, xi = _load(x, first, batch, ROWS, WIDTH, PADDED)
    a, b = _load(kernel, 0, WIDTH, PADDED, WIDTH, PADDED)
    if ADJOINT:
        b = -b
    else:
        a, b = tl.trans(a), tl.trans(b)
    real = tl.dot(xr, a, tl.dot(-xi, b))
    imaginary = tl.dot(xi, a, tl.dot(xr, b))
    places, inside = _places(first, batch, ROWS, WIDTH, PADDED)
    tl.store(y + places, real.to(xr.dtype), inside)
    tl.store(y + places + batch * WIDTH, imaginary.to(xr.dtype), inside)


@triton.jit(do_not_specialize=["batch"])
def _outer(
    y, x, kernel, batch, TILES: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
):  # fmt: skip
    """kernel = yᵀ conj(x)"""
    real = tl.zeros((PADDED, PADDED), tl.float32)
    imaginary = tl.zeros((PADDED, PADDED), tl.float32)
    for tile in range(TILES):
        yr, yi = _load(y, tile * ROWS, batch, ROWS, WIDTH, PADDED)
        xr, xi = _load(x, tile * ROWS, batch, ROWS, WIDTH, PADDED)
        yr, yi = tl.trans(yr), tl.trans(yi)
        real = tl.dot(yr, xr, real)
        real = tl.dot(yi, xi, real)
        imaginary = tl.dot(yi, xr, imaginary)
        imaginary = tl.dot(yr, -xi, imaginary)
    places, inside = _places(0, WIDTH, PADDED, WIDTH, PADDED)
    tl.store(kernel + places, real.to(kernel.dtype.element_ty), inside)
    tl.store(kernel + places + WIDTH * WIDTH, imaginary.to(kernel.dtype.element_ty), inside)


class Mix(torch.autograd.Function):
    """(spectrum, kernel) to the mixed spectrum. It can be differentiated once, in reverse."""

    @staticmethod
    def forward(ctx, spectrum: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(spectrum, kernel)
        return _applied(spectrum, kernel, adjoint=False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        spectrum, kernel = ctx.saved_tensors
        gradient, of_kernel = gradient.contiguous(), torch.empty_like(kernel)
        batch, tiles, options = _launch(spectrum)
        with torch.cuda.device_of(kernel):
            _outer[(len(kernel),)](gradient, spectrum, of_kernel, batch, tiles, **options)
        return _applied(gradient, kernel, adjoint=True), of_kernel


def _applied(x: torch.Tensor, kernel: torch.Tensor, adjoint: bool) -> torch.Tensor:
    y = torch.empty_like(x)
    batch, tiles, options = _launch(x)
    with torch.cuda.device_of(x):
        _apply[len(x), tiles](x, kernel, y, batch, adjoint, **options)
    return y


def _launch(spectrum: torch.Tensor) -> tuple[int, int, dict]:
    batch, width = spectrum.shape[2:]
    rows, padded = 16 if batch <= 16 else 32, max(16, triton.next_power_of_2(width))
    options = {
        "ROWS": rows,
        "WIDTH": width,
        "PADDED": padded,
        "num_warps": max(1, padded // 16),
        "enable_fp_fusion": True,
    }
    return batch, triton.cdiv(batch, rows), options
