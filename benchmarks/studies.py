"""Studies

Sobol indices of a die's peak temperature in six inputs, from a million samples of a `pod` model of
200 runs on 32² nodes. The peer is what one would write without fieldcast: SALib's sampler and
analysis around scikit-learn's PCA and Gaussian process, with 24 modes, in chunks that fit the
cache. It has no error bound. fieldcast works out the bounds of the first 65,536 samples and of one
in 32 after that, as Sobol intervals need only their average; an uncertainty study bounds them all.
Neither side's training is counted. Times are CPU times on one thread. Where an equation draws the
fields, the drawing takes the rest of the time.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.harness import Row, Run
from data_gen.datasets.study_designs import UnitPoints, design, parse_vary
from data_gen.signature import Array, Arrays
from models.bundles.bundle import SHIPPED, Bundle
from models.inference.predictor import Predictor
from models.workflows.studies.evaluation import Local
from models.workflows.studies.given import pool_of
from models.workflows.studies.request import Given, StudyRequest
from models.workflows.studies.session import Place
from models.workflows.studies.study import Study

SECONDS = {"cpu": 120}
ONE_CORE = True
ROWS, RUNS, CELLS, MODES = 2**17, 200, 32, 24
RANGES = {
    "k": (90.0, 150.0),
    "h": (4e3, 2e4),
    "power": (1e5, 3e5),
    "x0": (0.35, 0.65),
    "y0": (0.35, 0.65),
    "width": (0.12, 0.2),
}
VARY = [f"{name}={low}:{high}" for name, (low, high) in RANGES.items()]
CHUNK = 2048

T = TypeVar("T")


def die(inputs: Arrays) -> Array:
    """Kelvin in a cooled 20 mm die with insulated edges and one hot spot, by cosine series."""
    from scipy.fft import dctn, idctn

    k, h, power, x0, y0, width = (inputs[name][:, None, None] for name in RANGES)
    x, waves = (np.arange(CELLS) + 0.5) / CELLS, (np.pi * np.arange(CELLS) / 0.02) ** 2
    heat = power * np.exp(-((x[:, None] - x0) ** 2 + (x - y0) ** 2) / (2 * width**2))
    stiffness = 3e-4 * k * (waves[:, None] + waves) + h
    return 300 + idctn(dctn(heat, axes=(1, 2)) / stiffness, axes=(1, 2))


def trained(folder: Path, inputs: Arrays, outputs: Arrays) -> Predictor:
    np.savez(data := folder.with_suffix(".npz"), **inputs, **outputs)
    named = [f"--inputs={','.join(inputs)}", f"--outputs={','.join(outputs)}", "--arch=pod"]
    CliRunner().invoke(
        cli, ["train", str(data), *named, f"--output={folder}"], catch_exceptions=False
    )
    return Predictor(Bundle.load(folder), "cpu")


def measure(run: Run) -> Iterator[Row]:
    rows = 2 ** int(np.log2(ROWS * min(1, run.seconds / SECONDS["cpu"])))
    inputs = design(parse_vary(VARY), RUNS)
    predictor = trained(run.folder / "die", inputs, {"T": die(inputs)})
    asked = {"vary": VARY, "quantity": "peak:max(T)"}
    peer, indices = _timed(partial(_peer, _peer_model(inputs), rows))
    row, found = _row("`pod`", predictor, Given(), kind="sensitivity", n=rows, **asked)
    if not np.allclose(list(found["peak"]["total"].values()), indices, 0, 0.02):
        raise AssertionError("The two sides found other indices")
    for side, seconds in (("SALib and scikit-learn", peer), ("fieldcast", row["CPU seconds"])):
        yield {"Side": side, "CPU seconds": seconds, "Times the peer's rate": peer / seconds}
    yield row
    yield _row("`pod`", predictor, Given(), kind="uncertainty", n=2 * rows, **asked)[0]
    for name, n in (("darcy-fno", max(16, rows // 256)), ("burgers-fno", max(16, rows // 16))):
        model = Predictor(Bundle.load(SHIPPED / name), "cpu")
        asked = {"kind": "uncertainty", "n": n, "fallback": "none"}
        yield _row(f"`{name}`, drawn by its equation", model, Given(), **asked)[0]
        drawn = model.bundle.equation.samples(1, range(n))
        pool = pool_of(model.signature, {v.name: drawn[v.name] for v in model.signature.inputs})
        yield _row(f"`{name}`, given fields", model, Given(pools=[pool]), **asked)[0]


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def _row(name: str, predictor: Predictor, given: Given, **asked: object) -> tuple[Row, Any]:
    """Beside `Predictor.estimate` and `Engine.predict`, on inputs that are already in memory."""
    request, place = StudyRequest.parse(asked), Place(Local(lambda: predictor))
    study = Study(request, given, predictor, place, name)
    session = study.session
    unit = UnitPoints(session.dimension, 1).take(min(session.chunk, study.total))
    batch = session.space.batch(session.draw(unit))
    predictor.estimate(batch)
    seconds, outcome = _timed(study.run)
    row: Row = {"Study": f"{name}: {request.kind}", "Samples": study.total, "CPU seconds": seconds}
    for side, work in (
        ("the engine's rate, with bounds", partial(predictor.estimate, batch)),
        ("its rate without", partial(predictor.engine.predict, batch.inputs)),
    ):
        each = statistics.median(_timed(work)[0] for _ in range(3)) / len(batch)
        row[f"Share of {side}"] = f"{each * study.total / seconds:.0%}"
    return row, outcome.findings.results


def _peer_model(inputs: Arrays) -> Callable[[Array], Array]:
    from sklearn.decomposition import PCA
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    low, high = np.array(list(RANGES.values())).T
    pca = PCA(MODES).fit(fields := die(inputs).reshape(RUNS, -1))
    kernel = kernels.RBF(np.ones(len(low)), (0.3, 30))
    process = GaussianProcessRegressor(kernel, alpha=1e-4, normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        unit = (np.stack([inputs[name] for name in RANGES], 1) - low) / (high - low)
        process.fit(unit, pca.transform(fields))
    return lambda x: pca.inverse_transform(process.predict((x - low) / (high - low))).max(1)


def _peer(peak: Callable[[Array], Array], rows: int) -> Array:
    from SALib.analyze.sobol import analyze
    from SALib.sample.sobol import sample

    problem = {"num_vars": len(RANGES), "names": list(RANGES), "bounds": list(RANGES.values())}
    x = sample(problem, rows, calc_second_order=False, seed=1)
    y = np.concatenate([peak(x[start : start + CHUNK]) for start in range(0, len(x), CHUNK)])
    return analyze(problem, y, calc_second_order=False, seed=1)["ST"]
