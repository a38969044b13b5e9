"""Results on meshes are read back by VTK and by meshio, and compared with the files given."""

import csv
from pathlib import Path

import h5py
import meshio
import numpy as np
import pytest
import pyvista as pv
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.errors import InputError
from data_gen.formats import Layout, open_dataset
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.inference.batch_prediction import FileTask, predict_file
from models.inference.prediction import Policy, Prediction
from models.inference.results.targets import Target
from models.surrogates.base import Surrogate


def exact(batch):
    """`v` is each node's place, and `k` is the x of each cell's middle."""
    points, cells, count = batch.inputs["points"], batch.inputs["cells"], len(batch)
    middles = [xyz[corners, 0].mean(1) for xyz, corners in zip(points, cells, strict=True)]
    fields = {"v": np.float32(points).transpose(0, 2, 1), "k": np.float32(middles)}
    return Prediction(fields, np.full(count, "surrogate"), np.full(count, 0.25), [""] * count)


def predict(path, *outputs):
    with open_dataset(path, Layout(outputs=["v", "k"])) as data:
        signature = data.signature
    bundle = Bundle(
        Manifest(signature=signature, architecture=Named(name="fno", settings={})),
        Surrogate(signature),
    )
    for output in outputs:
        with open_dataset(path, Layout(), signature, with_outputs=False) as data:
            task, target = FileTask(data, bundle, "demo", Policy()), Target.named(output)
            target.check(task.description, False, [])
            target.working.parent.mkdir(exist_ok=True)
            predict_file(task, exact, target.working)
            target.deliver()


def strip(path, squares):
    """Unit squares at z = 4, a triangle at their end, and a line along the first one's side."""
    points = np.array([[x, y, 4.0] for x in range(squares + 1) for y in (0, 1)] + [[-3, 0, 4]])
    quads = [[2 * x, 2 * x + 2, 2 * x + 3, 2 * x + 1] for x in range(squares)]
    blocks = [("line", [[0, 2]]), ("quad", quads), ("triangle", [[0, 1, len(points) - 1]])]
    k = [np.zeros(len(rows)) for _, rows in blocks]
    mesh = meshio.Mesh(points, blocks, {"v": points[:, :2]}, {"k": k})
    mesh.write(path)
    return mesh, [np.nan, *(np.arange(squares) + 0.5), -1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()


def test_answers_lie_on_each_run_s_own_nodes_and_cells():
    given = {f"r{n}": strip(f"runs/r{n}.vtu", squares) for n, squares in enumerate([2, 5, 3])}
    predict("runs", "o/", "o/", "o.h5", "o.npz", "o.nc")
    with Path("o/summary.csv").open() as file:
        assert [row["run"] for row in csv.DictReader(file)] == list(given)
    with np.load("o.npz") as npz, h5py.File("o.h5") as h5, xr.open_dataset("o.nc") as nc:
        stored = [dict(npz), {n: h5[n][...] for n in h5}, {n: nc[n].values for n in nc.variables}]
    for index, (run, (mesh, middles)) in enumerate(given.items()):
        ours, vtk = meshio.read(f"o/{run}.vtu"), pv.read(f"o/{run}.vtu")
        assert_array_equal(ours.points, mesh.points)
        np.testing.assert_equal(ours.cells_dict, mesh.cells_dict)
        assert_array_equal(vtk.cells, pv.read(f"runs/{run}.vtu").cells)
        assert_allclose(vtk.point_data["v"], mesh.points[:, :2])
        assert_allclose(np.concatenate(ours.cell_data["k"]), middles, rtol=1e-6)
        assert ours.field_data["source"].tobytes() == b"surrogate\n"
        for arrays in stored:
            nodes, cells = arrays["node_count"][index], arrays["cell_count"][index]
            assert_array_equal(arrays["points"][index, :nodes], mesh.points)
            assert_allclose(arrays["v"][index, :, :nodes], mesh.points[:, :2].T)
            assert_allclose(arrays["k"][index, :cells], middles, rtol=1e-6)
            assert arrays["cells"][index, 0].tolist() == [0, 2, -1, -1]
    with pytest.raises(InputError, match="FOLDER/"):
        predict("runs", "o.vtu")


def test_polyhedra_are_written_back():
    corners = [[x, y, z] for z in (0.0, 1) for x, y in [(0, 0), (2, 0), (2, 1), (0, 1)]]
    faces = ["0321", "4567", "0154", "1265", "2376", "3047"]
    stream = [6, *(int(digit) for face in faces for digit in "4" + face)]
    grid = pv.UnstructuredGrid([len(stream), *stream], [pv.CellType.POLYHEDRON], corners)
    grid.point_data["v"], grid.cell_data["k"] = grid.points, [0.0]
    grid.save("a.vtu")
    predict("a.vtu", "o.vtu")
    found = pv.read("o.vtu")
    assert found.get_cell(0).n_faces == 6 and found.volume == pytest.approx(2)
    assert found.cell_data["k"] == pytest.approx(1)
    assert_allclose(meshio.read("o.vtu").point_data["v"], corners)


def test_bare_cells_are_stored_once_for_runs_that_share_them():
    points, cells = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [2, 0], [2, 1.0]]), [[0, 1, 2, 3]]
    cells = np.array([*cells, [1, 4, 5, 2]])
    np.savez("a.npz", points=points, cells=cells, v=np.ones((1, 6, 2)), k=np.ones((1, 2)))
    predict("a.npz", "o.npz", "o.vtu")
    with np.load("o.npz") as arrays:
        assert_array_equal(arrays["cells"], cells)
    assert_array_equal(meshio.read("o.vtu").cells_dict["quad"], cells)
    assert pv.read("o.vtu").cell_data["k"].tolist() == [0.5, 1.5]
