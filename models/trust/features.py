"""Turns a prediction on a grid into one row of features per step."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import torch

from data_gen.equations.base import Equation
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.tensors import Tensors
from models.surrogates.scaling import Scaling
from models.trust import summary
from models.trust.guard import EVIDENCE
from models.trust.ranges import is_field

MAX_CHANNELS = 4
"""A variable with more components, such as a history of frames, is described in this many runs."""


class Group(NamedTuple):
    """Features that are compared with the training data together."""

    kind: Literal["values", "shape", "prediction", "combination"]
    variable: str
    columns: list[int]
    start: int = 0
    """The first column of the field's summary."""


class Observer:
    """The part that runs on the device, in the same pass as the prediction.

    It gives one array, as each costs a copy from a GPU: the summaries of every channel of every
    field, with the equation's misfit as a last column if it has one.
    """

    def __init__(
        self, signature: Signature, units: Arrays, equation: Equation | None, device: torch.device
    ) -> None:
        """`units` holds each field's [mean, spread, whether in logarithms] per component."""
        self.periodic = tuple(axis.convention == "periodic" for axis in signature.space)
        self.equation = equation
        self.fields = []
        for name, (mean, spread, logarithmic) in units.items():
            affine = torch.tensor(np.array([-mean / spread, 1 / spread]), device=device)
            shift, scale = affine.view(2, -1, *[1] * len(self.periodic))
            self.fields.append((name, shift, scale, bool(logarithmic[0])))

    def __call__(self, values: Tensors) -> Tensors:
        channels = []
        for name, shift, scale, logarithmic in self.fields:
            field = values[name].clamp(min=1e-37).log() if logarithmic else values[name]
            count, grid = field.shape[0], field.shape[-len(self.periodic) :]
            field = torch.addcmul(shift, field.reshape(count, -1, len(shift), *grid), scale)
            channels.append(field.flatten(1, 2))
        parts = summary.summarise(torch.cat(channels, 1).contiguous(), self.periodic)
        misfit = self.equation.misfit(values, values) if self.equation else None
        if misfit is not None:
            parts.append(misfit.view(-1, 1, 1).expand_as(parts[1]))
        return {EVIDENCE: torch.cat(parts, 2)}

    def misfit(self, values: Tensors) -> Tensors:
        """The misfit alone."""
        misfit = self.equation.misfit(values, values) if self.equation else None
        assert misfit is not None
        return {EVIDENCE: misfit}


def fit_units(signature: Signature, chunks: Iterable[Tensors]) -> Arrays:
    """What `Observer` needs to bring each field to order one."""
    fields = [v for v in signature.inputs + signature.outputs if is_field(signature, v)]
    fitters = {v.name: Scaling(components(signature, v)).fitter() for v in fields}
    for chunk in chunks:
        for name, fitter in fitters.items():
            nodes = math.prod(chunk[name].shape[-len(signature.space) :])
            fitter.add(chunk[name].reshape(-1, len(fitter.scaling.mean), nodes).mT)
    for variable in fields:
        # An output may stray below zero, and all of a variable's components are treated alike.
        single = components(signature, variable) == 1
        fitters[variable.name].finish(logarithms=single and variable in signature.inputs)
    scalings = {name: fitter.scaling for name, fitter in fitters.items()}
    return {
        name: torch.stack([s.mean, s.spread, s.logarithmic.float()]).numpy()
        for name, s in scalings.items()
    }


def components(signature: Signature, variable: Variable) -> int:
    return math.prod(a.size for a in map(signature.axis, variable.axes) if a.kind == "component")


