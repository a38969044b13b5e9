"""Several files, folders of runs with their tables, and zips of them."""

import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.errors import FormatError, InputError, LimitError
from data_gen.formats import Layout, open_dataset
from data_gen.formats.layout import stack

X, Y = np.linspace(0, 1.5, 9), np.linspace(0, 1, 7)
SPEED = {"outputs": ["speed"]}


def speed(inflow):
    return inflow * (1 + X[:, None] ** 2 + Y)


@pytest.fixture
def runs(tmp_path):
    """Run n has an inflow of n. The table lists them backwards."""
    folder = tmp_path / "runs"
    for n in range(1, 13):
        (folder / f"run{n}").mkdir(parents=True)
        np.savez(folder / f"run{n}" / "field.npz", speed=speed(n), x=X, y=Y)
        (folder / f"run{n}" / "solver.log").write_text("converged\n")
    rows = [f"run{n},{n},7,{n + 90},ok" for n in range(12, 0, -1)]
    (folder / "params.csv").write_text("\n".join(["run,inflow [m/s],rho,seed,note", *rows]))
    for stray in ("README.md", ".DS_Store", "__MACOSX/._run1/field.npz", "plots/run1.png"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("not data")
    return folder


@pytest.mark.parametrize("way", ["folder", "zip", "wrapped zip", "upload", "pattern", "files"])
def test_a_folder_of_runs_takes_its_table_s_varying_columns(way, runs, tmp_path, load):
    paths, flags = runs, {}
    if way == "pattern":
        paths = [*(runs / f"run{n}" for n in range(1, 13)), runs / "params.csv"]
    elif way == "files":
        paths = [runs / f"run{n}" / "field.npz" for n in range(1, 13)]
        flags = {"table": runs / "params.csv"}
    elif way != "folder":
        root = (runs, ".") if way == "zip" else (tmp_path, "runs")
        paths = shutil.make_archive(tmp_path / "all", "zip", *root)
        paths = shutil.move(paths, tmp_path / "upload") if way == "upload" else paths
    dataset, found = load(paths, untrusted=way == "upload", **SPEED, **flags)
    assert [(v.name, v.units) for v in dataset.signature.inputs] == [("inflow", "m/s")]
    assert [dataset.name(i) for i in range(12)] == [f"run{n}" for n in range(1, 13)]
    assert_array_equal(found["inflow"], range(1, 13))
    assert_allclose(found["speed"], [speed(n) for n in range(1, 13)], rtol=1e-6)
    assert dataset.provenance["constants"] == {"rho": 7}
    assert len(dataset.files) == (1 if "zip" in way or way == "upload" else 13)


def test_failed_runs_are_left_out_and_named(runs, load):
    trained, _ = load(runs, **SPEED)
    first = runs / "run1" / "field.npz"
    first.write_bytes(first.read_bytes()[:500])
    np.savez(runs / "run2" / "field.npz", speed=np.nan * speed(1), x=X, y=Y)
    np.savez(runs / "run3" / "field.npz", x=X, y=Y)
    np.savez(runs / "run4" / "field.npz", speed=1e24 * speed(1), x=X, y=Y)
    np.savez(runs / "run5" / "field.npz", speed=speed(5)[:4], x=X, y=Y)
    (runs / "run6" / "field.npz").unlink()
    causes = ["cannot be read", "NaN", "has no speed", "e+24", "shape [4, 7]", "no data"]
    for dataset, found in (
        load(runs, **SPEED),
        load(runs, trained.signature, trained_on=trained.provenance),
    ):
        assert_array_equal(found["inflow"], range(7, 13))
        for n, cause in enumerate(causes, 1):
            assert cause in dataset.left_out[f"run{n}"]
            assert any(line.startswith(f"left out run{n}:") for line in dataset.describe())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("run3,", "run33,", "no row for run3. Its rows run33"),
        ("run3,", "run4,", "both name 'run4'"),
        ("\nrun", "\ncase", "names none of the runs"),
        ("run3,3,", "run3,,", "run3: inflow is NaN"),
    ],
)
def test_a_wrong_table_is_named(old, new, cause, runs, load):
    table = runs / "params.csv"
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(FormatError, match=cause):
        load(runs, **SPEED)


