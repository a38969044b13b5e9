"""Samples with known answers, and the surrogates that are tried on them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.engine import Engine
from models.engine.pieces import Function
from models.trust.conformal import Parts

FOLDS = 5


class Trial(NamedTuple):
    batch: Batch
    truth: Arrays
    results: Arrays
    """The predicted outputs, with whatever was observed beside them."""


class Trials:
    """Datasets on one grid, each with the engine that answers it. Samples are numbered in turn."""

    def __init__(self, parts: Sequence[tuple[Engine, Dataset]], most: float = math.inf) -> None:
        """Of more than `most` samples, about that many are chosen at random."""
        share = most / sum(len(data) for _, data in parts)
        self.parts = [(engine, _share_of(data, share)) for engine, data in parts]
        self.signature = parts[0][1].signature
        groups = [data.group(index) for _, data in self.parts for index in range(len(data))]
        self.runs = np.unique(groups, return_inverse=True)[1]
        """Each sample's run, from 0. Only different runs are independent."""

    def __len__(self) -> int:
        return len(self.runs)

    def chunks(self) -> Iterator[Arrays]:
        return (chunk for _, data in self.parts for chunk in data.chunks())

    def sample(self, index: int) -> Arrays:
        for _, data in self.parts:
            if index < len(data):
                break
            index -= len(data)
        return data.read(index, index + 1)

    def predictions(self, then: Function | None = None) -> Iterator[Trial]:
        for engine, data in self.parts:
            signature = engine.surrogate.signature
            for chunk in data.chunks():
                inputs = {variable.name: chunk[variable.name] for variable in signature.inputs}
                truth = {variable.name: chunk[variable.name] for variable in signature.outputs}
                steps = signature.steps_of(chunk)
                yield Trial(Batch(inputs, steps), truth, engine.predict(inputs, steps, then))


class Samples(NamedTuple):
    """The samples on one grid."""

    unseen: Trials
    parts: Parts
    """Of `unseen`."""
    training: Trials | None
    """The saved model, on samples that it trained on. Its errors are too low to set a level."""
    known: Trials
    """Inputs that count as familiar."""


def blocks(runs: Array) -> Array:
    """What to leave out together: runs, or stretches of time where the runs are too few."""
    distinct, numbers = np.unique(runs, return_inverse=True)
    if len(distinct) >= FOLDS:
        return numbers
    return np.arange(len(runs)) * min(2 * FOLDS, len(runs)) // len(runs)


def folds(runs: Array) -> list[Array]:
    """Masks over the samples, which part them without parting a block."""
    numbers = blocks(runs) % FOLDS
    return [numbers == fold for fold in np.unique(numbers)]


def _share_of(data: Dataset, share: float) -> Dataset:
    if share >= 1:
        return data
    count = max(1, int(share * len(data)))
    return Subset(data, np.random.default_rng(0).choice(len(data), count, replace=False))
