"""Several front processes before one engine keep every promise of a lone process."""

import json
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import psutil
import pytest

from app.errors import Overloaded
from app.fronts import pool
from tests.app.server.conftest import Client, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has fronts")
WAVE = "/v1/models/wave/predict"
KEY = {"authorization": "Bearer one"}


@pytest.fixture(scope="module")
def folder(toys, tmp_path_factory):
    return shutil.copytree(toys, tmp_path_factory.mktemp("fronts") / "models")


@pytest.fixture(scope="module")
def fronted(folder):
    limits = {"max_queue_mb": 8, "reload_seconds": 0.05, "api_keys": "one,two"}
    with serving(models=folder, state=folder.parent / "state", fronts=2, **limits) as client:
        client.headers.update(KEY)
        yield client


def fronts_of(pid=None):
    return [each for each in psutil.Process(pid).children() if "app.fronts" in each.cmdline()]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def post_alone(api, path, body):
    """On a new connection, and so at the next front."""
    with Client(base_url=api.url, headers=api.headers, timeout=60, trust_env=False) as client:
        return client.post(path, content=body)


def test_every_kind_of_request_gets_the_answer_of_a_lone_process(api, fronted):
    u0, w0 = api.example("wave")["u0"], api.example("flow")["w0"]
    many = np.stack([u0, 1e4 * u0] * 300)
    tensor = {"name": "u0", "datatype": "FP32", "shape": [32], "data": u0.tolist()}
    requests = [
        (WAVE, api.npy(u0)),
        (WAVE + "?tolerance=1e-4", api.npy(u0)),
        (WAVE + "?fallback=refuse&quantity=top:max(u)&bands", api.npy(many[:2])),
        (WAVE + "?fallback=refuse", api.npy(many)),
        (WAVE + "?fallback=none", api.npy(many)),
        (WAVE + "?version=unknown", api.npy(u0)),
        (WAVE, b'{"inputs": {"u0": [1, "two"]}}'),
        ("/v1/models/absent/predict", b"{}"),
        ("/v1/models/pair/predict?fallback=none", api.npz({"p": w0, "q": w0[0]})),
        ("/v1/models/flow/predict?steps=3&stream=true", api.npy(w0)),
        ("/v1/models/flow/predict?stream=true&fallback=refuse", api.npy(1e3 * w0)),
        ("/v2/models/wave/infer", json.dumps({"inputs": [tensor]})),
        ("/v2/models/wave/versions/unknown/infer", b"{}"),
        ("/Evaluate", json.dumps({"name": "wave", "input": [u0.tolist(), [0.1]]})),
        ("/Evaluate", json.dumps({"name": "absent"})),
        ("/v1/models/wave/vjp", api.npz({"inputs.u0": u0, "cotangents.u": u0})),
        ("/v1/models/wave/solve", api.npy(u0)),
        ("/v1/nowhere", b""),
    ]
    varying = {"date", "server-timing", "x-request-id"}
    for path, body in requests:
        alone, through = (
            (
                answer.status_code,
                {k: answer.headers[k] for k in answer.headers.keys() - varying},
                answer.content,
            )
            for answer in (api.post(path, content=body), fronted.post(path, content=body))
        )
        assert through == alone, path
    assert fronted.get("/").content == api.get("/").content


def test_keys_and_jobs(fronted):
    u0 = np.random.default_rng(0).normal(size=(10_000, 32)).astype(np.float32)
    for path in (WAVE, "/v1/jobs?model=wave"):
        assert fronted.post(path, headers={"authorization": "Bearer no"}).status_code == 401
    job = fronted.post("/v1/jobs?model=wave&fallback=none", content=fronted.npy(u0)).json()["id"]
    assert fronted.finished(job)["status"] == "succeeded"
    result = f"/v1/jobs/{job}/result?format=npz"
    assert fronted.get(result, headers={"authorization": "Bearer two"}).status_code == 404
    direct = fronted.load(fronted.post(WAVE + "?fallback=none", content=fronted.npy(u0[-5:])))
    np.testing.assert_allclose(fronted.load(fronted.get(result))["u"][-5:], direct, 1e-4, 1e-6)


