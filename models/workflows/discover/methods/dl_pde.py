"""DL-PDE (Xu, Chang and Zhang, 2021): a smooth network carries scattered readings to a grid.

What the network misses of each reading is put back at the nearest node. That undoes its smoothing
on average, and leaves the weak form a noise that it can measure.
"""

import numpy as np
import scipy.linalg
from scipy.ndimage import gaussian_filter

from data_gen.errors import InputError
from data_gen.signature import Array, Axis
from models.workflows.discover.records import TIME, Records, Run, Scattered

WIDTH = 16
MIN_READINGS, MAX_FITTED = 200, 6000
ROUNDS, PATIENCE = 150, 15
NODES = {1: (48, 128), 2: (24, 40, 40)}
"""Along time and each space axis."""
MIN_COVER = 0.8


def gridded(readings: Scattered) -> Records:
    count = len(readings.places.get(TIME, ()))
    if len(readings.places) - 1 not in NODES or count < MIN_READINGS or not readings.values:
        got = f"{count:,} readings that vary along {', '.join(readings.places) or 'nothing'}"
        raise InputError("DATA", got, f"{MIN_READINGS} or more, along t and one or two space axes")
    places = np.stack(list(readings.places.values()), 1)
    low, high = places.min(0), places.max(0)
    shape = NODES[places.shape[1] - 1]
    unit = (places - low) / (high - low)
    cells = tuple((unit * (np.array(shape) - 1)).round().astype(int).T)
    density = gaussian_filter(_summed(cells, np.ones(count), shape), np.array(shape) / 16)
    if (cover := (density > 0.05 * density.mean()).mean()) < MIN_COVER:
        got = f"readings near only {cover:.0%} of the region and time that they span"
        raise InputError("DATA", got, f"{MIN_COVER:.0%} or more, as the rest would be made up")
    nodes = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), -1)
    values = {}
    for name, measured in readings.values.items():
        scaled = (measured - measured.mean()) / measured.std()
        weights = _trained(2 * unit - 1, scaled)
        missed = _summed(
            cells, (scaled - _network(weights, 2 * unit - 1)[0]) / density[cells], shape
        )
        field = _network(weights, nodes.reshape(-1, len(shape)))[0].reshape(shape) + missed
        values[name] = measured.mean() + measured.std() * field
    units = readings.units
    axes = tuple(
        Axis(name=name, size=size, start=start, stop=stop, units=units.get(name, ""))
        for name, size, start, stop in list(zip(readings.places, shape, low, high, strict=True))[1:]
    )
    run = Run(np.linspace(0, high[0] - low[0], shape[0]), values)
    return Records([run], tuple(values), axes=axes, units=units, time_units=units.get(TIME, ""))


def _summed(cells: tuple[Array, ...], values: Array, shape: tuple[int, ...]) -> Array:
    totals = np.zeros(shape)
    np.add.at(totals, cells, values)
    return totals


def _network(weights: Array, places: Array, slopes: bool = False) -> tuple[Array, Array]:
    """Two layers of sines. Gives the outputs and, if asked, their slopes in the weights."""

    def padded(values: Array) -> Array:
        return np.column_stack([values, np.ones(len(values), values.dtype)])

    inputs = padded(places)
    first, second, last = np.split(weights, [inputs.shape[1] * WIDTH, len(weights) - WIDTH - 1])
    first, second = first.reshape(-1, WIDTH), second.reshape(-1, WIDTH)
    early = inputs @ first
    hidden = padded(np.sin(early))
    late = hidden @ second
    features = padded(np.sin(late))
    if not slopes:
        return features @ last, np.empty(0)
    outer = np.cos(late) * last[:-1]
    inner = (outer @ second[:-1].T) * np.cos(early)
    pairs = ((inputs, inner), (hidden, outer))
    blocks = [np.einsum("ni,nj->nij", a, b).reshape(len(a), -1) for a, b in pairs]
    return features @ last, np.concatenate([*blocks, features], 1)


def _trained(places: Array, values: Array) -> Array:
    """By Levenberg-Marquardt, keeping the weights that do best on a tenth that is held out."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(values))[:MAX_FITTED]
    held, used = np.split(order, [len(order) // 10])
    spreads = np.repeat(
        [2.0, WIDTH**-0.5, 0.1], [(places.shape[1] + 1) * WIDTH, (WIDTH + 1) * WIDTH, WIDTH + 1]
    )
    weights = best = rng.normal(0, spreads)

    def error(weights: Array, rows: Array) -> float:
        return float(np.square(_network(weights, places[rows])[0] - values[rows]).mean())

    damping, least, idle = 10.0, np.inf, 0
    for _ in range(ROUNDS):
        outputs, slopes = _network(weights, places[used], slopes=True)
        missed = values[used] - outputs
        gram, pull = slopes.T @ slopes, slopes.T @ missed
        for _ in range(8):
            factor = scipy.linalg.cho_factor(gram + damping * np.eye(len(gram)))
            trial = weights + scipy.linalg.cho_solve(factor, pull)
            if error(trial, used) < np.square(missed).mean():
                weights, damping = trial, max(damping / 3, 1e-6)
                break
            damping *= 4
        now = error(weights, held)
        idle = 0 if now < 0.99 * least else idle + 1
        best, least = (weights, now) if now < least else (best, least)
        if idle > PATIENCE:
            break
    return best
