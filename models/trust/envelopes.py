"""Holds each input field on a grid against the training inputs, node by node.

Three distances are taken: how far the field lies below each node's own trained range, how far above
it, and how far from the span of the training fields. The sides are kept apart because one tail is
often much the longer, and each node counts by its own range, as one that varies little may matter
most. Gaps that vary are treated in the same way.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from data_gen.numerics.resampling import resample
from data_gen.signature import Array, Arrays, Variable
from data_gen.tensors import Tensors, to_tensors
from models.trust.alarms import Alarm, Rank, Reason, edge
from models.trust.observers import Observer
from models.trust.reasons import beyond, place
from models.trust.trials import Trials, folds

DISTANCES = "~distances"
MAX_NUMBERS = 4096
"""A field with more values is first brought to a coarser grid."""
MAX_RANK = 48
MAX_FIELDS = 600
FRAMES = 3
"""Of a schedule, this many frames of each run are learned."""
MAX_STRAIN = 3.0
NARROWEST = 0.3
"""No node's range counts as narrower than about this share of the usual one."""
MOST_ROUNDING = 0.1
"""Of a distance's limit. An envelope that float16 moves by less is stored so, in half the room."""


class Envelope(NamedTuple):
    """Over flat fields, in units of order one."""

    low: torch.Tensor
    high: torch.Tensor
    weights: torch.Tensor
    """For what lies outside each node's range."""
    centre: torch.Tensor
    basis: torch.Tensor
    """Orthonormal rows."""

    @classmethod
    def of(cls, fields: torch.Tensor, harmless: float) -> "Envelope":
        centre = fields.mean(0)
        centred = (fields - centre).double()
        energies, mixes = torch.linalg.eigh(centred @ centred.T)
        kept = energies > centred.numel() * (harmless / 10) ** 2
        basis = (mixes[:, kept] / energies[kept].sqrt())[:, -MAX_RANK:].T @ centred
        low, high = fields.aminmax(dim=0)
        squares = (high - low).square() + harmless**2
        squares += NARROWEST**2 * squares.mean()
        return cls(low, high, (squares.mean() / squares).sqrt(), centre, basis.float())

    @classmethod
    def from_table(cls, table: torch.Tensor) -> "Envelope":
        rows = table.float()
        return cls(rows[0], rows[1], rows[2], rows[3], rows[4:])

    def table(self, limits: Array) -> torch.Tensor:
        """Its rows, given the limits of the three distances."""
        table = torch.vstack(self)
        # Just outside the ranges, rounding either way shows in full.
        probes = torch.stack([self.low - 1, self.high + 1])
        moved = (self.from_table(table.half()).misses(probes) - self.misses(probes)).norm(dim=2)
        return table.half() if (moved.numpy() <= MOST_ROUNDING * limits).all() else table

    def misses(self, fields: torch.Tensor) -> torch.Tensor:
        """[fields, 3, values]: what lies below the nodes' ranges, above them, and off the span."""
        centred = fields - self.centre
        off_span = torch.addmm(centred, centred @ self.basis.T, self.basis, alpha=-1)
        outside = (fields - fields.clamp(self.low, self.high)).mul_(self.weights)
        return torch.stack([outside.clamp(max=0), outside.relu(), off_span], 1)


class Watched(NamedTuple):
    variable: Variable
    gaps: bool
    """Whether this is where the variable is absent, rather than its values."""
    grid: tuple[int, ...]

    @property
    def key(self) -> str:
        return f"{'gaps' if self.gaps else 'values'}.{self.variable.name}"

    def flat(self, observer: Observer, values: Tensors) -> torch.Tensor:
        """[samples, frames, values]"""
        field = observer.standard(self.variable, values)
        if self.gaps:
            field = values[self.variable.name].isnan().reshape(field.shape).to(field.dtype)
        return resample(field, observer.signature.space, self.grid).flatten(2)


