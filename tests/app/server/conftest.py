"""Tiny untrained models, and servers of our own on loopback."""

import asyncio
import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch

from app.runtime.event_loop import new_event_loop
from app.server import Application, bind
from app.settings import ServerSettings
from data_gen.datasets.dataset import MemoryDataset
from data_gen.equations import EQUATIONS
from data_gen.signature import Axis, Signature, Variable
from data_gen.tensors import to_arrays
from models.architectures import ARCHITECTURES
from models.bundles.bundle import Bundle
from models.bundles.card import model_card
from models.bundles.manifest import Manifest, Named
from models.inference.quantities.fitting import with_levels
from models.trust.calibration import calibrate

ROOT = Path(__file__).parents[3]
QUIET = {"shipped": False, "device": "cpu", "access_log": False, "fronts": 0}
FNO = ARCHITECTURES["fno"](width=4, modes=3, layers=1, head=4)
PAIR = Signature(
    axes=(Axis(name="x", size=16, convention="periodic"),),
    inputs=(Variable(name="p", axes=("x",)), Variable(name="q", axes=("x",))),
    outputs=(Variable(name="total", axes=("x",)), Variable(name="gap", axes=("x",))),
)


def untrained(architecture, signature, equation, arrays, seed):
    """Its bound is honest, and so large; a tight tolerance or a strange input is still doubted."""
    torch.manual_seed(seed)
    architecture = architecture.sized(signature, 24)
    manifest = Manifest(
        signature=signature,
        architecture=Named.of(architecture),
        equation=equation and Named.of(equation),
    )
    examples = {} if equation else {v.name: arrays[v.name][:4] for v in signature.inputs}
    bundle = Bundle(manifest, architecture.build(signature, equation).eval(), examples)
    data = MemoryDataset(signature, arrays, equation)
    found = model_card(calibrate(bundle, data, "cpu"))["calibration"]
    # With the usual cap on the tolerance, a network this poor would never answer.
    bundle = calibrate(bundle, data, "cpu", tolerance=4 * found["median_bound"])
    return with_levels(bundle, [(bundle.surrogate, data)], torch.device("cpu"))


@pytest.fixture(scope="session")
def make_bundle():
    def make(name, architecture=FNO, seed=0, **settings):
        equation = EQUATIONS[name](**settings)
        arrays = to_arrays(equation.generate(0, range(24), torch.device("cpu")))
        return untrained(architecture, equation.signature, equation, arrays, seed)

    return make


@pytest.fixture(scope="session")
def toys(tmp_path_factory, make_bundle):
    """A field with a scalar, a positive field, a rollout, query points, and no known equation."""
    folder = tmp_path_factory.mktemp("toys")
    make_bundle("burgers", grid=32, solver_grid=32).save(folder / "wave")
    make_bundle("darcy", grid=9, solver_grid=9).save(folder / "rock")
    make_bundle("navier-stokes", grid=16, solver_grid=16, viscosity=0.02, horizon=10).save(
        folder / "flow"
    )
    pinn = ARCHITECTURES["hyper-lr-pinn"](width=8)
    make_bundle("convection", pinn).save(folder / "points")
    phases = np.random.default_rng(0).uniform(0, 6, (2, 24, 1))
    p, q = np.sin(2 * np.pi * np.arange(16) / 16 + phases).astype(np.float32)
    arrays = {"p": p, "q": q, "total": p + q + 3, "gap": p - q + 3}
    untrained(FNO, PAIR, None, arrays, 0).save(folder / "pair")
    return folder


