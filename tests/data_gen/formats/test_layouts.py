"""Published layouts need no flags; plain ones are read sensibly, or the doubt is named."""

import math
import re

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_gen.errors import FormatError, InputError


def shapes(found):
    return {name: array.shape[1:] for name, array in found.items()}


@pytest.mark.parametrize("kind", ["mat", "mat 7.3"])
def test_the_fno_paper_s_files(kind, write, load, noise):
    coeff, a, u = noise(5, 8, 8), noise(20, 8, 8), noise(20, 8, 8, 8)
    _, found = load(write(kind, coeff=coeff, sol=noise(5, 8, 8), Kcoeff=coeff))
    assert_array_equal(found["coeff"], coeff)
    assert shapes(load(write(kind, a=a[:, 0], u=a[:, 1], a_x=a[:, 2]))[1]) == {"a": (8,), "u": (8,)}
    dataset, found = load(write(kind, a=a, u=u, t=np.arange(1.0, 9)))
    assert dataset.signature.rollout.state == (("a", "u"),)
    assert_array_equal(found["a"], a)
    assert_array_equal(found["u"], np.moveaxis(u, -1, 1))


@pytest.mark.parametrize("leading", [False, True])
def test_pdebench_in_one_dimension(leading, write, load, waves):
    tensor = waves(20, 6, 16)
    nodes = {"x-coordinate": (np.arange(16) + 0.5) / 8 - 1, "t-coordinate": np.arange(7) * 0.01}
    path = write(tensor=tensor[None] if leading else tensor, **nodes)
    with h5py.File(path, "a") as file:
        file.attrs["Nu"] = 0.02
    dataset, found = load(path)
    x = dataset.signature.axis("x")
    assert_array_equal(found["tensor"], tensor[:, 1:])
    assert (x.convention, x.stop - x.start) == ("periodic", pytest.approx(2))
    assert dataset.signature.rollout.interval == 0.01
    assert dataset.provenance["constants"] == {"nu": pytest.approx(0.02 / math.pi)}
    with h5py.File(path, "a") as file:
        file.attrs["Nu"] = 0.2
    with pytest.raises(InputError, match=r"nu: got 0.06366\d*; expected 0.006366"):
        load(path, dataset.signature, trained_on=dataset.provenance)


def test_pdebench_darcy(write, load, noise):
    nodes = (np.arange(8) + 0.5) / 8
    tensor = noise(5, 1, 8, 8) + 9 * nodes[:, None] + 9 * nodes
    path = write(nu=noise(5, 8, 8), tensor=tensor, **{f"{n}-coordinate": nodes for n in "xy"})
    dataset, found = load(path)
    assert shapes(found) == {"nu": (8, 8), "tensor": (8, 8)}
    assert {(a.convention, a.start, a.stop) for a in dataset.signature.space} == {("centres", 0, 1)}


def test_pdebench_with_one_group_per_sample(write, load, noise):
    data, grid = noise(21, 4, 6, 5, 2), {"x": np.arange(6.0), "y": np.arange(5.0), "t": range(4)}
    arrays = {f"{i}/data": sample for i, sample in enumerate(data)}
    arrays |= {f"{i}/grid/{name}": nodes for i in range(21) for name, nodes in grid.items()}
    _, found = load(write(**arrays), untrusted=True)
    assert_array_equal(found["data0"], np.moveaxis(data[:, 0], -1, 1))
    assert_array_equal(found["data"], np.moveaxis(data[:, 1:], -1, 2))


