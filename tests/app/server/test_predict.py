import gzip
import json
import threading
import zlib

import numpy as np
import pytest
import torch

from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.solving import solve_batch

TOYS = ["wave", "rock", "flow", "points", "pair"]
WAVE = "/v1/models/wave/predict"
NPY, NPZ = "application/x-npy", "application/x-npz"


def stacked(api, model, count):
    examples = [api.example(model, seed) for seed in range(count)]
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def solved(equation, inputs):
    return to_arrays(equation.solve(to_tensors({k: v[None] for k, v in inputs.items()})))


@pytest.mark.parametrize("model", TOYS)
def test_the_example_can_be_posted_as_it_is_and_gives_the_plain_models_answer(api, toys, model):
    body = api.get(f"/v1/models/{model}/example").content
    answer = api.post(f"/v1/models/{model}/predict", content=body).raise_for_status().json()
    bundle = Bundle.load(toys / model)
    inputs = {v.name: v.default_value() for v in bundle.signature.inputs if not v.required}
    inputs = {name: value[None] for name, value in (inputs | api.example(model)).items()}
    with torch.no_grad():
        expected = to_arrays(bundle.surrogate(to_tensors(inputs)))
    assert (answer["model"], answer["version"]) == (model, bundle.version)
    assert answer["source"] == "surrogate" and answer["error_bound"] > 0 and "reason" not in answer
    for name, value in expected.items():
        np.testing.assert_allclose(answer["outputs"][name], value[0], rtol=1e-4, atol=1e-5)


def test_every_shipped_model_answers_its_own_example(start):
    names = list(bundle_folders(SHIPPED))
    if not names:
        pytest.skip("this checkout has no shipped models")
    api = start(models=None, shipped=True)
    listing = api.get("/v1/models").json()
    assert [model["name"] for model in listing["models"]] == names and not listing["failed"]
    for name in names:
        body = api.get(f"/v1/models/{name}/example").content
        answer = api.post(f"/v1/models/{name}/predict", content=body).raise_for_status().json()
        assert answer["source"] == "surrogate", name
        assert answer["error_bound"] <= api.get(f"/v1/models/{name}").json()["tolerance"]


def test_cards_and_seeds(api):
    assert [model["name"] for model in api.get("/v1/models").json()["models"]] == sorted(TOYS)
    assert api.get("/v1/models/rock").json()["has_solver"]
    assert not api.get("/v1/models/pair").json()["has_solver"]
    assert np.array_equal(api.example("wave", 1)["u0"], api.example("wave", 1)["u0"])
    assert not np.array_equal(api.example("wave", 1)["u0"], api.example("wave", 2)["u0"])


def test_all_formats_give_the_same_batch(api):
    inputs = stacked(api, "wave", 3)
    as_json = api.ask("wave", inputs).json()
    as_npz = api.load(api.post(WAVE, content=api.npz(inputs), headers={"content-type": NPZ}))
    bare = api.post(WAVE, content=api.npy(inputs["u0"]), headers={"content-type": NPY})
    assert as_json["source"] == as_npz["source"].tolist() == ["surrogate"] * 3
    np.testing.assert_array_equal(np.float32(as_json["outputs"]["u"]), as_npz["u"], strict=True)
    np.testing.assert_array_equal(api.load(bare), as_npz["u"], strict=True)
    assert bare.headers["fieldcast-source"] == "surrogate"
    assert np.float32(bare.headers["fieldcast-error-bound"]) == as_npz["error_bound"].max()