class Client(httpx.Client):
    """With the few moves that most tests make."""

    def example(self, model, seed=0):
        inputs = self.get(f"/v1/models/{model}/example?seed={seed}").raise_for_status().json()
        return {name: np.array(value, np.float32) for name, value in inputs["inputs"].items()}

    def ask(self, model, inputs, route="predict", params=None, headers=None, **groups):
        body = {
            group: {name: np.asarray(value).tolist() for name, value in arrays.items()}
            for group, arrays in {"inputs": inputs, **groups}.items()
        }
        return self.post(f"/v1/models/{model}/{route}", json=body, params=params, headers=headers)

    def until(self, path, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition(answer := self.get(path)):
            assert time.monotonic() < deadline, answer.text
            time.sleep(0.02)
        return answer

    def finished(self, job):
        return self.until(f"/v1/jobs/{job}", lambda answer: answer.json()["finished"]).json()

    def assume_seconds_per_sample(self, seconds):
        self.service.catalogue["wave"].times.seconds = lambda extent: seconds

    def begin(self, path, body):
        """Post without waiting. Closing the socket is the client leaving."""
        connection = socket.create_connection(("127.0.0.1", self.base_url.port))
        key = f"Authorization: {self.headers.get('authorization', '')}"
        length = f"Content-Length: {len(body)}"
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{key}\r\n{length}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return connection

    def until_metric(self, name, condition):
        self.until("/health/live", lambda _: condition(self.metric(name)))

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"fieldcast_{name}")
        )

    @staticmethod
    def npy(array):
        np.save(file := io.BytesIO(), array)
        return file.getvalue()

    @staticmethod
    def npz(arrays):
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @staticmethod
    def load(answer):
        loaded = np.load(io.BytesIO(answer.raise_for_status().content))
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


@contextmanager
def serving(**settings):
    app, loop = Application(ServerSettings(**QUIET | settings)), new_event_loop()
    stop, ready, listener = asyncio.Event(), threading.Event(), bind("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def run():
        with listener, asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(app.listen(listener, stop, ready.set))

    thread = threading.Thread(target=run)
    thread.start()
    while not ready.wait(0.1):
        assert thread.is_alive()
    try:
        with Client(base_url=url, timeout=60, trust_env=False) as client:
            client.app, client.service, client.url = app, app.service, url
            yield client
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


@pytest.fixture(scope="session")
def api(toys, tmp_path_factory):
    """A client of a server in this process, which the tests share."""
    with serving(models=toys, state=tmp_path_factory.mktemp("state")) as client:
        yield client


@pytest.fixture
def start(toys, tmp_path):
    """Starts a server in this process with settings of its own."""
    with ExitStack() as stack:
        defaults = {"models": toys / "wave", "state": tmp_path / "state"}
        yield lambda **settings: stack.enter_context(serving(**defaults | settings))


@pytest.fixture
def held():
    """Makes an object's method wait until released, and records its calls."""

    @dataclass
    class Hold:
        entered: threading.Event
        release: threading.Event
        calls: list

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())

        def hold(owner, name):
            original, state = getattr(owner, name), Hold(threading.Event(), threading.Event(), [])

            def waiting(*arguments):
                state.calls.append(arguments)
                state.entered.set()
                assert state.release.wait(60)
                return original(*arguments)

            patch.setattr(owner, name, waiting)
            stack.callback(state.release.set)
            return state

        yield hold


@pytest.fixture
def launch(tmp_path):
    """Starts `fieldcast serve` as a real process. Its client has `process`, and `log()`."""
    with ExitStack() as stack:

        def run(*options, **variables):
            log = tmp_path / f"log-{time.monotonic_ns()}"
            command = [sys.executable, "-c", "from app.cli.main import main; main()", "serve"]
            command += ["--port=0", "--no-shipped", "--device=cpu", f"--state={tmp_path / 'state'}"]
            with log.open("wb") as errors:
                process = subprocess.Popen(
                    [*command, *options],
                    cwd=ROOT,
                    env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            greeting = process.stdout.readline().decode()
            assert greeting, log.read_text()
            url = greeting.split()[-1]
            client = stack.enter_context(Client(base_url=url, timeout=60, trust_env=False))
            client.process, client.url = process, url
            client.log = lambda: [json.loads(line) for line in log.read_text().splitlines()]
            return client

        yield run
