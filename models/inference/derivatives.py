"""Products of a surrogate's first and second derivatives with vectors, in bounded memory."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext

import numpy as np
import torch

from data_gen.errors import InputError, LimitError
from data_gen.signature import Arrays, Signature, Variable
from data_gen.tensors import Tensors, to_arrays, to_tensors
from data_gen.validation import Batch, check_values
from models.engine.gpu.graphs import strict_float32
from models.surrogates.base import Surrogate

PIECE_BYTES = 2**27
"""Samples are differentiated together while their tape stays under this."""


def check_directions(
    signature: Signature, batch: Batch, given: Mapping[str, Arrays]
) -> dict[str, Arrays]:
    """Valid `tangents` and `cotangents`, whichever are given, with the sample axis first."""
    shapes = {
        "tangents": {name: value.shape[1:] for name, value in batch.inputs.items()},
        "cotangents": signature.output_shapes(batch.inputs, batch.steps),
    }
    return {kind: _check(kind, arrays, shapes[kind], batch) for kind, arrays in given.items()}


def _check(kind: str, given: Arrays, shapes: Mapping[str, tuple[int, ...]], batch: Batch) -> Arrays:
    if not given:
        raise InputError(kind, "nothing", "an array for at least one of " + ", ".join(shapes))
    direction = {}
    for name, value in given.items():
        if name not in shapes:
            raise InputError(f"{kind}.{name}", "an unknown name", "one of " + ", ".join(shapes))
        full = (len(batch), *shapes[name])
        if value.shape != shapes[name] and not (batch.batched and value.shape == full):
            expected = list(full if batch.batched else shapes[name])
            raise InputError(f"{kind}.{name}", f"shape {list(value.shape)}", f"shape {expected}")
        variable = Variable(name=f"{kind}.{name}", axes=("",) * len(shapes[name]))
        direction[name] = np.broadcast_to(check_values(variable, value), full)
    return direction


def differentiate(
    surrogate: Surrogate,
    batch: Batch,
    memory: int,
    cotangents: Arrays | None = None,
    tangents: Arrays | None = None,
) -> Iterator[Arrays]:
    """For outputs y of inputs x, a few samples at a time:

    - cotangents c alone give the gradient of c·y, for each input;
    - tangents t alone give (∂y/∂x) t, for each output;
    - both give the Hessian of c·y applied to t, for each input.

    One sample whose tape outgrows `memory` bytes is stopped there with a `LimitError`.
    """
    device = next(iter(surrogate.state_dict().values()), torch.empty(0)).device
    exact = strict_float32 if device.type == "cuda" else nullcontext
    start, count = 0, 1
    while start < len(batch):
        samples = slice(start, start + count)
        piece = [
            to_tensors({name: value[samples] for name, value in (arrays or {}).items()}, device)
            for arrays in (batch.inputs, cotangents, tangents)
        ]
        with _Tape(memory) as tape, torch.enable_grad(), exact():
            result = to_arrays(_product(surrogate, batch.steps, *piece))
        for name, value in result.items():
            if not np.isfinite(value).all():
                got = "a derivative that overflows"
                raise InputError(name, got, "finite numbers", "Scale the direction down.")
        yield result
        start += count
        count = max(1, min(memory, PIECE_BYTES) * count // max(1, tape.size))


def _product(
    surrogate: Surrogate, steps: int | None, inputs: Tensors, cotangents: Tensors, tangents: Tensors
) -> Tensors:
    inputs = {name: value.requires_grad_() for name, value in inputs.items()}
    outputs = surrogate(inputs, steps)
    if not tangents:
        return _pull_back(outputs, inputs, cotangents)
    if cotangents:
        return _pull_back(_pull_back(outputs, inputs, cotangents, again=True), inputs, tangents)
    # The pull-back is linear in its cotangent, so pulling back through it pushes forward. Unlike
    # forward mode, this works for every layer that can be trained.
    probes = {name: torch.zeros_like(value, requires_grad=True) for name, value in outputs.items()}
    return _pull_back(_pull_back(outputs, inputs, probes, again=True), probes, tangents)


def _pull_back(outputs: Tensors, inputs: Tensors, weights: Tensors, again: bool = False) -> Tensors:
    names = [name for name in weights if outputs[name].requires_grad]
    if not names:
        return {name: torch.zeros_like(value) for name, value in inputs.items()}
    gradients = torch.autograd.grad(
        [outputs[name] for name in names],
        list(inputs.values()),
        [weights[name] for name in names],
        create_graph=again,
        materialize_grads=True,
    )
    return dict(zip(inputs, gradients, strict=True))


class _Tape(torch.autograd.graph.saved_tensors_hooks):
    """Counts the bytes that autograd keeps, as it keeps them."""

    def __init__(self, limit: int) -> None:
        super().__init__(self._keep, lambda tensor: tensor)
        self.limit = limit
        self.size = 0
        self._seen: set[int] = set()

    def __enter__(self) -> "_Tape":  # type: ignore[override]
        super().__enter__()
        return self

    def _keep(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._seen:
            self._seen.add(storage.data_ptr())
            self.size += storage.nbytes()
        if self.size > self.limit:
            got = "a sample whose derivative needs more memory"
            expected = f"at most {self.limit / 2**20:,.0f} MB"
            raise LimitError("inputs", got, expected, "Use a coarser grid or fewer steps.")
        # Detached, or a saved output would keep its own graph alive for ever.
        return tensor.detach()
