import numpy as np
import pytest

from models.bundles.bundle import SHIPPED, Bundle
from models.engine import Engine
from models.training.metrics import relative_errors
from models.workflows.recipes.xd import RECIPES


def burgers(folder):
    data = np.load(folder / "burgers.npz")
    return {"u0": data["u0"]}, {"u": data["u"]}


def darcy(folder):
    data = np.load(folder / "darcy.npz")
    return {"a": data["a"]}, {"u": data["u"]}


def fine_darcy(folder):
    data = np.load(folder / "darcy.npz")
    return {"a": data["a421"][None]}, {"u": data["u421"][None]}


def flows(folder):
    w = np.load(folder / "navier_stokes.npz")["w"]
    return {"w_history": w[:, :10]}, {"w": w[:, 10:]}


@pytest.mark.parametrize(
    ("name", "read", "limit"),
    [
        ("burgers-xd", burgers, 0.003),
        ("darcy-xd", darcy, 0.0065),
        ("darcy-xd", fine_darcy, 0.0065),
        ("navier-stokes-xd", flows, 0.15),
    ],
)
def test_it_matches_independent_solutions(test_data, name, read, limit):
    inputs, truth = read(test_data / "reference")
    engine = Engine(Bundle.load(SHIPPED / name).surrogate, "cpu")
    assert relative_errors(engine.predict(inputs), truth).mean() < limit


@pytest.mark.parametrize("name", RECIPES)
def test_it_is_its_recipes_network_with_learned_butterflies(name):
    bundle = Bundle.load(SHIPPED / name)
    assert bundle.architecture == RECIPES[name].architecture.sized(bundle.signature, 0)
    start = bundle.architecture.build(bundle.signature, bundle.equation).state_dict()
    moves = [
        (value - start[key]).abs().flatten(1).amax(1).min()
        for key, value in bundle.surrogate.state_dict().items()
        if "butterflies" in key
    ]
    assert min(moves) > 1e-3