def test_two_tables_need_a_flag_and_numbers_may_stand_for_names(runs, load):
    (runs / "other.csv").write_text("id,inflow\n" + "\n".join(f"{n},{-n}" for n in range(1, 13)))
    with pytest.raises(FormatError, match="--table"):
        load(runs, **SPEED)
    assert_array_equal(
        load(runs, table=runs / "other.csv", **SPEED)[1]["inflow"], -np.arange(1, 13)
    )


def test_a_table_or_a_folder_is_a_request(runs, load):
    trained, _ = load(runs, **SPEED)
    model = {"trained_on": trained.provenance}
    dataset, found = load(runs / "params.csv", trained.signature, False, **model)
    assert (dataset.name(0), found["inflow"][0]) == ("run12", 12)
    (runs / "run1" / "field.npz").write_text("damaged")
    assert_array_equal(load(runs, trained.signature, False, **model)[1]["inflow"], range(1, 13))
    (runs / "new.csv").write_text("run,inflow [km/h]\na,36\n")
    assert_allclose(load(runs / "new.csv", trained.signature, False, **model)[1]["inflow"], [10])
    (runs / "new.csv").write_text("run,inflow [kg]\na,36\n")
    with pytest.raises(InputError, match="units of kg; expected m/s"):
        load(runs / "new.csv", trained.signature, False, **model)


def test_runs_on_other_nodes_are_refused(runs, load):
    np.savez(runs / "run5" / "field.npz", speed=speed(5), x=2 * X, y=Y)
    with pytest.raises(InputError, match="x: got other nodes in run5"):
        load(runs, **SPEED)


@pytest.mark.parametrize("spooled", [2**20, 0], ids=["small", "large"])
@pytest.mark.parametrize("way", ["one file", "an array a file", "a frame a file"])
def test_runs_of_different_lengths_lose_no_frames(way, spooled, tmp_path, waves, monkeypatch):
    monkeypatch.setattr(stack, "SPOOLED_BYTES", spooled or 200)
    u, x, lengths = waves(18, 10, 16), np.arange(16) / 16, [6, 10, 8] * 6
    for run, length in enumerate(lengths):
        (folder := tmp_path / f"case_{run}").mkdir()
        arrays = {"u": u[run, :length], "x": x, "t": 0.5 * np.arange(length)}
        if way == "one file":
            np.savez(folder / "all.npz", **arrays)
        for name, array in arrays.items() if way == "an array a file" else ():
            np.save(folder / name, array)
        for k in range(length) if way == "a frame a file" else ():
            np.savez(folder / f"step_{k}.npz", u=u[run, k], x=x, t=0.5 * k)
    before = len(list(Path("/dev/fd").glob("*")))
    with open_dataset(tmp_path) as dataset:
        assert dataset.ragged
        assert dataset.signature.rollout.interval == 0.5
        for run, length in enumerate(lengths):
            assert dataset.shapes(run)["u"] == (length - 1, 16)
            assert_array_equal(dataset.read(run, run + 1)["u"][0], u[run, 1:length])
        assert len(list(Path("/dev/fd").glob("*"))) < before + 16


@pytest.mark.parametrize("in_folder", [False, True])
def test_files_of_many_samples_follow_each_other(in_folder, tmp_path, load, waves):
    u = waves(30, 2, 32)
    for number, part in ((2, u[:20]), (10, u[20:])):
        np.savez(tmp_path / f"part{number}.npz", a=part[:, 0], u=part[:, 1])
    paths = tmp_path if in_folder else [tmp_path / "part2.npz", tmp_path / "part10.npz"]
    dataset, found = load(paths)
    assert_array_equal(found["u"], u[:, 1])
    assert dataset.name(21) == "part10-1"
    assert_array_equal(load(paths, dataset.signature)[1]["a"], u[:, 0])


