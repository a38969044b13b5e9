"""`fieldcast serve` as a real process, with real signals."""

import asyncio
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import aiohttp
import h5py
import numpy as np
import psutil
import pytest

from app.server import serve
from app.settings import ServerSettings
from data_gen.errors import FieldcastError
from models.bundles.bundle import Bundle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")
WAVE = "/v1/models/wave/predict?fallback=none"


def test_overload_a_huge_body_and_sigterm(launch, toys):
    api = launch(f"--models={toys / 'wave'}", FIELDCAST_MAX_QUEUE_MB="8")
    psutil.Process(api.process.pid).rlimit(psutil.RLIMIT_DATA, (2**31, 2**31))
    for headers in ({"content-length": str(200 * 10**6)}, {}):
        huge = (bytes(10**5) for _ in range(2000))
        assert api.post(WAVE, content=huge, headers=headers).status_code == 413

    bodies = [api.npy(np.stack([api.example("wave", seed)["u0"]] * 300)) for seed in range(4)]
    expected = [api.load(api.post(WAVE, content=body)) for body in bodies]
    statuses = []

    async def client(session, index):
        for _ in range(50):
            try:
                async with session.post(WAVE, data=bodies[index % 4]) as answer:
                    content = await answer.read()
            except aiohttp.ClientConnectionError:
                return
            statuses.append(answer.status)
            if len(statuses) == 400:
                assert api.get("/health/ready").is_success
                api.process.send_signal(signal.SIGTERM)
            if answer.status == 200:
                fields = np.load(io.BytesIO(content))
                np.testing.assert_allclose(fields, expected[index % 4], rtol=1e-4, atol=1e-6)
            else:
                assert answer.status == 503 and answer.headers["retry-after"]
                await asyncio.sleep(0.1)

    async def crowd():
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(api.url, connector=connector) as session:
            await asyncio.gather(*(client(session, index) for index in range(200)))

    asyncio.run(crowd())
    assert api.process.wait(60) == 0 and set(statuses) == {200, 503}
    with pytest.raises(ProcessLookupError):
        os.killpg(api.process.pid, 0)
    # Every request that the server took up was answered, and that answer arrived.
    logged = [line["status"] for line in api.log() if line.get("path", "").endswith("predict")]
    assert set(logged) == {200, 413, 503} and logged.count(200) == 4 + statuses.count(200)
    assert all(line["request_id"] for line in api.log() if line["event"] == "request")
    assert api.log()[-1]["event"] == "stopped"


def test_after_kill_9_a_job_finishes_on_the_version_that_it_began_with(
    launch, start, toys, make_bundle, tmp_path
):
    shutil.copytree(toys / "wave", tmp_path / "wave")
    api = launch(f"--models={tmp_path / 'wave'}")
    u0 = np.random.default_rng(0).normal(size=(50_000, 32)).astype(np.float32)
    expected = api.load(api.post(WAVE, content=api.npy(u0[::97])))
    job = api.post("/v1/jobs?model=wave&fallback=none", content=api.npy(u0)).json()
    seen = api.until(f"/v1/jobs/{job['id']}", lambda answer: answer.json()["done"]).json()
    api.process.kill()
    api.process.wait()
    assert seen["status"] == "running"

    make_bundle("burgers", seed=1, grid=32, solver_grid=32).save(tmp_path / "wave")
    api = start(models=tmp_path / "wave")
    ended = api.finished(job["id"])
    assert (ended["status"], ended["version"]) == ("succeeded", job["version"])
    assert api.get("/v1/models/wave").json()["version"] != job["version"]
    with h5py.File(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/result").content)) as file:
        assert file["u"].shape == u0.shape
        np.testing.assert_allclose(file["u"][()][::97], expected, rtol=1e-4, atol=1e-6)


def test_the_command_refuses_an_open_address_in_one_line():
    command = [sys.executable, "-c", "from app.cli.main import main; main()", "serve"]
    ended = subprocess.run([*command, "--host=0.0.0.0"], capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and ended.stderr.count("\n") == 1
    assert "FIELDCAST_API_KEYS" in ended.stderr


def test_a_port_in_use_is_reported_before_anything_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ServerSettings(port=taken.getsockname()[1], state=tmp_path / "state")
        with pytest.raises(FieldcastError, match="in use"):
            serve(settings)
    assert not settings.state.exists()


def test_a_bundle_whose_equation_is_not_installed_is_served_or_says_why(launch, toys, tmp_path):
    for name in ("wave", "rock", "flow", "points"):
        (folder := tmp_path / "models" / name).mkdir(parents=True)
        bundle = Bundle.load(toys / name)
        bundle.examples = bundle.equation.samples(0, [0])
        bundle.save(folder)
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["equation"]["name"] = "my-equation"
        (folder / "manifest.json").write_text(json.dumps(manifest))
    api = launch(f"--models={tmp_path / 'models'}")
    listed = api.get("/v1/models").json()
    assert [model["name"] for model in listed["models"]] == ["rock", "wave"]
    causes = [failure["error"] for failure in listed["failed"]]
    for name in ("rock", "wave"):
        assert api.ask(name, api.example(name)).json()["source"] == "surrogate"
        causes.append(api.ask(name, api.example(name), "solve").json()["detail"])
    assert len(causes) == 4
    assert all("my-equation" in cause and "not installed" in cause for cause in causes), causes
