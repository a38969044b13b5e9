"""Checks what users send against a signature, for every route and command alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data_gen.arrays import sample_count
from data_gen.choices import one_of, places_of
from data_gen.errors import InputError, LimitError
from data_gen.signature import Array, Arrays, Signature, Variable

MAX_STEPS = 1_000
MAX_LOG_STEPS = 100_000
"""A step of a log is a few numbers, not a field."""
MAX_CELLS = 2**26
"""The most numbers in one batch, inputs and outputs together."""
MAX_AXIS = 2**16
MIN_AXIS = 2


@dataclass(frozen=True)
class Batch:
    """Valid inputs: every variable present, of its own type, with the sample axis first.

    They are finite, but for NaN at a variable's gaps.
    """

    inputs: Arrays
    """An input that the samples share is a read-only broadcast view."""
    steps: int | None = None
    """Every schedule has this length."""
    batched: bool = True
    """False when the caller sent one sample with no sample axis, and expects the same back."""

    def __len__(self) -> int:
        return sample_count(self.inputs)

    def __getitem__(self, samples: slice | Array) -> "Batch":
        return Batch({name: value[samples] for name, value in self.inputs.items()}, self.steps)


def during(signature: Signature, inputs: Arrays, start: int, stop: int) -> Arrays:
    """Batched inputs, with each schedule cut to these steps."""
    return inputs | {name: inputs[name][:, start:stop] for name in signature.forcing}


def check_batch(
    signature: Signature,
    given: Mapping[str, Array],
    steps: int | None = None,
    first: int = 0,
    answer: Signature | None = None,
) -> Batch:
    """Validate one sample or a batch. `first` numbers the samples in messages about a file.

    `answer` has what is sent back as its outputs, where that is not the model's own.
    """
    return Arrangement(signature, given, steps, answer).batch(given, first)


class Arrangement:
    """The checks that inputs' names and shapes pass, which others like them need not repeat."""

    def __init__(
        self,
        signature: Signature,
        given: Mapping[str, Array],
        steps: int | None = None,
        answer: Signature | None = None,
    ) -> None:
        names = [variable.name for variable in signature.inputs]
        for name in given:
            if name not in names:
                raise InputError(name, "an input that this model does not take", ", ".join(names))
        posted = [v for v in signature.inputs if v.name in given]
        arrays = {v.name: _shaped(v, signature, given[v.name]) for v in posted}
        sizes = _shared_sizes(signature, arrays)
        self._signature = signature
        self._steps = steps = _checked_steps(signature, steps, sizes)
        self._defaults = {
            v.name: _default(v, signature, sizes, steps)
            for v in signature.inputs
            if v.name not in given
        }
        counts = {v.name: len(arrays[v.name]) for v in posted if arrays[v.name].ndim > len(v.axes)}
        self._batched, self._count = set(counts), next(iter(counts.values()), 1)
        for name, other in counts.items():
            if other != self._count:
                expected = f"{self._count}, as in {next(iter(counts))}"
                raise InputError(name, f"{other} samples", expected)
        arrays |= self._defaults
        shaped = {name: self._per_sample(name, arrays[name]) for name in names}
        _check_cells(answer or signature, shaped, steps)
        if answer is not None:  # The fields are still made, though not all at once.
            _check_cells(signature, {name: value[:1] for name, value in shaped.items()}, steps)
        self.unchecked = Batch(shaped, steps)
        """Good for its shapes alone."""
        lengths = {axis.name: axis.size for axis in signature.axes} | sizes
        self._checks = [
            (v, signature.absent(v), lengths[v.indexes] if v.indexes else None)
            for v in signature.inputs
        ]

    def batch(self, given: Mapping[str, Array], first: int = 0) -> Batch:
        """Check the values of inputs that have the same names, shapes and types."""
        inputs = {}
        for variable, absent, indexed in self._checks:
            name = variable.name
            array = np.asarray(given[name] if name in given else self._defaults[name])
            values = check_values(variable, array, first, absent, indexed)
            inputs[name] = self._per_sample(name, values)
        if self._steps:
            inputs = during(self._signature, inputs, 0, self._steps)
        return Batch(inputs, self._steps, bool(self._batched))

    def _per_sample(self, name: str, array: Array) -> Array:
        if name in self._batched:
            return array
        if self._count == 1:
            return array[None]
        return np.broadcast_to(array, (self._count, *array.shape))


