from pathlib import Path

import h5py
import numpy as np
import pytest

from data_gen.errors import FormatError, InputError, SolverError
from data_gen.files import Occupied
from data_gen.formats import open_dataset
from data_gen.own_solver.designs import Design
from data_gen.own_solver.generation import generate_runs
from data_gen.own_solver.processes import pool_of

OUT = Path("runs.h5")
VARY = ["a=0:1", "b=10:20"]
PLATE = """
def solve(a, b):
    with open("calls", "a") as calls:
        calls.write("x")
    if a > 0.75 and not os.path.exists("mended"):
        raise RuntimeError("diverged")
    x, y = np.linspace(0, 2, 8), np.linspace(3, 1, 8)
    field = b + a * x[:, None] * y**2
    return {"T": field, "peak": field.max(), "x": x, "y": y, "a": a, "units": {"T": "K", "x": "m"}}
"""


def generate(own, count, **options):
    return generate_runs(pool_of(own), Design.drawn(VARY, count, 0), OUT, **options)


def test_the_file_needs_no_flags_and_holds_only_the_runs_that_succeeded(solver):
    header, _ = generate(solver(PLATE, workers=2), 16)
    a = Design.drawn(VARY, 16, 0).inputs["a"]
    assert list(header.failed) == [f"run-{index}" for index in np.flatnonzero(a > 0.75)]
    with open_dataset(OUT) as data:
        signature, runs = data.signature, data.read(0, len(data))
    assert [v.name for v in signature.inputs] == ["a", "b"] and len(runs["a"]) == 12
    assert {v.name: v.units for v in signature.outputs} == {"T": "K", "peak": ""}
    x, y = (axis.nodes() for axis in signature.space)
    assert (x[-1], y[0], signature.axis("x").units) == (2, 1, "m")
    np.testing.assert_allclose(runs["a"], a[a <= 0.75], 1e-6)
    np.testing.assert_allclose(runs["T"][5], runs["b"][5] + runs["a"][5] * np.outer(x, y**2), 1e-6)


def test_no_run_is_made_twice_when_resuming_retrying_or_extending(solver):
    own = solver(PLATE)

    def interrupt(fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate(own, 8, report=interrupt)
    with pytest.raises(FormatError, match="unfinished"):
        open_dataset("runs.h5.partial")
    assert not OUT.exists() and generate(own, 8).earlier >= 2
    Path("mended").touch()
    Path("calls").write_text("")
    header, earlier = generate(own, 12)
    assert (earlier, len(Path("calls").read_text()), header.failed) == (6, 6, {})
    with h5py.File(OUT) as file:
        np.testing.assert_array_equal(file["a"], Design.drawn(VARY, 12, 0).inputs["a"])
        np.testing.assert_allclose(file["peak"], file["b"][:] + 18 * file["a"][:])
    with pytest.raises(Occupied, match="not among these"):
        generate(own, 4)
    with pytest.raises(Occupied, match="edited"):
        generate(solver(PLATE + "\n# edited"), 12)
    assert generate(own, 4, overwrite=True).earlier == 0


def test_a_table_names_its_runs_and_gives_units_and_vectors(solver):
    code = """
    def solve(load, k, gain):
        r = np.linspace(1, 2, 9)
        return {"s": gain * k * (load[0] + load[1] * r), "r": r}
    """
    rows = "".join(f"{10 + i},{i},{i * i},{1 + i / 2}\n" for i in range(5))
    Path("t.csv").write_text(f"run,load.0,load.1,k [Pa]\n{rows}")
    generate_runs(pool_of(solver(code)), Design.listed(Path("t.csv"), ["gain=2"], 0, ()), OUT)
    with open_dataset(OUT) as data:
        inputs = {v.name: v.units for v in data.signature.inputs}
        assert (inputs, data.name(4)) == ({"load": "", "k": "Pa", "gain": ""}, "14")
        np.testing.assert_allclose(
            data.read(2, 3)["s"][0], 4 * (2 + 4 * data.signature.axis("r").nodes())
        )
    Path("t.csv").write_text("run,k,j\nfirst,1,1\nsecond,,2\n")
    with pytest.raises(InputError, match="no number for second"):
        Design.listed(Path("t.csv"), [], 0, ())


def test_numbers_alone_and_trajectories_need_no_flags(solver):
    generate(solver("def solve(a, b): return {'y': a * b, 'x': a + b}"), 6)
    with open_dataset(OUT) as data:
        assert data.signature.geometry == "table" and len(data.signature.outputs) == 2
    code = """
    def solve(a, b):
        t, x = np.arange(7.0), np.linspace(0, 1, 12)
        return {"T": 300 + a * t[:, None] * np.cos(b * x / 9), "t": t, "x": x}
    """
    generate(solver(code), 20, overwrite=True)
    with open_dataset(OUT) as data:
        assert (data.signature.default_steps, data.signature.grid) == (6, (12,))


def test_nothing_is_written_if_no_run_succeeds(solver):
    with pytest.raises(SolverError, match="not finite"):
        generate(solver("def solve(a, b): return {'c': np.inf}"), 3)
    assert not list(Path().glob("*runs.h5*"))
