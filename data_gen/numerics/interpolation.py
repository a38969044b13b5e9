"""Moves values from any nodes of an axis to any others, with a means to estimate the error."""

import numpy as np
import scipy

from data_gen.signature import Array


class Interpolation:
    """Local cubics from ascending `source` nodes to `target` nodes, which repeat every `period`.

    Beside a gap (NaN) it takes the nearest node's value.
    """

    def __init__(self, source: Array, target: Array, period: float | None = None) -> None:
        self._cubic, self._quadratic, self._nearest = (
            _lagrange(source, target, period, taps) for taps in (4, 3, 1)
        )
        self._back = _lagrange(target, source, period, 4)
        hats = abs(_lagrange(target, source, period, 2).T)
        self._average = scipy.sparse.diags_array(1 / np.maximum(hats.sum(1), 1)) @ hats
        self._bracket = abs(_lagrange(source, target, period, 2))

    def __call__(self, values: Array, axis: int, widen: bool = False) -> Array:
        """With `widen`, a node is in a gap only if both of its neighbours are."""
        moved = _along(self._cubic, values, axis)
        if np.isnan(moved).any():
            moved = np.where(np.isnan(moved), _along(self._nearest, values, axis), moved)
        if widen and np.isnan(moved).any():
            moved = np.where(np.isnan(moved), self._of_neighbours(values, axis), moved)
        return moved

    def rough(self, values: Array, axis: int, widen: bool = False) -> Array:
        """Another reading of the same values, which differs from the first by about its error.

        It is of one order less, and takes in the detail that falls between the target's nodes.
        """
        first = self(values, axis, widen)
        missed = np.nan_to_num(values - _along(self._back, first, axis))
        second = _along(self._quadratic, values, axis)
        if np.isnan(second).any():
            second = np.where(np.isnan(second), self._of_neighbours(values, axis), second)
        return np.where(np.isnan(first), first, second + _along(self._average, missed, axis))

    def _of_neighbours(self, values: Array, axis: int) -> Array:
        """Linear, from whichever of the two nodes beside each target has a value."""
        weights = _along(self._bracket, ~np.isnan(values), axis)
        with np.errstate(invalid="ignore"):
            return _along(self._bracket, np.nan_to_num(values), axis) / weights


def _lagrange(source: Array, target: Array, period: float | None, taps: int) -> Array:
    """A sparse [target, source] matrix of polynomials through the nearest `taps` nodes."""
    columns, nodes = np.arange(len(source)), source
    if period:
        # A last node that repeats the first is left out.
        columns = columns[source < source[0] + period * (1 - 1e-9)]
        nodes = np.concatenate([source[columns] + shift for shift in (-period, 0, period)])
        columns, target = np.tile(columns, 3), source[0] + (target - source[0]) % period
    taps = min(taps, len(nodes))
    position = np.interp(target, nodes, range(len(nodes)))
    first = np.floor(position + 1 - taps / 2).astype(int).clip(0, len(nodes) - taps)
    chosen = first[:, None] + np.arange(taps)
    own = np.eye(taps, dtype=bool)
    distances = nodes[chosen][:, :, None] - nodes[chosen][:, None] + own
    weights = np.where(own, 1, (target[:, None] - nodes[chosen])[:, None] / distances).prod(2)
    rows = np.repeat(np.arange(len(target)), taps)
    # Nodes that coincide must not read their neighbours, which may be gaps.
    kept = np.abs(weights.ravel()) > 1e-9
    entries = weights.ravel()[kept], (rows[kept], columns[chosen].ravel()[kept])
    return scipy.sparse.csr_array(entries, (len(target), len(source)))


def _along(matrix: Array, values: Array, axis: int) -> Array:
    lines = np.moveaxis(values, axis, 0)
    moved = matrix @ lines.reshape(len(lines), -1)
    return np.moveaxis(moved.reshape(-1, *lines.shape[1:]), 0, axis)
