"""Differentiates a long computation in little memory, by running its parts again when needed.

torch's own checkpoints keep a part's whole tape once its gradient is differentiated in turn. Here
each derivative of a part is again a part, so every order keeps only the parts' arguments.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from data_gen.numerics.interruption import allow_interruption

Part = Callable[..., Sequence[Tensor]]

_enabled = ContextVar("recomputing", default=False)


@contextmanager
def recomputing() -> Iterator[None]:
    """Trade time for memory in this block. Forward mode and `torch.func` do not work in it."""
    token = _enabled.set(True)
    try:
        yield
    finally:
        _enabled.reset(token)


def is_recomputed(*arguments: Tensor) -> bool:
    return _enabled.get() and any(argument.requires_grad for argument in arguments)


def recomputed(part: Part, *arguments: Tensor) -> Sequence[Tensor]:
    """`part(*arguments)`. It must use no other tensor that is being differentiated."""
    if is_recomputed(*arguments):
        return _Recomputed.apply(part, *arguments)
    return part(*arguments)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Part, *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.part = part
        ctx.save_for_backward(*arguments)
        return tuple(part(*arguments))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        pull_back = _pull_back(ctx.part, needed)
        gradients = iter(_Recomputed.apply(pull_back, *ctx.saved_tensors, *cotangents))
        return None, *(next(gradients) if need else None for need in needed)


def _pull_back(part: Part, needed: Sequence[bool]) -> Part:
    """From a part's arguments and then its cotangents, to the gradients that are `needed`."""

    def gradients(*given: Tensor) -> Sequence[Tensor]:
        again = torch.is_grad_enabled()
        arguments = [
            x if not need or (again and x.requires_grad) else x.detach().requires_grad_()
            for x, need in zip(given, needed, strict=False)
        ]
        # These hooks hide the part's short-lived tape from any that count the lasting one.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_passed, _passed):
            pairs = zip(part(*arguments), given[len(needed) :], strict=True)
            outputs, cotangents = zip(
                *(pair for pair in pairs if pair[0].requires_grad), strict=True
            )
            inputs = [x for x, need in zip(arguments, needed, strict=True) if need]
            return torch.autograd.grad(
                outputs, inputs, cotangents, create_graph=again, materialize_grads=True
            )

    return gradients


def _passed(tensor: Tensor) -> Tensor:
    allow_interruption()
    return tensor.detach()
