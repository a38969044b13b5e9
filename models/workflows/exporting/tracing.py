"""Records a surrogate as a graph of plain tensor operations."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from data_gen.numerics.resampling import resample_by_matrices
from data_gen.signature import Array, Arrays, Signature, Variable
from models.architectures.base import Foldable
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate

# Sizes that no other axis is likely to have, so that the tracer keeps them apart.
_TRACED_BATCH, _TRACED_POINTS = 3, 7

Runner = Callable[[Arrays], Sequence[Array]]
"""Runs an exported file's content."""


def shape_of(variable: Variable, signature: Signature) -> list[int | str]:
    """An exported tensor's sizes, with a name for each that is free."""
    axes = map(signature.axis, variable.axes)
    return ["batch", *("points" if axis.kind == "points" else axis.size for axis in axes)]


def trace(
    surrogate: Surrogate, signature: Signature, examples: Arrays, carried: Sequence[str] = ()
) -> ExportedProgram:
    """For the signature's grid and number of steps, with any number of samples and points.

    After its outputs, the program gives the `carried` inputs as the next step would take them.
    """
    module = _Whole(surrogate, signature, carried)
    batch, points = Dim("batch", min=1), Dim("points", min=1)
    arguments, shapes = [], []
    for variable in signature.inputs:
        values = examples[variable.name].take(range(_TRACED_BATCH), 0, mode="wrap")
        shape = {0: batch}
        for dim, axis in enumerate(map(signature.axis, variable.axes), 1):
            if axis.kind == "points":
                values, shape[dim] = values.take(range(_TRACED_POINTS), dim, mode="wrap"), points
        arguments.append(torch.from_numpy(values))
        shapes.append(shape)
    program = torch.export.export(
        module,
        tuple(arguments),
        dynamic_shapes=(tuple(shapes),),
        # torch 2.11 cannot prove min(4 * batch, 8 * batch) == 4 * batch, which strides ask of it.
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    # Tracebacks would put this machine's paths into a file that is meant to travel.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


class _Whole(nn.Module):
    """Takes and gives tensors in the signature's order; one output is given bare."""

    def __init__(self, surrogate: Surrogate, signature: Signature, carried: Sequence[str]) -> None:
        super().__init__()
        self.signature, self.carried = signature, carried
        masks = {variable.name: signature.absent(variable) for variable in signature.inputs}
        self.masks = {name: torch.tensor(mask) for name, mask in masks.items() if mask is not None}
        self.surrogate = _portable(copy.deepcopy(surrogate).eval())

    def forward(self, *values: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        inputs = {v.name: value for v, value in zip(self.signature.inputs, values, strict=True)}
        # As in a request, whatever is given where a field never has a value is passed over.
        inputs |= {name: inputs[name].masked_fill(at, math.nan) for name, at in self.masks.items()}
        answer = self.surrogate(inputs, self.signature.default_steps)
        outputs = tuple(answer[variable.name].contiguous() for variable in self.signature.outputs)
        if self.carried:
            later = self.surrogate.advance(inputs, answer)
            outputs += tuple(later[name].clone() for name in self.carried)
        return outputs[0] if len(outputs) == 1 else outputs


def _portable(module: Any) -> Any:
    module = module.for_inference() if isinstance(module, Foldable) else module
    if isinstance(module, GridSurrogate):
        # ONNX runtimes lack the inverse real FFT, but between fixed grids it is a matrix anyway.
        module.resampled = functools.partial(resample_by_matrices, module.space)  # type: ignore[method-assign]
    for name, child in list(module.named_children()):
        setattr(module, name, _portable(child))
    return module
