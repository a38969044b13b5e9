"""Gaps, schedules, defaults and other types of number, in every form that the server speaks."""

import json

import jsonschema
import numpy as np
import pytest
import torch
import tritonclient.http as triton
import umbridge
from fieldcast_client import Client, InputError
from fieldcast_client.autograd import differentiable

from data_gen.masks import encode_mask
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import check_batch
from tests.app.server.conftest import FNO, serving, untrained

X, T = Axis(name="x", size=12), Axis(name="t", kind="steps", size=4)
LAND = np.arange(12) % 5 == 2
SIGNATURES = {
    "sea": Signature(
        axes=(X,),
        inputs=(
            Variable(name="depth", axes=("x",), gaps=True, mask=encode_mask(LAND)),
            Variable(name="wind", axes=("x",), default=0.5),
            Variable(name="open", dtype="bool"),
            Variable(name="piers", dtype="int64"),
        ),
        outputs=(Variable(name="level", axes=("x",), gaps=True, mask=encode_mask(LAND)),),
    ),
    "rod": Signature(
        axes=(T, X),
        inputs=(
            Variable(name="T0", axes=("x",)),
            Variable(name="flux", axes=("t",)),
            Variable(name="dt", axes=("t",), positive=True),
        ),
        outputs=(Variable(name="T", axes=("t", "x")),),
        rollout=Rollout(state=(("T0", "T"),), forcing=("flux", "dt"), durations="dt"),
    ),
}
ANYWAY = {"fallback": "none"}


@pytest.fixture(scope="module")
def bundles():
    rng, made = np.random.default_rng(0), {}
    for name, signature in SIGNATURES.items():
        arrays = {}
        for v in signature.variables:
            values = rng.uniform(0.5, 3, (24, *(signature.axis(a).size for a in v.axes)))
            values = np.where(LAND, np.nan, values) if v.gaps else values
            arrays[v.name] = values > 1.5 if v.dtype == "bool" else values.astype(v.dtype)
        made[name] = untrained(FNO, signature, None, arrays, 0)
    return made


@pytest.fixture(scope="module")
def own(bundles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for name, bundle in bundles.items():
        bundle.save(folder / "models" / name)
    with (
        serving(models=folder / "models", state=folder / "state") as api,
        Client(api.url) as client,
    ):
        api.python = client
        yield api


def plain(bundle, inputs):
    """The answer of the model itself, with no server and no engine."""
    batch = check_batch(bundle.signature, inputs)
    with torch.no_grad():
        outputs = to_arrays(bundle.surrogate(to_tensors(batch.inputs), batch.steps))
    return next(iter(outputs.values()))[0]


def close(answer, expected):
    np.testing.assert_allclose(np.array(answer, float), expected, rtol=1e-4, atol=1e-5)


def test_gaps_are_null_in_json_and_nan_in_npz(own, bundles):
    body = own.get("/v1/models/sea/example").json()
    assert [value is None for value in body["inputs"]["depth"]] == LAND.tolist()
    assert type(body["inputs"]["open"]) is bool and type(body["inputs"]["piers"]) is int
    inputs = own.example("sea")
    expected = plain(bundles["sea"], inputs)
    level = own.post("/v1/models/sea/predict", params=ANYWAY, json=body).json()["outputs"]["level"]
    assert [value is None for value in level] == LAND.tolist()
    close(level, expected)
    binary = own.post("/v1/models/sea/predict", params=ANYWAY, content=own.npz(inputs))
    close(own.load(binary)["level"], expected)
    del body["inputs"]["wind"]
    calm = own.post("/v1/models/sea/predict", params=ANYWAY, json=body).json()["outputs"]["level"]
    close(calm, plain(bundles["sea"], inputs | {"wind": np.full(12, 0.5)}))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"wind": [None] + [1] * 11}, "wind: got null"),
        ({"depth": [None] + [1] * 11}, "a value there"),
        ({"piers": 1.5}, "whole numbers"),
        ({"piers": None}, "piers: got null"),
        ({"depth": [1] * 13, "wind": [1] * 13}, "the trained grid"),
    ],
)
def test_what_is_absent_or_different_elsewhere_is_an_error(own, change, words):
    inputs = own.get("/v1/models/sea/example").json()["inputs"] | change
    answer = own.post("/v1/models/sea/predict", json={"inputs": inputs})
    assert answer.status_code == 422 and words in answer.json()["detail"]


def test_the_client_sends_gaps_as_nan_none_or_a_mask(own, bundles):
    model = own.python.model("sea")
    inputs = model.example()
    masked = np.ma.masked_array(np.nan_to_num(inputs["depth"], nan=-999), LAND)
    for depth in (inputs["depth"], masked, masked.tolist()):
        answer = model.predict(inputs | {"depth": depth}, **ANYWAY)
        close(answer["level"], plain(bundles["sea"], inputs))
    with pytest.raises(InputError, match="masked"):
        model.predict(inputs | {"wind": masked})


