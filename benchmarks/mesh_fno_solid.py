"""A solid of changing shape

`mesh-fno` with its default settings and 600 steps, on heat conduction in a pin that is bent and
tapered, in metres and kelvin. Its base is held at a given temperature, and its other faces lose
heat to the air. Each run has its own tetrahedra, and is solved by scikit-fem's linear elements. 150
runs train, 60 calibrate and 40 test. Times are CPU milliseconds for each new mesh.
"""

import time
from collections.abc import Iterator

import numpy as np
import skfem
from skfem.models import laplace, mass

from benchmarks.harness import Row, Run
from data_gen.datasets.sample_sets import RaggedDataset
from data_gen.numerics.mesh_geometry.description import NODE, mesh_parts
from data_gen.signature import Arrays, Signature, Variable
from data_gen.validation import check_batch
from models.architectures.mesh_fno.model import MeshFNO
from models.inference.predictor import Policy, Predictor
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.calibrate import Evidence, with_bound
from models.workflows.fit import FitSpec, fit

SECONDS = {"cpu": 120}
ONE_CORE = True
AIR, CONDUCTIVITY = 293.0, 15.0
MESH = mesh_parts(1, 3, 1, 4, "m")
SIGNATURE = Signature(
    axes=MESH.axes,
    inputs=(*MESH.inputs, Variable(name="base", units="K"), Variable(name="cooling")),
    outputs=(Variable(name="T", axes=(NODE,), units="K"),),
)


def measure(run: Run) -> Iterator[Row]:
    rng, scale = np.random.default_rng(0), min(1, run.seconds / SECONDS["cpu"])
    start, counts = time.process_time(), [max(8, round(n * scale)) for n in (150, 60, 40)]
    training, calibration, test = (
        RaggedDataset(SIGNATURE, (_pin(rng) for _ in range(count))) for count in counts
    )
    solving = (time.process_time() - start) / sum(counts)
    budget = Budget(max(2, round(600 * scale)))
    bundle = fit(FitSpec(MeshFNO(), Task(run.device, None, training), budget))
    bundle = with_bound(bundle, Evidence(calibration, training=training), run.device)
    predictor, found = Predictor(bundle, run.device), []
    for truth in test.chunks(1):
        start = time.process_time()
        batch = check_batch(SIGNATURE, {v.name: truth[v.name] for v in SIGNATURE.inputs})
        answer = predictor.estimate(batch)
        seconds = time.process_time() - start
        [error] = predictor.guard.measure.errors(answer.outputs, truth)
        worst = abs(answer.outputs["T"] - truth["T"]).max()
        kept = not predictor.doubted(answer, Policy())[0]
        found.append((error, worst, error <= answer.error_bound[0], kept, 1e3 * seconds))
    headings = "Error", "Worst node, K", "Within the bound", "Kept", "Surrogate, ms"
    yield dict(zip(headings, np.mean(found, 0).tolist(), strict=True)) | {
        "Solver, ms": 1e3 * solving
    }


def _pin(rng: np.random.Generator) -> Arrays:
    length, taper, bend, base, cooling = rng.uniform(
        [0.04, 0.4, -0.01, 330, 30], [0.06, 1.2, 0.01, 380, 150]
    )
    across = (np.linspace(-0.005, 0.005, rng.integers(5, 8)) for _ in range(2))
    straight = skfem.MeshTet.init_tensor(np.linspace(0, 1, rng.integers(16, 22)), *across)
    along, y, z = straight.p
    width = 1 + (taper - 1) * along
    points = np.array([length * along, width * y + bend * along**2, width * z])
    mesh, element = skfem.MeshTet(points, straight.t), skfem.ElementTetP1()
    matrix = CONDUCTIVITY * laplace.assemble(skfem.Basis(mesh, element))
    matrix += cooling * mass.assemble(skfem.FacetBasis(mesh, element))
    rise = np.where(along == 0, base - AIR, 0.0)
    rise = skfem.solve(*skfem.condense(matrix, 0 * rise, rise, D=np.flatnonzero(along == 0)))
    run = {"points": points.T, "cells": mesh.t.T, "base": base, "cooling": cooling, "T": AIR + rise}
    return {name: np.asarray(value)[None] for name, value in run.items()}