def test_fronts_share_one_queue_one_budget_and_one_set_of_metrics(fronted, held):
    api, counted = fronted, 'requests_total{route="/v1/models/{name}/predict",status="200"}'
    body, before = api.npy(api.example("wave")["u0"]), api.metric(counted)
    hold = held(api.service.catalogue["wave"].predictor, "estimate")
    with ThreadPoolExecutor(5) as clients:
        answers = [clients.submit(post_alone, api, WAVE, body)]
        assert hold.entered.wait(60)
        answers += [clients.submit(post_alone, api, WAVE, body) for _ in range(4)]
        api.until_metric("queue_requests", lambda value: value == 4)
        assert all(api.service.memory.ledger[1:]) and not api.service.memory.ledger[0]
        # Each front alone has room for this.
        room = api.service.memory.limit - int(api.metric("queue_bytes"))
        assert post_alone(api, WAVE, bytes(room)).status_code == 503
        api.assume_seconds_per_sample(1e-9)
        hold.release.set()
        assert all(answer.result().is_success for answer in answers)
    assert [len(batch) for (batch,) in hold.calls] == [1, 4]
    assert api.metric(counted) == before + 5 and api.metric("queue_bytes") == 0


def test_a_full_queue_turns_a_large_body_away_unread(fronted, monkeypatch):
    def full(model):
        raise Overloaded("Full.", 7)

    monkeypatch.setattr(fronted.service.batcher, "check", full)
    for body in (fronted.npy(np.ones(32)), bytes(2**17)):
        answer = fronted.post(WAVE, content=body)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "7")


def test_work_for_a_client_that_has_left_is_dropped(fronted, held):
    api, u0 = fronted, fronted.example("wave")["u0"]
    hold = held(api.service.catalogue["wave"].predictor, "estimate")
    left = 'requests_total{route="/v1/models/{name}/predict",status="499"}'
    with api.begin(WAVE, api.npy(u0)):
        assert hold.entered.wait(60)
        before = api.metric(left)
        with api.begin(WAVE, api.npy(u0)):
            api.until_metric("queue_requests", lambda value: value == 1)
        api.until_metric(left, lambda value: value > before)
        eventually(lambda: len(hosts_tasks(api)) == 1)
        hold.release.set()
        assert api.post(WAVE, content=api.npy(u0)).is_success
    assert [len(batch) for (batch,) in hold.calls] == [1, 1]


def test_a_relayed_derivative_stops_when_its_client_leaves(fronted, held):
    api, u0 = fronted, np.stack([fronted.example("wave")["u0"]] * 2)
    hold = held(api.service.catalogue["wave"].predictor, "judged")
    left = 'requests_total{route="/v1/models/{name}/vjp",status="499"}'
    before = api.metric(left)
    with api.begin("/v1/models/wave/vjp", api.npz({"u0": u0, "cotangents.u": u0})):
        assert hold.entered.wait(60)
    api.until_metric(left, lambda value: value > before)
    eventually(lambda: not hosts_tasks(api))
    hold.release.set()
    eventually(lambda: not api.service.derivatives.busy)
    assert [len(piece) for piece, _ in hold.calls] == [1]


def hosts_tasks(api):
    return [task for front in api.app.state.fronts.running for task in front.link._tasks]


def test_a_stream_that_is_left_gives_up_its_place(fronted):
    body = fronted.npy(fronted.example("flow")["w0"])
    with fronted.begin("/v1/models/flow/predict?stream=1&steps=1000&fallback=none", body) as client:
        assert client.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: fronted.service.streams.taken == 0)