@pytest.mark.parametrize("profile_shape", [(6,), (6, 1)])
def test_the_well(profile_shape, tmp_path, load, noise):
    velocity, density = noise(20, 4, 6, 5, 2), noise(20, 4, 6, 5)
    profile, rate = noise(*profile_shape), noise(20)

    def add(group, name, values, sample, time, **more):
        group.create_dataset(name, data=values)
        group[name].attrs.update(sample_varying=sample, time_varying=time, **more)
        group.attrs["field_names"] = [*group.attrs.get("field_names", []), name]

    with h5py.File(tmp_path / "well", "w") as file:
        for name, size in {"x": 6, "y": 5, "time": 4}.items():
            file[f"dimensions/{name}"] = np.arange(size) / 2
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        t0, t1, _, scalars = map(
            file.create_group, ["t0_fields", "t1_fields", "t2_fields", "scalars"]
        )
        add(t0, "profile", profile, False, False, dim_varying=[True, False])
        add(t0, "density", density, True, True, dim_varying=[True, True])
        add(t1, "velocity", velocity, True, True, dim_varying=[True, True])
        add(scalars, "rate", rate, True, False)
        add(scalars, "gamma", 1.5, False, False)
        for axis, kind in {"x": "WALL", "y": "PERIODIC"}.items():
            boundary = file.create_group(f"boundary_conditions/{axis}")
            boundary.attrs.update(associated_dims=[axis], bc_type=kind)
    dataset, found = load(tmp_path / "well", untrusted=True)
    assert list(found) == ["density0", "velocity0", "profile", "rate", "density", "velocity"]
    assert_array_equal(found["velocity"], np.moveaxis(velocity[:, 1:], -1, 2))
    assert_array_equal(found["profile"], np.broadcast_to(profile.reshape(6, 1), (20, 6, 5)))
    assert [axis.convention for axis in dataset.signature.space] == ["endpoints", "periodic"]
    assert dataset.provenance["constants"] == {"gamma": 1.5}
    _, again = load(tmp_path / "well", dataset.signature, trained_on=dataset.provenance)
    for name, array in found.items():
        assert_array_equal(again[name], array)


@pytest.mark.parametrize(
    ("stored", "served"),
    [
        ({"k": (8, 6), "q": (8, 6), "p": (8, 6)}, None),
        ({"k": (6, 7, 8), "p": (6, 7, 8)}, None),
        ({"k": (), "q": (), "p": (9, 8)}, None),
        ({"k": (7,), "p": (9, 8)}, None),
        ({"k": (1,), "p": (32,)}, {"k": (), "p": (32,)}),
        ({"k": (1, 8, 6), "p": (3, 8, 6)}, {"k": (8, 6), "p": (3, 8, 6)}),
        ({"k": (8, 6, 2), "p": (8, 6, 1)}, {"k": (2, 8, 6), "p": (8, 6)}),
        ({"k": (10, 8, 6), "p": (8, 6)}, None),
        ({"k": (8, 6), "p": ()}, None),
    ],
)
def test_plain_arrays_and_the_model_that_they_train_agree(stored, served, write, load, noise):
    path = write(**{name: noise(5, *shape) for name, shape in stored.items()})
    dataset, found = load(path, inputs=list(stored)[:-1], outputs=["p"])
    assert shapes(found) == (served or stored)
    assert dataset.signature.rollout is None
    for name, array in load(path, dataset.signature)[1].items():
        assert_array_equal(array, found[name])


@pytest.mark.parametrize("last", [False, True], ids=["time first", "time last"])
@pytest.mark.parametrize("case", ["apart", "repeated", "alone", "with a coefficient"])
def test_trajectories_step_in_time(case, last, write, load, waves, noise):
    u = waves(20, 10, 12, 8)
    frames = u[:, 1:] if case == "apart" else u
    arrays = {"u": np.moveaxis(frames, 1, -1) if last else frames}
    if case in ("apart", "repeated"):
        arrays["begin"] = u[:, 0]
    elif case != "alone":
        arrays |= {"k": noise(20, 12, 8), "t": np.arange(10.0)}
    path = write(**arrays)
    dataset, found = load(path, inputs=[n for n in arrays if n in ("begin", "k")], outputs=["u"])
    state = "begin" if "begin" in arrays else "u0"
    assert dataset.signature.rollout.state == ((state, "u"),)
    for read in (found, load(path, dataset.signature)[1]):
        assert_array_equal(read[state], u[:, 0])
        assert_array_equal(read["u"], u[:, 1:])


def test_a_source_term_is_not_taken_for_an_initial_state(write, load, waves):
    source = waves(20, 1, 16)
    u = source * 0.1 * np.arange(1, 9, dtype=np.float32)[:, None]
    dataset, _ = load(write(f=source[:, 0], u=u, t=np.arange(8.0)), inputs=["f"], outputs=["u"])
    assert [variable.name for variable in dataset.signature.inputs] == ["u0", "f"]


def test_a_few_long_trajectories_are_cut_into_windows(write, load, waves):
    u = waves(2, 101, 16)
    dataset, found = load(write(u=u))
    steps = dataset.signature.default_steps
    assert len(dataset) * steps == 200
    assert_array_equal(found["u"].reshape(2, 100, 16), u[:, 1:])
    assert_array_equal(found["u0"].reshape(2, -1, 16), u[:, :-1:steps])


