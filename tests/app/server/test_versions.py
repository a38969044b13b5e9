"""A folder's kept versions, on a running server."""

import asyncio
import gc
import io
import shutil
import subprocess
import sys
import weakref

import h5py
import numpy as np
import pytest
import umbridge
from fieldcast_client import Client, ConflictError

from data_gen.tensors import to_tensors
from models.bundles.bundle import Bundle
from models.bundles.history import prune
from tests.live_server import user_environment


@pytest.fixture(scope="module")
def history(tmp_path_factory, make_bundle):
    """A folder, and its versions from the oldest to the current."""
    folder, versions = tmp_path_factory.mktemp("history") / "wave", []
    for seed in range(3):
        bundle = make_bundle("burgers", seed=seed, grid=32, solver_grid=32)
        bundle.save(folder)
        versions.append(bundle.version)
    return folder, versions


def test_every_route_answers_with_the_version_that_it_is_asked_for(start, history):
    folder, (old, _, current) = history
    api, pin = start(models=folder), {"version": old}
    inputs = api.example("wave")
    plain = Bundle.load(folder, old).surrogate
    expected = plain(to_tensors({name: x[None] for name, x in inputs.items()}))["u"][0].numpy()
    assert not np.allclose(api.ask("wave", inputs).json()["outputs"]["u"], expected, atol=1e-3)

    tensors = [
        {"name": name, "datatype": "FP32", "shape": [x.size], "data": x.ravel().tolist()}
        for name, x in inputs.items()
    ]
    inferred = api.post(f"/v2/models/wave/versions/{old}/infer", json={"inputs": tensors}).json()
    job = api.post(
        "/v1/jobs",
        params={"model": "wave", **pin},
        content=api.npz({n: x[None] for n, x in inputs.items()}),
    )
    assert api.finished(job.json()["id"])["version"] == inferred["model_version"] == old
    with h5py.File(io.BytesIO(api.get(f"{job.headers['location']}/result").content)) as file:
        answers = [file["u"][0], inferred["outputs"][0]["data"]]
    answers += [api.ask("wave", inputs, params=pin).json()["outputs"]["u"]]
    answers += umbridge.HTTPModel(api.url, "wave")([t["data"] for t in tensors], pin)
    with Client(api.url) as client:
        pinned = client.model("wave", old)
        answers += [pinned.predict(pinned.example())["u"]]
        assert pinned.solve(inputs).version == pinned.card["version"] == old
        assert client.submit("wave", {"u0": inputs["u0"][None]}, version=old).info["version"] == old
        with pytest.raises(ConflictError, match=current):
            client.model("wave", "0123456789ab")
    np.testing.assert_allclose(answers, [expected] * 5, rtol=1e-4, atol=1e-5)
    assert api.ask("wave", inputs, "jvp", pin, tangents={"nu": 1}).json()["version"] == old
    assert api.get("/v2/models/wave").json()["versions"] == history[1][::-1]
    assert api.get("/v2/models/wave/versions/0123456789ab").status_code == 404


def test_only_a_few_versions_stay_in_memory_and_a_pruned_one_goes(start, history, tmp_path):
    folder, versions = shutil.copytree(history[0], tmp_path / "wave"), history[1]
    api = start(models=folder, max_versions=1, reload_seconds=0.02)
    paths = [f"/v1/models/wave?version={version}" for version in versions]
    assert api.get(paths[0]).is_success
    first = weakref.ref(asyncio.run(api.service.catalogue.find("wave", versions[0])))
    assert api.get(paths[1]).is_success
    gc.collect()
    assert first() is None
    prune(folder, keep=0)
    api.until(paths[1], lambda answer: answer.status_code == 409)


@pytest.mark.skipif(sys.platform != "linux", reason="starts the server in a session of its own")
def test_rollback_takes_effect_on_a_server_beside_a_kubernetes_service(launch, history, tmp_path):
    folder, (_, earlier, current) = shutil.copytree(history[0], tmp_path / "wave"), history[1]
    service = {"FIELDCAST_PORT": "tcp://127.0.0.1:1", "FIELDCAST_SERVICE_HOST": "127.0.0.1"}
    api = launch(f"--models={folder}", "--reload-seconds=0.05", **service)
    command = [sys.executable, "-m", "app.cli", "rollback", folder]
    subprocess.run(command, check=True, capture_output=True, env=user_environment())
    card = api.until("/v1/models/wave", lambda answer: answer.json()["version"] == earlier).json()
    listed = [(each["version"], each["current"]) for each in card["versions"]]
    assert listed[:2] == [(current, False), (earlier, True)]
    inputs = api.example("wave")
    assert api.ask("wave", inputs).json()["version"] == earlier
    assert api.ask("wave", inputs, params={"version": current}).json()["version"] == current
