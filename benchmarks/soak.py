"""Soak

Ten minutes of mixed traffic, at a gentle pace, to every shipped model: JSON, npz, batches, new
grids, streams, gradients, both standard protocols, the solver, jobs, bad bodies and clients that
leave. Each answer is compared with the one that the same input got from the idle server. Memory
must end level, and no answer may be wrong.
"""

import asyncio
import io
import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import aiohttp
import h5py
import numpy as np

from benchmarks.harness import Row, Run
from benchmarks.traffic import Server, Watch, agree, example, fetch, npy, running_server, stacked
from data_gen.signature import Arrays

SECONDS = {"cpu": 600}
CLIENTS = 4
PAUSE_SECONDS = 1.0
PERIODS = 5
SAMPLES = 4
BURGERS = "/v1/models/burgers-fno"
QUERIES = {"particles-gns": "?steps=10"}
"""Chaos would make a longer answer depend on the batch that it shares."""


class Traffic:
    """Each kind of request is a method that says whether its answer was right."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.rng = random.Random(0)
        # Not stacked, as meshes and particles differ in number.
        self.inputs: dict[str, list[Arrays]] = {}
        self.expected: dict[str, list[Arrays]] = {}

    async def prepare(self) -> None:
        for model in (await self.json("GET", "/v1/models"))["models"]:
            name = model["name"]
            self.inputs[name] = [await example(self.session, name, i) for i in range(SAMPLES)]
            answers = [await self.npz(_predict(name), inputs) for inputs in self.inputs[name]]
            outputs = [variable["name"] for variable in model["signature"]["outputs"]]
            self.expected[name] = [{key: answer[key] for key in outputs} for answer in answers]
        self.u0 = stacked(self.inputs["burgers-fno"])["u0"]
        self.u = stacked(self.expected["burgers-fno"])["u"]
        self.gradient_body = {"inputs.u0": self.u0, "cotangents.u": self.u}
        self.gradients = (await self.npz(f"{BURGERS}/vjp", self.gradient_body))["u0"]
        self.solutions = (await self.npz(f"{BURGERS}/solve", {"u0": 8 * self.u0[:1]}))["u"]

    async def json(self, method: str, path: str, body: object = None) -> dict:
        encoded = None if body is None else json.dumps(body, default=lambda a: a.tolist()).encode()
        return json.loads(await fetch(self.session, method, path, encoded))

    async def npz(self, path: str, arrays: Arrays) -> Arrays:
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return dict(np.load(io.BytesIO(await fetch(self.session, "POST", path, file.getvalue()))))

    async def single(self) -> bool:
        name, index = self.rng.choice(list(self.inputs)), self.rng.randrange(SAMPLES)
        answer = await self.json("POST", _predict(name), {"inputs": self.inputs[name][index]})
        expected = self.expected[name][index].items()
        return all(agree(np.array(answer["outputs"][k]), v) for k, v in expected)

    async def batch(self) -> bool:
        name = self.rng.choice(["burgers-fno", "darcy-fno"])
        picked = self.rng.choices(range(SAMPLES), k=self.rng.randint(1, 8))
        answer = await self.npz(_predict(name), stacked([self.inputs[name][i] for i in picked]))
        return agree(answer["u"], stacked(self.expected[name])["u"][picked])

    async def new_grid(self) -> bool:
        size = self.rng.randint(1025, 8192)
        finer = np.fft.irfft(
            np.fft.rfft([self.u0[0], self.u[0]], norm="forward"), size, norm="forward"
        )
        return agree((await self.npz(f"{BURGERS}/predict", {"u0": finer[0]}))["u"], finer[1])

    async def stream(self) -> bool:
        name = "navier-stokes-fno"
        path = f"/v1/models/{name}/predict?stream=true&steps=2"
        text = await fetch(self.session, "POST", path, npy(self.inputs[name][0]["w0"]))
        frames = [json.loads(line)["outputs"]["w"] for line in text.splitlines()[:-1]]
        return agree(np.array(frames), self.expected[name][0]["w"][:2])

    async def gradient(self) -> bool:
        return agree((await self.npz(f"{BURGERS}/vjp", self.gradient_body))["u0"], self.gradients)

    async def protocols(self) -> bool:
        tensor = {"name": "u0", "datatype": "FP32", "shape": self.u0.shape, "data": self.u0.ravel()}
        inferred = await self.json("POST", "/v2/models/burgers-fno/infer", {"inputs": [tensor]})
        body = {"name": "burgers-fno", "input": self.u0[:1]}
        evaluated = np.array((await self.json("POST", "/umbridge/Evaluate", body))["output"])
        flat = np.array(inferred["outputs"][0]["data"])
        return agree(flat, self.u.ravel()) and agree(evaluated, self.u[:1])

    async def fallback(self) -> bool:
        answer = await self.npz(f"{BURGERS}/predict", {"u0": 8 * self.u0[:1]})
        return answer["source"][0] == "solver" and agree(answer["u"], self.solutions)

    async def job(self) -> bool:
        body = npy(np.tile(self.u0, (10, 1)))
        job = json.loads(await fetch(self.session, "POST", "/v1/jobs?model=burgers-fno", body))
        path = f"/v1/jobs/{job['id']}"
        while not (await self.json("GET", path))["finished"]:
            await asyncio.sleep(0.2)
        with h5py.File(io.BytesIO(await fetch(self.session, "GET", f"{path}/result"))) as file:
            right = agree(file["u"][()], np.tile(self.u, (10, 1)))
        await self.json("DELETE", path)
        return right

    async def bad_body(self) -> bool:
        body = self.rng.choice([b"{", b'{"inputs": {"u0": [1, NaN]}}', npy(self.u0)[:-3]])
        async with self.session.post(f"{BURGERS}/predict", data=body) as answer:
            return answer.status in (400, 422)

    async def leaver(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.03):
                await fetch(
                    self.session, "POST", f"{BURGERS}/predict", npy(np.tile(self.u0, (99, 1)))
                )
        return await self.batch()

    async def one(self) -> tuple[str, bool]:
        others = [self.stream, self.gradient, self.protocols, self.fallback, self.job]
        kinds = [self.single, self.batch, self.new_grid] * 4 + [*others, self.bad_body, self.leaver]
        kind = self.rng.choice(kinds)
        return kind.__name__, await kind()


def _predict(model: str) -> str:
    return f"/v1/models/{model}/predict{QUERIES.get(model, '')}"


def measure(run: Run) -> Iterator[Row]:
    with running_server(run.folder, f"--device={run.device}") as server:
        yield from asyncio.run(_soak(server, run.seconds))


async def _soak(server: Server, seconds: float) -> list[Row]:
    rows: list[Row] = []
    async with server.session() as session:
        traffic = Traffic(session)
        await traffic.prepare()

        async def client(deadline: float, tally: Counter[tuple[str, bool]]) -> None:
            while time.perf_counter() < deadline:
                tally[await traffic.one()] += 1
                await asyncio.sleep(traffic.rng.uniform(0, 2 * PAUSE_SECONDS))

        for period in range(1, PERIODS + 1):
            deadline, tally = time.perf_counter() + seconds / PERIODS, Counter[tuple[str, bool]]()
            async with Watch(server) as watch:
                await asyncio.gather(*(client(deadline, tally) for _ in range(CLIENTS)))
            wrong = ", ".join(f"{n} {kind}" for (kind, right), n in tally.items() if not right)
            rows.append(
                {
                    "Until minute": period * seconds / PERIODS / 60,
                    "Checks": tally.total(),
                    "Wrong": wrong or 0,
                    "Median memory (MB)": round(float(np.median(watch.megabytes))),
                    "Peak memory (MB)": round(max(watch.megabytes)),
                }
            )
    return rows
