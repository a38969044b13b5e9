"""An axis need not be called x, y or z to keep its coordinates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from data_gen.errors import InputError
from data_gen.formats import Layout, open_dataset
from tests.models.workflows.test_commands import run

R, Z = np.geomspace(0.01, 0.2, 12), np.linspace(0, 3, 7)
HEAT = np.random.default_rng(0).uniform(1, 2, 10)
NAMED = Layout(inputs=("heat",), outputs=("T",))


def axes_of(path, layout=NAMED):
    with open_dataset(path, layout) as data:
        return {axis.name: axis.nodes() if axis.located else None for axis in data.signature.space}


def saved(path, T=None, **arrays):
    np.savez(path / "runs.npz", heat=HEAT, T=np.outer(HEAT, R) if T is None else T, **arrays)
    return path / "runs.npz"


def answered():
    with np.load("answer.npz") as answer:
        return dict(answer)


def profiles(folder, title, nodes=R):
    folder.mkdir(exist_ok=True)
    for index, heat in enumerate(HEAT):
        profile = pd.DataFrame({title: nodes, "T [K]": heat * np.log(0.2 / R)})
        profile.to_csv(folder / f"run{index}.csv", index=False)
    names = [f"run{index}" for index in range(len(HEAT))]
    pd.DataFrame({"run": names, "heat": HEAT}).to_csv(folder / "runs.csv", index=False)
    return folder


@pytest.mark.parametrize("name", ["r", "Frequency", "depth", "x_mm"])
def test_a_vector_with_a_usual_name_places_its_axis(name, tmp_path):
    assert_allclose(axes_of(saved(tmp_path, **{name: R}))[name], R)


@pytest.mark.parametrize(("name", "order"), [("r", ["r", "z"]), ("depth", ["z", "depth"])])
def test_it_goes_with_the_other_coordinates(name, order, tmp_path):
    field = np.multiply.outer(HEAT, np.outer(R, Z))
    assert list(axes_of(saved(tmp_path, field, z=Z, **{name: R}))) == [name, "z"]
    square = saved(tmp_path, field[:, :7], z=Z, **{name: R[:7]})
    assert list(axes_of(square)) == order
    flagged = NAMED.replace(axes=(f"T=sample,{order[1]},{order[0]}",))
    assert_allclose(axes_of(square, flagged)[name], R[:7])


@pytest.mark.parametrize(
    "arrays", [{"area": R}, {"r": R[[1, 0, *range(2, 12)]]}, {"r": R[:9]}, {"r": R, "x": 5 * R}]
)
def test_other_vectors_place_nothing(arrays, tmp_path):
    assert list(axes_of(saved(tmp_path, **arrays))) == ["x"]


def test_a_parameter_that_was_swept_in_order_is_no_axis(tmp_path):
    path = saved(tmp_path, np.outer(HEAT, R[:10]), radius=R[:10])
    assert axes_of(path) == {"x": None}


def test_a_runs_first_column_is_its_axis_unless_it_counts_the_rows(tmp_path):
    assert_allclose(axes_of(profiles(tmp_path, "offset [m]"))["offset"], R)
    assert axes_of(profiles(tmp_path, "row", np.arange(12))) == {"x": None}


def test_runs_whose_axis_was_passed_over_can_be_read_again(tmp_path):
    with open_dataset(profiles(tmp_path, "r"), NAMED.replace(axes=("T=sample,x",))) as data:
        open_dataset(tmp_path, Layout(), data.signature, trained_on=data.provenance).close()
    assert "not used r" in data.describe()


def test_quantities_use_the_true_nodes_and_another_domain_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("train", profiles(tmp_path / "runs", "r [m]"), "--outputs=T", "--arch=pod", "-o", "wall")
    (tmp_path / "new.csv").write_text("heat\n1.5\n")
    quantities = ["--quantity=mean:mean(T)", "--quantity=probe:at(T,r=0.05)"]
    run("predict", "wall", "new.csv", "-o", "answer.npz", *quantities)
    answer = answered()
    # The integral of 1.5 ln(0.2 / r) from 0.01 to 0.2, over that length.
    assert_allclose(answer["mean"], 1.5 * (0.19 - 0.01 * np.log(20)) / 0.19, 0.02)
    assert_allclose(answer["probe"], 1.5 * np.log(4), 0.02)
    with pytest.raises(InputError, match=r"r: got nodes from 0\.02 to 0\.4 m"):
        run("evaluate", "wall", profiles(tmp_path / "wider", "r [m]", 2 * R))


def exported(folder, columns):
    """`columns` gives a run's from its heat."""
    profiles(folder, "r")
    for index, heat in enumerate(HEAT):
        pd.DataFrame(columns(heat)).to_csv(folder / f"run{index}.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("titles", "axes"),
    [
        (("r [m]", "z [m]"), "rz"),
        (("X Location (m)", "Y Location (m)"), "xy"),
        (("Points:0", "Points:2"), "xz"),
        (("CoordinateX", "coord_y"), "xy"),
        (("x_mm", "depth"), ("x", "depth")),
    ],
)
def test_exported_rows_in_any_order_lie_on_their_grid(titles, axes, tmp_path):
    rng, places = np.random.default_rng(0), np.reshape(np.meshgrid(R, Z), (2, -1))

    def columns(heat):
        r, z = rng.permutation(places, axis=1)
        return {"T": heat * (r + 10 * z), titles[1]: z, titles[0]: r}

    with open_dataset(exported(tmp_path, columns), NAMED) as data:
        assert [axis.name for axis in data.signature.space] == list(axes)
        assert_allclose(data.read(0, 1)["T"][0], HEAT[0] * np.add.outer(R, 10 * Z), 1e-6)
    with open_dataset(tmp_path / "run3.csv", Layout(values=[("heat", 1)]), data.signature) as one:
        assert_allclose(one.read(0, 1)["T"][0], HEAT[3] * np.add.outer(R, 10 * Z), 1e-6)


