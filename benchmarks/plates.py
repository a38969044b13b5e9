"""Meshes

`plate-mesh-fno` beside scikit-fem on new plates, meshed at its trained density and at four times
that along each axis. Errors are of the von Mises stress, relative to its whole size, against
elements of degree 4 on the small meshes and of degree 3 on the large. Times are CPU
milliseconds for a mesh that has not been seen, geometry included. The guard doubts the large
meshes for their density, so those rows show speed and error, and not what is served by default.
The first table has one very large mesh in each row, in a fresh process.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import Row, Run
from data_gen.equations.plate import STRESS, Plate
from data_gen.numerics.mesh_geometry.mesh import Mesh
from data_gen.numerics.plate_elements import von_mises
from data_gen.signature import Array, Arrays
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle
from models.inference.predictor import Predictor

SECONDS = {"cpu": 90}
ONE_CORE = True
CASES = {0.04: (12, 4), 0.01: (2, 3)}
"""By spacing: how many plates, and the degree of the reference."""


def measure(run: Run) -> Iterator[Row]:
    # These come first, as a process inherits its parent's peak memory.
    for side in (316, 1000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool.submit(_large, side).result()
    predictor = shipped_predictor()
    for spacing, (count, exact) in CASES.items():
        count = max(1, round(count * min(1, run.seconds / SECONDS["cpu"])))
        plates = [
            Plate(spacing=spacing).sample(np.random.default_rng([9, i])) for i in range(count)
        ]
        truths = [_solved(exact, plate) for plate in plates]
        methods = {"Surrogate, with its bound": partial(estimated, predictor)}
        methods |= {f"Elements of degree {d}": partial(_solved, d) for d in range(1, exact)}
        for name, method in methods.items():
            answers, seconds = zip(*(_timed(method, plate) for plate in plates), strict=True)
            pairs = list(zip(answers, truths, strict=True))
            yield {
                "Nodes": round(np.mean([len(truth) for truth in truths])),
                "Method": name,
                "Error": np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]),
                "Error of the peak": np.mean([abs(a.max() / b.max() - 1) for a, b in pairs]),
                "ms": 1e3 * float(np.median(seconds)),
            }


def shipped_predictor() -> Predictor:
    predictor = Predictor(Bundle.load(SHIPPED / "plate-mesh-fno"), "cpu")
    predictor.warm()
    return predictor


def estimated(predictor: Predictor, plate: Arrays) -> Array:
    return predictor.estimate(check_batch(predictor.signature, plate)).outputs[STRESS][0]


def _solved(degree: int, plate: Arrays) -> Array:
    return von_mises(Mesh(**plate), degree)


def _timed(method: Callable[[Arrays], Array], plate: Arrays) -> tuple[Array, float]:
    start = time.process_time()
    return method(plate), time.process_time() - start


def _large(side: int) -> Row:
    """Rings of triangles from a round hole out to the unit square."""
    around = 8 * (side // 4)
    layers = side**2 // around
    rays = np.exp(2j * np.pi * np.arange(around) / around)
    outer = 0.5 / np.maximum(abs(rays.real), abs(rays.imag))
    places = (rays * np.linspace(0.1, outer, layers)).ravel()
    here = np.arange(around * (layers - 1)).reshape(-1, around)
    after = np.roll(here, -1, 1)
    cells = np.stack([here, here + around, after, after, here + around, after + around], -1)
    plate = {"points": 0.5 + places.view(float).reshape(-1, 2), "cells": cells.reshape(-1, 3)}
    _, seconds = _timed(partial(estimated, shipped_predictor()), plate)
    return {
        "Nodes": len(places),
        "Surrogate with its bound, ms": 1e3 * seconds,
        "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