class Envelopes:
    def __init__(self, observer: Observer, grid: tuple[int, ...], state: Arrays) -> None:
        """`state` holds each watched field's `Envelope`, as rows, and `envelope_limits`."""
        self.observer = observer
        self.watched = _watched(observer, grid)
        self.usual, self.edges = state["envelope_limits"].swapaxes(0, 1)
        tables = to_tensors({w.key: state[w.key] for w in self.watched}, observer.subject.device)
        self.envelopes = [Envelope.from_table(table) for table in tables.values()]

    def __call__(self, values: Tensors) -> Tensors:
        """The observer's evidence, and distances as [samples, steps, watched, 3]."""
        steps, distances = self.observer.signature.steps_of(values) or 1, []
        for watched, envelope in zip(self.watched, self.envelopes, strict=True):
            fields = watched.flat(self.observer, values)
            norms = torch.linalg.vector_norm(envelope.misses(fields.flatten(0, 1)), dim=2)
            distances.append(norms.view(fields.shape[0], -1, 3).expand(-1, steps, -1))
        return self.observer(values) | {DISTANCES: torch.stack(distances, 2)}

    def alarms(self, inputs: Arrays, results: Arrays) -> Iterator[Alarm]:
        for index, watched in enumerate(self.watched):
            # A rollout that was taken in parts began each from a later state.
            steps = None if watched.variable.name in self.observer.signature.forcing else 1
            distances = results[DISTANCES][:, :steps, index]
            novelty, strain = distances / self.edges[index], distances / self.usual[index]
            reason = partial(self._reason, index, inputs, novelty)
            yield Alarm(novelty.max(2), reason, strain.max(2).clip(max=MAX_STRAIN))

    def _reason(self, index: int, inputs: Arrays, novelty: Array, sample: int, step: int) -> Reason:
        observer, watched, envelope = self.observer, self.watched[index], self.envelopes[index]
        signature, variable = observer.signature, watched.variable
        name, field = variable.name, inputs[variable.name][sample]
        if reason := beyond(observer.subject, variable, field):
            return reason
        below, above, _ = novelty[sample, step]
        by_span, more = not max(below, above) > 1, above > below
        with torch.inference_mode():
            flat = watched.flat(observer, to_tensors({name: field[None]}, observer.subject.device))
            misses = envelope.misses(flat[0])[:, 2 if by_span else int(more)].cpu().numpy()
        misses[np.arange(len(misses)) != step] = 0
        misses = misses.reshape(*field.shape[: -len(watched.grid)], *watched.grid)
        there = place(signature, variable, np.abs(misses))
        if by_span:
            what = "gaps" if watched.gaps else "a pattern"
            text = f"has {what} unlike the training data's, most of all at {there}"
        elif watched.gaps:
            text = f"is {'absent' if more else 'present'} at {there}, as in no training run"
        else:
            text = f"is {'higher' if more else 'lower'} at {there} than it was there in training"
        return Reason(Rank.FIELD_PATTERN if by_span else Rank.NODE_RANGE, f"{name} {text}.")


def fit_envelopes(observer: Observer, known: Trials, harmless: float) -> Arrays:
    """The state of `Envelopes`; empty if there is no field on a grid to watch.

    A root mean square distance under `harmless` never counts.
    """
    watched = _watched(observer, known.signature.grid)
    scheduled = any(each.variable.name in observer.signature.forcing for each in watched)
    known = Trials(known.parts, MAX_FIELDS // FRAMES if scheduled else MAX_FIELDS)
    found: dict[Watched, list[torch.Tensor]] = {each: [] for each in watched}
    rng, state, limits = np.random.default_rng(0), {}, []
    for chunk in known.chunks() if watched else ():
        values = to_tensors(chunk, observer.subject.device)
        for each, parts in found.items():
            flat = each.flat(observer, values).cpu()
            if each.variable.name in observer.signature.forcing:
                picks = rng.integers(flat.shape[1], size=(len(flat), FRAMES))
                flat = flat[np.arange(len(flat))[:, None], picks]
            parts.append(flat)
    for each, parts in found.items():
        fields = torch.cat(parts)
        distances = np.empty((len(fields), 3))
        for fold in folds(known.runs):
            misses = Envelope.of(fields[~fold].flatten(0, 1), harmless).misses(
                fields[fold].flatten(0, 1)
            )
            distances[fold] = misses.norm(dim=2).view(fold.sum(), -1, 3).amax(1).numpy()
        reach = np.maximum(edge(distances), harmless * math.sqrt(fields.shape[2]))
        limits.append([np.maximum(np.quantile(distances, 0.97, axis=0), reach / MAX_STRAIN), reach])
        state[each.key] = Envelope.of(fields.flatten(0, 1), harmless).table(reach).numpy()
    return state | {"envelope_limits": np.array(limits)} if watched else {}


def _watched(observer: Observer, grid: tuple[int, ...]) -> list[Watched]:
    signature, watched = observer.signature, []
    for variable in observer.given.values() if grid else ():
        count = math.prod(signature.components(variable)) * math.prod(grid)
        share = min(1.0, MAX_NUMBERS / count) ** (1 / len(grid))
        coarse = tuple(max(min(size, 4), int(size * share)) for size in grid)
        watched.append(Watched(variable, False, coarse))
        if variable.gaps and not variable.mask:
            watched.append(Watched(variable, True, coarse))
    return watched