def test_a_request_ends_on_its_version_and_the_next_gets_the_new_one(fronted, folder, make_bundle):
    api, path = fronted, "/v1/models/rock/predict?fallback=none"
    body = api.npy(api.example("rock")["a"])
    [old] = {post_alone(api, path, body).headers["fieldcast-version"] for _ in range(2)}

    def slowly():
        yield body[:50]
        with Client(base_url=api.url, headers=KEY, trust_env=False) as other:
            other.until_metric("queue_bytes", bool)
            shutil.rmtree(folder / "rock")
            make_bundle("darcy", seed=1, grid=9, solver_grid=9).save(folder / "rock")
            other.until("/v1/models/rock", lambda answer: answer.json()["version"] != old)
        yield body[50:]

    assert api.post(path, content=slowly()).headers["fieldcast-version"] == old
    new = api.get("/v1/models/rock").json()["version"]
    assert {post_alone(api, path, body).headers["fieldcast-version"] for _ in range(2)} == {new}


def test_fronts_that_die_are_replaced_and_the_server_goes_on(fronted, held, monkeypatch):
    body = fronted.npy(fronted.example("wave")["u0"])
    hold = held(fronted.service.catalogue["wave"].predictor, "estimate")
    running = fronted.app.state.fronts.running
    with ThreadPoolExecutor(1) as clients, monkeypatch.context() as patch:
        lost = clients.submit(post_alone, fronted, WAVE, body)
        assert hold.entered.wait(60)
        patch.setattr(sys, "executable", "/no/such/python")
        for front in fronts_of():
            front.kill()
        assert isinstance(lost.exception(), httpx.TransportError)
        hold.release.set()
        eventually(lambda: not running)
        assert post_alone(fronted, WAVE, body).is_success
    eventually(lambda: len(running) == 2)
    assert fronted.metric("queue_bytes") == 0 and fronted.metric("front_failures_total") >= 2


def test_a_front_that_hangs_is_replaced(start, monkeypatch):
    others, api = fronts_of(), start(fronts=1)
    [front] = set(fronts_of()) - set(others)
    with monkeypatch.context() as patch:
        patch.setattr(pool, "SILENT_SECONDS", 2)
        api.metric("fronts")  # Any call that was made with the old patience has now returned.
        front.suspend()
        eventually(lambda: not front.is_running())
    eventually(lambda: api.app.state.fronts.running)
    assert post_alone(api, WAVE, api.npy(np.zeros(32))).is_success


def test_a_stop_answers_what_fronts_have_accepted_and_leaves_no_process(launch, toys):
    api = launch(f"--models={toys / 'wave'}", "--fronts=2")
    body, fronts = api.npy(api.example("wave")["u0"]), fronts_of(api.process.pid)
    length = f"Content-Length: {len(body)}"
    head = f"POST {WAVE} HTTP/1.1\r\nHost: localhost\r\n{length}\r\n\r\n".encode()
    with ExitStack() as stack:
        address = ("127.0.0.1", api.base_url.port)
        clients = [stack.enter_context(socket.create_connection(address, 60)) for _ in fronts]
        for client in clients:
            client.sendall(head)
        api.until_metric("queue_bytes", lambda value: value >= 2 * 2**16)
        for process in (*fronts, api.process):
            process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            api.until("/health/live", lambda _: False)
        for client in clients:
            client.sendall(body)
            assert client.recv(12) == b"HTTP/1.1 200"
    assert api.process.wait(60) == 0 and not any(front.is_running() for front in fronts)
    assert [line["status"] for line in api.log() if line.get("path") == WAVE] == [200, 200]
    assert api.log()[-1]["event"] == "stopped" and len(fronts) == 2


def test_a_front_does_not_outlive_a_killed_server(launch, toys):
    api = launch(f"--models={toys / 'wave'}", "--fronts=1")
    with socket.create_connection(("127.0.0.1", api.base_url.port), 60) as client:
        client.sendall(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(4096).startswith(b"HTTP/1.1 200")
        api.process.kill()
        # Only the front holds this connection, and it would keep it for longer than the wait.
        assert client.recv(4096) == b""


@pytest.mark.parametrize(
    ("device", "cores", "count"),
    [("cpu", 2, 0), ("cpu", 7, 0), ("cpu", 8, 2), ("cpu", 96, 4), ("cuda", 2, 0), ("cuda", 16, 6)],
)
def test_the_default_leaves_the_engine_its_cores(device, cores, count):
    assert pool.default_fronts(device, cores) == count
