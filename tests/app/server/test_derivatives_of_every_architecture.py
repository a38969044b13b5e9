"""Gradients over HTTP, for the stored sample of each architecture and kind of data."""

import shutil
from pathlib import Path

import fieldcast_client as fc
import numpy as np
import pytest
import torch
from fieldcast_client.autograd import differentiable
from torch.autograd import forward_ad

from models.bundles.bundle import Bundle, bundle_folders
from models.engine import Engine
from tests.app.server.conftest import serving
from tests.app.server.test_derivatives import Differences

STORED = Path(__file__).parents[2] / "stored" / "format-2" / "bundles"
ANYWAY = {"fallback": "none"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.copytree(STORED, folder / "models")
    with serving(models=folder / "models", state=folder / "state") as api:
        yield api


@pytest.fixture
def client(api):
    with fc.Client(api.url) as client:
        yield client


@pytest.mark.parametrize("name", bundle_folders(STORED))
def test_a_gradient_matches_central_differences_and_leaves_out_a_mesh(client, name):
    bundle, model, rng = Bundle.load(STORED / name), client.model(name), np.random.default_rng(0)
    signature, inputs = bundle.signature, model.example()
    steps = {"steps": 2} if signature.stepping else {}
    exact = Differences(bundle, inputs, **steps)
    start, answer = exact.inputs, exact.at()
    weights = {v.name: rng.normal(size=answer[v.name].shape) for v in signature.outputs}
    gradients = model.vjp(inputs, weights, **steps, **ANYWAY)
    mesh = {"points"} if "cells" in inputs else set()
    assert gradients.keys() == {k for k, x in inputs.items() if x.dtype.kind == "f"} - mesh
    for key, gradient in gradients.items():
        # A schedule's end, which these steps do not reach, has no gradient.
        gradient = gradient[tuple(map(slice, start[key].shape[1:]))]
        along = np.sign(gradient) if gradient.any() else rng.normal(size=gradient.shape)
        step = 1e-5 * (np.nanstd(start[key]) or np.nanmax(np.abs(start[key])) or 1)
        slope = exact.slope({key: along}, step=step)
        change = sum(np.nansum(w * slope[k]) for k, w in weights.items())
        assert np.sum(gradient * along) == pytest.approx(change, rel=1e-2), key


@pytest.mark.parametrize("name", bundle_folders(STORED))
def test_a_derivatives_own_pass_gives_the_predictions_bound(api, client, monkeypatch, name):
    model = client.model(name)
    inputs = model.example()
    answer = model.predict(inputs, **ANYWAY)
    monkeypatch.setattr(Engine, "predict", lambda *_: pytest.fail("a second forward pass"))
    arrays = {f"inputs.{key}": x for key, x in inputs.items()}
    output = model.signature["outputs"][0]["name"]
    arrays[f"cotangents.{output}"] = np.ones_like(answer.outputs[output])
    change = api.post(f"/v1/models/{name}/vjp", params=ANYWAY, content=api.npz(arrays))
    bound = float(change.raise_for_status().headers.get("fieldcast-prediction-error-bound", "nan"))
    assert bound == pytest.approx(answer.error_bound, rel=1e-2, nan_ok=True)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
def test_torch_differentiates_the_data_on_a_mesh_but_never_the_mesh(client):
    model = client.model("mesh-fno")
    inputs = {name: torch.tensor(x) for name, x in model.example().items()}
    output = model.signature["outputs"][0]["name"]

    def total(**changed):
        return differentiable(model, **ANYWAY)(**inputs | changed)[output].sum()

    power, points = (inputs[name].clone().requires_grad_() for name in ("power", "points"))
    [slope] = torch.autograd.grad(total(power=power), power)
    with forward_ad.dual_level():
        moving = {
            name: forward_ad.make_dual(inputs[name], torch.ones_like(inputs[name]))
            for name in ("power", "points")
        }
        pushed = forward_ad.unpack_dual(total(power=moving["power"])).tangent
        with pytest.raises(fc.InputError, match="mesh, which has no derivative"):
            total(points=moving["points"])
    assert slope.any() and float(pushed) == pytest.approx(float(slope.sum()), rel=1e-3)
    with pytest.raises(fc.InputError, match="mesh, which has no derivative"):
        total(points=points).backward()


def test_umbridge_refuses_a_gradient_by_the_mesh(api, client):
    model = client.model("mesh-fno")
    inputs = model.example()
    names = [variable["name"] for variable in model.signature["inputs"]]
    body = {
        "name": "mesh-fno",
        "input": [np.ravel(inputs[name]).tolist() for name in names],
        "sens": [1.0] * len(inputs["points"]),
        "outWrt": 0,
        "config": {
            "sizes": {"node": len(inputs["points"]), "cell": len(inputs["cells"])},
            **ANYWAY,
        },
    }
    by = {name: api.post("/Gradient", json=body | {"inWrt": names.index(name)}) for name in names}
    assert np.any(by["power"].json()["output"])
    assert "mesh, which has no derivative" in by["points"].json()["error"]["message"]
