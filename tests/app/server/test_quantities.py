"""Quantities and bands over HTTP and in the client."""

import numpy as np
import pytest
import torch
from fieldcast_client import Client
from fieldcast_client.autograd import differentiable

ASKED = {"quantity": ["top:max(u)", "probe:at(u,x=0.5,y=0.25)"]}


@pytest.fixture
def rock(api):
    with Client(api.url) as client:
        yield client.model("rock")


def test_quantities_take_the_place_of_the_fields(api):
    a = api.example("rock")["a"] * np.float32([1, 1000])[:, None, None]
    u = np.array(api.ask("rock", {"a": a}).json()["outputs"]["u"])
    answer = api.ask("rock", {"a": a}, params=ASKED).json()
    assert answer["outputs"] == {} and answer["source"] == ["surrogate", "solver"]
    np.testing.assert_allclose(answer["quantities"]["top"]["value"], u.max((1, 2)), 1e-6)
    np.testing.assert_allclose(answer["quantities"]["probe"]["value"], u[:, 4, 2], 1e-6)
    assert min(answer["quantities"]["top"]["bound"]) > 0
    arrays = api.load(api.post("/v1/models/rock/predict", params=ASKED, content=api.npy(a)))
    assert {"top", "top_bound", "probe", "probe_bound"} < set(arrays) and "u" not in arrays
    both = api.ask("rock", {"a": a[0]}, params=ASKED | {"fields": "", "bands": "true"}).json()
    assert np.shape(both["outputs"]["u"]) == np.shape(both["bands"]["u"]) == (9, 9)


def test_within_is_a_tolerance_on_a_quantitys_bound(rock):
    a, top = rock.example(), {"top": "max(u)"}
    bound = float(rock.predict(a, quantity=top)["top_bound"])
    assert rock.predict(a, quantity=top, within={"top": 1.01 * bound}).source == "surrogate"
    assert rock.predict(a, quantity=top, within={"top": 0.99 * bound}).source == "solver"


def test_a_quantity_has_derivatives_in_a_batch_of_several_requests(rock):
    a = np.stack([rock.example(seed)["a"] for seed in range(3)])
    at_probe = np.zeros_like(a)
    at_probe[:, 4, 2] = weights = np.float32([1, 2, 3])
    expected = rock.vjp(a, {"u": at_probe})["a"]
    gradient = rock.vjp(a, {"probe": weights}, batch_size=2, **ASKED)["a"]
    np.testing.assert_allclose(gradient, expected, 1e-4, 1e-8)
    tensor = torch.tensor(a, requires_grad=True)
    (differentiable(rock, **ASKED)(a=tensor)["probe"] @ torch.tensor(weights)).backward()
    np.testing.assert_allclose(tensor.grad, expected, 1e-4, 1e-8)