class Features:
    """A row holds the input fields' summaries, one frame's, the other inputs and other outputs."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.summary = summary.columns(tuple(a.convention == "periodic" for a in signature.space))
        sizes = {v.name: components(signature, v) for v in signature.inputs + signature.outputs}
        self.inputs = {v.name: sizes[v.name] for v in signature.inputs if is_field(signature, v)}
        self.outputs = {v.name: sizes[v.name] for v in signature.outputs if is_field(signature, v)}
        self.numbers = [v.name for v in signature.outputs if v.name not in self.outputs]
        self.input_channels = sum(self.inputs.values())
        fields = self.inputs | self.outputs
        self.owners = [name for name in fields for _ in range(min(fields[name], MAX_CHANNELS))]
        self.pooling = (
            _pooling(fields.values()) if sum(fields.values()) > len(self.owners) else None
        )
        self.field_width = len(self.owners) * self.summary.size
        self.width = self.field_width + sum(n for name, n in sizes.items() if name not in fields)
        self.energies = np.zeros(self.width, bool)
        self.energies[self.each([*self.summary.bands, self.summary.total])] = True
        self.groups = self._groups()

    def each(self, columns: Iterable[int]) -> list[int]:
        """These columns of every field's summary."""
        starts = range(0, self.field_width, self.summary.size)
        return [start + column for column in columns for start in starts]

    def misfits(self, results: Arrays) -> Array | None:
        evidence = results[EVIDENCE]
        return evidence[:, 0, -1] if evidence.shape[2] > self.summary.size else None

    def rows(self, results: Arrays, positions: Array, steps: int) -> Array:
        """[samples, steps, width], with energies not yet in logarithms."""
        evidence = results[EVIDENCE][..., : self.summary.size].astype(np.float64)
        count, _, size = evidence.shape
        if steps > 1:
            start = self.input_channels
            parts = [evidence[:, None, :start].repeat(steps, 1)]
            for channels in self.outputs.values():
                frames = evidence[:, start : start + steps * channels]
                parts.append(frames.reshape(count, steps, channels, size))
                start += steps * channels
            evidence = np.concatenate(parts, 2)
        if self.pooling is not None:
            evidence = self.pooling @ evidence
        rows = evidence.reshape(count, steps, -1)
        if self.width == self.field_width:
            return rows
        numbers = [results[name].reshape(count, steps, -1) for name in self.numbers]
        return np.concatenate([rows, np.repeat(positions[:, None], steps, 1), *numbers], 2)

    def joined(self, earlier: Arrays, latest: Arrays) -> Arrays:
        """The results of a rollout, but for its fields, after some more steps."""
        old, new = (r[EVIDENCE][:, self.input_channels :] for r in (earlier, latest))
        cuts = np.cumsum(list(self.outputs.values()))[:-1]
        channels = max(1, sum(self.outputs.values()))
        pairs = zip(
            *(np.split(x, x.shape[1] // channels * cuts, 1) for x in (old, new)), strict=True
        )
        parts = [earlier[EVIDENCE][:, : self.input_channels], *(x for pair in pairs for x in pair)]
        numbers = {name: np.concatenate([earlier[name], latest[name]], 1) for name in self.numbers}
        return numbers | {EVIDENCE: np.concatenate(parts, 1)}

    def _groups(self) -> list[Group]:
        where, groups = self.summary, []
        values = [where.mean, *where.extremes, *where.bands, where.total]
        for channel, name in enumerate(self.owners):
            start = channel * where.size
            kind: Literal["values", "prediction"] = (
                "values" if name in self.inputs else "prediction"
            )
            groups.append(Group(kind, name, [start + c for c in values], start))
            if name in self.inputs:
                groups.append(Group("shape", name, [start + c for c in where.shape], start))
        together = [*self.each([where.mean, where.total]), *range(self.field_width, self.width)]
        return [*groups, Group("combination", "", together)]


def _pooling(counts: Iterable[int]) -> Array:
    """[runs, channels]: averages each variable's components over at most `MAX_CHANNELS` runs."""
    runs, start = [], 0
    for count in counts:
        runs += np.array_split(np.arange(start, start + count), min(count, MAX_CHANNELS))
        start += count
    return np.array([np.isin(np.arange(start), run) / len(run) for run in runs])
