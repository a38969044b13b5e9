"""A remote model as a differentiable torch function. Only this module needs torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from fieldcast_client.arrays import Arrays
from fieldcast_client.errors import InputError
from fieldcast_client.model import Model, Options, Policy, as_query, quantity_outputs


def differentiable(model: Model, **policy: Unpack[Policy]) -> Callable[..., dict[str, Tensor]]:
    """`f(**inputs) -> outputs`, with reverse-mode, forward-mode and second derivatives.

    Where the surrogate is not trusted it raises `RefusedError`. With `fallback="solver"`, values
    and derivatives there are the solver's instead; with `"none"`, the surrogate's all the same.
    """
    options: Options = {"fallback": "refuse", **policy}
    outputs = list(quantity_outputs(as_query(policy)))
    if policy.get("fields") or not outputs:
        outputs = [variable["name"] for variable in model.signature["outputs"]] + outputs

    def function(**inputs: Any) -> dict[str, Tensor]:
        words = {name: inputs.pop(name) for name in model.choices.keys() & inputs.keys()}
        remote = _Remote(model, list(inputs), outputs, options, words)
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
    words: dict[str, Any]
    """The choices, which are no tensors."""

    def predict(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        prediction = self.model.predict(self._given(x), strict=True, **self.options)
        return self._as_outputs(prediction.outputs, x)

    def jvp(self, x: Sequence[Tensor], dx: Sequence[Tensor]) -> tuple[Tensor, ...]:
        change = self.model.jvp(self._given(x), self._tangents(dx), **self.options)
        return self._as_outputs(change, x)

    def vjp(self, x: Sequence[Tensor], dy: Sequence[Tensor]) -> tuple[Tensor, ...]:
        slope = self.model.vjp(self._given(x), _arrays(self.outputs, dy), **self.options)
        return self._as_inputs(slope, x)

    def hvp(
        self, x: Sequence[Tensor], dy: Sequence[Tensor], dx: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        arrays = self._given(x), _arrays(self.outputs, dy), self._tangents(dx)
        return self._as_inputs(self.model.hvp(*arrays, **self.options), x)

    def _given(self, x: Sequence[Tensor]) -> Arrays:
        return _arrays(self.inputs, x) | self.words

    def _tangents(self, dx: Sequence[Tensor]) -> Arrays:
        variables = self.model.signature["inputs"]
        whole = {v["name"] for v in variables if v.get("dtype") in ("int64", "bool")}
        tangents = _arrays(self.inputs, dx)
        # torch gives zeros for what does not move. The server refuses a mesh that does.
        still = {name for name in self._mesh if name in tangents and not tangents[name].any()}
        return {name: x for name, x in tangents.items() if name not in whole | still}

    def check_needed(self, needed: Sequence[bool]) -> None:
        for name, need in zip(self.inputs, needed, strict=True):
            if need and name in self._mesh:
                raise InputError(f"{name} is a mesh, which has no derivative. Detach it.")

    @property
    def _mesh(self) -> set[str]:
        return {v["name"] for v in self.model.signature["inputs"] if v.get("locates") == "node"}

    def _as_inputs(self, arrays: Arrays, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Whole numbers and a mesh have no gradient, and none is asked of them."""
        pairs = zip(self.inputs, x, strict=True)
        return tuple(
            torch.tensor(arrays[name]).to(like) if name in arrays else torch.zeros_like(like)
            for name, like in pairs
        )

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
        ctx.remote.check_needed(ctx.needs_input_grad[1:])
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
    # NumPy has no bfloat16.
    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
        for name, tensor in zip(names, tensors, strict=True)
        if tensor is not None
    }
