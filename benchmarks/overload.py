"""Overload

A server with its default limits. First 200 clients offer `darcy-fno` ten times the work that it
can do, in batches of 4: every answer must be right or a 503, and health must answer within
100 ms. Then, under a 2 GB cap on its memory, it gets a 200 MB body and the largest JSON that it
accepts. Last, a job of 100,000 samples must take no more memory than one of 10,000.

For fairness, `navier-stokes-hybrid` is given a rollout of 1,000 steps and the solver two of 30.
Beside them a Burgers request must be answered within 1 s, and a 9 × 9 Darcy fallback within 2 s.
Within 1 s of the three clients leaving, the server must use under 5% of a core.
"""

import asyncio
import io
import json
import time
from collections import Counter, deque
from collections.abc import Iterator

import aiohttp
import numpy as np
import psutil

from benchmarks.harness import Row, Run
from benchmarks.traffic import Server, Watch, agree, examples, fetch, npy, running_server

SECONDS = {"cpu": 110}
CLIENTS = 200
DARCY = "/v1/models/darcy-fno/predict?fallback=none"
BURGERS = "/v1/models/burgers-fno/predict?fallback=none"
LONG = [
    "/v1/models/navier-stokes-hybrid/predict?steps=1000&fallback=none",
    *["/v1/models/navier-stokes-fno/solve?steps=30"] * 2,
]


def measure(run: Run) -> Iterator[Row]:
    with running_server(run.folder, f"--device={run.device}") as server:
        yield asyncio.run(_fairness(server))
    with running_server(run.folder, f"--device={run.device}") as server:
        yield asyncio.run(_crowd(server, run.seconds / 6))
    with running_server(run.folder, f"--device={run.device}") as server:
        server.process.rlimit(psutil.RLIMIT_DATA, (2**31, 2**31))
        yield asyncio.run(_post(server, "A 200 MB body", bytes(200 * 10**6)))
        row = json.dumps(np.sin(np.linspace(0, 2 * np.pi, 1024, endpoint=False)).tolist()).encode()
        body = b'{"inputs": {"u0": [%s]}}' % b",".join([row] * (128 * 2**20 // (len(row) + 2)))
        yield asyncio.run(_post(server, "128 MB of JSON", body))
    for count in (10_000, 100_000):
        with running_server(run.folder, f"--device={run.device}") as server:
            yield asyncio.run(_job(server, count))


async def _crowd(server: Server, seconds: float) -> Row:
    outcomes: Counter[str] = Counter()
    async with server.session() as session:
        fields = (await examples(session, "darcy-fno", 8))["a"]
        bodies = [npy(np.stack([field] * 4)) for field in fields]
        began = time.perf_counter()
        expected = [np.load(io.BytesIO(await fetch(session, "POST", DARCY, b))) for b in bodies]
        period = CLIENTS * (time.perf_counter() - began) / len(bodies) / 10
        deadline = time.perf_counter() + seconds

        async def request(index: int) -> None:
            try:
                answer = np.load(io.BytesIO(await fetch(session, "POST", DARCY, bodies[index])))
                outcomes["right" if agree(answer, expected[index]) else "wrong"] += 1
            except aiohttp.ClientResponseError as error:
                outcomes[str(error.status)] += 1

        async def client(number: int) -> None:
            # It keeps its pace whether or not it has been answered, or the load would ease off.
            await asyncio.sleep(period * number / CLIENTS)
            async with asyncio.TaskGroup() as requests:
                while time.perf_counter() < deadline:
                    requests.create_task(request(number % len(bodies)))
                    await asyncio.sleep(period)

        async with Watch(server) as watch:
            await asyncio.gather(*map(client, range(CLIENTS)))
    if set(outcomes) != {"right", "503"}:
        raise AssertionError(f"answers under overload: {dict(outcomes)}")
    return _row("200 clients", f"{outcomes['right']} right, {outcomes['503']} 503s", watch)


async def _fairness(server: Server) -> Row:
    async with server.session() as session:
        w0 = npy((await examples(session, "navier-stokes-fno", 1))["w0"][0])
        u0 = npy((await examples(session, "burgers-fno", 1))["u0"][0])
        short = {
            "Burgers": ("/v1/models/burgers-fno/predict", u0, 1),
            "a fallback": ("/v1/models/darcy-fno/predict", npy(np.ones((9, 9))), 2),
        }
        worst = dict.fromkeys(short, 0.0)
        async with Watch(server) as watch:
            long = [asyncio.create_task(fetch(session, "POST", path, w0)) for path in LONG]
            for _ in range(10):
                await asyncio.sleep(0.1)
                for name, (path, body, _) in short.items():
                    began = time.perf_counter()
                    await fetch(session, "POST", path, body)
                    worst[name] = max(worst[name], time.perf_counter() - began)
        if ended := [task.exception() or "an answer" for task in long if task.done()]:
            raise AssertionError(f"the long work ended too soon: {ended}")
        for task in long:
            task.cancel()
        idle = await _seconds_until_idle(server)
    outcome = ", ".join(f"{name} in {seconds:.2f} s" for name, seconds in worst.items())
    outcome = f"At worst {outcome}; idle {idle:.1f} s after they left"
    if idle > 1 or any(worst[name] > limit for name, (_, _, limit) in short.items()):
        raise AssertionError(outcome)
    return _row("Three long requests", outcome, watch)


async def _seconds_until_idle(server: Server) -> float:
    """Until the start of the first half second in which it uses under 5% of a core."""
    began, readings = time.perf_counter(), deque[tuple[float, float]](maxlen=6)
    while len(readings) < 6 or readings[-1][1] - readings[0][1] > 0.025:
        readings.append((time.perf_counter(), sum(server.process.cpu_times()[:2])))
        await asyncio.sleep(0.1)
    return readings[0][0] - began


async def _post(server: Server, case: str, body: bytes) -> Row:
    async with server.session() as session, Watch(server) as watch:
        async with session.post(BURGERS, data=io.BytesIO(body)) as answer:
            async for _ in answer.content.iter_any():
                pass
        await asyncio.sleep(0.5)
    return _row(case, str(answer.status), watch)


async def _job(server: Server, count: int) -> Row:
    async with server.session() as session:
        body = npy(np.resize((await examples(session, "burgers-fno", 8))["u0"], (count, 1024)))
        async with Watch(server) as watch:
            job = json.loads(await fetch(session, "POST", "/v1/jobs?model=burgers-fno", body))
            while not job["finished"]:
                await asyncio.sleep(0.2)
                job = json.loads(await fetch(session, "GET", f"/v1/jobs/{job['id']}"))
        await fetch(session, "DELETE", f"/v1/jobs/{job['id']}")
    return _row(f"A job of {count:,}", job["status"], watch)


def _row(case: str, outcome: str, watch: Watch) -> Row:
    return {
        "Case": case,
        "Outcome": outcome,
        "Health, median (ms)": float(np.median(watch.milliseconds)),
        "Health, worst (ms)": max(watch.milliseconds),
        "Memory before (MB)": round(watch.megabytes[0]),
        "Peak memory (MB)": round(max(watch.megabytes)),
    }