def test_derivatives_pass_over_gaps_and_whole_numbers(own, bundles):
    model = own.python.model("sea")
    gradients = []
    for function in (differentiable(model, **ANYWAY), None):
        inputs = {name: torch.as_tensor(value) for name, value in model.example().items()}
        depth = inputs["depth"].requires_grad_()
        if function is None:
            level = bundles["sea"].surrogate({k: v[None] for k, v in inputs.items()})["level"][0]
        else:
            level = function(**inputs)["level"]
        level[~LAND].square().sum().backward()
        gradients.append(depth.grad.numpy())
    close(gradients[0], np.nan_to_num(gradients[1]))
    assert gradients[0][~LAND].all() and not gradients[0][LAND].any()


def test_the_protocols_carry_gaps(own, bundles):
    inputs = own.python.model("sea").example()
    expected = plain(bundles["sea"], inputs)
    with triton.InferenceServerClient(own.url.removeprefix("http://")) as client:
        declared = client.get_model_metadata("sea")["inputs"]
        assert [tensor["datatype"] for tensor in declared] == ["FP32", "FP32", "BOOL", "INT64"]
        tensors = [
            triton.InferInput(t["name"], (1, *t["shape"][1:]), t["datatype"]) for t in declared
        ]
        for tensor in tensors:
            tensor.set_data_from_numpy(inputs[tensor.name()][None], tensor.datatype() != "BOOL")
        close(client.infer("sea", tensors, parameters=ANYWAY).as_numpy("level")[0], expected)
        in_json = [triton.InferRequestedOutput("level", binary_data=False)]
        answer = client.infer("sea", tensors, outputs=in_json, parameters=ANYWAY | {"fill": -9})
    assert "null" not in json.dumps(answer.get_response())
    close(answer.as_numpy("level")[0], np.where(LAND, -9, expected))
    assert answer.as_numpy("level_absent")[0].tolist() == LAND.tolist()

    vectors = [np.ravel(inputs[tensor["name"]]).astype(float).tolist() for tensor in declared]
    vectors[0] = np.where(LAND, None, vectors[0]).tolist()
    body = {"name": "sea", "input": vectors, "config": ANYWAY}
    close(own.post("/Evaluate", json=body).json()["output"][0], expected)
    filled = own.post("/Evaluate", json=body | {"config": ANYWAY | {"fill": 0}})
    close(filled.json()["output"][0], np.nan_to_num(expected))
    assert own.post("/InputSizes", json={"name": "sea", "config": {"grid": 9}}).status_code == 400


def schedule(steps, seed=0):
    rng = np.random.default_rng(seed)
    sizes = {"T0": 12, "flux": steps, "dt": steps}
    return {name: rng.uniform(0.5, 3, size).astype(np.float32) for name, size in sizes.items()}


def test_a_schedules_length_sets_the_steps_and_its_durations_the_times(own, bundles):
    model, inputs = own.python.model("rod"), schedule(7)
    expected = plain(bundles["rod"], inputs)
    close(model.predict(inputs, **ANYWAY)["T"], expected)
    close(model.predict(inputs, steps=3, **ANYWAY)["T"], expected[:3])
    vectors = [value.tolist() for value in inputs.values()]
    close(umbridge.HTTPModel(own.url, "rod")(vectors, ANYWAY | {"steps": 7}), [expected.ravel()])
    frames = list(model.frames(inputs, **ANYWAY))
    close([frame["T"] for frame in frames], expected)
    close([frame.time for frame in frames], inputs["dt"].cumsum())
    both = inputs | {"dt": np.stack([inputs["dt"], 2 * inputs["dt"]])}
    *_, last = model.frames(both, quantity={"top": "max(T)"}, **ANYWAY)
    close(last.time, both["dt"].sum(1))
    close(last["top"][0], expected[-1].max())


def test_the_unused_end_of_a_schedule_has_no_effect(own):
    model, inputs, weights = own.python.model("rod"), schedule(7), {"T": np.ones((3, 12))}
    gradient = model.vjp(inputs, weights, steps=3, **ANYWAY)["flux"]
    assert gradient[:3].all() and gradient[3:].tolist() == [0] * 4
    change = model.jvp(inputs, {"flux": inputs["flux"]}, steps=3, **ANYWAY)["T"]
    assert change.sum() == pytest.approx(gradient @ inputs["flux"], rel=1e-3)


def test_openapi_describes_them(own):
    paths = own.get("/openapi.json").json()["paths"]
    sea, rod = (
        paths[f"/v1/models/{name}/predict"]["post"]["requestBody"]["content"]["application/json"]
        for name in SIGNATURES
    )
    for body in (sea, rod):
        jsonschema.validate(body["example"], body["schema"])
    for change in ({"wind": [None] * 12}, {"depth": [1] * 13}, {"piers": 1.5}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"inputs": sea["example"]["inputs"] | change}, sea["schema"])
    assert "schedule" in rod["schema"]["properties"]["inputs"]["properties"]["flux"]["description"]
