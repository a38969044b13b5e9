"""The accuracy of studies

Each model is a `pod` that `fieldcast train` made. Ishigami's function is learned from 400 runs, and
its indices are held against the exact ones. For `infer`, the die of the studies' benchmark is
learned from 200 runs, and read by nine sensors. Each trial hides three of its inputs, and takes its
readings from the simulator. At the lower noise the surrogate's error is the larger part.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, Run
from benchmarks.studies import CELLS, RANGES, RUNS, VARY, die, trained
from data_gen.datasets.study_designs import design, parse_vary
from data_gen.errors import FieldcastError
from models.inference.predictor import Predictor
from models.workflows.studies.evaluation import Local
from models.workflows.studies.request import Given, StudyRequest
from models.workflows.studies.session import Place
from models.workflows.studies.study import Study

SECONDS = {"cpu": 90}
TRIALS = 60
ISHIGAMI = {"first": (0.3139, 0.4424, 0.0), "total": (0.5576, 0.4424, 0.2437)}
HIDDEN = ("h", "power", "x0")


def measure(run: Run) -> Iterator[Row]:
    vary = [f"x{i}={-np.pi}:{np.pi}" for i in (1, 2, 3)]
    x1, x2, x3 = (inputs := design(parse_vary(vary), 400)).values()
    y = (1 + 0.1 * x3**4) * np.sin(x1) + 7 * np.sin(x2) ** 2
    model = trained(run.folder / "ishigami", inputs, {"y": y})
    found = _results(model, Given(), kind="sensitivity", vary=vary)["y"]
    misses = [np.subtract(list(found[order].values()), exact) for order, exact in ISHIGAMI.items()]
    yield {"Function": "Ishigami", "Largest miss of an index": float(np.abs(misses).max())}

    inputs = design(parse_vary(VARY), RUNS)
    model = trained(run.folder / "die", inputs, {"T": die(inputs)})
    trials = max(2, round(TRIALS * min(1, run.seconds / SECONDS["cpu"])))
    for noise in (0.005, 0.2):
        yield _coverage(model, noise, trials)


def _coverage(model: Predictor, noise: float, trials: int) -> Row:
    rng, covered, widths = np.random.default_rng(1), [], []
    i, j = (each.ravel() for each in np.meshgrid(*[[CELLS // 4, CELLS // 2, 3 * CELLS // 4]] * 2))
    x, y = (axis.nodes() for axis in model.signature.space)
    base = {name: np.mean(ends) for name, ends in RANGES.items() if name not in HIDDEN}
    for seed in range(trials):
        truth = {name: rng.uniform(*RANGES[name]) for name in HIDDEN}
        field = die({name: np.array([value]) for name, value in (base | truth).items()})[0]
        given = Given(base, observed={"x": x[i], "y": y[j], "T": rng.normal(field[i, j], noise)})
        try:
            found = _results(model, given, kind="infer", noise=noise, n=2000, seed=seed)
        except FieldcastError:
            continue
        for name, value in truth.items():
            covered.append(found[name]["low"] <= value <= found[name]["high"])
            widths.append((found[name]["high"] - found[name]["low"]) / np.ptp(RANGES[name]))
    return {
        "Noise (K)": noise,
        "Trials": trials,
        "Refused": trials - len(covered) // len(HIDDEN),
        "Intervals that cover": f"{np.mean(covered):.1%}",
        "Median width, of the range": f"{np.median(widths):.1%}",
    }


def _results(model: Predictor, given: Given, **asked: object) -> dict:
    study = Study(StudyRequest.parse(asked), given, model, Place(Local(lambda: model)), "model")
    return study.run().findings.results
