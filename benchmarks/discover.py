"""Discovery

`fieldcast discover` with default settings, from a file to the equation. An error is that of the
worst coefficient, as a median over the seeds that gave exactly the right terms. Noise is a share
of each field's standard deviation. Times are processor seconds on one thread. PySINDy's weak form
is given the best of 50 thresholds, chosen with knowledge of the answer, and is timed for one.

Rows on published data need `FIELDCAST_EQUATION_DATA` to name a folder that holds `pdefind`,
`pendulum` and `emps`. The peer's rows need `pysindy`. The three PDE files are Rudy, Brunton,
Proctor and Kutz's. Kaheman and others measured the pendulum, and Janot, Gautier and Brunot the
drive. The defaults were chosen on all rows but those that begin with "Fresh", which were first
tried afterwards. One of those misses: the nonlinear Schrödinger equation gets its six terms and a
small spurious seventh.
"""

import importlib.util
import os
import time
import tracemalloc
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import discover_cases as cases
from benchmarks.discover_cases import Case, Truth
from benchmarks.discover_others import others
from benchmarks.harness import Row, Run
from data_gen.formats import Layout
from models.workflows.discover.discovery import Draft, selected
from models.workflows.discover.flow import drafted, suited
from models.workflows.discover.library import Hints
from models.workflows.discover.methods.pde_net import pde_net
from models.workflows.discover.reading import read
from models.workflows.discover.records import Records, Scattered
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.windows import Windows

SECONDS = {"cpu": 240}
ONE_CORE = True
DATA_VARIABLE = "FIELDCAST_EQUATION_DATA"


def measure(run: Run) -> Iterator[Row]:
    if DATA_VARIABLE in os.environ:
        folder = Path(os.environ[DATA_VARIABLE])
        yield from published_rows(run, folder)
        yield from measured_rows(run, folder)
    yield spiral_row(run)
    yield from coarse_rows(run)
    yield lifted_row(run)
    yield row(run, "Lotka-Volterra from 31 samples", [cases.lotka_volterra(s) for s in range(10)])
    for name, case in others():
        yield row(run, f"Fresh: {name}", [case.noisy(0.02, 0)])


def loaded(run: Run, case: Case) -> Records | Scattered:
    np.savez(run.folder / "case.npz", **case.arrays)
    return read([run.folder / "case.npz"], Layout(inputs=tuple(case.inputs))).measurements


def found(run: Run, case: Case) -> tuple[Draft, str]:
    data, hints = loaded(run, case), Hints(case.terms, case.known)
    method = suited(data, hints)
    return drafted(data, hints, method)[0], method


def named(draft: Draft) -> Truth:
    equations = draft.system.equations
    return {name: {str(t): value for t, value in equations[name].items()} for name in draft.choices}


def error(ours: Truth, truth: Truth) -> float:
    """In percent, or infinite if the terms differ."""
    if {n: set(terms) for n, terms in ours.items()} != {n: set(t) for n, t in truth.items()}:
        return np.inf
    return 100 * max(abs(ours[n][t] / value - 1) for n in truth for t, value in truth[n].items())


def summary(name: str, method: str, errors: Sequence[float], seconds: float) -> Row:
    right = [value for value in errors if np.isfinite(value)]
    return {
        "Case": name,
        "Method": method,
        "Right terms": f"{len(right)} of {len(errors)}",
        "Error (%)": float(np.median(right)) if right else None,
        "Worst seed (%)": max(right, default=None),
        "Time (s)": seconds / len(errors),
    }


def row(run: Run, name: str, seeds: Sequence[Case]) -> Row:
    start = time.process_time()
    drafts = [found(run, case) for case in seeds]
    errors = [error(named(draft), seeds[0].truth) for draft, _ in drafts]
    return summary(name, drafts[0][1], errors, time.process_time() - start)


def published_rows(run: Run, folder: Path) -> Iterator[Row]:
    published = cases.published(folder)
    for name, case in published.items():
        yield row(run, f"{name}, clean", [case])
        for share in (0.2, 0.5):
            yield row(run, f"{name}, {share:.0%} noise", [case.noisy(share, s) for s in range(10)])
        if importlib.util.find_spec("pysindy"):
            yield from peer_rows(run, name, [case.noisy(0.2, seed) for seed in range(3)])
    seeds = [cases.scattered(published["Burgers"], 3000, s).noisy(0.05, s) for s in range(5)]
    yield row(run, "Burgers from 3,000 scattered points, 5% noise", seeds)


