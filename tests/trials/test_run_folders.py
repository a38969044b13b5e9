"""Folders of runs with the untidiness that real studies have."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from data_gen.errors import FormatError, InputError
from data_gen.formats import Layout, open_dataset

X = np.linspace(0.1, 0.5, 12)
TIMES = np.arange(9) / 4
RUNS = range(18)
T = Layout(outputs=("T",))


def study(folder, titles="run,a", row=lambda n: f"run{n},{n + 1}", without=()):
    (folder / "params.csv").write_text("\n".join([titles, *map(row, RUNS)]))
    for n in set(RUNS) - set(without):
        (folder / f"run{n}").mkdir()
        np.savez(folder / f"run{n}" / "out.npz", T=300 + (n + 1) * X, x=X)
    return folder


def with_load(folder, times):
    for n in RUNS:
        frames = 300 + np.outer(TIMES, X) * (n + 1)
        np.savez(folder / f"run{n}" / "out.npz", T=frames, x=X, t=TIMES)
        rows = (f"{time},{n + k}" for k, time in enumerate(times))
        (folder / f"run{n}" / "load.csv").write_text("\n".join(["time [s],power [W]", *rows]))
    return Layout(inputs=("power",), outputs=("T",))


@pytest.mark.parametrize("times", [TIMES, TIMES[:-1], TIMES[1:]])
def test_a_schedule_may_have_a_file_of_its_own(times, tmp_path):
    with open_dataset(tmp_path, with_load(study(tmp_path), times)) as data:
        assert_allclose(data.read(2, 3)["power"], [2 + np.arange(8)])


@pytest.mark.parametrize("times", [2 * TIMES, np.arange(21) / 10])
def test_a_schedule_at_other_times_is_not_paired_with_the_frames(times, tmp_path):
    layout = with_load(study(tmp_path), times)
    with pytest.raises(FormatError, match="load, whose time is not that of out"):
        open_dataset(tmp_path, layout)
    with open_dataset(tmp_path, T) as data:
        assert data.signature.rollout.interval == 0.25


def test_an_input_file_that_runs_the_other_way_is_not_read_backwards(tmp_path):
    for n in RUNS:
        (run := tmp_path / f"run{n}").mkdir()
        field = xr.DataArray(n + X, {"x": X}, "x")
        xr.Dataset({"T": field, "q": field}).to_netcdf(run / "out.nc")
        xr.Dataset({"k": field[::-1]}).to_netcdf(run / "in.nc")
    with pytest.raises(FormatError, match="in, whose x is not that of out"):
        open_dataset(tmp_path, Layout(inputs=("k",), outputs=("T",)))


def test_runs_of_two_directions_are_not_told_to_ignore_their_coordinates(tmp_path):
    np.savez(study(tmp_path) / "run3" / "out.npz", T=300 + 4 * X[::-1], x=X[::-1])
    with pytest.raises(InputError, match="the other way in run3") as caught:
        open_dataset(tmp_path, T)
    assert "--ignore" not in str(caught.value)


@pytest.mark.parametrize(
    ("title", "good", "bad"),
    [
        ("Status", "ok", "FAILED"),
        ("converged", 1, 0),
        ("converged", True, False),
        ("exit_code", 0, 9),
        ("Solver status", "Converged", "Max iterations"),
        ("success", "yes", "no"),
    ],
)
def test_a_run_that_the_table_calls_failed_is_left_out(title, good, bad, tmp_path):
    study(tmp_path, f"run,a,{title}", lambda n: f"run{n},{n + 1},{bad if n == 3 else good}")
    with open_dataset(tmp_path, T) as data:
        assert data.left_out == {"run3": f"its {title} in the table is {bad}"}
        assert 4 not in data.read(0, len(data))["a"]


@pytest.mark.parametrize(
    ("title", "good", "bad"), [("status", "ok", "diverged " * 20), ("converged", 1, 0)]
)
def test_so_is_a_row_of_a_plain_table(title, good, bad, tmp_path):
    rows = (f"{n},{n * n + 0.5},{bad if n == 3 else good}" for n in range(8))
    (path := tmp_path / "runs.csv").write_text("\n".join([f"a,T,{title}", *rows]))
    with open_dataset(path, T.replace(inputs=("a",))) as data:
        assert list(data.left_out) == ["sample 3"] and 3 not in data.read(0, 7)["a"]
    with open_dataset(path, T.replace(inputs=("a",), ignore=(title,))) as data:
        assert len(data) == 8


def test_a_tables_marker_for_no_result_is_not_learned(tmp_path):
    rows = (f"{n},{-9999 if n == 3 else n + 0.5}" for n in range(8))
    (path := tmp_path / "runs.csv").write_text("\n".join(["a,T", *rows]))
    with pytest.raises(InputError, match="--fill -9999"):
        open_dataset(path, T.replace(inputs=("a",)))
    with open_dataset(path, T.replace(inputs=("a",), fill=(-9999,))) as data:
        assert list(data.left_out) == ["sample 3"]


def test_titles_with_spaces_are_bookkeeping_too(tmp_path):
    study(tmp_path, "run,a,CPU time [s],No.", lambda n: f"run{n},{n + 1},{9 - n},{n}")
    with open_dataset(tmp_path, T) as data:
        assert [variable.name for variable in data.signature.inputs] == ["a"]


def test_an_inner_diameter_is_an_input(tmp_path):
    study(tmp_path, "run,pipe ID [mm],runtime [s],seed", lambda n: f"run{n},{n + 1},{n},{n}")
    with open_dataset(tmp_path, T) as data:
        assert [variable.name for variable in data.signature.inputs] == ["pipe ID"]


def test_a_constant_is_compared_in_its_own_units(tmp_path):
    study(tmp_path, "run,a,depth [mm]", lambda n: f"run{n},{n + 1},500")
    with open_dataset(tmp_path, T) as data:
        model = {"signature": data.signature, "trained_on": data.provenance, "with_outputs": False}
    (request := tmp_path / "new.csv").write_text("a,depth [m]\n2,0.5\n")
    with open_dataset(request, **model) as data:
        assert data.read(0, 1)["a"] == 2
    request.write_text("a,depth [m]\n2,500\n")
    with pytest.raises(InputError, match="depth"):
        open_dataset(request, **model)


def test_numbered_rows_serve_when_a_run_left_nothing(tmp_path):
    with open_dataset(study(tmp_path, "id,a", lambda n: f"{n},{n + 1}", [3]), T) as data:
        found = data.read(0, len(data))
        assert list(data.left_out) == ["3"]
    assert_allclose(found["T"], 300 + np.outer(found["a"], X))


def test_numbered_rows_that_may_be_off_by_one_are_refused(tmp_path):
    with pytest.raises(FormatError, match="names none of the runs"):
        open_dataset(study(tmp_path, "id,a", lambda n: f"{n},{n + 1}", [0]), T)


def test_frames_named_by_their_times(tmp_path):
    for n in RUNS:
        (run := tmp_path / f"run{n}").mkdir()
        for time in TIMES:
            np.savez(run / f"T_{time:g}.npz", T=n + time * X)
    with open_dataset(tmp_path, T) as data:
        assert data.signature.rollout.interval == 0.25
        assert_allclose(data.read(0, 1)["T"][0], np.outer(TIMES[1:], X), rtol=1e-6)


def with_arrays(folder, arrays):
    for n in RUNS:
        frames = 300 + np.outer(TIMES, X) * (n + 1)
        np.savez(folder / f"run{n}" / "out.npz", T=frames, x=X, t=TIMES, **arrays(n, frames))
    return folder


@pytest.mark.parametrize("shape", [(8,), (9,), (12,), (8, 12)])
def test_a_run_s_own_input_beside_a_table_is_not_passed_over(shape, tmp_path):
    rng = np.random.default_rng(0)
    with_arrays(study(tmp_path), lambda n, _: {"q": rng.random(shape)})
    with pytest.raises(FormatError, match="--inputs a,q to use it, or --ignore q to"):
        open_dataset(tmp_path, T)
    with open_dataset(tmp_path, T.replace(inputs=("a", "q"))) as data:
        assert {variable.name for variable in data.signature.inputs} == {"T0", "a", "q"}
    with open_dataset(tmp_path, T.replace(ignore=("q",))) as data:
        assert {variable.name for variable in data.signature.inputs} == {"T0", "a"}


def test_other_results_and_shared_arrays_need_no_flag(tmp_path):
    wall = np.where(X < 0.2, np.nan, X)
    with_arrays(study(tmp_path), lambda n, T: {"p": 2 * T, "peak": T.max(), "wall": wall})
    with open_dataset(tmp_path, T) as data:
        assert {variable.name for variable in data.signature.inputs} == {"T0", "a"}


@pytest.mark.parametrize("spare", [0, 1])
def test_runs_of_different_lengths_get_the_steps_that_each_gets_alone(spare, tmp_path):
    rng = np.random.default_rng(0)
    for n in RUNS:
        frames = 7 + n % 3
        arrays = {"T": rng.random((frames, 12)), "q": rng.random(frames - 1 + spare)}
        np.savez(tmp_path / f"run{n}.npz", x=X, t=TIMES[:frames], **arrays)
    with open_dataset(tmp_path, T.replace(inputs=("q",))) as data:
        model = {"signature": data.signature, "trained_on": data.provenance, "with_outputs": False}
    with open_dataset(tmp_path, **model) as together:
        for n in range(3):
            with open_dataset(tmp_path / f"run{n}.npz", **model) as alone:
                assert alone.read(0, 1)["q"].shape == (1, 6 + n)
                assert_allclose(together.read(n, n + 1)["q"], alone.read(0, 1)["q"])


def test_accents_pair_however_they_are_encoded(tmp_path):
    rows = "".join(f"d\u00e9bit{n},{n + 1}\n" for n in RUNS)
    (tmp_path / "params.csv").write_text(f"run,a\n{rows}", encoding="utf-8")
    for n in RUNS:
        np.savez(tmp_path / f"de\u0301bit{n}.npz", T=(n + 1) * X, x=X)
    with open_dataset(tmp_path, T) as data:
        found = data.read(0, len(RUNS))
    assert_allclose(found["T"], np.outer(found["a"], X), rtol=1e-6)


@pytest.mark.parametrize("a", [2.0, np.arange(1.0, 4)])
def test_an_initial_state_that_is_named_as_the_output_is_told_its_flag(a, tmp_path):
    with open_dataset(with_arrays(study(tmp_path), lambda *_: {}), T) as data:
        model = {"signature": data.signature, "trained_on": data.provenance, "with_outputs": False}
    np.savez(request := tmp_path / "new.npz", T=np.multiply.outer(a, X), a=a, x=X)
    with pytest.raises(InputError, match="initial state, give --inputs T0=T"):
        open_dataset(request, **model)
    with open_dataset(request, Layout(inputs=("T0=T",)), **model) as data:
        assert_allclose(data.read(0, len(data))["T0"], np.outer(a, X), rtol=1e-6)