@pytest.mark.parametrize("names", [("x_mm", "y_mm"), ("x", "y"), ("t", "z")])
def test_a_full_sweep_of_parameters_named_like_coordinates_stays_a_table(names, tmp_path):
    swept = dict(zip(names, np.reshape(np.meshgrid(R, Z), (2, -1)), strict=True))
    pd.DataFrame(swept | {"T": sum(swept.values())}).to_csv(path := tmp_path / "a.csv", index=False)
    with open_dataset(path, NAMED.replace(inputs=names)) as data:
        assert data.signature.geometry == "table"
    with open_dataset(path, Layout(), data.signature, trained_on=data.provenance) as again:
        assert_allclose(again.read(0, len(again))[names[1]], swept[names[1]])


@pytest.mark.parametrize("title", ["strain", "r", "Time (s)"])
def test_nodes_that_differ_between_runs_are_not_matched_row_by_row(title, tmp_path):
    with pytest.raises(InputError, match="expected the same in every run"):
        axes_of(exported(tmp_path, lambda heat: {title: heat * R, "T": heat * R**2}))
    assert axes_of(tmp_path, NAMED.replace(ignore=(title.split()[0],))) == {"x": None}


def test_a_historys_quantities_are_over_its_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = np.r_[0, np.geomspace(0.1, 60, 40)]
    exported(tmp_path / "runs", lambda heat: {"Time (s)": times, "T": heat * np.exp(-times / 10)})
    run("train", "runs", "--outputs=T", "--arch=pod", "-o", "probe")
    (tmp_path / "new.csv").write_text("heat\n1.5\n")
    quantities = ["--quantity=dose:integral(T)", "--quantity=late:at(T,x=20)", "--fields"]
    run("predict", "probe", "new.csv", "-o", "answer.npz", *quantities)
    answer = answered()
    assert_allclose(answer["dose"], 15 * (1 - np.exp(-6)), 0.01)
    assert_allclose(answer["late"], 1.5 * np.exp(-2), 0.02)
    assert_allclose(answer["time"], times)


@pytest.mark.parametrize(
    ("titles", "outputs"), [(["depth"], ()), (["T"], ()), (["T0", "T"], ()), (["T0", "T"], ("T",))]
)
def test_a_rising_input_or_output_is_not_taken_for_an_axis(titles, outputs, tmp_path):
    exported(tmp_path, lambda heat: dict.fromkeys(titles, heat * R))
    with open_dataset(tmp_path, Layout(outputs=outputs)) as data:
        assert [variable.name for variable in data.signature.outputs] == titles[-1:]
        assert len(data.signature.inputs) == len(titles)
