"""Remote derivatives against torch's own, on the same weights."""

import fieldcast_client as fc
import numpy as np
import pytest
import torch
from fieldcast_client.autograd import differentiable
from torch.autograd import forward_ad

NAMES = ("file", "velocity", "speed")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-5)


@pytest.fixture
def functions(client, zoo):
    """The remote and the local model, and a batch of three that shares `speed`."""
    remote = differentiable(client.model("several"), fallback="none")

    def local(**inputs):
        return zoo["several"].surrogate(inputs | {"speed": inputs["speed"].expand(3)})

    inputs = {name: torch.tensor(zoo["several"].examples[name][:3]) for name in NAMES}
    return remote, local, inputs | {"speed": torch.tensor(0.3)}


def test_first_and_second_derivatives_flow_through_a_remote_model(functions):
    *both, inputs = functions
    results = []
    for function in both:
        leaves = [value.clone().requires_grad_() for value in inputs.values()]
        outputs = function(**dict(zip(NAMES, leaves, strict=True)))
        loss = outputs["flux"].square().sum() + outputs["drag"].sin().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        second = torch.autograd.grad(sum(slope.square().sum() for slope in first), leaves)
        results.append((loss, first, second))
    close(*results)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_forward_mode(functions):
    *both, inputs = functions
    with forward_ad.dual_level():
        dual = inputs | {"speed": forward_ad.make_dual(inputs["speed"], torch.tensor(2.0))}
        close(*(forward_ad.unpack_dual(function(**dual)["flux"]).tangent for function in both))


def test_a_shared_inputs_gradient_is_summed_over_requests(client):
    model = client.model("scalars")
    inputs, cotangents = {"p": np.linspace(-1, 1, 5), "q": 0.2}, {"u": np.ones((5, 12))}
    whole = model.vjp(inputs, cotangents, fallback="none")
    split = model.vjp(inputs, cotangents, fallback="none", batch_size=2)
    assert (split["p"].shape, split["q"].shape) == ((5,), ())
    close(split, whole)


def test_an_untrusted_input_stops_an_optimiser(client):
    model = client.model("plane")
    a = torch.tensor(model.example()["a"], dtype=torch.float64)
    assert differentiable(model)(a=a)["u"].dtype == torch.float64
    with pytest.raises(fc.RefusedError):
        differentiable(model)(a=torch.stack([a, 1000 * a]))
    # Darcy's solution is proportional to 1 / a.
    scale = torch.tensor(1000.0, requires_grad=True)
    total = differentiable(model, fallback="solver")(a=scale * a)["u"].sum()
    total.backward()
    assert scale.grad.item() == pytest.approx(-total.item() / 1000, rel=1e-2)
