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


def infer(api, model, inputs, outputs=(), **parameters):
    """In JSON, which must hold no null. The tensors by name."""
    tensors = [
        {"name": name, "datatype": "FP32", "shape": value.shape, "data": value.ravel().tolist()}
        for name, value in inputs.items()
    ]
    body = {"inputs": tensors, "parameters": parameters, "outputs": [{"name": n} for n in outputs]}
    answer = api.post(f"/v2/models/{model}/infer", json=body)
    assert answer.is_success and "null" not in answer.text, answer.text
    return {t["name"]: np.reshape(t["data"], t["shape"]) for t in answer.json()["outputs"]}


def test_inference_ignores_foreign_parameters_but_not_one_that_names_an_input(api):
    u0 = {"u0": api.example("wave")["u0"]}
    expected = api.ask("wave", u0 | {"nu": 0.05}, params={"fallback": "none"}).json()["outputs"]
    foreign = {"content_type": "np", "headers": {"a": 1}, "sequence_start": False}
    answer = infer(api, "wave", u0, nu=0.05, fallback="none", **foreign)
    np.testing.assert_allclose(answer["u"], expected["u"], rtol=1e-6)


def test_a_refused_sample_is_numbers_in_inference_json(api):
    a = api.example("rock")["a"] * np.float32([1, 1000])[:, None, None]
    answer = infer(api, "rock", {"a": a}, ["u", "source", "error_bound"], fallback="refuse")
    assert answer["source"].tolist() == ["surrogate", "refused"]
    assert answer["u"][0].any() and not answer["u"][1].any() and answer["error_bound"][1] == 1e6


def test_both_protocols_give_quantities(api):
    inputs, asked = api.example("wave"), ["top:max(u)", "low:min(u)"]
    u = infer(api, "wave", inputs)["u"]
    answer = infer(api, "wave", inputs, quantity=";".join(asked))
    assert (answer["top"], answer["low"]) == (u.max(), u.min()) and "u" not in answer
    model, config = umbridge.HTTPModel(api.url, "wave"), {"quantity": asked}
    vectors = [inputs["u0"].tolist(), [float(inputs["nu"])]]
    assert model.get_output_sizes(config) == [1, 1, 1, 1]
    assert model(vectors, config) == [[answer[n]] for n in ("top", "top_bound", "low", "low_bound")]
    at_lowest = np.eye(32)[u.argmin()].tolist()
    expected = model.gradient(0, 0, vectors, at_lowest)
    np.testing.assert_allclose(model.gradient(2, 0, vectors, [1], config), expected, 1e-4, 1e-7)


def test_umbridge_takes_what_r_and_matlab_send(api):
    """jsonlite boxes every single value in a list, and `jsonencode` unboxes every list of one."""
    w0 = api.example("flow")["w0"][::2, ::2].ravel().tolist()

    def output(route, name, **body):
        return api.post(route, content=json.dumps({"name": name, **body})).raise_for_status().json()

    plain = {"grid": [8, 8], "steps": 2, "tolerance": 0.5, "fallback": "none"}
    boxed = {"grid": [8], "steps": [2], "tolerance": [0.5], "fallback": ["none"]}
    expected = output("/Evaluate", "flow", input=[w0, [0.02]], config=plain)
    assert output("/Evaluate", "flow", input=[w0, [0.02]], config=boxed) == expected
    assert output("/Evaluate", "flow", input=[w0, 0.02], config=plain) == expected
    assert output("/InputSizes", "points", config=[]) == {"inputSizes": [1]}
    indices = dict.fromkeys(["outWrt", "inWrt1", "inWrt2"], 0)
    listed = {"input": [[5]], "sens": [1], "vec": [2], "config": {"points": [[1, 0.5]]}}
    bare = {"input": [5], "sens": 1, "vec": 2, "config": {"points": [1, 0.5]}}
    actions = [output("/ApplyHessian", "points", **indices, **body) for body in (listed, bare)]
    assert actions[0] == actions[1]


@pytest.mark.parametrize("name", ["wave", "rock"])
def test_umbridge_has_derivatives_wherever_it_has_a_value(api, name):
    """The conformity suite fills each vector with one number, which only the solver answers."""
    model = umbridge.HTTPModel(api.url, name)
    vectors = [[0.1] * size for size in model.get_input_sizes()]
    config = {"tolerance": 0.05}
    [u] = model(vectors, config)
    [further] = model([[0.101] * len(vectors[0]), *vectors[1:]], config)
    ones = [1.0] * len(u)
    change = model.apply_jacobian(0, 0, vectors, ones, config)
    np.testing.assert_allclose(change, np.subtract(further, u) / 0.001, rtol=0.03, atol=1e-4)
    assert sum(model.gradient(0, 0, vectors, ones, config)) == pytest.approx(sum(change), rel=1e-3)
    assert np.isfinite(model.apply_hessian(0, 0, 0, vectors, ones, ones, config)).all()


@pytest.mark.parametrize("prefix", ["/umbridge", ""])
def test_umbridge_values_and_derivatives(api, prefix):
    model = umbridge.HTTPModel(api.url + prefix, "wave")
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
@pytest.mark.parametrize("path", ["/umbridge/Evaluate", "/Evaluate"])
def test_umbridge_errors_and_refusals_have_that_protocols_form(api, path, body, kind):
    answer = api.post(path, json=body)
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
OPTIONS = {
    "steps": 1,
    "fill": 0,
    "quantity": ["top:max(w)"],
    "fields": True,
    "tolerance": 99,
    "fallback": "none",
}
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
