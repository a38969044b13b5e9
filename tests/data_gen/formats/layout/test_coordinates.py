"""Nodes, domains and geometry."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError, InputError

UNIT = np.linspace(0, 1, 17)


@pytest.fixture
def line(write):
    def save(x, listed=True):
        a = np.random.default_rng(0).uniform(1, 2, (20, 1)) * (1 + x**2)
        return write(a=a, u=2 * a, **({"x": x} if listed else {}))

    return save


@pytest.mark.parametrize(
    "x",
    [UNIT, np.linspace(0, 1, 40), (np.arange(16) + 0.5) / 16, np.arange(16) / 16, UNIT**1.15],
    ids=["the same", "finer", "centres", "open", "stretched"],
)
def test_a_dataset_has_the_file_s_own_nodes_in_rising_order(x, line, load):
    model = load(line(UNIT))[0].signature
    dataset, found = load(line(x[::-1]), model)
    assert_allclose(dataset.signature.axis("x").nodes(), x, atol=1e-12)
    assert_array_equal(found["a"], load(line(x), model)[1]["a"])
    restored = dataset.arrangement.as_stored(model.inputs[0], found["a"])
    assert_array_equal(restored, found["a"][:, ::-1])


@pytest.mark.parametrize("x", [2 * UNIT, UNIT + 0.5, 0.9 * UNIT, 0.9 * UNIT**2])
def test_another_domain_is_refused_even_beside_the_unit_one(x, line, load):
    with pytest.raises(InputError, match=r"^x: got nodes from.*domain, 0 to 1\. "):
        load(line(x), load(line(UNIT))[0].signature)


def test_rounded_nodes_are_the_model_s_own(line, load):
    x = 1e6 + 0.3 * UNIT**2
    model = load(line(x))[0].signature
    assert_array_equal(model.axis("x").nodes(), x)
    assert load(line(x.round(6)), model)[0].signature.axes == model.axes


def test_a_repeated_end_point_is_not_one_more_periodic_node(write, load):
    burgers, x = EQUATIONS["burgers"](), np.linspace(0, 2 * np.pi, 4096)
    dataset, _ = load(write(u0=np.sin(x), x=x), burgers.signature, False, equation=burgers)
    assert_allclose(dataset.signature.axis("x").nodes(), x)
    u = np.sin(x[::65] + np.arange(20)[:, None])
    axis = load(write(a=u, u=u, x=x[::65]), periodic=["x"])[0].signature.axis("x")
    assert (axis.size, axis.stop) == (63, pytest.approx(2 * np.pi))


def test_a_model_of_falling_coordinates_asks_which_way_bare_arrays_lie(line, load):
    model, _ = load(line(UNIT[::-1]))
    with pytest.raises(InputError, match=r"x: got no coordinates.*--ignore x"):
        load(line(UNIT, listed=False), model.signature, trained_on=model.provenance)
    load(line(UNIT, listed=False), model.signature, trained_on=model.provenance, ignore=["x"])


def test_cell_edges_and_meshgrids_are_coordinates(write, load, noise):
    dataset, _ = load(write(a=noise(5, 16), u=noise(5, 16), x=3 * UNIT))
    assert_allclose(dataset.signature.axis("x").nodes(), 3 * (np.arange(16) + 0.5) / 16)
    x, y = np.meshgrid(UNIT, 2 * UNIT)
    dataset, _ = load(write(a=noise(5, 17, 17), u=noise(5, 17, 17), X=x, Y=y))
    assert [(axis.name, axis.stop) for axis in dataset.signature.space] == [("y", 2), ("x", 1)]


def test_a_field_that_is_calm_at_both_walls_is_not_periodic(write, load):
    x, centre = np.linspace(0, 1, 40), np.linspace(0.4, 0.6, 20)[:, None]
    u = 1 + 0.01 / (0.01 + (x - centre) ** 2)
    assert load(write(a=u, u=u))[0].signature.axis("x").convention == "endpoints"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("convention", ["periodic", "endpoints"])
def test_coarse_patches_that_seldom_reach_a_wall_do_not_wrap_round(write, load, convention, seed):
    rng, x = np.random.default_rng(seed), np.arange(48) / 48
    gaps = x - rng.uniform(0.17, 0.83, (60, 4, 1)) - rng.normal(0, 0.06, (60, 4, 1))
    if convention == "periodic":
        gaps = (gaps + rng.uniform(size=(60, 1, 1))) % 1 - 0.5
    u = 285 + np.exp(-0.5 * (gaps / rng.uniform(0.03, 0.075, (60, 4, 1))) ** 2).sum(1)
    assert load(write(a=u, u=u))[0].signature.axis("x").convention == convention


def test_values_at_scattered_nodes_are_not_a_line(write, load):
    rng = np.random.default_rng(0)
    nodes, centre = rng.uniform(-1, 1, (300, 2)), rng.uniform(-1, 1, (30, 1, 2))
    u = np.exp(-((nodes - centre) ** 2).sum(-1))
    path, flags = write(cx=centre[:, 0, 0], f=u**2, u=u), {"inputs": ["f"], "outputs": ["u"]}
    with pytest.raises(FormatError, match=r"no order.*--points.*--axes u=sample,component"):
        load(path, **flags)
    assert load(path, axes=["sample,node"], **flags)[0].signature.geometry == "table"
    assert load(path, inputs=["cx"], outputs=["u"])[0].signature.geometry == "table"


def test_pdebench_s_beta_is_darcy_s_forcing(test_data, load):
    darcy = EQUATIONS["darcy"]()
    load(test_data / "files/pdebench_darcy_beta1.hdf5", darcy.signature, equation=darcy)
    with pytest.raises(InputError, match="beta: got 100; expected 1"):
        load(test_data / "files/pdebench_darcy_beta100.hdf5", darcy.signature, equation=darcy)
