"""The shipped grid models against solutions that they, and our solvers, had no part in."""

import numpy as np
import pytest
import torch

from data_gen.datasets.generation import generate_dataset
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.bundles.manifest import Named
from models.engine import Engine
from models.training.metrics import relative_errors
from models.workflows.recipes import recipes


def error(name, inputs, truth, steps=None):
    engine = Engine(Bundle.load(SHIPPED / name).surrogate, "cpu")
    return relative_errors(engine.predict(inputs, steps), truth).mean()


def test_burgers(test_data):
    with np.load(test_data / "reference/burgers.npz") as data:
        assert error("burgers-fno", {"u0": data["u0"]}, data) < 2e-4


@pytest.mark.parametrize(("name", "limit"), [("darcy-fno", 0.0035), ("darcy-small-fno", 0.006)])
def test_darcy(test_data, name, limit):
    with np.load(test_data / "reference/darcy.npz") as data:
        assert error(name, {"a": data["a"]}, data) < limit
        assert error(name, {"a": data["a421"][None]}, {"u": data["u421"][None]}) < limit


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("navier-stokes-fno", 0.03),
        ("navier-stokes-hybrid", 0.015),
        ("navier-stokes-transport", 0.015),
    ],
)
@pytest.mark.parametrize("time", [1, 10])
def test_navier_stokes(test_data, name, limit, time):
    with np.load(test_data / "reference/navier_stokes.npz") as data:
        w = data["w"]
    inputs = {"w0": w[:, time - 1]}
    if "hybrid" in name:
        inputs["nu"] = np.full(len(w), 1e-5, np.float32)
    assert error(name, inputs, {"w": w[:, time : time + 10]}) < limit


@pytest.mark.parametrize(("name", "limit"), [("burgers-fno", 2e-4), ("darcy-fno", 0.006)])
def test_fresh_samples(name, limit):
    bundle = Bundle.load(SHIPPED / name)
    data = generate_dataset(bundle.equation, 5, range(4), torch.device("cpu")).read(0, 4)
    assert error(name, {v.name: data[v.name] for v in bundle.signature.inputs}, data) < limit


def test_each_model_is_what_its_recipe_makes():
    known = recipes().rows
    assert set(bundle_folders(SHIPPED)) == set(known)
    for name, recipe in known.items():
        bundle = Bundle.load(SHIPPED / name)
        assert bundle.equation == recipe.equation
        sized = recipe.architecture.sized(bundle.signature, recipe.samples)
        # A bundle does not state the settings that were added after it was made.
        assert bundle.manifest.architecture.settings.items() <= Named.of(sized).settings.items()
        built = sized.build(bundle.signature, bundle.equation)
        built.load_state_dict(bundle.surrogate.state_dict())


def test_the_weights_stay_small():
    assert sum(path.stat().st_size for path in SHIPPED.glob("*/*")) < 32e6
