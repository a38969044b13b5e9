"""The standard clients, unchanged, against a live server."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
import umbridge
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def client(api):
    with triton.InferenceServerClient(api.url.removeprefix("http://")) as client:
        yield client


def tensors(binary=True, **arrays):
    made = [triton.InferInput(k, v.shape, np_to_triton_dtype(v.dtype)) for k, v in arrays.items()]
    return [t.set_data_from_numpy(v, binary) for t, v in zip(made, arrays.values(), strict=True)]


def test_triton_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("rock")
    assert not client.is_model_ready("stone") and not client.is_model_ready("rock", "999")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("rock")
    assert metadata["inputs"] == [{"name": "a", "datatype": "FP32", "shape": [-1, -1, -1]}]
    assert client.is_model_ready("rock", metadata["versions"][0])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_triton_infer(api, client, binary, compression):
    a = np.stack([api.example("rock", seed)["a"] for seed in range(2)])
    expected = api.ask("rock", {"a": a}).json()
    outputs = [triton.InferRequestedOutput(n, binary) for n in ("u", "source", "error_bound")]
    result = client.infer(
        "rock",
        tensors(binary, a=a.astype(np.float64)),
        outputs=outputs,
        request_id="7",
        request_compression_algorithm=compression,
    )
    np.testing.assert_allclose(result.as_numpy("u"), expected["outputs"]["u"], rtol=1e-6)
    np.testing.assert_allclose(result.as_numpy("error_bound"), expected["error_bound"], rtol=1e-6)
    assert result.as_numpy("source").astype(str).tolist() == ["surrogate"] * 2
    assert result.get_response()["id"] == "7"


def test_triton_scalars_and_parameters(api, client):
    inputs = tensors(w0=api.example("flow")["w0"], nu=np.float32([0.02]))
    assert client.infer("flow", inputs, parameters={"steps": 2}).as_numpy("w").shape == (2, 16, 16)
    result = client.infer("points", tensors(beta=np.float32([[5], [9]])))
    assert len(result.as_numpy("u")) == 2


def test_triton_never_gets_an_untrusted_answer_unmarked(api, client):
    a = api.example("rock")["a"] * np.float32([1, 1000])[:, None, None]
    assert client.infer("rock", tensors(a=a)).as_numpy("source").tolist() == [
        b"surrogate",
        b"solver",
    ]
    refusing = {"parameters": {"fallback": "refuse"}}
    with pytest.raises(InferenceServerException, match="Refused 1 of 2"):
        client.infer("rock", tensors(a=a), **refusing)
    outputs = [triton.InferRequestedOutput(name) for name in ("u", "source")]
    marked = client.infer("rock", tensors(a=a), outputs=outputs, **refusing)
    assert marked.as_numpy("source").tolist() == [b"surrogate", b"refused"]


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [3]},
        {"shape": [-2]},
        {"shape": [2**40] * 8},
        {"datatype": "BYTES"},
        {"data": None},
        {"parameters": {"binary_data_size": 8}},
        {"name": 5},
    ],
)
def test_inference_errors_have_that_protocols_form(api, change):
    tensor = {"name": "u0", "datatype": "FP32", "shape": [2], "data": [1, 2]} | change
    answer = api.post("/v2/models/wave/infer", json={"inputs": [tensor]})
    assert answer.status_code == 422 and list(answer.json()) == ["error"]


def test_umbridge_values_and_derivatives(api):
    model = umbridge.HTTPModel(f"{api.url}/umbridge", "wave")
    inputs, rng = api.example("wave"), np.random.default_rng(0)
    vectors = [inputs["u0"].tolist(), [float(inputs["nu"])]]
    sens, vec = rng.normal(size=(2, 32)).tolist()

    def ours(route, **directions):
        return api.ask("wave", inputs, route, **directions).json()["outputs"]

    assert (model.get_input_sizes(), model.get_output_sizes()) == ([32, 1], [32])
    assert model(vectors) == [ours("predict")["u"]]
    assert model.gradient(0, 0, vectors, sens) == ours("vjp", cotangents={"u": sens})["u0"]
    assert model.gradient(0, 1, vectors, sens) == [ours("vjp", cotangents={"u": sens})["nu"]]
    assert model.apply_jacobian(0, 1, vectors, [2]) == ours("jvp", tangents={"nu": 2})["u"]
    mixed = ours("hvp", cotangents={"u": sens}, tangents={"u0": vec})["nu"]
    assert model.apply_hessian(0, 1, 0, vectors, sens, vec) == [mixed]


def test_umbridge_config_sets_the_grid_the_steps_and_the_points(api):
    rock, flow, points = (
        umbridge.HTTPModel(f"{api.url}/umbridge", name) for name in ("rock", "flow", "points")
    )
    a, config = np.random.default_rng(0).uniform(3, 12, (5, 7)), {"grid": [5, 7]}
    expected = api.ask("rock", {"a": a}).json()["outputs"]["u"]
    assert rock([a.ravel().tolist()], config) == [np.ravel(expected).tolist()]
    assert flow.get_output_sizes({"steps": 2, "grid": 8}) == [128]
    assert points.get_input_sizes() == [1]
    assert len(points([[5]], {"points": [[1, 0.5], [2, 0.5]], "fallback": "none"})[0]) == 2


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"name": "stone", "input": []}, "ModelNotFound"),
        ({"name": "wave", "input": [[1, 2], [0.1]]}, "InvalidInput"),
        ({"name": "wave", "input": [[0] * 32]}, "InvalidInput"),
        ({"name": "wave", "input": [[0] * 32, [0.1]], "config": {"gird": 32}}, "InvalidInput"),
        ({"name": "pair", "input": [[1e6] * 16, [0] * 16]}, "InvalidInput"),
    ],
)
def test_umbridge_errors_and_refusals_have_that_protocols_form(api, body, kind):
    answer = api.post("/umbridge/Evaluate", json=body)
    assert answer.status_code == 400 and answer.json()["error"]["type"] == kind
    assert set(answer.json()["error"]) == {"type", "message"}


def test_both_clients_can_send_a_key(start):
    address = start(api_keys="secret").url.removeprefix("http://")
    assert umbridge.supported_models(f"http://:secret@{address}/umbridge") == ["wave"]
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_ready() and not client.is_model_ready("wave")
        assert client.is_model_ready("wave", headers={"Authorization": "Bearer secret"})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)
OPTIONS = {"steps": 1, "tolerance": 99, "fallback": "none"}
TENSOR = {"name": "w0", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4], "parameters": {}}
BODIES = {
    "/v2/models/flow/infer": {
        "id": "1",
        "inputs": [TENSOR],
        "outputs": [{"name": "w", "parameters": {"binary_data": False}}],
        "parameters": OPTIONS,
    },
    "/umbridge/ApplyHessian": {
        "name": "flow",
        "input": [[1, 2, 3, 4], [0.02]],
        **dict.fromkeys(["sens", "vec"], (1, 2, 3, 4)),
        **dict.fromkeys(["outWrt", "inWrt1", "inWrt2"], 0),
        "config": OPTIONS | {"grid": [2, 2]},
    },
    "/umbridge/OutputSizes": {"name": "points", "config": {"points": [[1, 0.5]]}},
    "/v1/models/wave/hvp?fallback=none": {
        "inputs": {"u0": [1, 2], "nu": 0.1},
        "tangents": {"nu": 1},
        "cotangents": {"u": [1, 2]},
    },
}


def altered(data, value):
    """The same document with one part, at any depth, replaced by anything."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 4)) == 4:
        return data.draw(VALUES)
    changed = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    changed[key] = altered(data, value[key])
    return changed


@pytest.mark.parametrize("path", BODIES)
def test_no_change_to_a_good_body_gives_a_500(api, path):
    assert api.post(path, json=BODIES[path]).is_success

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        answer = api.post(path, content=json.dumps(altered(data, BODIES[path])))
        assert answer.status_code < 500, answer.text

    check()
