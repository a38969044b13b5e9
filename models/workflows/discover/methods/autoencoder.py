"""The SINDy autoencoder (Champion, Lusch, Kutz and Brunton, 2019), with shallow maps.

The encoder is linear and the decoder polynomial. The decoder and a polynomial law are solved for
exactly, which leaves only the encoder to be searched. It is fitted to both of their residuals.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares

from data_gen.errors import InputError
from data_gen.signature import Array
from models.architectures.terms import Channels, Lift, monomials
from models.workflows.discover.bundling import Coder
from models.workflows.discover.records import TIME, Records, Run
from models.workflows.discover.smoothing import Smoother

MANY_CHANNELS = 13
MAX_MODES, POINTS = 16, 400
DEGREES = {1: 5, 2: 5, 3: 3, 4: 3}
"""Of the decoder, by the number of coordinates."""
ENOUGH = 0.02
"""The share of the channels, or of the coordinates' rates, that may stay unexplained."""


class _Found(NamedTuple):
    error: float
    encoder: Array
    degree: int


def encoded(records: Records) -> tuple[Records, Coder, int]:
    """Records of hidden coordinates, whose runs keep the channels too; and their law's degree."""
    if records.axes or len(records.unknowns) < 3:
        raise InputError(
            "--method", "autoencoder", "another method, unless there are many channels"
        )
    series = [np.stack([run.values[name] for name in records.unknowns], 1) for run in records.runs]
    channels = np.concatenate(series)
    mean = channels.mean(0)
    # The components of one array share their units, but separate columns need not.
    spread = channels.std(0) if not records.groups else np.full(len(mean), channels.std(0).max())
    _, sizes, modes = np.linalg.svd((channels - mean) / spread, full_matrices=False)
    floor = 1.5 * np.median(sizes) if len(sizes) >= 2 * MAX_MODES else 0.0
    rank = int(np.clip((sizes > max(floor, 1e-4 * sizes[0])).sum(), 1, MAX_MODES))
    basis = modes[:rank].T / spread[:, None]
    found = _encoder(_with_series(records, [(x - mean) @ basis for x in series], False))
    matrix = basis @ found.encoder
    hidden = [(x - mean) @ matrix for x in series]
    degree = DEGREES[matrix.shape[1]]
    products = _products(np.concatenate(hidden), degree)
    decoder = np.linalg.lstsq(products, channels)[0]
    missed = (
        np.square((products @ decoder - channels) / spread).sum() - len(sizes) * (floor / 1.5) ** 2
    )
    unexplained = float(np.sqrt(max(missed, 0) / np.square(sizes).sum()))
    weights = {"encoder": np.vstack([-mean @ matrix, matrix]), "decoder": decoder}
    lift = Lift(channels=tuple(_channels(records)), degree=degree)
    tensors = {name: torch.from_numpy(np.ascontiguousarray(x)) for name, x in weights.items()}
    return _with_series(records, hidden, True), Coder(lift, tensors, unexplained), found.degree


def _channels(records: Records) -> Iterator[Channels]:
    owners = {part: name for name, parts in records.groups.items() for part in parts}
    for name, parts in itertools.groupby(records.unknowns, lambda part: owners.get(part, part)):
        first, *rest = parts
        size = 1 + len(rest) if name in records.groups else 0
        yield Channels(name=name, size=size, units=records.units.get(first, ""))


def _with_series(records: Records, series: list[Array], keep: bool) -> Records:
    letter = "z" if not any(name.startswith("z") for name in records.runs[0].values) else "hidden"
    names = tuple(f"{letter}{i + 1}" for i in range(series[0].shape[1]))
    runs = []
    for run, values in zip(records.runs, series, strict=True):
        arrays = {
            name: np.stack([run.values[part] for part in parts if part in records.unknowns], 1)
            for name, parts in (records.groups.items() if keep else ())
        }
        runs.append(
            Run(
                run.times, run.values | arrays | dict(zip(names, values.T, strict=True)), run.origin
            )
        )
    return replace(records, runs=runs, unknowns=names, groups={})


def _products(values: Array, degree: int) -> Array:
    return monomials(torch.from_numpy(values), degree).numpy()


def _encoder(records: Records) -> _Found:
    """The fewest coordinates, and then the plainest law, that do well."""
    smoother = Smoother(records)

    def stacked(names: list[str], derivative: tuple[str, ...] = ()) -> Array:
        columns = [
            np.concatenate([smoother.values(r, n, derivative)[2:-2] for r in records.runs])
            for n in names
        ]
        return np.stack(columns, 1)

    modes, rates = stacked(records.measured), stacked(records.measured, (TIME,))
    controls = [control.name for control in records.controls]
    given = stacked(controls) if controls else modes[:, :0]
    rows = np.random.default_rng(0).permutation(len(modes))[:POINTS]
    modes, rates, given = modes[rows], rates[rows], given[rows]
    tried = []
    for count in range(1, min(len(DEGREES), modes.shape[1]) + 1):
        starts = list(_starts(modes, rates, count))
        for degree in (1, 2, 3):
            best = min(
                (_searched(modes, rates, given, s, degree) for s in starts), key=lambda f: f.error
            )
            if best.error < ENOUGH:
                return best
            # More coordinates and terms always fit a little better.
            tried.append(best._replace(error=best.error * 1.5**count * 1.3**degree))
    return min(tried, key=lambda found: found.error)


def _starts(modes: Array, rates: Array, count: int) -> Iterator[Array]:
    """The strongest modes, and the slowest combinations that move linearly."""
    yield np.eye(modes.shape[1], count)
    values, vectors = np.linalg.eig(
        np.linalg.lstsq(modes - modes.mean(0), rates - rates.mean(0))[0]
    )
    vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
    signals = (modes - modes.mean(0)) @ vectors
    carried = np.square(modes.T @ (signals / np.linalg.norm(signals, axis=0))).sum(0)
    # A conjugate pair stays together.
    paired = np.array(
        [carried[np.isclose(values, v) | np.isclose(values, v.conj())].mean() for v in values]
    )
    yield vectors[:, np.argsort(-paired, kind="stable")[:count]]


def _searched(modes: Array, rates: Array, given: Array, start: Array, degree: int) -> _Found:
    sizes, centred = modes.std(0)[:, None], modes - modes.mean(0)

    def whitened(flat: Array) -> Array:
        encoder = flat.reshape(start.shape) / sizes
        hidden = centred @ encoder
        values, vectors = np.linalg.eigh(hidden.T @ hidden / len(hidden))
        return encoder @ (vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))) @ vectors.T

    def left(features: Array, targets: Array) -> Array:
        basis = np.linalg.qr(features)[0]
        return (targets - basis @ (basis.T @ targets)).ravel() / np.linalg.norm(targets)

    def residuals(flat: Array) -> Array:
        encoder = whitened(flat)
        hidden = centred @ encoder
        decoding = left(_products(hidden, DEGREES[start.shape[1]]), centred)
        law = left(np.hstack([_products(hidden, degree), given]), rates @ encoder)
        return np.concatenate([decoding, law])

    first = start * sizes / np.linalg.norm(start * sizes, axis=0)
    found = least_squares(residuals, first.ravel(), max_nfev=25, ftol=1e-3)
    return _Found(float(np.linalg.norm(found.fun)), whitened(found.x), degree)
