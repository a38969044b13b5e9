"""What the training runs near an input say about its error, for a model that has few of them.

Such a model is best near its runs, and worst near those that it could not fit. Both are read from
a Gaussian process over the inputs: its uncertainty, and its interpolation of the training errors.
"""

import numpy as np
import torch

from data_gen.signature import Array, Arrays
from models.trust import conformal
from models.trust.observers import Observer

MAX_ANCHORS = 192
PRIOR_SLOPES = np.array([0.4, 0.4])
"""How the logarithm of the error follows the two features, until held-out runs say otherwise."""
LENGTH = 2.3
"""The kernel's scale, in median distances between runs."""
EVEN_SPREAD = 12**-0.5
"""The standard deviation of a position, if values are drawn evenly."""
SAME = 1e-4
"""Inputs that are nearer than this share of the kernel's scale are one and the same."""


class Nearness:
    def __init__(self, observer: Observer, state: Arrays) -> None:
        self._columns, self._weights = _embedding(observer)
        self._anchors = torch.from_numpy(state["anchors"])
        self._whitening = torch.from_numpy(state["whitening"].astype(np.float64))
        self._interpolant = torch.from_numpy(state["interpolant"])
        self._scale = float(state["scale"][0])
        self._held_out = state.get("held_out")

    def features(self, rows: Array) -> Array:
        """[samples, 2]: the logarithms of the uncertainty and of the training error there."""
        points = torch.from_numpy(rows[:, 0, self._columns] * (self._weights / self._scale))
        # NumPy's product would wake a second pool of threads, which then spin against torch's.
        distances = torch.cdist(points, self._anchors)
        smooth, rough = _kernels(distances)
        explained = torch.linalg.vector_norm(smooth @ self._whitening, dim=1).numpy()
        error = torch.addmv(self._interpolant[:1], rough, self._interpolant[1:]).numpy()
        features = np.column_stack([0.5 * np.log(np.maximum(1 - explained**2, 1e-9)), error])
        if self._held_out is not None and distances.min() < SAME:
            # What is calibrated on these runs later must see the bound that they had held out.
            sample, anchor = np.nonzero(distances.numpy() < SAME)
            features[sample] = self._held_out[anchor]
        return features


def fit_nearness(observer: Observer, rows: Array, errors: Array) -> Arrays:
    """The state, from the rows of training runs and the model's errors on them."""
    columns, weights = _embedding(observer)
    points = torch.from_numpy(rows[:, 0, columns] * weights)
    apart = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    scale = LENGTH * float(apart[apart > 0].median()) if apart.any() else 1.0
    smooth, rough = (kernel.numpy() for kernel in _kernels(apart / scale))
    logs, unit = conformal.logarithm(errors), np.eye(len(rows))
    interpolant = np.linalg.solve(rough + 0.1 * unit, logs - logs.mean())
    return {
        "anchors": points.numpy() / scale,
        "whitening": np.linalg.inv(np.linalg.cholesky(smooth + 1e-4 * unit)).T,
        "interpolant": np.append(logs.mean(), interpolant),
        "scale": np.array([scale]),
    }


def _embedding(observer: Observer) -> tuple[Array, Array]:
    """The columns that say where the constant inputs lie, and weights that make them alike."""
    signature, ranges, where = observer.signature, observer.subject.ranges, observer.where
    fields = [
        channel * where.size + column
        for channel, variable in enumerate(observer.owners)
        if variable.name in observer.given and variable.name not in signature.forcing
        for column in (0, *where.shape)
    ]
    numbers = [observer.field_width + i for i in range(ranges.count) if not ranges.scheduled[i]]
    weights = np.repeat([1.0, 1 / EVEN_SPREAD], [len(fields), len(numbers)])
    return np.array(fields + numbers, int), weights


def _kernels(distances: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Matérn's, of orders 3/2 and 1/2."""
    decay = torch.exp(-distances)
    return torch.addcmul(decay, decay, distances), decay
