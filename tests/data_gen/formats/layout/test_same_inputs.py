"""One data set gives a model the same inputs, however it is saved."""

import itertools
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.formats import Layout, open_dataset

RUNS, STEPS = 18, 6
NODES = {"x": np.linspace(0, 2, 11), "y": np.linspace(0, 1, 9) ** 1.5}
FORMATS = ("npz", "h5", "mat", "pt", "nc")
ARRANGEMENTS = ("file", "shards", "file per run", "folder per run", "zip")
HOURS = {"hours": 1, "days": 1 / 24, "minutes": 60, "seconds": 3600}


def simulated():
    rng, (x, y) = np.random.default_rng(0), np.ix_(*NODES.values())
    k = 1 + rng.uniform(0, 1, (RUNS, 1, 1)) * x + rng.uniform(0, 1, (RUNS, 1, 1)) * y
    k[:, :2, :3] = np.nan
    rate, flux = rng.uniform(1, 2, RUNS), rng.uniform(1, 2, (RUNS, STEPS))
    heat = np.cumsum(np.pad(flux * rate[:, None], ((0, 0), (1, 0))), 1)
    return {"k": k, "rate": rate, "flux": flux, "u": 5 + heat[:, :, None, None] * k[:, None]}


def save(path, arrays, coordinates):
    """`arrays` holds (dimensions, values), and `coordinates` holds (values, units)."""
    plain = {name: values for name, (_, values) in arrays.items()}
    plain |= {name: values for name, (values, _) in coordinates.items()}
    if path.suffix == ".nc":
        listed = {n: (n, values, {"units": units}) for n, (values, units) in coordinates.items()}
        xarray.Dataset(arrays, listed).to_netcdf(path)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(plain)
            for name, (_, units) in coordinates.items():
                file[name].attrs["units"] = units
    elif path.suffix == ".mat":
        scipy.io.savemat(path, plain)
    elif path.suffix == ".pt":
        torch.save({name: torch.from_numpy(np.array(v)) for name, v in plain.items()}, path)
    else:
        np.savez(path, **plain)


def saved(folder, suffix, arrangement, rng=None):
    """With a generator, in a random order and direction of axes, and in random units."""
    data, order, step = simulated(), ["x", "y"], {"x": 1, "y": 1}
    length, unit, last = "m", "hours", False
    if rng:
        order, last = list(rng.permutation(order)), rng.random() < 0.5
        step = {name: int(rng.choice([1, -1])) for name in step}
    if rng and suffix in ("h5", "nc"):
        length, unit = str(rng.choice(["m", "mm"])), str(rng.choice(list(HOURS)))
    scale = 1000 if length == "mm" else 1
    coordinates = {n: (scale * nodes[:: step[n]], length) for n, nodes in NODES.items()}
    coordinates["time"] = (6.0 * np.arange(STEPS + 1) * HOURS[unit], f"{unit} since 2020-01-01")
    # NetCDF names the schedule's axis, so there it has a value for every frame.
    flux = np.pad(data["flux"], ((0, 0), (0, int(suffix == "nc"))), constant_values=1)
    arrays = {"rate": (("run",), data["rate"]), "flux": (("run", "time"), flux)}
    for name, time in (("k", []), ("u", ["time"])):
        usual, wanted = ["run", *time, "x", "y"], ["run", *(order + time if last else time + order)]
        values = data[name][..., :: step["x"], :: step["y"]]
        arrays[name] = (tuple(map(str, wanted)), values.transpose([usual.index(d) for d in wanted]))
    folder.mkdir()
    if arrangement in ("file", "shards"):
        parts = [slice(None)] if arrangement == "file" else [slice(0, 13), slice(13, None)]
        paths = [folder / f"part{number}.{suffix}" for number in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            save(path, {n: (d, v[part]) for n, (d, v) in arrays.items()}, coordinates)
        return paths
    del arrays["rate"]
    for run in range(RUNS):
        nested = arrangement != "file per run"
        path = folder / (f"run{run}/out.{suffix}" if nested else f"run{run}.{suffix}")
        path.parent.mkdir(exist_ok=True)
        save(path, {n: (d[1:], v[run]) for n, (d, v) in arrays.items()}, coordinates)
    rows = [f"run{run},{data['rate'][run]}" for run in rng.permutation(RUNS)]
    (folder / "design.csv").write_text("\n".join(["run,rate", *rows]))
    return shutil.make_archive(folder, "zip", folder) if arrangement == "zip" else folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    paths = saved(tmp_path_factory.mktemp("model") / "data", "h5", "file")
    with open_dataset(paths, Layout(inputs=["k", "rate", "flux"], outputs=["u"])) as dataset:
        return dataset


@pytest.mark.parametrize(
    ("seed", "case"), list(enumerate(itertools.product(FORMATS, ARRANGEMENTS)))
)
def test_every_way_of_saving_gives_the_same_inputs(seed, case, model, tmp_path, load):
    paths, truth = saved(tmp_path / "data", *case, np.random.default_rng(seed)), simulated()
    truth |= {"u0": truth["u"][:, 0], "u": truth["u"][:, 1:]}
    for with_outputs in (True, False):
        dataset, found = load(paths, model.signature, with_outputs, trained_on=model.provenance)
        assert dataset.signature.axes == model.signature.axes
        for name, values in found.items():
            assert_array_equal(values, truth[name].astype(np.float32))
    dataset, found = load(paths, inputs=["k", "rate", "flux"], outputs=["u"])
    order = [axis.name for axis in dataset.signature.space]
    assert_allclose(
        found["u"] if order == ["x", "y"] else found["u"].swapaxes(2, 3), truth["u"], 1e-6
    )
    assert_allclose(found["flux"], truth["flux"], 1e-6)
