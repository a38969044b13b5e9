import io
import sys
import zipfile

import meshio
import numpy as np
import pytest
import pyvista as pv
from scipy.spatial import Delaunay

from app.cli.main import cli
from data_gen.errors import FormatError, InputError
from data_gen.formats import Layout, Unnamed, open_dataset
from data_gen.numerics.mesh_geometry.mesh import Mesh


def triangles(seed, count=None):
    points = np.random.default_rng(seed).uniform(0, 1, (count or 20 + 3 * seed, 2))
    return points, Delaunay(points).simplices


def save(path, points, cells, z=0.0, **data):
    path.parent.mkdir(parents=True, exist_ok=True)
    points = np.c_[points, np.full(len(points), z)] if points.shape[1] == 2 else points
    blocks = cells if isinstance(cells, list) else [("triangle", cells)]
    meshio.write_points_cells(path, points, blocks, **data)
    return path


def samples(path, *known, trained_on=None, untrusted=False, **flags):
    layout = Layout(**flags)
    with open_dataset(path, layout, *known, untrusted=untrusted, trained_on=trained_on) as data:
        found = [{n: x[0] for n, x in data.read(i, i + 1).items()} for i in range(len(data))]
        assert [{n: x.shape for n, x in s.items()} for s in found] == [
            data.shapes(index) for index in range(len(data))
        ]
        return data, found


@pytest.fixture
def runs(tmp_path):
    """Six meshes, with a vector on the nodes, a value in each cell, and a table."""
    for run in range(6):
        points, cells = triangles(run)
        fields = {"point_data": {"v": run * points}, "cell_data": {"k": [points[cells, 0].mean(1)]}}
        save(tmp_path / f"runs/run{run}.vtu", points, cells, z=2.5, **fields)
    rows = "".join(f"run{run}.vtu,{10 * run}\n" for run in reversed(range(6)))
    (tmp_path / "runs/table.csv").write_text("run,load\n" + rows)
    return tmp_path / "runs"


def test_each_run_keeps_its_own_mesh_and_values(runs):
    data, found = samples(runs, outputs=["v", "k"])
    assert data.ragged and [v.name for v in data.signature.inputs] == ["points", "cells", "load"]
    again = samples(runs, data.signature)[1]
    for run, sample in enumerate(found):
        points, cells = triangles(run)
        assert np.array_equal(sample["points"], points) and np.array_equal(sample["cells"], cells)
        np.testing.assert_allclose(sample["v"], run * points.T, rtol=1e-6)
        np.testing.assert_allclose(sample["k"], points[cells, 0].mean(1), rtol=1e-6)
        assert sample["load"] == 10 * run
        np.testing.assert_equal(again[run], sample)


def test_a_damaged_run_is_left_out_of_training_and_stops_a_prediction(runs):
    signature = samples(runs, outputs=["v"])[0].signature
    (runs / "run3.vtu").write_bytes((runs / "run3.vtu").read_bytes()[:600])
    data = samples(runs, outputs=["v"])[0]
    assert len(data) == 5 and "damaged" in data.left_out["run3"]
    with pytest.raises(FormatError, match=r"run3.*damaged"):
        samples(runs, signature, False, ignore=["k"])


@pytest.mark.parametrize("suffix", [".vtu", ".npz"])
@pytest.mark.parametrize("fault", ["node 99 in cell 4", "nan.* at node 7"])
def test_a_bad_mesh_is_named(suffix, fault, tmp_path):
    points, cells = triangles(0)
    if "cell" in fault:
        cells[4, 1] = 99
    else:
        points[7, 0] = np.nan
    save(tmp_path / "a.vtu", points, cells, point_data={"u": np.ones(20)})
    np.savez(tmp_path / "a.npz", points=points, cells=cells, u=np.ones(20))
    with pytest.raises((FormatError, InputError), match=fault):
        samples(tmp_path / f"a{suffix}")


def test_a_mesh_in_other_units_or_dimensions_is_refused(runs, tmp_path):
    data, (points, cells) = samples(runs, outputs=["v"])[0], triangles(9)
    known = {"trained_on": data.provenance, "values": [("load", 1.0)]}
    samples(save(tmp_path / "a.vtu", 1.5 * points, cells), data.signature, False, **known)
    with pytest.raises(InputError, match="other units"):
        samples(save(tmp_path / "a.vtu", 25.4 * points, cells), data.signature, False, **known)
    bent = np.c_[points, points[:, 0] ** 2]
    with pytest.raises(InputError, match="3 dimensions; expected 2"):
        samples(save(tmp_path / "a.vtu", bent, cells), data.signature, False, **known)


