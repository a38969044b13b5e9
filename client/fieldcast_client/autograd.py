"""A remote model as a differentiable torch function. Only this module needs torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fieldcast_client.arrays import Arrays
from fieldcast_client.errors import InputError
from fieldcast_client.model import Model, Options


def differentiable(
    model: Model,
    *,
    steps: int | None = None,
    tolerance: float | None = None,
    fallback: Literal["refuse", "none"] = "refuse",
) -> Callable[..., dict[str, Tensor]]:
    """`f(**inputs) -> outputs`, with reverse-mode, forward-mode and second derivatives.

    Where the surrogate is not trusted it raises `RefusedError`, unless `fallback` is `none`.
    """
    if fallback not in ("refuse", "none"):
        raise InputError(
            f"fallback: got {fallback!r}; expected refuse or none, since the solver's values would"
            " not match the surrogate's derivatives."
        )
    outputs = [variable["name"] for variable in model.signature["outputs"]]
    options = Options(steps=steps, tolerance=tolerance, fallback=fallback)

    def function(**inputs: Tensor | float) -> dict[str, Tensor]:
        remote = _Remote(model, list(inputs), outputs, options)
        values = _Predict.apply(remote, *map(torch.as_tensor, inputs.values()))
        return dict(zip(outputs, values, strict=True))

    return function


@dataclass
class _Remote:
    """The model's methods on tensors, which stand in the order of `inputs` or of `outputs`."""

    model: Model
    inputs: list[str]
    outputs: list[str]
    options: Options

    def predict(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        prediction = self.model.predict(_arrays(self.inputs, x), strict=True, **self.options)
        return self._as_outputs(prediction.outputs, x)

    def jvp(self, x: Sequence[Tensor], dx: Sequence[Tensor]) -> tuple[Tensor, ...]:
        change = self.model.jvp(_arrays(self.inputs, x), _arrays(self.inputs, dx), **self.options)
        return self._as_outputs(change, x)

    def vjp(self, x: Sequence[Tensor], dy: Sequence[Tensor]) -> tuple[Tensor, ...]:
        slope = self.model.vjp(_arrays(self.inputs, x), _arrays(self.outputs, dy), **self.options)
        return self._as_inputs(slope, x)

    def hvp(
        self, x: Sequence[Tensor], dy: Sequence[Tensor], dx: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        arrays = _arrays(self.inputs, x), _arrays(self.outputs, dy), _arrays(self.inputs, dx)
        return self._as_inputs(self.model.hvp(*arrays, **self.options), x)

    def _as_inputs(self, arrays: Arrays, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        pairs = zip(self.inputs, x, strict=True)
        return tuple(torch.tensor(arrays[name]).to(like) for name, like in pairs)

    def _as_outputs(self, arrays: Arrays, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        like = max(x, key=torch.numel, default=torch.empty(0))
        dtype = torch.promote_types(like.dtype, torch.float32)
        return tuple(torch.tensor(arrays[name]).to(like.device, dtype) for name in self.outputs)


class _Predict(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, remote: _Remote, *x: Tensor) -> tuple[Tensor, ...]:
        ctx.remote = remote
        ctx.save_for_backward(*x)
        ctx.save_for_forward(*x)
        return remote.predict(x)

    @staticmethod
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_PullBack.apply(ctx.remote, *ctx.saved_tensors, *dy)

    @staticmethod
    def jvp(ctx: Any, _: None, *dx: Tensor) -> tuple[Tensor, ...]:
        return ctx.remote.jvp(ctx.saved_tensors, dx)


class _PullBack(torch.autograd.Function):
    """The backward pass as a function of its own, so that it too has a derivative."""

    @staticmethod
    def forward(ctx: Any, remote: _Remote, *values: Tensor) -> tuple[Tensor, ...]:
        ctx.remote = remote
        ctx.save_for_backward(*values)
        return remote.vjp(values[: len(remote.inputs)], values[len(remote.inputs) :])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *dx: Tensor) -> tuple[Tensor | None, ...]:
        x, dy = ctx.saved_tensors[: len(dx)], ctx.saved_tensors[len(dx) :]
        return None, *ctx.remote.hvp(x, dy, dx), *ctx.remote.jvp(x, dx)


def _arrays(names: Iterable[str], tensors: Sequence[Tensor | None]) -> dict[str, np.ndarray]:
    # NumPy has no bfloat16. A complex tensor stays complex, to be refused by name.
    return {
        name: (tensor if tensor.is_complex() else tensor.float()).numpy(force=True)
        for name, tensor in zip(names, tensors, strict=True)
        if tensor is not None
    }