def check_values(
    variable: Variable,
    array: Array,
    first: int = 0,
    absent: Array | None = None,
    indexed: int | None = None,
) -> Array:
    """The array in C order and the variable's type, if every value is admissible.

    Where the variable is always `absent`, whatever was sent becomes NaN, and nowhere else may be.
    `indexed` is the size of the axis that it points into.
    """
    if variable.choices and array.dtype.kind == "U":
        return places_of(variable, array, first)
    if array.dtype == variable.dtype:
        values = np.asarray(array, order="C")
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.asarray(array, variable.dtype, order="C")

    def refuse(wrong: Array, expected: str, column: Array = array) -> InputError:
        index = [int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape)]
        got = f"{column[tuple(index)]:g}"
        sample = f" in sample {first + index.pop(0)}" if array.ndim > len(variable.axes) else ""
        return InputError(variable.name, got + sample + (f" at {index}" if index else ""), expected)

    if variable.choices and (wrong := ~np.isin(array, range(len(variable.choices)))).any():
        raise refuse(wrong, one_of(variable))
    if values.dtype.kind != "f" and (values != array).any():
        raise refuse(values != array, "0 or 1" if variable.dtype == "bool" else "whole numbers")
    if absent is not None:
        if (missing := np.isnan(values) & ~absent).any():
            raise refuse(missing, "a value there, as in all of the training data")
        values = np.where(absent, values.dtype.type(np.nan), values)
    if variable.gaps and variable.axes:
        axes = tuple(range(-len(variable.axes), 0))
        if (empty := np.isnan(values).all(axes, keepdims=True)).any():
            raise refuse(empty, "a value at one node or more")
    # fmin and fmax pass over NaN.
    lowest, highest = (np.fmin, np.fmax) if variable.gaps else (np.minimum, np.maximum)
    low, high = lowest.reduce(values, None), highest.reduce(values, None)
    if math.isinf(low) or math.isinf(high) or (math.isnan(low) and not variable.gaps):
        wrong = np.isinf(values) if variable.gaps else ~np.isfinite(values)
        raise refuse(wrong, "finite numbers under 3.4e38 in size")
    if variable.positive and low <= 0:
        raise refuse(values <= 0, "values above 0")
    if variable.minimum is not None and low < variable.minimum:
        raise refuse(values < variable.minimum, f"at least {variable.minimum:g}")
    if variable.maximum is not None and high > variable.maximum:
        raise refuse(values > variable.maximum, f"at most {variable.maximum:g}")
    if indexed is not None and (low < 0 or high >= indexed):
        expected = f"indices along {variable.indexes}, from 0 to {indexed - 1}"
        raise refuse((values < 0) | (values >= indexed), expected)
    for i, axis in enumerate(variable.domain):
        column = values[..., i]
        outside = (column < axis.start) | (column > axis.stop)
        if outside.any():
            raise refuse(outside, f"{axis.name} in [{axis.start:g}, {axis.stop:g}]", column)
    return values


def _default(
    variable: Variable, signature: Signature, sizes: Mapping[str, int], steps: int | None
) -> Array:
    if variable.required:
        raise InputError(variable.name, "nothing", _layout(variable, signature), "Add it.")
    value = variable.default_value()
    if variable.domain or not variable.axes:
        return value
    shape = (
        (steps or 1) if axis.kind == "steps" else sizes.get(axis.name, axis.size)
        for axis in map(signature.axis, variable.axes)
    )
    return np.broadcast_to(value, tuple(shape))


def _shaped(variable: Variable, signature: Signature, value: Array) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "fiub" + "U" * bool(variable.choices):
        raise InputError(variable.name, f"values of type {array.dtype.name}", "real numbers")
    if array.size == 0:
        raise InputError(variable.name, "an empty array", _layout(variable, signature))
    extra = array.ndim - len(variable.axes)
    if extra not in (0, 1):
        remedy = "One extra leading axis makes a batch."
        raise InputError(variable.name, _shape(array), _layout(variable, signature), remedy)
    for name, size in zip(variable.axes, array.shape[extra:], strict=True):
        axis = signature.axis(name)
        if size == axis.size:
            continue
        if axis.kind == "component":
            raise InputError(variable.name, _shape(array), _layout(variable, signature))
        if axis.kind == "space" and signature.fixed_grid:
            expected = f"the trained grid, {list(signature.grid)}, as it is uneven or has gaps"
            remedy = "For other nodes, give a file with their coordinates to a job or to `predict`."
            raise InputError(variable.name, _shape(array), expected, remedy)
        if axis.kind == "space" and not MIN_AXIS <= size <= MAX_AXIS:
            error = LimitError if size > MAX_AXIS else InputError
            expected = f"{MIN_AXIS} to {MAX_AXIS} nodes along {name}"
            raise error(variable.name, _shape(array), expected)
    return array


def _shared_sizes(signature: Signature, arrays: Arrays) -> dict[str, int]:
    """The size of each axis that the arrays lie along, on which they must agree."""
    sizes: dict[str, int] = {}
    owners: dict[str, str] = {}
    for variable in (v for v in signature.inputs if v.name in arrays):
        array = arrays[variable.name]
        for name, size in zip(reversed(variable.axes), reversed(array.shape), strict=False):
            owner = owners.setdefault(name, variable.name)
            if size != sizes.setdefault(name, size):
                expected = f"{sizes[name]} along {name}, as in {owner}"
                raise InputError(variable.name, _shape(array), expected)
    return sizes


def most_steps(signature: Signature) -> int:
    return MAX_LOG_STEPS if signature.is_series else MAX_STEPS


def _checked_steps(signature: Signature, steps: int | None, sizes: Mapping[str, int]) -> int | None:
    axis = next((axis for axis in signature.axes if axis.kind == "steps"), None)
    if axis is None:
        if steps is not None:
            raise InputError("steps", str(steps), "none, as this model does not step in time")
        return None
    scheduled = sizes.get(axis.name)
    field = signature.forcing[0] if steps is None and scheduled else "steps"
    steps = (scheduled or axis.size) if steps is None else steps
    most = most_steps(signature)
    if not 1 <= steps <= most:
        error = LimitError if steps > most else InputError
        got = str(steps) if field == "steps" else f"{steps} steps"
        raise error(field, got, f"1 to {most}")
    if scheduled and steps > scheduled:
        expected = f"at most {scheduled}, the length of {signature.forcing[0]}"
        raise InputError("steps", str(steps), expected, "Lengthen the schedule.")
    return steps


def cells(signature: Signature, inputs: Arrays, steps: int | None = None) -> int:
    """How many numbers these batched inputs and their answer hold."""
    answer = sum(map(math.prod, signature.output_shapes(inputs, steps).values()))
    return sum(value.size for value in inputs.values()) + sample_count(inputs) * answer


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
        return one_of(variable) if variable.choices else "a number"
    axes = map(signature.axis, variable.axes)
    labels = (str(axis.size) if axis.kind == "component" else axis.name for axis in axes)
    return f"an array of shape [{', '.join(labels)}]"


def _shape(array: Array) -> str:
    return f"shape {list(array.shape)}" if array.ndim else "a single number"