def test_one_mesh_needs_an_input(tmp_path):
    points, cells = triangles(0)
    for run in range(3):
        fields = {"f": run * points[:, 0], "u": run * points[:, 1]}
        save(tmp_path / f"run{run}.vtu", points, cells, point_data=fields)
    with pytest.raises(Unnamed):
        samples(tmp_path)
    with pytest.raises(FormatError, match=r"same mesh.*also hold f"):
        samples(tmp_path, outputs=["u"])
    data = samples(tmp_path, inputs=["f"], outputs=["u"])[0]
    assert data.meshes.shared and not data.ragged


@pytest.mark.parametrize("form", ["plain", "turned", "from one", "columns", "named"])
def test_bare_arrays_need_no_extra(form, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvista", None)
    (points, cells), load = triangles(0), np.arange(1.0, 8)
    u = load[:, None, None] * points
    mesh, flags = {
        "plain": ({"points": points, "cells": cells}, {}),
        "turned": ({"nodes": points.T, "elements": cells.T}, {}),
        "from one": ({"points": np.stack([points] * 7), "triangles": cells + 1.0}, {}),
        "columns": ({"x": points[:, 0], "y": points[:, 1], "cells": cells}, {}),
        "named": ({"p": points, "tri": cells}, {"points": ["p"], "cells": "tri"}),
    }[form]
    path = write(load=load, u=u, **mesh)
    data, found = samples(path, inputs=["load"], outputs=["u"], **flags)
    for later in (path, write(load=load, u=u, points=points, cells=cells)):
        np.testing.assert_equal(
            samples(later, data.signature, trained_on=data.provenance)[1], found
        )
    assert len(found) == 7 and found[4]["load"] == 5
    assert np.array_equal(found[4]["points"], points) and np.array_equal(found[4]["cells"], cells)
    np.testing.assert_allclose(found[4]["u"], u[4].T, rtol=1e-6)


def test_without_the_extra_a_mesh_file_says_what_to_install(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvista", None)
    with pytest.raises(FormatError, match="`mesh` extra"):
        samples(runs, outputs=["v"])


def test_scattered_rows_are_points_alone(tmp_path):
    for run in range(4):
        points = triangles(run)[0]
        table = np.c_[points, points.sum(1)]
        np.savetxt(tmp_path / f"run{run}.csv", table, delimiter=",", header="x,y,T", comments="")
    data, found = samples(tmp_path)
    assert [variable.name for variable in data.signature.variables] == ["points", "T"]
    assert [len(sample["T"]) for sample in found] == [20, 23, 26, 29]
    np.testing.assert_allclose(found[2]["T"], found[2]["points"].sum(1), rtol=1e-6)


def test_mixed_cells_are_split_and_their_boundary_tags_become_inputs(tmp_path):
    points = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [2, 0.0]])
    blocks = [("line", [[0, 3]]), ("quad", [[0, 1, 2, 3]]), ("triangle", [[1, 4, 2]])]
    data = {"part": [[7], [1], [1]], "p": [[np.nan], [3.0], [5.0]]}
    (sample,) = samples(save(tmp_path / "a.vtu", points, blocks, cell_data=data), outputs=["p"])[1]
    assert sample["on_part_7"].tolist() == [1, 0, 0, 1, 0]
    assert Mesh(sample["points"], sample["cells"]).cell_sizes @ sample["p"] == 3 + 5 / 2


