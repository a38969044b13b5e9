"""Small requests, against the first release

`burgers-fno` with one npy sample a request, on a server with its defaults, beside the first
release's. `wrk` makes the load on the same machine. The two sides take turns of a second, and the
figures are medians. The second table gives milliseconds for one call at a time: on an open socket
with a prepared npy request, and through each side's own Python client.
"""

import io
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import fieldcast_client
import numpy as np

from benchmarks.catalogue import HERE
from benchmarks.clients import Target, ask, load_with_wrk
from benchmarks.harness import Row, Run
from benchmarks.release import unpacked_release
from benchmarks.traffic import Server, environment_of, npy, running_server

SECONDS = {"cpu": 120}
MODEL = "burgers-fno"
PATH = f"/v1/models/{MODEL}/predict"
CALLS = """
import runpy, statistics, sys, time
from fieldcast_client import Client
clients, url, port, request = runpy.run_path(sys.argv[1]), *sys.argv[2:4], sys.stdin.buffer.read()
model, bare = Client(url).model(sys.argv[4]), clients["Client"](int(port))
inputs = model.example()
sides = {lambda: bare.post(request): [], lambda: model.predict(inputs): []}
for _ in range(20):
    for call, times in sides.items():
        for _ in range(25):
            began = time.perf_counter()
            call()
            times.append(time.perf_counter() - began)
print(*(1e3 * statistics.median(times) for times in sides.values()))
"""
"""A program, as each side's client needs a process of its own."""


def measure(run: Run) -> Iterator[Row]:
    roots = {"Release": unpacked_release(run.folder / "release"), "Now": HERE.parent}
    with ExitStack() as stack:
        servers = {}
        for side, root in roots.items():
            (folder := run.folder / f"{side}-server").mkdir()
            servers[side] = stack.enter_context(running_server(folder, "--device=cpu", root=root))
        with fieldcast_client.Client(servers["Now"].url) as client:
            body = npy(client.model(MODEL).example()["u0"])
        targets = {k: Target([s.port], PATH, "application/x-npy", body) for k, s in servers.items()}
        old, new = (np.load(io.BytesIO(ask(target))) for target in targets.values())
        if not np.linalg.norm(old - new) < 1e-2 * np.linalg.norm(old):
            raise AssertionError("the two servers disagree")
        for connections, share in ((32, 0.4), (1, 0.15)):
            rates = _rates(targets, connections, max(1, round(share * run.seconds / 2)))
            yield {
                "Connections": connections,
                "Release (requests/s)": rates["Release"],
                "Now (requests/s)": rates["Now"],
                "Ratio": rates["Now"] / rates["Release"],
            }
        for side, root in roots.items():
            bare, client_ms = _call_times(root, servers[side], targets[side])
            added = client_ms - bare
            yield {"Side": side, "Socket (ms)": bare, "Client (ms)": client_ms, "Added (ms)": added}


def _rates(targets: dict[str, Target], connections: int, turns: int) -> dict[str, float]:
    """The first turn only warms."""
    rounds = [
        {side: load_with_wrk(target, connections).rate for side, target in targets.items()}
        for _ in range(1 + turns)
    ]
    return {side: statistics.median(rates[side] for rates in rounds[1:]) for side in targets}


def _call_times(root: Path, server: Server, target: Target) -> list[float]:
    arguments = [str(HERE / "clients.py"), server.url, str(server.port), MODEL]
    command, environment = [sys.executable, "-c", CALLS, *arguments], environment_of(root)
    printed = subprocess.check_output(command, input=target.request, cwd=root, env=environment)
    return list(map(float, printed.split()))
