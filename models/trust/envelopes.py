"""Holds each input field on a grid against the training inputs, node by node.

Two distances are taken: how far the field lies outside each node's own trained range, and how far
it lies from the span of the training fields. Gaps that vary are treated in the same way.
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


class Envelope(NamedTuple):
    """Over flat fields, in units of order one."""

    low: torch.Tensor
    high: torch.Tensor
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
        return cls(fields.amin(0), fields.amax(0), centre, basis.float())

    def misses(self, fields: torch.Tensor) -> torch.Tensor:
        """[fields, 2, values]: what lies outside the nodes' ranges, and outside the span."""
        centred = fields - self.centre
        outside = torch.addmm(centred, centred @ self.basis.T, self.basis, alpha=-1)
        return torch.stack([fields - fields.clamp(self.low, self.high), outside], 1)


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
        """`state` holds each watched field's `Envelope`, as rows, and the `edges` of all."""
        self.observer = observer
        self.watched = _watched(observer, grid)
        self.edges = state["edges"]
        tables = to_tensors({w.key: state[w.key] for w in self.watched}, observer.subject.device)
        self.envelopes = [Envelope(x[0], x[1], x[2], x[3:]) for x in tables.values()]

    def __call__(self, values: Tensors) -> Tensors:
        """The observer's evidence, and distances as [samples, steps, watched, 2]."""
        steps, distances = self.observer.signature.steps_of(values) or 1, []
        for watched, envelope in zip(self.watched, self.envelopes, strict=True):
            fields = watched.flat(self.observer, values)
            norms = torch.linalg.vector_norm(envelope.misses(fields.flatten(0, 1)), dim=2)
            distances.append(norms.view(fields.shape[0], -1, 2).expand(-1, steps, -1))
        return self.observer(values) | {DISTANCES: torch.stack(distances, 2)}

    def alarms(self, inputs: Arrays, results: Arrays) -> Iterator[Alarm]:
        novelty = results[DISTANCES] / self.edges
        for index, watched in enumerate(self.watched):
            # A rollout that was taken in parts began each from a later state.
            steps = None if watched.variable.name in self.observer.signature.forcing else 1
            own = novelty[:, :steps, index]
            yield Alarm(own.max(2), partial(self._reason, index, inputs, own))

    def _reason(self, index: int, inputs: Arrays, novelty: Array, sample: int, step: int) -> Reason:
        observer, watched, envelope = self.observer, self.watched[index], self.envelopes[index]
        signature, variable = observer.signature, watched.variable
        name, field = variable.name, inputs[variable.name][sample]
        if reason := beyond(observer.subject, variable, field):
            return reason
        with torch.inference_mode():
            flat = watched.flat(observer, to_tensors({name: field[None]}, observer.subject.device))
            by_span = not novelty[sample, step, 0] > 1
            misses = envelope.misses(flat[0])[:, int(by_span)].cpu().numpy()
        misses[np.arange(len(misses)) != step] = 0
        misses = misses.reshape(*field.shape[: -len(watched.grid)], *watched.grid)
        there, more = place(signature, variable, np.abs(misses)), misses.max() > -misses.min()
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
    rng, state, edges = np.random.default_rng(0), {}, []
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
        distances = np.empty((len(fields), 2))
        for fold in folds(known.runs):
            misses = Envelope.of(fields[~fold].flatten(0, 1), harmless).misses(
                fields[fold].flatten(0, 1)
            )
            distances[fold] = misses.norm(dim=2).view(fold.sum(), -1, 2).amax(1).numpy()
        edges.append(np.maximum(edge(distances), harmless * math.sqrt(fields.shape[2])))
        state[each.key] = torch.vstack(Envelope.of(fields.flatten(0, 1), harmless)).numpy()
    return state | {"edges": np.array(edges)} if watched else {}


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
