"""Quantities such as `max(T)`: parsed from a fixed grammar, and computed in plain torch."""

import math
import re
from dataclasses import dataclass
from typing import Literal, Self, cast, get_args

import numpy as np
import torch

from data_gen.errors import InputError, LimitError
from data_gen.signature import Array, Axis, Signature, Variable

Kind = Literal["max", "min", "mean", "rms", "integral", "at"]

MAX_LENGTH = 256
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_GRAMMAR = "NAME:max(U), min(U), mean(U), rms(U), integral(U) or at(U,x=0.1), for an output U"


@dataclass(frozen=True)
class Quantity:
    """A reduction of one output over space, for each of its frames and components."""

    name: str
    kind: Kind
    output: str
    position: tuple[float, ...] = ()
    """For `at`, a coordinate on each space axis."""

    @classmethod
    def parse(cls, text: str, signature: Signature) -> Self:
        if len(text) > MAX_LENGTH:
            raise LimitError("quantity", f"{len(text):,} characters", f"at most {MAX_LENGTH}")
        name, _, expression = (part.strip() for part in text.partition(":"))
        outputs = {variable.name: variable for variable in signature.outputs}
        if not (expression and _NAME.fullmatch(name)):
            raise InputError("quantity", repr(text), _GRAMMAR)
        if expression in outputs and not signature.is_field(outputs[expression]):
            return cls(name, "mean", expression)
        call = _CALL.fullmatch(expression)
        if call is None or call[1] not in get_args(Kind):
            raise InputError("quantity", repr(text), _GRAMMAR)
        kind = cast(Kind, call[1])
        output, *places = (part.strip() for part in call[2].split(","))
        if output not in outputs:
            raise InputError(name, f"the output {output!r}", "one of " + ", ".join(outputs))
        on_grid = signature.geometry == "grid" and signature.is_field(outputs[output])
        if kind in ("at", "integral") and not on_grid:
            remedy = "Post a probe's place as `points`." if signature.geometry == "points" else ""
            raise InputError(name, f"{kind} of {output}", "an output on a grid", remedy)
        if kind != "at" and places:
            raise InputError("quantity", repr(text), _GRAMMAR)
        position = _position(name, places, signature.space) if kind == "at" else ()
        return cls(name, kind, output, position)

    def variable(self, signature: Signature) -> Variable:
        """Its values' axes and units."""
        output = next(v for v in signature.outputs if v.name == self.output)
        axes = tuple(a for a in output.axes if signature.axis(a).kind in ("steps", "component"))
        units = output.units
        if self.kind == "integral":
            parts = [units, *(axis.units for axis in signature.space)]
            units = " ".join(parts) if all(parts) else ""
        description = f"{self.kind} of {self.output}"
        return Variable(
            name=self.name, axes=axes, units=units, description=description, gaps=output.gaps
        )

    def __call__(self, signature: Signature, values: torch.Tensor) -> torch.Tensor:
        """From the output's values, on any size of the signature's grid. Gaps are skipped."""
        variable = self.variable(signature)
        leading = 1 + len(variable.axes)
        if values.ndim == leading:
            return values.abs() if self.kind == "rms" else values
        if self.kind == "at":
            return _probe(values, signature.space, self.position)
        weights = _weights(signature, values.shape[leading:]).to(values)
        values = values.flatten(leading)
        absent = values.isnan() if variable.gaps else None
        if self.kind in ("max", "min"):
            sign = 1 if self.kind == "max" else -1
            signed = sign * values
            return sign * (
                signed if absent is None else signed.masked_fill(absent, -math.inf)
            ).amax(-1)
        volume = weights.sum()
        if absent is not None:
            values, volume = values.masked_fill(absent, 0.0), (~absent * weights).sum(-1)
        if self.kind == "rms":
            return torch.linalg.vector_norm(values * weights.sqrt(), dim=-1) / volume.sqrt()
        integral = (values * weights).sum(-1)
        return integral if self.kind == "integral" else integral / volume


def cell_sizes(axis: Axis, size: int) -> Array:
    """Each node's share of the axis, which reaches halfway to its neighbours."""
    nodes = axis.nodes(size)
    ends = axis.start, axis.stop
    if axis.convention == "periodic":
        length = axis.stop - axis.start
        ends = (nodes[0] + nodes[-1] - length) / 2, (nodes[0] + nodes[-1] + length) / 2
    return np.diff([ends[0], *(nodes[1:] + nodes[:-1]) / 2, ends[1]])


def _weights(signature: Signature, extent: tuple[int, ...]) -> torch.Tensor:
    """Flat. Points that lie on no grid count alike."""
    if signature.geometry != "grid":
        return torch.ones(math.prod(extent), dtype=torch.float64)
    weights = np.ones(1)
    for axis, size in zip(signature.space, extent, strict=True):
        weights = np.outer(weights, cell_sizes(axis, size)).ravel()
    return torch.from_numpy(weights)


def _probe(
    values: torch.Tensor, space: tuple[Axis, ...], position: tuple[float, ...]
) -> torch.Tensor:
    """Linear between nodes. Beside a gap it is the nearer node's value, and so NaN inside one."""
    for axis, place in zip(reversed(space), reversed(position), strict=True):
        size = values.shape[-1]
        nodes = axis.nodes(size)
        if axis.convention == "periodic":
            length = axis.stop - axis.start
            nodes, place = (
                np.append(nodes, nodes[0] + length),
                nodes[0] + (place - nodes[0]) % length,
            )
        index, share = divmod(float(np.interp(place, nodes, range(len(nodes)))), 1)
        before, after = values[..., int(index) % size], values[..., (int(index) + 1) % size]
        nearer = after if share > 0.5 else before
        between = before.lerp(after, share)
        values = between.where(~between.isnan(), nearer)
    return values


def _position(name: str, places: list[str], space: tuple[Axis, ...]) -> tuple[float, ...]:
    expected = "a coordinate on each axis, as in " + ",".join(
        f"{a.name}={a.start:g}" for a in space
    )
    try:
        given = {axis.strip(): float(value) for axis, value in (p.split("=") for p in places)}
    except ValueError:
        raise InputError(name, repr(",".join(places)), expected) from None
    if len(places) != len(space) or given.keys() != {axis.name for axis in space}:
        raise InputError(name, repr(",".join(places)), expected)
    for axis in space:
        slack = 1e-6 * (axis.stop - axis.start)
        if not axis.start - slack <= given[axis.name] <= axis.stop + slack:
            domain = f"{axis.name} from {axis.start:g} to {axis.stop:g} {axis.units}".rstrip()
            raise InputError(name, f"{axis.name} = {given[axis.name]:g}", domain)
    return tuple(given[axis.name] for axis in space)