def peer_rows(run: Run, name: str, seeds: Sequence[Case]) -> Iterator[Row]:
    """Both sides are timed from arrays in memory to the chosen terms."""
    ours, theirs = [], []
    for case in seeds:
        records = loaded(run, case)
        assert isinstance(records, Records)
        start = time.process_time()
        draft = selected(records, Hints())
        ours.append((error(named(draft), case.truth), time.process_time() - start))
        theirs.append(pysindy_weak(case))
    for method, results in (("weak", ours), ("PySINDy", theirs)):
        errors, seconds = zip(*results, strict=True)
        yield summary(f"{name}, 20% noise, side by side", method, errors, sum(seconds))


def pysindy_weak(case: Case) -> tuple[float, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pysindy

        x, t, u = (case.arrays[name] for name in "xtu")
        np.random.seed(0)
        start = time.process_time()
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(2, include_bias=False),
            derivative_order=4,
            spatiotemporal_grid=np.dstack(np.meshgrid(x, t, indexing="ij")),
            K=500,
            H_xt=[np.ptp(x) / 16, np.ptp(t) / 10],
            p=8,
        )
        model = pysindy.SINDy(pysindy.STLSQ(threshold=0, alpha=0), library)
        model.fit(u[..., None], t=t[1] - t[0], feature_names=["u"])
        seconds = time.process_time() - start
        columns = np.asarray(model.optimizer.Theta_)
        target = np.asarray(library.convert_u_dot_integral(u[..., None]))
        names = [n.replace("1", "x").replace("uu", "u*u") for n in model.get_feature_names()]
        errors = []
        for scales in (1.0, np.linalg.norm(columns, axis=0) / np.linalg.norm(target)):
            for threshold in np.geomspace(1e-3, 0.9, 25):
                fit = pysindy.STLSQ(threshold=threshold, alpha=1e-12).fit(columns / scales, target)
                pairs = zip(names, fit.coef_[0] / scales, strict=True)
                errors.append(error({"u": {n: value for n, value in pairs if value}}, case.truth))
    return min(errors), seconds


def measured_rows(run: Run, folder: Path) -> Iterator[Row]:
    start = time.process_time()
    draft, method = found(run, cases.pendulum(folder))
    gravity = named(draft)["theta_t"]["sin(theta)"]
    yield _figure("Measured pendulum: 64.2 sin θ", method, gravity / 64.2, start)
    start = time.process_time()
    draft, method = found(run, cases.drive(folder))
    terms = named(draft)["q_t"]
    mass = 1 / terms["F"]
    yield _figure("Measured drive: mass", method, mass / 95.11, start)
    yield _figure("Measured drive: viscous friction", method, -terms["q_t"] * mass / 203.5)
    yield _figure("Measured drive: dry friction", method, -terms["sign(q_t)"] * mass / 20.39)


def _figure(name: str, method: str, ratio: float, start: float | None = None) -> Row:
    seconds = start and time.process_time() - start
    return {"Case": name, "Method": method, "Error (%)": 100 * abs(ratio - 1), "Time (s)": seconds}


def spiral_row(run: Run) -> Row:
    case = cases.spiral().noisy(0.05, 0)
    tracemalloc.start()
    result = row(run, "2D reaction-diffusion, 128² × 200, 5% noise", [case])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result | {"Peak of arrays (GB)": peak / 1e9}


def coarse_rows(run: Run) -> Iterator[Row]:
    """The rollouts are of two runs that the fit never saw."""
    case = cases.coarse_burgers(4, 0).noisy(0.001, 0)
    records, fresh = loaded(run, case), loaded(run, cases.coarse_burgers(2, 1))
    assert isinstance(records, Records) and isinstance(fresh, Records)
    windows = Windows(Smoother(fresh), [(each, 0) for each in fresh.runs], 40)
    for learn, method in ((True, suited(records, Hints())), (False, "frozen stencils")):
        start = time.process_time()
        draft = pde_net(records, Hints(), learn)
        result = summary(
            "2D Burgers on 32²",
            method,
            [error(named(draft), case.truth)],
            time.process_time() - start,
        )
        yield result | {
            "Rollout error (%)": 100 * float(windows.errors(draft.system)[:, -1].mean())
        }


def lifted_row(run: Run) -> Row:
    start, errors = time.process_time(), []
    for seed in range(5):
        draft, method = found(run, cases.lifted_oscillator(seed))
        terms = named(draft)
        values = np.linalg.eigvals([[terms[n].get(m, 0.0) for m in terms] for n in terms])
        nearest = values[values.imag.argmax()]
        apart = abs(nearest / (-0.1 + 2j) - 1)
        errors.append(100 * apart if len(terms) == 2 else np.inf)
    name = "Oscillator in 64 channels, 1% noise: eigenvalues"
    return summary(name, method, errors, time.process_time() - start)
