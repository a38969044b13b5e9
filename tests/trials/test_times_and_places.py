"""Times and places that a file states are never dropped without a check."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from data_gen.errors import InputError
from data_gen.formats import Layout, open_dataset
from models.inference.batch_prediction import predict_file
from models.inference.prediction import Prediction
from tests.models.inference.conftest import task_for

TIMES = 10.0 * np.arange(12)
T = Layout(outputs=("T",))


def histories(folder, times=lambda n: TIMES, units="s"):
    folder.mkdir()
    (folder / "params.csv").write_text("run,a\n" + "".join(f"run{n},{n + 1}\n" for n in range(6)))
    for n in range(6):
        columns = {f"time [{units}]": times(n), "T [K]": 300 + (n + 1) * TIMES}
        pd.DataFrame(columns).to_csv(folder / f"run{n}.csv", index=False)
    return folder


def test_a_probe_s_history_keeps_its_times(tmp_path):
    with open_dataset(histories(tmp_path / "train"), T) as data:
        model = {"signature": data.signature, "trained_on": data.provenance}
    later = histories(tmp_path / "minutes", lambda n: n + TIMES / 60, "min")
    with open_dataset(later, **model) as data:
        assert len(data) == 6
    with pytest.raises(InputError, match="12 times over 220 s; expected the model's 12 over 110 s"):
        open_dataset(histories(tmp_path / "slow", lambda n: 2 * TIMES), **model)


def test_histories_at_different_times_are_not_mixed(tmp_path):
    runs = histories(tmp_path / "runs", lambda n: TIMES * (1 + n))
    with pytest.raises(InputError, match="other times in some runs"):
        open_dataset(runs, T)
    with open_dataset(runs, Layout(outputs=("T",), ignore=("time",))) as data:
        assert len(data) == 6


def test_a_schedule_that_was_logged_more_often_is_not_cut_short(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "runs.npz", T=rng.random((20, 12, 7)), q=rng.random((20, 66)), t=TIMES)
    layout = Layout(inputs=("q",), outputs=("T",), axes=("q=sample,time",))
    with pytest.raises(InputError, match="66 values in time; expected one for each of 11 steps"):
        open_dataset(tmp_path / "runs.npz", layout)


def test_rows_of_longitude_and_latitude_are_a_grid(tmp_path):
    lon, lat = np.meshgrid(np.arange(-30.0, -22), np.arange(60.0, 54, -1))
    (tmp_path / "params.csv").write_text("run,a\n" + "".join(f"run{n},{n}\n" for n in range(6)))
    for n in range(6):
        columns = {"Lon": lon.ravel(), "Lat": lat.ravel(), "T": (n * lon + lat**2).ravel()}
        pd.DataFrame(columns).to_csv(tmp_path / f"run{n}.csv", index=False)
    with open_dataset(tmp_path, T) as data:
        assert [axis.name for axis in data.signature.space] == ["lat", "lon"]
        assert_allclose(data.read(2, 3)["T"][0], (2 * lon + lat**2)[::-1])


def probe_file(path, times=TIMES, **more):
    a = np.arange(1.0, 7)
    arrays = {"a": ("run", a), "T": (("run", "time"), 300 + np.outer(a, TIMES), {"units": "K"})}
    xr.Dataset(arrays | more, {"time": ("time", times, {"units": "s"})}).to_netcdf(path)
    return path


def test_histories_in_netcdf_are_read_as_those_in_tables(tmp_path):
    file = probe_file(tmp_path / "probes.nc")
    with open_dataset(histories(tmp_path / "runs"), T) as data:
        model = {"signature": data.signature, "trained_on": data.provenance}
        expected = data.read(0, 6)["T"]
    with open_dataset(file, T.replace(inputs=("a",))) as data:
        assert data.signature == model["signature"]
        assert_allclose(data.provenance["times"], TIMES)
        assert_allclose(data.read(0, 6)["T"], expected)
    with open_dataset(file, **model) as data:
        assert_allclose(data.read(0, 6)["T"], expected)


@pytest.mark.parametrize(("along", "size"), [("time", 12), ("x", 20)])
def test_a_history_may_follow_from_a_schedule_or_a_field(along, size, tmp_path):
    q = np.outer(np.arange(6), np.arange(size))
    file = probe_file(tmp_path / "probes.nc", q=(("run", along), q))
    with open_dataset(file, T.replace(inputs=("a", "q"))) as data:
        model = {"signature": data.signature, "trained_on": data.provenance}
        assert data.signature.rollout is None
    with open_dataset(file, **model) as data:
        assert_allclose(data.read(0, 6)["q"], q)
        assert_allclose(data.read(0, 1)["T"], [300 + TIMES])


X, Y = np.linspace(0, 3, 8), np.linspace(1, 2, 8)
XX, YY = np.meshgrid(X, Y)


def square_runs(folder, in_one_file, **coordinates):
    a = np.arange(1.0, 7)
    fields = a[:, None, None] * XX + YY**2
    if in_one_file:
        np.savez(folder / "runs.npz", a=a, T=fields, **coordinates)
        return folder / "runs.npz"
    for n, field in enumerate(fields):
        np.savez(folder / f"run{n}.npz", a=a[n], T=field, **coordinates)
    return folder


def assert_on_its_nodes(data):
    nodes = np.meshgrid(*(axis.nodes() for axis in data.signature.space), indexing="ij")
    at = dict(zip((axis.name for axis in data.signature.space), nodes, strict=True))
    assert_allclose(data.read(1, 2)["T"][0], 2 * at["x"] + at["y"] ** 2, rtol=1e-6)
    assert not any(line.startswith("assumed") for line in data.describe())


@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_square_grid_s_order_is_stated_with_the_flag_for_the_other(in_one_file, tmp_path):
    path, layout = square_runs(tmp_path, in_one_file, x=X, y=Y), T.replace(inputs=("a",))
    with open_dataset(path, layout) as data:
        assert [axis.name for axis in data.signature.space] == ["x", "y"]
        (line,) = (line for line in data.describe() if line.startswith("assumed  x is the first"))
    assert line.endswith("--axes T=sample,y,x")
    with open_dataset(path, layout.replace(axes=("T=sample,y,x",))) as data:
        assert_on_its_nodes(data)


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize(
    "coordinates",
    [
        {"x": XX, "y": YY},
        {"X": XX, "Y": YY},
        {"x": X, "y": Y, "X": XX, "Y": YY},
        {"X": XX, "Y": YY, "x": X, "y": Y},
    ],
)
def test_meshgrid_s_arrays_settle_a_square_grid_s_order(coordinates, in_one_file, tmp_path):
    path = square_runs(tmp_path, in_one_file, **coordinates)
    with open_dataset(path, T.replace(inputs=("a",))) as data:
        assert_on_its_nodes(data)


@pytest.mark.parametrize("times", [TIMES + 5, TIMES[::-1]])
@pytest.mark.parametrize("axes", [(), ("T=sample,component", "p=sample,component")])
def test_a_history_s_result_has_its_times(times, axes, tmp_path):
    file = probe_file(tmp_path / "probes.nc", times, p=(("run", "time"), np.outer(range(6), TIMES)))
    with open_dataset(file, Layout(inputs=("a",), outputs=("T", "p"), axes=axes)) as data:
        signature, model = data.signature, {"trained_on": data.provenance, "with_outputs": False}

    def predict(batch):
        fields = dict.fromkeys("Tp", np.float32([TIMES] * len(batch)))
        count = len(batch)
        return Prediction(fields, np.full(count, "surrogate"), np.zeros(count), [""] * count)

    (tmp_path / "new.csv").write_text("a\n2\n3\n")
    with open_dataset(tmp_path / "new.csv", signature=signature, **model) as data:
        data.model = signature
        predict_file(task_for(data), predict, tmp_path / "answers.h5")
    with xr.open_dataset(tmp_path / "answers.h5", decode_timedelta=False) as result:
        assert result["T"].dims == result["p"].dims == ("sample", "time")
        assert_allclose(result["time"], times)
        assert result["time"].units == "s"
