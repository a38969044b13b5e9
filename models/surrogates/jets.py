"""Carries derivatives forward through a network, so a residual needs no nested autograd.

A jet is a tensor [batch, streams, n, channels]. Its streams are the value, the derivatives along
the two coordinates and, if there is a fourth, the Laplacian over the first `space` coordinates.
A linear layer is then one matrix product for all of them.
"""

from collections.abc import Callable
from typing import Any

import torch

STEP = 2**-16
"""For differences in float64. Rounding and truncation are both near float32's precision."""


def stencil(space: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Offsets [5, 1, 2] and weights [streams, 5] of central differences; `space` may be 0."""
    offsets = torch.tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], dtype=torch.float64)
    rows = [[1.0, 0, 0, 0, 0], [0, 0.5, -0.5, 0, 0], [0, 0, 0, 0.5, -0.5]]
    if space:
        rows.append([-2.0 * space, 1, 1, space - 1, space - 1])
    scales = torch.tensor([1, STEP, STEP, STEP**2], dtype=torch.float64)[: len(rows), None]
    return STEP * offsets[:, None], torch.tensor(rows, dtype=torch.float64) / scales


def jet_of(
    function: Callable[[torch.Tensor], torch.Tensor],
    points: torch.Tensor,
    offsets: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """The jet of a fixed, smooth function at points [batch, n, 2], from one evaluation."""
    values = function(points[:, None] + offsets.double())
    jet = weights.double() @ values.flatten(2)
    return jet.unflatten(2, values.shape[2:]).to(points.dtype)


def product(a: torch.Tensor, b: torch.Tensor, space: int) -> torch.Tensor:
    """The jet of a·b, by Leibniz's rule."""
    a_value, a_first, *a_second = a.split(_sizes(a), dim=1)
    b_value, b_first, *b_second = b.split(_sizes(b), dim=1)
    streams = [a_value * b_value, torch.addcmul(a_first * b_value, a_value, b_first)]
    if space:
        cross = (a_first * b_first)[:, :space].sum(1, keepdim=True)
        streams.append(
            torch.addcmul(a_second[0] * b_value, a_value, b_second[0]).add(cross, alpha=2)
        )
    return torch.cat(streams, dim=1)


def add_constant(jet: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
    value, derivatives = jet.split([1, jet.shape[1] - 1], dim=1)
    return torch.cat([value + constant, derivatives], dim=1)


def tanh(jet: torch.Tensor, bias: torch.Tensor, space: int) -> torch.Tensor:
    """The jet of tanh(z + bias). It can be differentiated once, for training."""
    return _Tanh.apply(jet, bias, space)


def _sizes(jet: torch.Tensor) -> list[int]:
    return [1, 2, 1][: jet.shape[1] - 1]


class _Tanh(torch.autograd.Function):
    """Written out because autograd's version takes three times the kernels and the memory."""

    @staticmethod
    def forward(ctx: Any, jet: torch.Tensor, bias: torch.Tensor, space: int) -> torch.Tensor:
        value = (jet[:, :1] + bias).tanh_()
        out = torch.ops.aten.tanh_backward(jet, value)  # Every stream times 1 − tanh².
        out[:, :1] = value
        for i in range(1, 1 + space):
            out[:, 3].addcmul_(value[:, 0], out[:, i] * jet[:, i], value=-2)
        ctx.save_for_backward(out)
        ctx.space = space
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        (out,) = ctx.saved_tensors
        value = out[:, 0]
        result = torch.ops.aten.tanh_backward(grad, out[:, :1])
        result[:, 0].addcmul_(value, (grad[:, 1:] * out[:, 1:]).sum(1), value=-2)
        for i in range(1, 1 + ctx.space):
            shared = grad[:, 3] * out[:, i]
            result[:, 0].addcmul_(shared, out[:, i], value=-2)
            result[:, i].addcmul_(shared, value, value=-4)
        return result, result[:, 0].sum((0, 1)), None
