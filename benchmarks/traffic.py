"""A server of our own on loopback, and what the load benchmarks need to drive and watch it."""

import asyncio
import io
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import psutil

from benchmarks.catalogue import HERE
from data_gen.signature import Array, Arrays

MB = 2**20


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process

    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(limit=0))

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 0

    @property
    def megabytes(self) -> float:
        """With that of any front processes."""
        processes = [self.process, *self.process.children()]
        return sum(process.memory_info().rss for process in processes) / MB


def environment_of(root: Path) -> dict[str, str]:
    """In which the packages are those of the checkout at `root`."""
    folders = [str(root), str(root / "client"), *sys.path]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


@contextmanager
def running_server(
    folder: Path, *options: str, root: Path = HERE.parent, first: str = ""
) -> Iterator[Server]:
    """`fieldcast serve` with its defaults, on a free port. Its log and state go in `folder`.

    It is that of the checkout at `root`, and runs the Python code `first` as it starts.
    """
    program = f"{first}\nfrom app.cli.main import main; main()"
    command = [sys.executable, "-P", "-c", program, "serve", "--port=0"]
    command += ["--host=127.0.0.1", f"--state={folder / 'state'}", *options]
    with (
        (folder / "log").open("ab") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment_of(root)
        ) as process,
    ):
        try:
            assert process.stdout is not None
            greeting = process.stdout.readline()
            if not greeting:
                raise RuntimeError(f"the server did not start: {(folder / 'log').read_text()}")
            yield Server(greeting.split()[-1], psutil.Process(process.pid))
        finally:
            process.kill()


class Watch:
    """Probes health and reads the memory twenty times a second, while in an `async with`."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.milliseconds: list[float] = []
        self.megabytes: list[float] = []

    async def __aenter__(self) -> "Watch":
        self._stopping = False
        # On a loop of its own, so that the load generator's delays are not counted.
        self._task = asyncio.create_task(asyncio.to_thread(asyncio.run, self._probe()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping = True
        await self._task

    async def _probe(self) -> None:
        async with self.server.session() as session:
            while not self._stopping:
                began = time.perf_counter()
                await fetch(session, "GET", "/health/ready")
                self.milliseconds.append(1000 * (time.perf_counter() - began))
                self.megabytes.append(self.server.megabytes)
                await asyncio.sleep(0.05)


async def fetch(
    session: aiohttp.ClientSession, method: str, path: str, body: bytes | None = None
) -> bytes:
    """The answer's body. Any failure raises `aiohttp.ClientResponseError`."""
    data = None if body is None else io.BytesIO(body)
    async with session.request(method, path, data=data, raise_for_status=True) as answer:
        return await answer.read()


async def example(session: aiohttp.ClientSession, model: str, seed: int) -> Arrays:
    path, accept = f"/v1/models/{model}/example?seed={seed}", {"accept": "application/x-npz"}
    async with session.get(path, headers=accept, raise_for_status=True) as answer:
        return dict(np.load(io.BytesIO(await answer.read())))


async def examples(session: aiohttp.ClientSession, model: str, count: int) -> Arrays:
    """A batch of the model's examples, which must have one shape."""
    return stacked([await example(session, model, seed) for seed in range(count)])


def stacked(samples: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


def npy(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def agree(answer: Array, expected: Array) -> bool:
    """To rounding, which depends on the batch that a sample shares."""
    close = np.linalg.norm(answer - expected) <= 1e-3 * np.linalg.norm(expected)
    return answer.shape == expected.shape and bool(close)
