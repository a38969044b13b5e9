import gzip
import io
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.http import request
from app.runtime import catalogue
from app.settings import ServerSettings
from data_gen.errors import FieldcastError

WAVE = "/v1/models/wave/predict"


def raw_request(api, text):
    with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=30) as connection:
        connection.sendall(text)
        return connection.recv(4096)


def test_any_address_but_loopback_needs_keys_or_an_opt_out(monkeypatch):
    assert ServerSettings().host == "127.0.0.1" and ServerSettings(host="::1")
    monkeypatch.setenv("FIELDCAST_HOST", "0.0.0.0")
    monkeypatch.setenv("FIELDCAST_API_KEYS", " , ")
    with pytest.raises(FieldcastError, match="FIELDCAST_API_KEYS"):
        ServerSettings()
    assert ServerSettings(allow_anonymous=True).host == "0.0.0.0"
    monkeypatch.setenv("FIELDCAST_API_KEYS", "one, two")
    assert ServerSettings().api_keys == ("one", "two") and "two" not in repr(ServerSettings())


def test_keys_guard_everything_but_the_probes_and_the_page(start):
    api = start(api_keys="one,two")
    described = api.get("/openapi.json")
    assert "wave" not in described.text
    probes = {f"{prefix}/health/{kind}" for prefix in ("", "/v2") for kind in ("live", "ready")}
    for path, methods in described.json()["paths"].items():
        for method in methods:
            status = api.request(method, path.format(name="wave", id="1", version="1")).status_code
            assert status == (200 if path in probes else 401), path
    assert api.get("/docs").is_success
    for header in ("Bearer on", "Bearer", "one", "Basic one", "Bearer one,two"):
        assert api.get("/v1/models", headers={"authorization": header}).status_code == 401
    assert "wave" in api.get("/openapi.json", headers={"authorization": "bearer two"}).text


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
    ],
)
def test_a_page_on_another_site_cannot_drive_a_keyless_server(api, headers):
    assert api.ask("wave", api.example("wave"), headers=headers).status_code == 403
    assert api.get("/v1/jobs", headers=headers).status_code == 403


def test_our_own_page_and_listed_hosts_can(start):
    api = start(allowed_hosts="Lab.example")
    for host in ("localhost:9", "[::1]:9", "lab.example"):
        headers = {"host": host, "origin": f"http://{host}"}
        assert api.ask("wave", api.example("wave"), headers=headers).is_success


def test_bodies_past_the_limit_are_refused_however_they_come(start):
    api = start(max_body_mb=1)
    promise = (
        b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000000\r\n\r\n" % WAVE.encode()
    )
    assert raw_request(api, promise).startswith(b"HTTP/1.1 413")
    assert api.post(WAVE, content=(bytes(2**18) for _ in range(8))).status_code == 413
    packed = gzip.compress(bytes(2**25))
    assert api.post(WAVE, content=packed, headers={"content-encoding": "gzip"}).status_code == 413
    np.savez_compressed(archive := io.BytesIO(), u0=np.zeros(2**20))
    assert api.post(WAVE, content=archive.getvalue()).status_code == 413


