"""Statistics of a stream, kept among named arrays so that they can be saved and taken up again."""

import itertools
from collections.abc import Iterator

import numpy as np

from data_gen.signature import Array, Arrays

SKETCH_CELLS = 2**19
SKETCH_SIZES = 2**8, 2**15


def moments(values: Array, gaps: bool = False) -> Array:
    """[3, ...] in float64: the count, the mean and the summed squared deviation over samples."""
    centre = np.nan_to_num(values[0])
    # About one of the samples, float32 keeps its digits, provided that squares fit in it.
    if not 1e-9 < np.abs(centre).max() < 1e12:
        centre = centre.astype(np.float64)
    about = values - centre
    count = np.full(centre.shape, float(len(values)))
    if gaps:
        absent = np.isnan(about)
        about[absent], count = 0, count - absent.sum(0)
    shift = about.sum(0) / np.maximum(count, 1)
    squares = np.einsum("i...,i...->...", about, about) - count * shift**2
    return np.stack([count, centre + shift, np.maximum(squares, 0)])


def add_moments(totals: Arrays, key: str, part: Array) -> None:
    count, mean, squares = totals.get(key, np.zeros_like(part))
    share, step = part[0] / np.maximum(count + part[0], 1), part[1] - mean
    squares = squares + part[2] + step**2 * count * share
    totals[key] = np.stack([count + part[0], mean + step * share, squares])


def mean_and_deviation(total: Array) -> tuple[Array, Array]:
    """NaN where no sample had a value."""
    count, mean, squares = total
    deviation = np.sqrt(squares / np.maximum(count - 1, 1))
    return np.where(count > 0, mean, np.nan), np.where(count > 0, deviation, np.nan)


class Sketch:
    """Quantiles of each row of a stream, from a few sorted thinnings of it.

    A level that fills up is sorted, and passes every other value to the next, where each counts
    double. They are exact until the first level fills.
    """

    def __init__(self, totals: Arrays, key: str) -> None:
        self.totals, self.key = totals, key

    def add(self, values: Array) -> None:
        """[rows, samples]"""
        size = int(np.clip(SKETCH_CELLS // len(values), *SKETCH_SIZES))
        for key in self._keys():
            held = np.concatenate([self.totals.get(key, values[:, :0]), values], 1)
            if held.shape[1] < 2 * size:
                self.totals[key] = held
                return
            paired = held.shape[1] // 2 * 2
            self.totals[key] = held[:, paired:].copy()
            # Taking the lower and the higher of each pair in turn leaves no drift.
            turn = self.totals[f"{key}.turn"] = 1 - self.totals.get(f"{key}.turn", np.array(0))
            values = np.sort(held[:, :paired], 1)[:, int(turn) :: 2]

    def weighted(self) -> tuple[Array, Array]:
        """Values [rows, kept], and how many samples each stands for."""
        levels = [
            self.totals[k] for k in itertools.takewhile(self.totals.__contains__, self._keys())
        ]
        weights = [np.full(level.shape[1], 2.0**height) for height, level in enumerate(levels)]
        return np.concatenate(levels, 1), np.concatenate(weights)

    def quantiles(self, shares: Array) -> Array:
        """[shares, rows]"""
        values, weights = self.weighted()
        found = np.quantile(values, shares.clip(0, 1), 1, method="inverted_cdf", weights=weights)
        return found.astype(np.float64)

    def _keys(self) -> Iterator[str]:
        return (f"{self.key}.{height}" for height in itertools.count())
