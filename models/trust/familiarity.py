"""How far a sample lies from the data, as Mahalanobis distances over groups of features.

The data may fall into several regimes, such as early and late in a flow. A sample's novelty is
its distance in its farthest group, from its nearest regime. Ordinary samples stay under 1.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch

from data_gen.signature import Array, Arrays
from models.trust.trials import folds

RARITY = 0.002
"""The share of ordinary samples that lie past the edge, before it is given `HEADROOM`."""
HEADROOM = 1.2
USUAL = 0.68
"""From this novelty on, errors outgrow their estimate, so a bound rises as its square."""
SAMPLES_PER_REGIME = 120
MAX_REGIMES = 6
MAX_NUMBERS = 30_000
"""Regimes are added only while their matrices stay this small."""

Groups = Sequence[Sequence[int]]


class Familiarity:
    def __init__(self, groups: Groups, state: Arrays) -> None:
        """`state` holds `centres` [regimes, features] and each group's `whitening.N`."""
        self.state = state
        # Format 1 raised no bound inside the edge.
        self._usual = float(state["usual"][0]) if "usual" in state else None
        self.centres = state["centres"].astype(np.float64)
        regimes, width = self.centres.shape
        owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        # One product then serves every group of every regime.
        matrix = np.zeros((regimes, width, len(owner)))
        for index, group in enumerate(groups):
            matrix[np.ix_(range(regimes), group, owner == index)] = state[f"whitening.{index}"]
        self._shift = torch.from_numpy(-(self.centres[:, None] @ matrix).ravel())
        self._matrix = torch.from_numpy(np.concatenate(matrix, 1))
        self._starts = np.searchsorted(owner, range(len(groups)))

    def squared_distances(self, rows: Array) -> Array:
        """[rows, regimes, groups], for [rows, features]."""
        # NumPy's product would wake a second pool of threads, which then spin against torch's.
        whitened = torch.addmm(self._shift, torch.from_numpy(rows), self._matrix).numpy()
        squares = np.square(whitened, out=whitened).reshape(len(rows), len(self.centres), -1)
        return np.add.reduceat(squares, self._starts, 2)

    def novelty(self, rows: Array) -> Array:
        return np.sqrt(self.squared_distances(rows).max(2).min(1))

    def strain(self, novelty: Array) -> Array | None:
        return np.square(novelty.clip(self._usual, 1.0) / self._usual) if self._usual else None


def fit_familiarity(
    rows: Array, runs: Array, groups: Groups, resolution: Array, unsigned: Array
) -> Arrays:
    """The state for `rows` [samples, steps, features], whose samples came from these `runs`.

    Differences under `resolution` never count. The `unsigned` features tell regimes apart.
    """
    count, steps, width = rows.shape
    flat, sample = rows.reshape(-1, width), np.repeat(np.arange(count), steps)
    most = min(MAX_REGIMES, MAX_NUMBERS // sum(len(group) ** 2 for group in groups))
    standard = ((flat - flat.mean(0)) / np.hypot(flat.std(0), resolution))[:, unsigned]
    labels = _regimes(standard, sample, min(most, count // SAMPLES_PER_REGIME))

    def fitted(chosen: Array) -> Arrays:
        return _gaussians(flat[chosen], labels[chosen], sample[chosen], groups, resolution)

    # A fit flatters its own samples, so the edge is placed by samples that it has not seen.
    distances = np.empty((len(flat), labels.max() + 1, len(groups)))
    for fold in folds(runs):
        held = fold[sample]
        distances[held] = Familiarity(groups, fitted(~held)).squared_distances(flat[held])
    own = distances[np.arange(len(flat)), labels]
    # No group is held tighter than a normal distribution would be, if it had a few dimensions.
    reach = np.maximum(np.quantile(own, 0.99, axis=0), 3.5**2)
    novelty = (distances / reach).max(2).min(1).reshape(count, steps).max(1)
    edge = max(1.0, np.quantile(novelty, 1 - RARITY)) * (1 + 0.15 * max(0, math.log(300 / count)))
    state = fitted(np.ones(len(flat), bool))
    for index, squared in enumerate(reach * edge):
        key = f"whitening.{index}"
        state[key] = (state[key] / (HEADROOM * math.sqrt(squared))).astype("f4")
    return state | {"usual": np.array([USUAL])}


def _regimes(rows: Array, sample: Array, count: int) -> Array:
    """Each row's regime, by k-means. Every regime has rows of many samples."""
    for regimes in range(count, 1, -1):
        leading = rows @ np.linalg.eigh(rows.T @ rows)[1][:, -1]
        labels = leading.argsort().argsort() * regimes // len(rows)
        for _ in range(20):
            centres = np.array([rows[labels == r].mean(0) for r in np.unique(labels)])
            labels = scipy.cluster.vq.vq(rows, centres)[0]
        sizes = [len(np.unique(sample[labels == regime])) for regime in range(regimes)]
        if min(sizes) >= SAMPLES_PER_REGIME // 3:
            return labels
    return np.zeros(len(rows), int)


def _gaussians(
    rows: Array, labels: Array, sample: Array, groups: Groups, resolution: Array
) -> Arrays:
    members = [labels == regime for regime in np.unique(labels)]
    state = {
        "centres": np.array([rows[chosen].mean(0) for chosen in members]),
        "spreads": np.array([np.hypot(rows[chosen].std(0), resolution) for chosen in members]),
    }
    for index, group in enumerate(groups):
        matrices = []
        for chosen, centre in zip(members, state["centres"], strict=True):
            centred = rows[np.ix_(chosen, group)] - centre[group]
            covariance = centred.T @ centred / len(centred)
            # Few samples make directions look narrower than they are.
            shrinkage = (len(group) / len(np.unique(sample[chosen]))) ** 2 + 1e-3
            covariance += np.diag(shrinkage * covariance.diagonal() + resolution[group] ** 2)
            matrices.append(np.linalg.inv(np.linalg.cholesky(covariance)).T)
        state[f"whitening.{index}"] = np.array(matrices)
    return state
