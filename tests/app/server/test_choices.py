"""A fin of one of three metals, from its solver through every interface."""

import io
import json

import httpx
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import umbridge
import xarray as xr
from fieldcast_client import Client, InputError
from fieldcast_client.autograd import differentiable
from numpy.testing import assert_allclose

from data_gen import errors
from tests.app.server.test_own_solver import run
from tests.live_server import serving

SOLVER = """
import numpy as np

def solve(h, length, metal="steel"):
    x = np.linspace(0, 1, 12)
    m = length * np.sqrt(h / (0.002 * {"steel": 45, "Kupfer ß": 390, "brass": 110}[metal]))
    return {"T": 293 + 60 * np.cosh(m * (1 - x)) / np.cosh(m), "x": x}
"""
exec(SOLVER, SIMULATOR := {})
METALS = ["brass", "Kupfer ß", "steel"]
GIVEN = {"h": 50.0, "length": 0.05}
TIP = ["--quantity", "tip:min(T)"]


def exact(metals, h=50.0, length=0.05):
    return np.squeeze([SIMULATOR["solve"](h, length, str(x))["T"] for x in np.ravel(metals)])


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fin")
    (folder / "sim.py").write_text(SOLVER, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        vary = ["h=20:80", "length=0.04:0.06", "metal=choice(steel,Kupfer ß,brass)"]
        command = ["generate", "--solver", "sim.py:solve", *(f"--vary={each}" for each in vary)]
        run(*command, "-n", 30, "-o", "runs.h5")
        assert "30" in run(*command, "-n", 60, "-o", "runs.h5")
        run("train", "runs.h5", "--arch", "pod", "-o", "models/fin")
        pd.DataFrame({"metal": METALS} | GIVEN).to_csv("new.csv", index=False)
        yield folder


@pytest.fixture(scope="module")
def server(folder):
    options = "--no-shipped --models models --solver fin=sim.py:solve --keep-solved cases"
    with serving(folder, f"fieldcast serve {options}") as url:
        yield url


@pytest.fixture(scope="module")
def client(server):
    with Client(server) as client:
        yield client


def study(*arguments):
    said = run("study", *arguments, "--json")
    return json.loads(said[said.index("{") :])


def test_results_hold_the_words_and_can_be_read_again():
    run("predict", "models/fin", "new.csv", "-o", "a.nc")
    with xr.open_dataset("a.nc") as result:
        assert_allclose(result["T"], exact(METALS), atol=0.05)
        assert result["metal"].to_numpy().tolist() == METALS
    run("predict", "models/fin", "a.nc", "-o", "a.csv", *TIP, "--ignore", "T")
    table = pd.read_csv("a.csv")
    assert list(table["metal"]) == METALS
    assert_allclose(table["tip"], exact(METALS)[:, -1], atol=0.05)


def test_a_table_gives_the_solver_its_words():
    run("generate", "--solver", "sim.py:solve", "--table", "new.csv", "-o", "three.h5")
    figures = json.loads(run("evaluate", "models/fin", "three.h5", "--json"))
    assert figures["samples"] == 3 and figures["max_error"]["T"] < 0.05


def test_a_network_tells_the_metals_apart_and_exports():
    run("train", "runs.h5", "--arch", "fno", "--set", "width=16", "--steps", 200, "-o", "net")
    run("predict", "net", "new.csv", "-o", "net.npy", "--fallback", "none")
    assert_allclose(np.load("net.npy"), exact(METALS), atol=1.5)
    assert "metal int64 [batch], 0 for brass, 1" in run("export", "models/fin", "-o", "fin.onnx")
    given = {name: np.full(3, value, "f4") for name, value in GIVEN.items()}
    [found] = onnxruntime.InferenceSession("fin.onnx").run(["T"], given | {"metal": np.arange(3)})
    assert_allclose(found, exact(METALS), atol=0.05)


def test_json_and_queries_take_words_alone(server):
    url = f"{server}/v1/models/fin"

    def predict(query="", **inputs):
        return httpx.post(f"{url}/predict{query}", json={"inputs": GIVEN | inputs})

    assert_allclose(predict(metal=METALS).json()["outputs"]["T"], exact(METALS), atol=0.05)
    assert_allclose(predict("?metal=Brass").json()["outputs"]["T"], exact("brass"), atol=0.05)
    wrong = [predict(metal=x) for x in (1, [0, 1], ["steel", "tin"], [["steel"]], None, "")]
    for answer in (*wrong, predict(), predict("?metal=1")):
        assert answer.status_code == 422 and "one of brass, Kupfer ß, steel" in answer.text
    example = httpx.get(f"{url}/example").json()
    assert example["inputs"]["metal"] in METALS
    assert httpx.post(f"{url}/predict", json=example).status_code == 200
    assert '"enum":["brass","Kupfer ß","steel"]' in httpx.get(f"{server}/openapi.json").text


@pytest.mark.parametrize(("metal", "status"), [(2, 200), ("steel", 200), (3, 422), (1.5, 422)])
def test_npz_takes_a_word_or_its_place(server, metal, status):
    np.savez(body := io.BytesIO(), **GIVEN, metal=metal)
    answer = httpx.post(f"{server}/v1/models/fin/predict", content=body.getvalue())
    assert answer.status_code == status
    if status == 200:
        assert_allclose(np.load(io.BytesIO(answer.content))["T"], exact("steel"), atol=0.05)


def test_the_standard_protocols_take_a_place(server):
    values = GIVEN | {"metal": 2}
    names = [each["name"] for each in httpx.get(f"{server}/v2/models/fin").json()["inputs"]]
    types = {"metal": "INT64"}
    tensors = [
        {"name": n, "shape": [1], "datatype": types.get(n, "FP32"), "data": [values[n]]}
        for n in names
    ]
    answer = httpx.post(f"{server}/v2/models/fin/infer", json={"inputs": tensors}).json()
    assert_allclose(answer["outputs"][0]["data"], exact("steel"), atol=0.05)
    [found, *_] = umbridge.HTTPModel(server, "fin")([[values[n]] for n in names])
    assert_allclose(found, exact("steel"), atol=0.05)


def test_the_client_predicts_differentiates_and_submits(client, folder):
    model = client.model("fin")
    assert model.choices == {"metal": METALS} and model.example()["metal"] in METALS
    answer = model.predict(GIVEN | {"metal": pd.Series(METALS)}, batch_size=2)
    assert_allclose(answer["T"], exact(METALS), atol=0.05)
    with pytest.raises(InputError, match="one of"):
        model.predict(GIVEN | {"metal": 1})
    h = torch.tensor(50.0, requires_grad=True)
    differentiable(model)(h=h, length=0.05, metal="brass")["T"][-1].backward()
    assert_allclose(h.grad, (exact("brass", 50.5) - exact("brass", 49.5))[-1], 0.02)
    client.submit("fin", GIVEN | {"metal": METALS}).wait().download(folder / "job.npz")
    with np.load("job.npz") as result:
        assert_allclose(result["T"], exact(METALS), atol=0.05)
    base = {"metal": "brass", "length": 0.05}
    found = client.study("uncertainty", "fin", vary={"h": (49, 51)}, base=base, n=64).result()
    assert found["results"]["mean(T)"]["mean"] == pytest.approx(exact("brass").mean(), abs=0.2)


def test_the_solver_is_given_the_word_and_its_cases_teach(client):
    answer = client.model("fin").predict({"h": [200, 300], "length": 0.05, "metal": METALS[:2]})
    assert list(answer.source) == ["solver"] * 2
    assert_allclose(answer["T"], [exact("brass", 200), exact("Kupfer ß", 300)], 1e-6)
    assert "2 new samples join 60" in run("train", "cases/fin", "--from", "models/fin", "-o", "n")


def test_studies_vary_fix_and_choose_words():
    best = study("optimise", "models/fin", *TIP, "--maximise", "tip", "-n", 512)["results"]
    assert best["inputs"].pop("metal") == "Kupfer ß"
    assert best["inputs"] == pytest.approx({"h": 20, "length": 0.04}, 0.03)
    fixed = ["--value", "h=50", "--value", "length=0.05", *TIP, "-n", 256]
    two = study("uncertainty", "models/fin", "--vary", "metal=choice(steel,brass)", *fixed)
    assert two["varied"] == {"metal": "choice(steel,brass)"}
    tips = exact(METALS)[:, -1]
    assert two["results"]["tip"]["mean"] == pytest.approx(tips[::2].mean(), abs=0.05)
    rows = study("uncertainty", "models/fin", "--table", "new.csv", *TIP, "-n", 768)
    assert rows["results"]["tip"]["mean"] == pytest.approx(tips.mean(), abs=0.1)
    for vary, message in (("metal=0:2", "one of brass"), ("h=high", "expected numbers")):
        with pytest.raises(errors.InputError, match=message):
            study("uncertainty", "models/fin", "--vary", vary)


def test_inference_needs_the_word_and_suggested_runs_can_be_made():
    readings = {"x": [5 / 11, 1], "T": exact("brass", 60)[[5, 11]]}
    pd.DataFrame(readings).to_csv("read.csv", index=False)
    infer = ["infer", "models/fin", "--observed=read.csv", "--noise=0.02", "--value=length=0.05"]
    with pytest.raises(errors.InputError, match="Fix it, as in --value metal=brass"):
        study(*infer)
    found = study(*infer, "--value", "metal=brass", "-n", 512)["results"]["h"]
    assert found["low"] < 60 < found["high"] < found["low"] + 3
    run("study", "suggest", "models/fin", "-n", 4, "-o", "next.csv")
    assert set(pd.read_csv("next.csv")["metal"]) <= set(METALS)
    run("generate", "--solver", "sim.py:solve", "--table", "next.csv", "-o", "more.h5")
    assert "4 new samples" in run("train", "more.h5", "--from", "models/fin", "-o", "better")