def test_a_constant_that_differs_between_files_becomes_an_input(test_data, load):
    paths = [test_data / "files" / f"well_tcool_{value}.hdf5" for value in (0.1, 0.3)]
    dataset, found = load(paths)
    assert_allclose(found["tcool"], [0.1] * 7 + [0.3] * 7)
    assert [dataset.group(i) for i in range(14)] == [0] * 7 + [1] * 7
    with h5py.File(paths[1]) as file:
        assert_array_equal(found["density"][7:, 0], file["t0_fields/density"][0, 1:])


@pytest.mark.parametrize("name", ["../run.npz", "/tmp/run.npz", "a\\..\\..\\run.npz"])
def test_a_zip_s_names_stay_inside_it(name, tmp_path):
    with zipfile.ZipFile(tmp_path / "upload", "w") as archive:
        archive.writestr(name, "")
    with pytest.raises(FormatError, match="outside the zip"):
        open_dataset(tmp_path / "upload", untrusted=True)


def test_the_files_of_an_uploaded_zip_share_one_allowance(tmp_path, monkeypatch):
    monkeypatch.setattr("data_gen.formats.readers.storage.UNPACKED_FLOOR", 2**20)
    monkeypatch.setattr("data_gen.formats.readers.storage.UNPACKED_RATIO", 1)
    np.savez_compressed(tmp_path / "run.npz", u=np.zeros((256, 256)))
    with zipfile.ZipFile(tmp_path / "upload", "w") as archive:
        for run in range(8):
            archive.write(tmp_path / "run.npz", f"run{run}.npz")
    with pytest.raises(LimitError, match="unpack"):
        open_dataset(tmp_path / "upload", Layout(outputs=["u"]), untrusted=True)


@pytest.mark.parametrize("suffix", [".nc", ".npz"])
def test_a_run_may_have_an_axis_the_other_way(suffix, tmp_path, load):
    import xarray as xr

    x = np.linspace(0, 1, 6)
    for run in range(4):
        y, path = x[:: (-1) ** run], tmp_path / f"run{run}{suffix}"
        u = run + np.add.outer(x, 10 * y)
        if suffix == ".nc":
            xr.Dataset({"u": (("x", "y"), u), "gain": run}, {"x": x, "y": y}).to_netcdf(path)
        else:
            np.savez(path, u=u, gain=run, x=x, y=y)
    if suffix == ".npz":
        with pytest.raises(InputError, match=r"other way in run1.*--axes"):
            load(tmp_path)
    found = load(tmp_path, axes=["u=x,y"] * (suffix == ".npz"))[1]["u"]
    expected = np.arange(4)[:, None, None] + np.add.outer(x, 10 * x)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("in_table", [True, False])
def test_results_beside_the_parameters_are_not_taken_for_inputs(in_table, tmp_path, load):
    rng, rows = np.random.default_rng(0), ["run,inflow,radius,drag"]
    for n, (inflow, radius) in enumerate(rng.uniform(1, 3, (20, 2))):
        drag = radius * inflow**2 * (0.4 + 6 / (1 + np.sqrt(inflow * radius)))
        own = {} if in_table else {"inflow": inflow, "radius": radius, "drag": drag}
        np.savez(tmp_path / f"run{n}.npz", speed=speed(inflow * radius), x=X, y=Y, **own)
        rows.append(f"run{n},{inflow:.4},{radius:.4},{drag:.4}")
    if in_table:
        (tmp_path / "doe.csv").write_text("\n".join(rows))
    with pytest.raises(FormatError, match=r"drag follows .* --inputs inflow,radius\."):
        load(tmp_path)
    for flags in (
        {"inputs": ["inflow", "radius"]},
        {"outputs": ["speed", "drag"]},
        {"ignore": ["drag"]},
    ):
        assert [v.name for v in load(tmp_path, **flags)[0].signature.inputs] == ["inflow", "radius"]
