"""Finding a model's variables in a file, and refusing a file that means something else."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_gen.datasets.generated import Request, write_dataset
from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError, InputError

FLOW = {"grid": 8, "solver_grid": 16, "viscosity": 1e-2, "horizon": 5}


@pytest.fixture
def find(load):
    """Reads a file for a model that, like the shipped ones, takes no viscosity."""

    def read(name, path, answers=True, settings=None, keep_nu=False, **flags):
        equation = EQUATIONS[name].parse(settings or {})
        signature = equation.signature.without(() if keep_nu else ["nu"])
        return load(path, signature, answers, equation=equation, **flags)

    return read


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    path = tmp_path_factory.mktemp("generated") / "flow.h5"
    write_dataset(Request(EQUATIONS["navier-stokes"].parse(FLOW), 0, 2), path)
    with h5py.File(path) as file:
        return path, file["w0"][:], file["w"][:]


def test_a_generated_file_describes_itself(flow, load):
    path, w0, w = flow
    dataset, found = load(path)
    assert dataset.equation == EQUATIONS["navier-stokes"].parse(FLOW)
    assert dataset.signature.default_steps == 5
    assert_array_equal(found["w0"], w0)
    assert_array_equal(found["w"], w)


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [("format_version", 99, "Upgrade"), ("complete", False, "unfin")],
)
def test_a_later_or_unfinished_dataset_is_refused(attribute, value, cause, flow, load, tmp_path):
    (tmp_path / "copy").write_bytes(flow[0].read_bytes())
    with h5py.File(tmp_path / "copy", "a") as file:
        file.attrs[attribute] = value
    with pytest.raises(FormatError, match=cause):
        load(tmp_path / "copy")


def test_frames_are_cut_from_a_trajectory(flow, find):
    path, _, w = flow
    dataset, found = find("navier-stokes", path, settings=FLOW, start=2, steps=2)
    assert dataset.signature.default_steps == 2
    assert_array_equal(found["w0"], w[:, 1])
    assert_array_equal(found["w"], w[:, 2:4])
    _, found = find("navier-stokes-history", path, settings=FLOW | {"history": 2})
    assert_array_equal(found["w_history"], w[:, :2])
    assert_array_equal(found["w"], w[:, 2:])
    with pytest.raises(InputError, match="6 states in time; expected at least 8"):
        find("navier-stokes", path, settings=FLOW, start=2, steps=5)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("navier-stokes", {"viscosity": 1e-5}, "nu: got 0.01; expected 1e-05"),
        ("navier-stokes-history", {"viscosity": 1e-5, "history": 2}, "nu: got 0.01"),
        ("navier-stokes", {"forcing": 0.2}, "forcing: got 0.1; expected 0.2"),
    ],
)
def test_a_dataset_of_other_physics_is_refused(name, change, cause, flow, find):
    with pytest.raises(InputError, match=cause):
        find(name, flow[0], settings=FLOW | change)


def test_other_random_fields_and_grids_are_the_same_physics(flow, find):
    dataset, _ = find("navier-stokes", flow[0], settings=FLOW | {"grid": 64, "field_tau": 3})
    assert dataset.signature.grid == (8, 8)


def test_an_input_that_the_model_lacks_is_never_dropped_silently(write, find, noise):
    u0 = noise(3, 16)
    assert list(find("burgers", write(u0=u0, nu=np.full(3, 0.1), id=range(3)), False)[1]) == ["u0"]
    cases = {"nu": [0.1, 0.2, 0.1], "viscosity": 0.01, "forcing": noise(3, 16), "x": np.arange(16)}
    for name, value in cases.items():
        path = write(u0=u0, **{name: value})
        with pytest.raises(InputError, match=f"^{name}: .*--ignore {name}"):
            find("burgers", path, False)
        assert_array_equal(find("burgers", path, False, ignore=[name])[1]["u0"], u0)


def test_a_second_field_beside_a_single_sample_is_not_dropped(write, find, noise):
    with pytest.raises(InputError, match=r"^f: .*does not take"):
        find("darcy", write(a=noise(8, 8), f=noise(8, 8)), False)


def test_what_was_left_out_of_training_may_be_there_again_if_it_has_not_changed(write, load, noise):
    arrays = {"k": noise(5, 8), "p": noise(5, 8), "other": noise(5, 8), "depth": np.full(5, 2.0)}
    trained, _ = load(write(**arrays), inputs=["k"], outputs=["p"])
    load(write(**arrays), trained.signature, trained_on=trained.provenance)
    with pytest.raises(InputError, match="depth: got 3; expected 2"):
        load(write(**arrays | {"depth": 3.0}), trained.signature, trained_on=trained.provenance)


def test_an_optional_input_comes_from_the_file_a_flag_or_its_default(write, find, noise):
    def nu(path, **flags):
        return find("burgers", path, False, keep_nu=True, **flags)[1]["nu"].tolist()

    u0 = noise(2, 16)
    assert nu(write(u0=u0)) == pytest.approx([0.1, 0.1])
    assert nu(write("mat", u0=u0, visc=0.5)) == [0.5, 0.5]
    assert nu(write("mat", u0=u0, nu=[0.5, 2])) == [0.5, 2]
    assert nu(write(u0=u0), values=[("nu", 4)]) == [4, 4]
    assert nu(write(u0=u0), defaults=[("nu", 4)]) == [4, 4]
    assert nu(write(u0=u0, nu=2.0), defaults=[("nu", 4)]) == [2, 2]
    with pytest.raises(InputError, match="mu: got an input that this model does not take"):
        nu(write(u0=u0, mu=0.5))


def test_the_fno_paper_s_files_suit_the_models_of_their_equations(write, find, noise):
    a, u = noise(3, 8, 8), noise(3, 8, 8, 20)
    assert_array_equal(find("darcy", write("mat", coeff=a, sol=a, Kcoeff=a))[1]["a"], a)
    assert_array_equal(find("burgers", write("mat", a=a[0], u=a[1]))[1]["u0"], a[0])
    path = write("mat 7.3", a=a, u=u, t=np.arange(1.0, 21))
    assert_array_equal(find("navier-stokes", path)[1]["w"], np.moveaxis(u, -1, 1))
    history = find("navier-stokes-history", path)[1]["w_history"]
    assert_array_equal(history, np.moveaxis(u[..., :10], -1, 1))
    with pytest.raises(InputError, match=r"time: got frames 0\.5 apart"):
        find("navier-stokes", write("mat", a=a, u=u, t=np.arange(20) / 2))


@pytest.mark.parametrize(
    ("name", "stored", "read", "batched"),
    [
        ("darcy", (9, 7), (1, 9, 7), False),
        ("darcy", (1, 9, 7), (1, 9, 7), True),
        ("darcy", (4, 1, 9, 7), (4, 9, 7), True),
        ("darcy", (4, 9, 7, 1), (4, 9, 7), True),
        ("burgers", (9, 7), (9, 7), True),
        ("burgers", (9, 1), (1, 9), False),
    ],
)
def test_a_lone_array_is_the_required_input(name, stored, read, batched, tmp_path, find, noise):
    array = noise(*stored)
    np.save(tmp_path / "in.npy", array)
    dataset, found = find(name, tmp_path / "in.npy", False)
    assert dataset.batched == batched
    assert_array_equal(*found.values(), array.reshape(read))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"k": np.ones((3, 8, 8))}, r"a: got a file with k \[3, 8, 8\].*--inputs a=ARRAY"),
        ({"a": np.ones(8)}, r"a: got shape \[8\]; expected \[samples, x, y\]"),
        ({"a": np.ones((3, 1, 8))}, r"a: got shape \[3, 1, 8\]"),
        ({"a": np.ones((3, 2, 8, 8))}, r"a: got shape \[3, 2, 8, 8\]"),
        ({"a": np.ones((0, 8, 8))}, "a: holds an empty array"),
        ({"a": np.ones((8, 8), complex)}, "a: got complex numbers"),
        ({"a": np.array(["one"])}, "a: holds text"),
        ({"a": np.zeros((2, 8, 8))}, "a: got 0 in sample 0.*above 0"),
    ],
)
def test_a_wrong_array_is_named(arrays, cause, write, find):
    with pytest.raises((InputError, FormatError), match=cause):
        find("darcy", write("npz", **arrays), False)


def test_arrays_are_paired_by_flags(write, find, noise):
    k = noise(3, 8, 8)
    for flags in ({"inputs": ["k"], "outputs": ["p"]}, {"inputs": ["a=k"], "outputs": ["u=p"]}):
        assert_array_equal(find("darcy", write(k=k, p=k + 1), **flags)[1]["u"], k + 1)


def test_query_points_are_shared_or_default(write, find, noise):
    points = noise(5, 2) - 1
    _, found = find("convection", write(beta=[3.0, 4.0, 5.0], points=points), False)
    assert_array_equal(found["points"], [points] * 3)
    _, found = find("convection", write(beta=[3.0, 4.0]), False)
    default = EQUATIONS["convection"]().signature.inputs[-1].default_value()
    assert_array_equal(found["points"], [default] * 2)


def test_query_points_come_from_columns_or_from_a_grid(write, find, noise, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("t,x\n0.5,1\n0.25,2\n1,3\n")
    _, found = find("convection", table, False, values=[("beta", 3)])
    assert_array_equal(found["points"], [[[1, 0.5], [2, 0.25], [3, 1]]])
    table.write_text("beta,x,t,u\n4,1,0.5,7\n5,2,0.25,8\n")
    _, found = find("convection", table)
    assert_array_equal(found["points"], [[[1, 0.5]], [[2, 0.25]]])
    assert_array_equal(found["u"], [[7], [8]])
    x, t = np.arange(4.0), np.arange(3) / 2
    _, found = find("convection", write("mat", x=x, t=t, sol=x + 10 * t[:, None], beta=2.0))
    assert_array_equal(found["u"], found["points"] @ [1, 10])
    for arrays, cause in (({"x": x}, "^t: "), ({"pts": noise(5, 2)}, "^pts: ")):
        with pytest.raises(InputError, match=cause):
            find("convection", write(beta=2.0, **arrays), False)
