"""Long work neither shuts out short work nor outlives its client."""

import asyncio
import json
import select
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from app.errors import OutOfTime
from app.runtime import threads
from app.runtime.threads import Turns, Work, WorkThreads
from data_gen.numerics.interruption import allow_interruption

SOLVING = 'busy_threads{kind="solver"}'


def spin(began):
    began.set()
    while True:
        allow_interruption()
        time.sleep(0.001)


def beside_endless_calls(turns, endless, short):
    """Whether the `short` work ran while the `endless` went on."""

    async def main():
        pool, began = WorkThreads("test", 8, 8, turns=turns), [threading.Event() for _ in endless]
        calls = [
            asyncio.create_task(pool.run(spin, event, work=work))
            for event, work in zip(began, endless, strict=True)
        ]
        for event in began:
            assert await asyncio.to_thread(event.wait, 30)
        last = asyncio.create_task(pool.run(int, "7", work=short))
        # Several turns of each endless call pass, unless the short one ends first.
        while not last.done() and min(work.spent for work in endless) < 30 * threads.TURN_SECONDS:
            await asyncio.sleep(0.005)
        passed = last.done()
        for call in calls:
            call.cancel()
        assert await last == 7
        await asyncio.to_thread(pool.close)
        return passed

    return asyncio.run(main())


def test_a_short_call_passes_endless_ones_if_its_memory_fits(monkeypatch):
    monkeypatch.setattr(threads, "TURN_SECONDS", 0.005)
    assert beside_endless_calls(
        Turns(1, memory=10), [Work(memory=3) for _ in "abc"], Work(memory=1)
    )
    assert not beside_endless_calls(Turns(1, memory=10), [Work(memory=9)], Work(memory=2))


def test_a_call_stops_when_its_time_runs_out():
    pool = WorkThreads("test", 1, 1)
    with pytest.raises(OutOfTime):
        asyncio.run(pool.run(spin, threading.Event(), work=Work(allowance=0.01)))
    pool.close()


def until_idle(api):
    """The CPU time that the server takes from now until it has no work."""
    process = psutil.Process(api.process.pid)
    before = sum(process.cpu_times()[:2])
    for name in ("busy_threads", "queue_requests", "queue_seconds", "solver_requests"):
        api.until_metric(name, lambda value: value == 0)
    return sum(process.cpu_times()[:2]) - before


@pytest.mark.skipif(sys.platform != "linux", reason="starts the server in a session of its own")
def test_long_work_lets_short_work_pass_and_ends_with_its_client(launch, toys):
    """Each piece of long work would take a core far longer than the two seconds allowed."""
    api = launch(f"--models={toys}", "--max-solver-seconds=10000")
    w0 = api.example("flow")["w0"]
    fine, many = np.kron(w0, np.ones((16, 16), np.float32)), np.stack([w0] * 4000)
    rollout = "/v1/models/flow/predict?steps=1000&fallback=none&quantity=top:max(w)"
    solve = "/v1/models/flow/solve?steps=30&nu=0.0001"
    with ExitStack() as stack:
        sent = [(rollout, fine), (solve, fine[::4, ::4]), (solve, fine[::4, ::4])]
        long = [stack.enter_context(api.begin(path, api.npy(body))) for path, body in sent]
        api.until_metric(SOLVING, lambda value: value == 2)
        api.until_metric("queue_seconds", lambda value: value > 0)
        assert api.ask("wave", api.example("wave")).json()["source"] == "surrogate"
        assert api.ask("rock", {"a": np.full((9, 9), 1e3)}).json()["source"] == "solver"
        assert api.metric("queue_requests") == 1 and api.metric("solver_requests") == 2
        assert not select.select(long, [], [], 0)[0]
    assert until_idle(api) < 2

    doubted = {"steps": 30, "tolerance": 1e-3}
    vectors = {"name": "flow", "input": [fine[::4, ::4].ravel().tolist(), [0.0001]]}
    tensor = {"name": "w0", "datatype": "FP32", "shape": [64, 64], "data": vectors["input"][0]}
    slope = api.npz({"inputs.w0": many, "cotangents.top": np.ones(10), "tangents.w0": w0})
    others = [
        (
            f"{solve.replace('solve', 'predict')}&tolerance=1e-3&stream=true",
            api.npy(fine[::4, ::4]),
            "streams",
        ),
        ("/v1/models/flow/hvp?fallback=none&quantity=top:max(w)", slope, "derivatives"),
        ("/Evaluate", json_body(vectors | {"config": doubted | {"grid": 64}}), "solver"),
        (
            "/v2/models/flow/infer",
            json_body({"inputs": [tensor], "parameters": doubted | {"nu": 0.0001}}),
            "solver",
        ),
    ]
    for path, body, kind in others:
        with api.begin(path, body) as connection:
            at_work(api, kind, connection)
        assert until_idle(api) < 2, path

    path = "/v1/jobs?model=flow&steps=30&tolerance=1e-3&nu=0.0001"
    job = api.post(path, content=api.npz({"w0": fine[None, ::4, ::4]})).raise_for_status().json()
    at_work(api, "solver")
    assert api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    assert until_idle(api) < 2


def at_work(api, kind, *connections):
    """Wait until such a thread has been seen busy several times running, and none is answered."""
    seen = []

    def steady(value):
        for connection in select.select(connections, [], [], 0)[0]:
            pytest.fail(f"{kind}: answered with {connection.recv(1000)}")
        seen.append(value)
        return seen[-10:] == [1] * 10

    api.until_metric(f'busy_threads{{kind="{kind}"}}', steady)


def json_body(document):
    return json.dumps(document).encode()
