"""The default model on few runs

`fieldcast train` with no `--arch`, on problems that a few parameters describe. *Error* is the mean
relative error on fresh runs, and *Nearest* that of the training run with the nearest parameters.
*Covered* is the share of fresh runs that are within their bound, and *Kept* the share that the
surrogate answers. *CPU s* is all of training and calibration. *µs* is the CPU time for one sample
of a large batch, with its bound. A network's training is stopped after 150 seconds.

The wave is p cos(qx + ry) on 20 × 20 nodes.
The next three are public data on meshes: Poisson's equation around a moving hole (mathLab's PINA),
a clamped beam (Dalton and others), and a sharp front (Morrison, Pichi and Hesthaven). The channel
is potential flow on 48 × 32 nodes, around a cylinder that leaves a moving gap. These four are read
from `../shared`, and are left out where it is absent.
"""

import runpy
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
import torch

from benchmarks.harness import SHARED, Row, Run
from benchmarks.own_problems import trained_by_default
from data_gen.datasets.dataset import MemoryDataset
from data_gen.numerics.mesh_geometry.description import NODE, mesh_parts
from data_gen.signature import Array, Arrays, Axis, Signature, Variable
from data_gen.validation import Batch
from models.inference.predictor import Policy, Predictor

SECONDS = {"cpu": 500}
ONE_CORE = True
MESHES = SHARED / "data" / "public" / "meshes"
BATCH = 4096
PARAMETERS = "parameters"


class Problem(NamedTuple):
    name: str
    signature: Signature
    arrays: Arrays
    trained: int
    """The first runs train, and the others are fresh."""


def measure(run: Run) -> Iterator[Row]:
    # The last two train a network, which takes most of the time.
    public = (holed_poisson, beam, advection, channel) if SHARED.is_dir() else ()
    for problem in (wave, *public):
        yield assess(problem(), run)


def assess(problem: Problem, run: Run) -> Row:
    known, fresh = (
        MemoryDataset(problem.signature, {name: x[part] for name, x in problem.arrays.items()})
        for part in (slice(problem.trained), slice(problem.trained, None))
    )
    began = time.process_time()
    bundle = trained_by_default(known, run, problem.name, SECONDS["cpu"])
    seconds, predictor = time.process_time() - began, Predictor(bundle, run.device)
    truth = fresh.read(0, len(fresh))
    batch = Batch({variable.name: truth[variable.name] for variable in bundle.signature.inputs})
    estimate, measure = predictor.estimate(batch), predictor.guard.measure
    errors = measure.errors(estimate.outputs, truth)
    large = batch[np.arange(BATCH) % len(batch)]
    began = time.process_time()
    predictor.estimate(large)
    each = (time.process_time() - began) / BATCH
    nearest = known.arrays["u"][_nearest(known.arrays[PARAMETERS], truth[PARAMETERS])]
    return {
        "Problem": problem.name,
        "Runs": f"{len(known)} + {len(fresh)}",
        "Chosen": bundle.manifest.architecture.name,
        "Error": float(errors.mean()),
        "Nearest": float(measure.errors({"u": nearest}, truth).mean()),
        "Covered": f"{np.mean(errors <= estimate.error_bound):.1%}",
        "Kept": f"{1 - predictor.doubted(estimate, Policy()).mean():.1%}",
        "Tightness": float(np.median(estimate.error_bound) / np.median(errors)),
        "CPU s": seconds,
        "µs": 1e6 * each,
    }


def holed_poisson() -> Problem:
    data = torch.load(MESHES / "holed_poisson" / "holed_poisson.pt", weights_only=True)
    order = np.random.default_rng(0).permutation(len(data["mu"]))
    x, y, u = (data[name].numpy().T[order] for name in "xyu")
    arrays = {PARAMETERS: data["mu"].numpy()[order], "points": np.stack([x, y], 2), "u": u}
    return Problem("holed_poisson", _on_mesh(arrays), arrays, 36)


def beam() -> Problem:
    def read(name: str) -> Array:
        folder = MESHES / "beam2d" / "rawData"
        return np.concatenate([np.load(folder / x / f"{name}.npy") for x in ("train", "test")])

    arrays = {
        PARAMETERS: np.hstack([read("global-features"), read("shape-coeffs")]),
        "points": read("real-node-coords"),
        "u": read("real-node-displacement").swapaxes(1, 2),
    }
    return Problem("beam2d", _on_mesh(arrays), arrays, 225)


def advection() -> Problem:
    folder = MESHES / "advection"
    with np.load(folder / "params_split.npz") as split:
        trained, order = len(split["train"]), np.append(split["train"], split["test"])
        parameters = split["params"][order]
    arrays = {
        PARAMETERS: parameters,
        "points": np.tile(np.load(folder / "reference_mesh_small.npy"), (len(order), 1, 1)),
        "u": np.load(folder / "snapshot_matrix_small.npy")[order],
    }
    return Problem("advection", _on_mesh(arrays), arrays, trained)


def wave() -> Problem:
    parameters = np.random.default_rng(0).uniform([-1, 0, 0], [1, 10, 10], (800, 3))
    (p, q, r), x = parameters.T[..., None, None], np.linspace(0, 1, 20)
    arrays = {PARAMETERS: parameters, "u": p * np.cos(q * x[:, None] + r * x)}
    return Problem("wave", _on_grid(arrays), arrays, 500)


def channel() -> Problem:
    runs = runpy.run_path(str(SHARED / "cases" / "simulators" / "channel.py"))["runs"]
    parameters, speed = map(np.concatenate, zip(runs(60, 0), runs(100, 1), strict=True))
    arrays = {PARAMETERS: parameters, "u": speed}
    return Problem("channel", _on_grid(arrays), arrays, 60)


def _on_mesh(arrays: Arrays) -> Signature:
    mesh = mesh_parts(*arrays["points"].shape[1:])
    axes = ("coordinate", NODE) if arrays["u"].ndim == 3 else (NODE,)
    return _signature(arrays, mesh.axes, mesh.inputs, axes)


def _on_grid(arrays: Arrays) -> Signature:
    sizes = zip("xy", arrays["u"].shape[1:], strict=True)
    return _signature(arrays, tuple(Axis(name=name, size=n) for name, n in sizes), (), ("x", "y"))


def _signature(
    arrays: Arrays, axes: tuple[Axis, ...], inputs: tuple[Variable, ...], along: tuple[str, ...]
) -> Signature:
    numbers = Axis(name="number", kind="component", size=arrays[PARAMETERS].shape[1])
    return Signature(
        axes=(*axes, numbers),
        inputs=(*inputs, Variable(name=PARAMETERS, axes=("number",))),
        outputs=(Variable(name="u", axes=along, gaps=bool(np.isnan(arrays["u"]).any())),),
    )


def _nearest(known: Array, fresh: Array) -> Array:
    span = np.ptp(known, axis=0)
    return scipy.spatial.KDTree(known / span).query(fresh / span)[1]