@pytest.mark.parametrize(
    "kind", ["QUADRATIC_HEXAHEDRON", "HEXAHEDRON", "PYRAMID", "QUADRATIC_TETRA", "QUADRATIC_QUAD"]
)
def test_splitting_keeps_every_node_whatever_their_numbers(kind, tmp_path):
    from vtkmodules.vtkFiltersSources import vtkCellTypeSource

    source = vtkCellTypeSource(cell_type=pv.CellType[kind], blocks_dimensions=(2, 2, 2))
    source.Update()
    grid, found = pv.wrap(source.GetOutput()), []
    rows = grid.cell_connectivity.reshape(grid.n_cells, -1)
    for order in (np.arange(grid.n_points), np.random.default_rng(0).permutation(grid.n_points)):
        other = pv.UnstructuredGrid(
            {pv.CellType[kind]: np.argsort(order)[rows]}, grid.points[order]
        )
        other["u"] = other.points[:, 0]
        other.save(tmp_path / "a.vtu")
        (sample,) = samples(tmp_path / "a.vtu")[1]
        mesh = Mesh(sample["points"], sample["cells"])
        assert mesh.cell_sizes.sum() == pytest.approx(2**mesh.dimensions) and not mesh.fault
        found.append(mesh.node_sizes[np.argsort(order)])
    assert found[0].min() > 0
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize("indexed", [False, True])
def test_frames_on_meshes_of_different_sizes_and_lengths(indexed, tmp_path):
    for run in range(17):
        points, cells = triangles(run % 2)
        lines = ['<VTKFile type="Collection"><Collection>']
        for frame in range(4 + run % 3):
            name, u = f"run{run}/u_{frame:02}.vtu", points[:, 0] + frame + run
            save(tmp_path / name, points, cells, point_data={"u": u, "k": points[:, 1]})
            lines.append(f'<DataSet timestep="{frame / 2}" part="0" file="{name}"/>')
        if indexed:
            (tmp_path / f"run{run}.pvd").write_text("".join(lines) + "</Collection></VTKFile>")
    data, found = samples(tmp_path, inputs=["k"], outputs=["u"])
    assert data.signature.rollout.interval == (0.5 if indexed else 1)
    assert found[5]["k"].shape == (23,) and found[4]["u"].shape == (4, 20)
    expected = triangles(1)[0][:, 0] + 5 + np.arange(6)[:, None]
    np.testing.assert_allclose(np.vstack([found[5]["u0"], found[5]["u"]]), expected, rtol=1e-6)


def test_a_viewer_s_copy_does_not_change_how_a_grid_is_read(tmp_path, noise):
    for run in range(3):
        save(tmp_path / f"run{run}/view.vtu", *triangles(0), point_data={"u": np.ones(20)})
        np.savez(tmp_path / f"run{run}/fields.npz", a=noise(8, 8), u=noise(8, 8))
    assert samples(tmp_path)[0].signature.grid == (8, 8)


def test_an_uploaded_zip_is_parsed_elsewhere_and_reads_the_same(runs, tmp_path, monkeypatch):
    data, expected = samples(runs, outputs=["v", "k"])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path in runs.iterdir():
            archive.write(path, path.name)
    (tmp_path / "upload").write_bytes(content.getvalue())
    monkeypatch.delattr("data_gen.mesh_files.parsing.parse")
    found = samples(tmp_path / "upload", data.signature, untrusted=True)[1]
    np.testing.assert_equal(found, expected)


def test_generated_meshes_are_read_without_their_padding(tmp_path):
    path = tmp_path / "plates.h5"
    cli(["generate", "plate", "-n", "2", "-o", str(path)], standalone_mode=False)
    for flags in ({}, {"outputs": ["von_mises"]}):
        data, found = samples(path, **flags)
        assert data.ragged and not data.signature.with_gaps
        for sample in found:
            assert Mesh(sample["points"], sample["cells"]).node_sizes.min() > 0


@pytest.mark.parametrize(
    ("name", "output", "shape", "size", "tag"),
    [
        ("fenics/sim_output.xdmf", "f_166", (3, 343), 1.0, None),
        ("pyvista/OpenFOAM/cavity", "U", (1, 3, 400), 1e-4, "on_movingWall"),
        ("pyvista/OpenFOAM/64BitFloats/case.foam", "p", (2,), 8.0, "on_emptyFaces"),
        (
            "pyvista/CylinderCrossflow/cylinder_Re35.case",
            "velocity",
            (3, 14831),
            111.71,
            "on_inlet",
        ),
        ("pyvista/can-vtu.hdf", "EQPS", (4800,), None, None),
        ("pyvista/disk_out_ref.ex2", "Temp", (8499,), None, "on_set_1"),
        ("pyvista/disk_out_ref_surface.vtp", "V", (3, 1990), None, None),
        ("pyvista/mug.e", "diffused", (1, 3774), None, "on_top"),
        ("pyvista/notch_disp.vtu", "Nodal Displacement", (3, 12717), 3.8486e-4, None),
        ("pyvista/notch_stress_fixed.vtk", "Nodal Stress", (6, 3537), 3.8486e-4, None),
        ("pyvista/singleSphereAnimation.pvd", "Normals", (1, 3, 64), None, None),
        ("pyvista/sqnz_s.adf.cgns", "Momentum", (3, 11264), None, "on_entree"),
        ("skfem/beams.msh", "gmsh:physical", (851,), 0.12, "on_fixed"),
        ("skfem/mixedtriquad.msh", "gmsh:physical", (88,), None, "on_boundary"),
        ("splashsurf/fluid_250_particles.vtu", "pressure", (250,), None, None),
    ],
)
def test_files_that_real_tools_wrote(name, output, shape, size, tag, shared_data):
    sample = samples(shared_data / "public/meshes/formats" / name, outputs=[output])[1][0]
    assert sample[output].shape == shape
    if size:
        assert Mesh(sample["points"], sample["cells"]).cell_sizes.sum() == pytest.approx(size, 1e-3)
    if tag:
        assert sample[tag].max() == 1