@pytest.mark.parametrize(
    "stored", [{"k": (8, 8), "p": (8, 8, 8)}, {"k": (12,), "p": (7, 12)}, {"p": (9, 7)}]
)
def test_ambiguous_axes_name_a_flag_that_settles_them(stored, write, load, noise):
    arrays = {name: noise(20, *shape) for name, shape in stored.items()}
    path, flags = write(**arrays), {"inputs": list(stored)[:-1], "outputs": ["p"]}
    with pytest.raises(FormatError, match=r"^p \[20, .*--axes") as caught:
        load(path, **flags)
    offered = re.findall(r"--axes (\S+)", str(caught.value))
    assert len(offered) > 1
    assert_array_equal(load(path, axes=offered[:1], **flags)[1]["p"], arrays["p"][:, 1:])
    for axes in offered[1:]:
        assert (
            load(path, axes=[axes], **flags)[0]
            .origins["p"]
            .endswith(f"[{axes[2:].replace(',', ', ')}]")
        )


def test_samples_may_lie_along_any_axis_and_arrays_take_new_names(write, load, noise):
    k = noise(8, 6, 5)
    path = write(**{"in/k": k, "out/p": noise(8, 6, 5)})
    _, found = load(path, inputs=["perm=k"], outputs=["p"], axes=["x,y,sample"])
    assert_array_equal(found["perm"], np.moveaxis(k, -1, 0))


def test_periodic_axes_are_told_from_the_data(write, load):
    rng, size = np.random.default_rng(0), 24
    x, y, z = np.ix_(np.arange(size) / size, *[np.linspace(0, 1, size)] * 2)
    a, b, c = rng.uniform(0, 6, (3, 12, 1, 1, 1))
    # Along y both walls are zero; along z they differ.
    u = np.sin(2 * np.pi * x + a) * np.sin(np.pi * y) * (b + np.cos(z + c))
    path = write(x=u, y=2 * u)

    def conventions(**flags):
        return [axis.convention for axis in load(path, **flags)[0].signature.space]

    assert conventions() == ["periodic", "endpoints", "endpoints"]
    assert conventions(periodic=["z"]) == ["endpoints", "endpoints", "periodic"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({}, r"--inputs and --outputs.*k \[5, 8, 8\]"),
        ({"inputs": ["K"], "outputs": ["p"]}, "K: no such array"),
        ({"inputs": ["short"], "outputs": ["p"]}, "5 samples.*expected 4"),
        ({"inputs": ["coarse"], "outputs": ["p"]}, "coarse .* does not lie on the grid"),
        ({"inputs": ["k"], "outputs": ["source=p"]}, "source: got a name that is taken"),
        ({"inputs": ["k"], "outputs": ["p"], "axes": ["p=sample,x"]}, "2 names for p"),
        ({"inputs": ["k"], "outputs": ["p"], "axes": ["sample,x,x"]}, "--axes"),
        ({"inputs": ["k"], "outputs": ["p"], "periodic": ["z"]}, "--periodic"),
    ],
)
def test_mistakes_are_named(flags, cause, write, load, noise):
    arrays = {"k": noise(5, 8, 8), "p": noise(5, 8, 8), "short": noise(4), "coarse": noise(5, 9, 9)}
    with pytest.raises((FormatError, InputError), match=cause):
        load(write(**arrays), **flags)


def test_a_known_pair_does_not_hide_another_input(write, load, noise):
    with pytest.raises(FormatError, match="--inputs"):
        load(write(u0=noise(5, 8), u=noise(5, 8), nu=noise(5)))


def test_the_public_files(shared_data, load):
    import scipy.io
    import torch

    folder = shared_data / "public"
    _, found = load(folder / "darcy_test_32.pt")
    assert_array_equal(found["y"], torch.load(folder / "darcy_test_32.pt")["y"])
    dataset, found = load(folder / "burgers_lowres.pt")
    assert shapes(found) == {"input": (16,), "output": (16, 16)}
    assert dataset.signature.axis("x").convention == "periodic"
    _, found = load(folder / "NLS.mat")
    first = scipy.io.loadmat(folder / "NLS.mat")["uu"][:, 1].astype(np.complex64)
    assert_array_equal(found["uu"][0, 0], [first.real, first.imag])