def test_a_body_that_stops_coming_times_out(api, monkeypatch):
    monkeypatch.setattr(request, "STALL_SECONDS", 0.05)
    stalled = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{" % WAVE.encode()
    assert raw_request(api, stalled).startswith(b"HTTP/1.1 408")


def test_limits_on_cells_and_on_a_grid_that_would_not_fit(api, monkeypatch):
    body = api.npy(np.zeros((300, 16, 16), np.float32))
    path = "/v1/models/flow/predict?steps="
    assert "67,108,864" in api.post(f"{path}1000", content=body).json()["expected"]
    as_json = api.post(f"{path}500", content=body, headers={"accept": "application/json"})
    assert "in JSON" in as_json.json()["expected"]
    assert "65,536" in api.post(WAVE, content=api.npy(np.zeros((70_000, 2)))).json()["expected"]
    monkeypatch.setattr(api.service, "device_memory", 2**16)
    assert "memory" in api.post(f"{path}1", content=body).json()["expected"]


def test_a_requests_time_in_the_solver_is_capped(start):
    api = start(max_solver_seconds=1e-9)
    inputs = {"u0": np.stack([api.example("wave")["u0"]] * 3)}
    answer = api.ask("wave", inputs, params={"tolerance": 1e-4}).json()
    assert answer["source"] == ["refused"] * 3 and "job" in answer["reason"][2]
    assert api.ask("wave", inputs, "solve").json()["type"] == "urn:fieldcast:limit"


@pytest.mark.parametrize(("share", "sizes"), [(1e9, [1, 32, 7]), (0, [1, 4, 16, 19])])
def test_the_solvers_slices_grow_as_the_time_left_allows(start, held, monkeypatch, share, sizes):
    api = start()
    monkeypatch.setattr("app.runtime.solver.SLICE_SHARE", share)
    monkeypatch.setattr("app.runtime.solver.SLICE_SECONDS", {"cpu": 1e9, "cuda": 1e9})
    hold = held(api.service.catalogue["wave"].predictor, "settle")
    hold.release.set()
    inputs = {"u0": np.stack([api.example("wave")["u0"]] * 40)}
    assert api.ask("wave", inputs, params={"tolerance": 1e-4}).json()["source"] == ["solver"] * 40
    assert [len(batch) for batch, *_ in hold.calls] == sizes


def test_bundles_come_and_change_with_no_failed_request(
    start, toys, make_bundle, tmp_path, monkeypatch
):
    models = tmp_path / "models"
    shutil.copytree(toys / "wave", models / "wave")
    api = start(models=models, reload_seconds=0.02)
    body, stop = api.example("wave"), threading.Event()
    replacement = make_bundle("burgers", seed=1, grid=32, solver_grid=32)

    def traffic():
        answers = []
        while not stop.wait(0.005):
            answers.append(api.ask("wave", body))
        return answers

    with ThreadPoolExecutor(1) as pool:
        answers = pool.submit(traffic)
        try:
            shutil.copytree(toys / "rock", models / "new")
            api.until("/v1/models/new", lambda answer: answer.is_success)
            shutil.rmtree(models / "wave")
            api.service.catalogue._stopping.wait(0.1)
            replacement.save(models / "wave")
            api.until("/v1/models/wave", lambda a: a.json()["version"] == replacement.version)
            next((models / "wave").glob("*.safetensors")).write_bytes(b"corrupt")
            failed = api.until("/v1/models", lambda answer: answer.json()["failed"]).json()[
                "failed"
            ]
        finally:
            stop.set()
    assert all(answer.is_success for answer in answers.result())
    assert failed[0]["name"] == "wave" and "checksum" in failed[0]["error"]
    assert api.ask("wave", body).json()["version"] == replacement.version
    assert api.metric("failed_bundles") == 1 and api.get("/health/ready").is_success
    monkeypatch.setattr(catalogue, "GRACE_SECONDS", 0)
    shutil.rmtree(models / "new")
    api.until("/v1/models/new", lambda answer: answer.status_code == 404)


def test_a_server_whose_only_bundle_is_corrupt_says_so(start, tmp_path):
    (tmp_path / "models" / "bad").mkdir(parents=True)
    (tmp_path / "models" / "bad" / "manifest.json").write_text("{")
    api = start(models=tmp_path / "models")
    assert "did not load" in api.get("/v1/models/bad").json()["detail"]
    assert api.get("/health/ready").status_code == 503


def test_request_ids_and_metrics(api):
    body = api.example("wave")
    before = api.metric('batch_size_count{model="wave"')
    assert api.ask("wave", body, headers={"x-request-id": "a-1"}).headers["x-request-id"] == "a-1"
    assert " " not in api.get("/x", headers={"x-request-id": "a b"}).headers["x-request-id"]
    assert api.metric('batch_size_count{model="wave"') == before + 1
    assert api.metric('request_seconds_count{route="/v1/models/{name}/predict"') >= 1
    assert 'route="/x"' not in api.get("/metrics").text
