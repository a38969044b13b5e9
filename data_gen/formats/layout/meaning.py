"""Refuses a file that poses another problem than the one that a model has learned."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.formats.readers.contents import TIME, Contents, Stored, spacing
from data_gen.formats.readers.storage import PIECE_BYTES
from data_gen.signature import Signature

_SYNONYMS = {"viscosity": "nu", "visc": "nu"}
# Arrays that only count or annotate samples.
_BOOKKEEPING = {"id", "ids", "index", "seed", "seeds", "sample", "samples", "run", "case"}
_BOOKKEEPING |= {"error_bound"}


@dataclass(frozen=True)
class Model:
    """What a trained model expects of a file."""

    signature: Signature
    equation: Equation | None = None
    trained_on: Mapping[str, Any] = field(default_factory=dict)
    """The provenance of its training data."""

    def fixed(self) -> dict[str, float]:
        """The numbers that the model takes for granted."""
        values = dict(self.trained_on.get("constants", {}))
        if self.equation:
            values |= physical_settings(self.equation)
            inputs = self.equation.signature.inputs
            values |= {plain(v.name): v.default for v in inputs if v.default is not None}
        taken = {plain(variable.name) for variable in self.signature.inputs}
        return {name: value for name, value in values.items() if name not in taken}


def plain(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name)


def physical_settings(equation: Equation) -> dict[str, float]:
    return {plain(name): getattr(equation, name) for name in equation.physical}


def constants(contents: Contents, used: Collection[str]) -> dict[str, float]:
    """The numbers that hold for the whole file, and that another file should share."""
    names = [name for name in contents.candidates() if name not in used]
    # A plain file's attributes are as likely to be a seed or a date as a coefficient.
    published = contents.kind in ("PDEBench", "The Well")
    values = {n: v for n, v in contents.attributes.items() if published or plain(n) == "nu"}
    for name, stored in ((name, contents[name]) for name in names[:100]):
        if _real(stored) and stored.size == max(stored.shape, default=1) <= PIECE_BYTES // 8:
            distinct = np.unique(stored.whole())
            values |= {name: float(distinct[0])} if len(distinct) == 1 else {}
    kept = [name for name, value in values.items() if math.isfinite(value)][:100]
    return {plain(name): values[name] for name in kept if name.lower() not in _BOOKKEEPING}


def _real(stored: Stored) -> bool:
    return stored.dtype.kind == "f"


def check_meaning(
    contents: Contents, model: Model, used: Collection[str], count: int, defaults: Collection[str]
) -> list[str]:
    """Returns the arrays that are left unused. `defaults` are the inputs that the file lacks."""
    if contents.equation and model.equation and not _related(contents.equation, model.equation):
        got, expected = f"a dataset of {contents.equation.name}", f"one of {model.equation.name}"
        raise InputError("equation", got, expected)
    fixed = model.fixed()
    unused = [name for name in contents.candidates() if name not in used]
    stated = {plain(name) for name in unused}
    for name, value in contents.attributes.items():
        if plain(name) in fixed and plain(name) not in stated and name not in used:
            _check_value(name, np.asarray(value), fixed[plain(name)])
    inputs = ", ".join(variable.name for variable in model.signature.inputs)
    shapes = {contents.arrays[name].shape for name in used if name in contents.arrays}
    default_grid = any(v.domain and v.name in defaults for v in model.signature.inputs)
    for name in unused:
        stored = contents[name]
        if plain(name) in fixed and stored.nbytes <= 4 * PIECE_BYTES:
            _check_value(name, stored.whole(), fixed[plain(name)])
        elif name.lower() not in _BOOKKEEPING and name not in model.trained_on.get("unused", ()):
            # It may be a mistyped input, or one that the model would answer without.
            varies = count > 1 and count in stored.shape[:2] and stored.shape[0] in (1, count)
            alike = stored.size > 1 and stored.shape in shapes
            lone = stored.size == 1 and (defaults or _real(stored))
            if varies or alike or lone or default_grid:
                got = "an input that this model does not take"
                raise InputError(name, got, inputs, _pass_over(name))
    return [name for name in unused if plain(name) not in fixed]


def _related(first: Equation, second: Equation) -> bool:
    return isinstance(first, type(second)) or isinstance(second, type(first))


def _check_value(name: str, values: np.ndarray, expected: float) -> None:
    wrong = ~np.isclose(values, expected, rtol=1e-4, atol=0)
    if wrong.any():
        got = f"{values[wrong].flat[0]:g}"
        raise InputError(
            name, got, f"{expected:g}, the only one this model knows", _pass_over(name)
        )


def _pass_over(name: str) -> str:
    return f"If it does not matter, remove it or give --ignore {name[:40]}."


def check_domain(contents: Contents, model: Model, labels: Mapping[str, str]) -> None:
    """`labels` gives the file's name for each of the model's space axes."""
    signature = model.signature
    for axis in signature.space:
        nodes = contents.coordinates.get(labels.get(axis.name, ""), np.empty(0))
        # A model that was trained without coordinates has the unit interval for want of another.
        if len(nodes) != axis.size or not (model.equation or (axis.start, axis.stop) != (0, 1)):
            continue
        step, length = spacing(nodes), axis.stop - axis.start
        if step is None or abs(step * len(nodes) - length) > 1.5 * abs(step):
            got = f"{'' if step else 'uneven '}nodes from {nodes[0]:g} to {nodes[-1]:g}"
            expected = f"even ones from {axis.start:g} to {axis.stop:g}"
            raise InputError(labels[axis.name], got, expected, _pass_over(labels[axis.name]))


def check_interval(contents: Contents, model: Model) -> None:
    rollout = model.signature.rollout
    interval = frame_interval(contents)
    known = model.equation or (rollout and rollout.interval != 1)
    if rollout and interval and known and abs(interval / rollout.interval - 1) > 1e-3:
        got, expected = f"frames {interval:g} apart", f"{rollout.interval:g}, as in training"
        raise InputError("time", got, expected, _pass_over("time"))


def frame_interval(contents: Contents) -> float | None:
    if contents.signature and contents.signature.rollout:
        return contents.signature.rollout.interval
    times = contents.coordinates.get(TIME)
    if times is None or len(times) < 2:
        return None
    interval = spacing(times)
    if interval is None or interval < 0:
        got = "the times " + ", ".join(f"{time:g}" for time in times[:6])
        remedy = "Read the frames as components with --axes."
        raise InputError("time", got, "equal steps forward for a model that steps in time", remedy)
    return float(f"{interval:.6g}")