@pytest.mark.parametrize("declared", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_the_content_type_may_be_wrong_or_missing(api, declared):
    headers = {"content-type": declared} if declared else {}
    u0 = api.example("wave")["u0"]
    for body, media in [
        (
            b"\xef\xbb\xbf" + json.dumps({"inputs": {"u0": u0.tolist()}}).encode(),
            "application/json",
        ),
        (api.npy(u0.astype(">f8")), NPY),
        (api.npz({"u0": u0}), NPZ),
    ]:
        answer = api.post(WAVE, content=body, headers=headers).raise_for_status()
        assert answer.headers["content-type"] == media


def test_accept_picks_the_format(api):
    u0, pair = api.example("wave"), api.example("pair")
    assert api.load(api.ask("wave", u0, headers={"accept": NPY})).shape == (32,)
    assert (
        api.load(api.ask("wave", u0, headers={"accept": f"*/*;q=0.1, {NPZ}"}))["source"].ndim == 0
    )
    assert api.ask("wave", u0, headers={"accept": "text/csv"}).status_code == 406
    assert api.ask("pair", pair, headers={"accept": NPY}).status_code == 406
    assert api.post("/v1/models/pair/predict", content=api.npy(pair["p"])).status_code == 415


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies(api, name, pack):
    body, headers = api.npy(api.example("wave")["u0"]), {"content-encoding": name}
    plain = api.post(WAVE, content=body).content
    assert api.post(WAVE, content=pack(body), headers=headers).content == plain
    assert api.post(WAVE, content=pack(body)[:-9], headers=headers).status_code == 400


def test_a_scalar_may_come_in_the_query(api):
    in_query = api.post("/v1/models/points/predict?beta=7", json={"inputs": {}})
    assert in_query.json() == api.ask("points", {"beta": 7}).json()
    assert api.ask("points", {"beta": 7}, params={"beta": 8}).json()["field"] == "beta"


@pytest.mark.parametrize(
    ("model", "query", "body", "field"),
    [
        ("wave", "", '{"inputs": {"v0": [1, 2]}}', "v0"),
        ("wave", "", '{"inputs": {}}', "u0"),
        ("wave", "", '{"u0": [1, 2]}', "u0"),
        ("wave", "", '{"inputs": [1, 2]}', "inputs"),
        ("wave", "", '{"inputs": {"u0": []}}', "u0"),
        ("wave", "", '{"inputs": {"u0": [[[1, 2]]]}}', "u0"),
        ("wave", "", '{"inputs": {"u0": [1, 1e39]}}', "u0"),
        ("wave", "", '{"inputs": {"u0": [1, 1e999]}}', "u0"),
        ("wave", "", '{"inputs": {"u0": [%s NaN]}}' % ("0.5, " * 9999), "u0"),
        ("wave", "", '{"inputs": {"u0": [1, 2], "nu": NaN}}', "nu"),
        ("wave", "", '{"inputs": {"u0": [1, 2], "\\ud800": 1}}', "?"),
        ("rock", "", '{"inputs": {"a": [[1, 1], [1, 0]]}}', "a"),
        ("rock", "", '{"inputs": {"a": [[1, 1], [1]]}}', "a"),
        ("wave", "tolerance=0", '{"inputs": {"u0": [1, 2]}}', "tolerance"),
        ("wave", "tolerance=nan", '{"inputs": {"u0": [1, 2]}}', "tolerance"),
        ("wave", "tolerence=1", '{"inputs": {"u0": [1, 2]}}', "tolerence"),
        ("wave", "fallback=maybe", '{"inputs": {"u0": [1, 2]}}', "fallback"),
        ("wave", "steps=2", '{"inputs": {"u0": [1, 2]}}', "steps"),
        ("wave", "stream=true", '{"inputs": {"u0": [1, 2]}}', "stream"),
        ("flow", "", '{"inputs": {"w0": [[1, 2], [3, 4]], "steps": 2}}', "steps"),
        ("flow", "steps=1001", '{"inputs": {"w0": [[1, 2], [3, 4]]}}', "steps"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_gets_a_short_problem_that_names_the_field(api, model, query, body, field):
    answer = api.post(f"/v1/models/{model}/predict?{query}", content=body)
    assert answer.headers["content-type"] == "application/problem+json"
    problem = answer.json()
    assert answer.status_code == problem["status"] == 422 and problem["field"] == field
    assert problem["got"] and problem["expected"] and len(answer.content) < 700


@pytest.mark.parametrize("body", [b"", b'{"inputs": ', b"\x93NUMPY", b"PK\x03\x04", b"\xff\xfe"])
def test_a_broken_body_is_a_400(api, body):
    assert api.post(WAVE, content=body).json()["type"] == "urn:fieldcast:malformed"


def test_unknown_things_and_wrong_methods_are_problems_too(api):
    assert "rock" in api.post("/v1/models/stone/predict").json()["detail"]
    assert api.get("/v1/nothing").json()["status"] == 404
    assert api.get(WAVE).json()["status"] == 405
    assert api.post(f"{WAVE}?version=old").json()["status"] == 409


def test_a_doubted_sample_goes_to_the_solver_and_says_why(api, toys):
    inputs = stacked(api, "rock", 3)
    inputs["a"][1] *= 1000
    answer = api.ask("rock", inputs)
    document = answer.json()
    assert document["source"] == ["surrogate", "solver", "surrogate"]
    assert [bool(reason) for reason in document["reason"]] == [False, True, False]
    assert answer.headers["fieldcast-source"] == "solver"
    rock = Bundle.load(toys / "rock")
    batch, tolerance = (
        check_batch(rock.signature, inputs),
        api.get("/v1/models/rock").json()["tolerance"],
    )
    truth = solve_batch(rock.equation, batch[1:2], tolerance=tolerance).outputs
    np.testing.assert_allclose(document["outputs"]["u"][1], truth["u"][0], rtol=1e-5)
    raw = api.ask("rock", inputs, params={"fallback": "none"}).json()
    assert raw["source"] == ["surrogate"] * 3
    assert api.metric('fallbacks_total{model="rock"') >= 1


def test_refusals_are_marked_where_they_can_be_and_fail_where_they_cannot(api):
    inputs = stacked(api, "pair", 3)
    inputs["p"][1] *= 1000
    single = api.ask("pair", {name: value[1] for name, value in inputs.items()})
    assert single.status_code == 422 and single.json()["reason"]
    batch = api.ask("pair", inputs)
    assert batch.json()["source"] == ["surrogate", "refused", "surrogate"]
    assert [row is None for row in batch.json()["outputs"]["gap"]] == [False, True, False]
    assert b"NaN" not in batch.content
    arrays = api.load(api.ask("pair", inputs, headers={"accept": NPZ}))
    assert np.isnan(arrays["gap"]).all(1).tolist() == [False, True, False] and arrays["reason"][1]
    a = stacked(api, "rock", 2)["a"] * np.float32([1, 1000])[:, None, None]
    bare = api.post("/v1/models/rock/predict?fallback=refuse", content=api.npy(a))
    assert bare.status_code == 422 and bare.json()["samples"] == [1]


def test_an_overflowing_prediction_is_never_a_200(api):
    answer = api.ask("wave", {"u0": np.tile([3e38, -3e38], 16)}, params={"fallback": "none"})
    assert answer.status_code == 422 or np.isfinite(np.float32(answer.json()["outputs"]["u"])).all()


def test_the_solver_answers_on_the_posted_grid(api):
    x, nu = np.linspace(0, 2 * np.pi, 45, endpoint=False), 0.3

    def exact(t):
        return 2 * nu * np.exp(-nu * t) * np.sin(x) / (2 + np.exp(-nu * t) * np.cos(x))

    for path in ("/v1/equations/burgers/solve", "/v1/models/wave/solve"):
        answer = api.post(path, json={"inputs": {"u0": exact(0).tolist(), "nu": nu}}).json()
        assert (answer["equation"], answer["source"]) == ("burgers", "solver")
        np.testing.assert_allclose(answer["outputs"]["u"], exact(1), atol=1e-5)
    assert api.ask("pair", api.example("pair"), "solve").status_code == 404


def test_an_equations_example_can_be_posted_to_its_solver(api):
    body = api.get("/v1/equations/convection/example?seed=3").content
    assert api.post("/v1/equations/convection/solve", content=body).json()["source"] == "solver"


def test_a_stream_holds_the_frames_of_the_whole_answer(api):
    inputs = api.example("flow")
    whole = api.ask("flow", inputs, params={"steps": 3}).json()
    text = api.ask("flow", inputs, params={"steps": 3, "stream": True}).text
    *frames, last = map(json.loads, text.splitlines())
    assert [frame["step"] for frame in frames] == [1, 2, 3] and last["done"]
    streamed = [frame["outputs"]["w"] for frame in frames]
    np.testing.assert_allclose(streamed, whole["outputs"]["w"], rtol=1e-4, atol=1e-5)


def test_a_stream_obeys_the_tolerance(api):
    inputs, strict = api.example("flow"), {"steps": 2, "stream": True, "tolerance": 1e-2}
    assert api.ask("flow", inputs, params=strict | {"fallback": "refuse"}).status_code == 422
    *frames, _ = map(json.loads, api.ask("flow", inputs, params=strict).text.splitlines())
    assert [frame["source"] for frame in frames] == ["solver"] * 2


def test_a_frame_is_sent_before_the_next_exists_and_a_late_failure_is_told(api, monkeypatch):
    predictor = api.service.catalogue["flow"].predictor
    frames, body = predictor.frames, api.get("/v1/models/flow/example").content
    seen = threading.Event()

    def failing(*arguments):
        yield next(frames(*arguments))
        assert seen.wait(30)
        raise MemoryError

    monkeypatch.setattr(predictor, "frames", failing)
    with api.stream("POST", "/v1/models/flow/predict?stream=true", content=body) as answer:
        lines = answer.iter_lines()
        assert json.loads(next(lines))["step"] == 1
        seen.set()
        assert "memory" in json.loads(next(lines))["error"]["detail"]
