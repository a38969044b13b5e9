"""Checks what users send against a signature, for every route and command alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data_gen.errors import InputError, LimitError
from data_gen.signature import Array, Arrays, Signature, Variable

MAX_STEPS = 1_000
MAX_CELLS = 2**26
"""The most numbers in one batch, inputs and outputs together."""
MAX_AXIS = 2**16
MIN_AXIS = 2


@dataclass(frozen=True)
class Batch:
    """Valid inputs: every variable present, finite, float32, with the sample axis first."""

    inputs: Arrays
    """An input that the samples share is a read-only broadcast view."""
    steps: int | None = None
    batched: bool = True
    """False when the caller sent one sample with no sample axis, and expects the same back."""

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, samples: slice | Array) -> "Batch":
        return Batch({name: value[samples] for name, value in self.inputs.items()}, self.steps)


def check_batch(
    signature: Signature, given: Mapping[str, Array], steps: int | None = None, first: int = 0
) -> Batch:
    """Validate one sample or a batch. `first` numbers the samples in messages about a file."""
    names = [variable.name for variable in signature.inputs]
    for name in given:
        if name not in names:
            raise InputError(name, "an input that this model does not take", ", ".join(names))
    arrays = {v.name: _shaped(v, signature, given.get(v.name)) for v in signature.inputs}
    counts = {
        v.name: len(arrays[v.name]) for v in signature.inputs if arrays[v.name].ndim > len(v.axes)
    }
    count = next(iter(counts.values()), 1)
    for name, other in counts.items():
        if other != count:
            raise InputError(name, f"{other} samples", f"{count}, as in {next(iter(counts))}")
    _check_shared_axes(signature, arrays)
    steps = _checked_steps(signature, steps)

    def per_sample(variable: Variable, array: Array) -> Array:
        if variable.name in counts:
            return array
        return array[None] if count == 1 else np.broadcast_to(array, (count, *array.shape))

    _check_cells(
        signature, {v.name: per_sample(v, arrays[v.name]) for v in signature.inputs}, steps
    )
    inputs = {
        v.name: per_sample(v, check_values(v, arrays[v.name], first)) for v in signature.inputs
    }
    return Batch(inputs, steps, batched=bool(counts))


def check_values(variable: Variable, array: Array, first: int = 0) -> Array:
    """The array as C-ordered float32, if every value is finite and admissible."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(array, np.float32, order="C")
    low, high = values.min(), values.max()

    def refuse(wrong: Array, expected: str, column: Array = array) -> InputError:
        index = [int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape)]
        got = f"{column[tuple(index)]:g}"
        sample = f" in sample {first + index.pop(0)}" if array.ndim > len(variable.axes) else ""
        return InputError(variable.name, got + sample + (f" at {index}" if index else ""), expected)

    if not (np.isfinite(low) and np.isfinite(high)):
        raise refuse(~np.isfinite(values), "finite numbers under 3.4e38 in size")
    if variable.positive and low <= 0:
        raise refuse(values <= 0, "values above 0")
    if variable.minimum is not None and low < np.float32(variable.minimum):
        raise refuse(values < np.float32(variable.minimum), f"at least {variable.minimum:g}")
    if variable.maximum is not None and high > np.float32(variable.maximum):
        raise refuse(values > np.float32(variable.maximum), f"at most {variable.maximum:g}")
    for i, axis in enumerate(variable.domain):
        column = values[..., i]
        outside = (column < np.float32(axis.start)) | (column > np.float32(axis.stop))
        if outside.any():
            raise refuse(outside, f"{axis.name} in [{axis.start:g}, {axis.stop:g}]", column)
    return values


def _shaped(variable: Variable, signature: Signature, value: Array | None) -> Array:
    if value is None:
        if variable.required:
            raise InputError(variable.name, "nothing", _layout(variable, signature), "Add it.")
        return variable.default_value()
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise InputError(variable.name, f"values of type {array.dtype.name}", "real numbers")
    if array.size == 0:
        raise InputError(variable.name, "an empty array", _layout(variable, signature))
    extra = array.ndim - len(variable.axes)
    if extra not in (0, 1):
        remedy = "One extra leading axis makes a batch."
        raise InputError(variable.name, _shape(array), _layout(variable, signature), remedy)
    for name, size in zip(variable.axes, array.shape[extra:], strict=True):
        axis = signature.axis(name)
        if axis.kind == "component" and size != axis.size:
            raise InputError(variable.name, _shape(array), _layout(variable, signature))
        if axis.kind == "space" and not MIN_AXIS <= size <= MAX_AXIS:
            error = LimitError if size > MAX_AXIS else InputError
            expected = f"{MIN_AXIS} to {MAX_AXIS} nodes along {name}"
            raise error(variable.name, _shape(array), expected)
    return array


def _check_shared_axes(signature: Signature, arrays: Arrays) -> None:
    seen: dict[str, tuple[int, str]] = {}
    for variable in signature.inputs:
        array = arrays[variable.name]
        for name, size in zip(reversed(variable.axes), reversed(array.shape), strict=False):
            expected, owner = seen.setdefault(name, (size, variable.name))
            if size != expected:
                raise InputError(
                    variable.name, _shape(array), f"{expected} along {name}, as in {owner}"
                )


def _checked_steps(signature: Signature, steps: int | None) -> int | None:
    if steps is None:
        return signature.default_steps
    if signature.rollout is None:
        raise InputError("steps", str(steps), "none, as this model does not step in time")
    if not 1 <= steps <= MAX_STEPS:
        error = LimitError if steps > MAX_STEPS else InputError
        raise error("steps", str(steps), f"1 to {MAX_STEPS}")
    return steps


def cells(signature: Signature, inputs: Arrays, steps: int | None = None) -> int:
    """How many numbers these batched inputs and their answer hold."""
    count = len(next(iter(inputs.values())))
    answer = sum(map(math.prod, signature.output_shapes(inputs, steps).values()))
    return sum(value.size for value in inputs.values()) + count * answer


def _check_cells(signature: Signature, inputs: Arrays, steps: int | None) -> None:
    total = cells(signature, inputs, steps)
    if total > MAX_CELLS:
        raise LimitError(
            max(inputs, key=lambda name: inputs[name].size),
            f"{total:,} numbers, counting the answer",
            f"at most {MAX_CELLS:,}",
            "Split the batch, or submit a job.",
        )


def _layout(variable: Variable, signature: Signature) -> str:
    if not variable.axes:
        return "a number"
    axes = map(signature.axis, variable.axes)
    labels = (str(axis.size) if axis.kind == "component" else axis.name for axis in axes)
    return f"an array of shape [{', '.join(labels)}]"


def _shape(array: Array) -> str:
    return f"shape {list(array.shape)}" if array.ndim else "a single number"