def test_a_morphed_mesh_with_its_samples_last(shared_data):
    path = shared_data / "public/meshes/holed_poisson/holed_poisson.pt"
    data, found = samples(path, inputs=["mu"], outputs=["u"])
    assert len(data) == 121 and not data.ragged and not data.meshes.shared
    assert Mesh(found[9]["points"], found[9]["cells"]).cell_sizes.sum() == pytest.approx(0.91)


@pytest.mark.parametrize("place", ["run{}.npz", "run{}/u.npz"])
@pytest.mark.parametrize("shared", ["grid.npz", "mesh.npz", "mesh.vtu"])
def test_a_file_beside_the_runs_places_their_values(shared, place, tmp_path):
    (points, cells), x = triangles(0), np.linspace(3, 4, 20)
    for run in range(4):
        (path := tmp_path / place.format(run)).parent.mkdir(exist_ok=True)
        np.savez(path, load=run, u=run * x)
    if shared == "mesh.vtu":
        save(tmp_path / shared, points, cells)
    else:
        arrays = {"x": x} if shared == "grid.npz" else {"points": points, "cells": cells}
        np.savez(tmp_path / shared, **arrays)
    data, found = samples(tmp_path)
    assert len(data) == 4 and not data.left_out and tmp_path / shared in data.files
    if shared == "grid.npz":
        np.testing.assert_allclose(data.signature.space[0].nodes(), x)
    else:
        assert np.array_equal(found[3]["cells"], cells) and found[3]["u"].shape == (20,)


def test_a_model_of_one_mesh_needs_only_parameters(write, tmp_path):
    """As many rows as there are nodes, under a name that a coordinate might have."""
    (points, cells), x = triangles(0), np.arange(20.0)
    path = write(points=points, cells=cells, p=x[:7], q=-x[:7], u=np.outer(x[:7], x))
    with open_dataset(path, Layout(inputs=["x=p", "y=q"], outputs=["u"])) as data:
        known = {"trained_on": data.provenance, "examples": data.read(0, 1)}
    np.savetxt(tmp_path / "new.csv", np.c_[x, -x], delimiter=",", header="x,y", comments="")
    with open_dataset(tmp_path / "new.csv", Layout(), data.signature, False, **known) as new:
        found = new.read(0, len(new))
    assert np.array_equal(found["x"], x) and np.array_equal(found["cells"][19], cells)
    with pytest.raises(InputError, match="--points"):
        open_dataset(write(x=1.0, y=2.0, xy=2 * points), Layout(), data.signature, False, **known)


@pytest.mark.parametrize("suffix", [".vtm", ".pvtu"])
def test_a_mesh_in_parts_is_one_mesh(suffix, tmp_path):
    from vtkmodules.vtkIOParallelXML import vtkXMLPUnstructuredGridWriter

    grid = pv.ImageData(dimensions=(5, 3, 1)).cast_to_unstructured_grid().triangulate()
    grid["u"], path = grid.points[:, 0], tmp_path / f"run{suffix}"
    if suffix == ".vtm":
        pv.MultiBlock([grid.extract_cells(range(n, n + 8)) for n in (0, 8)]).save(path)
    else:
        writer = vtkXMLPUnstructuredGridWriter(file_name=str(path))
        writer.SetInputData(grid)
        writer.Write()
    (sample,) = samples(tmp_path)[1]
    assert sample["cells"].shape == (16, 3) and len(sample["u"]) == 15
    assert np.array_equal(sample["u"], sample["points"][:, 0])


def test_the_files_of_a_run_must_share_their_mesh(tmp_path):
    for run in range(3):
        (points, cells), folder = triangles(run), tmp_path / f"run{run}"
        save(folder / "out.vtu", points, cells, point_data={"u": points})
        save(folder / "in.vtu", points, cells, point_data={"f": points[:, 0]})
        renumbered = points[::-1], len(points) - 1 - cells
        save(folder / "other.vtu", *renumbered, point_data={"g": points[::-1, 0]})
    sample = samples(tmp_path, inputs=["f"], outputs=["u"])[1][2]
    assert np.array_equal(sample["f"], sample["u"][0])
    with pytest.raises(FormatError, match="other, whose mesh is not that of out"):
        samples(tmp_path, inputs=["g"], outputs=["u"])
