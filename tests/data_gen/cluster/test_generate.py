import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from data_gen.datasets import generation
from data_gen.datasets.cluster import ordered_map
from data_gen.datasets.generated import Request, write_dataset
from data_gen.equations.darcy import Darcy
from data_gen.equations.registry import EquationRegistry
from data_gen.errors import InputError, SolverError

FRAGILE = """
import os, signal
from data_gen.equations.darcy import Darcy

class Fragile(Darcy):
    name = "fragile"
    marker: str

    def generate(self, seed, indices, device):
        if 4 in indices and not os.path.exists(self.marker):
            open(self.marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().generate(seed, indices, device)
"""


def test_a_lost_worker_changes_nothing(ray_address, tmp_path, monkeypatch):
    monkeypatch.setattr(generation, "MAX_CHUNK", 2)
    file, marker = tmp_path / "fragile.py", tmp_path / "killed"
    file.write_text(FRAGILE)
    fragile = EquationRegistry({}).find(str(file))(grid=9, solver_grid=17, marker=str(marker))
    request = Request(fragile, 3, 11, ray=ray_address)
    write_dataset(request, tmp_path / "cluster.h5")
    alone = generation.generate_dataset(Darcy(grid=9, solver_grid=17), 3, range(11)).arrays
    assert marker.exists()
    with h5py.File(tmp_path / "cluster.h5") as written:
        for name, array in alone.items():
            np.testing.assert_array_equal(written[name], array)


def test_the_map_is_ordered_and_bounded_and_workers_keep_their_function(ray_address):
    drawn = []

    def items():
        for item in range(20):
            drawn.append(item)
            yield item

    class Counter:
        calls = 0

        def __call__(self, item):
            self.calls += 1
            return item, self.calls

    results = []
    for result in ordered_map(Counter(), items(), ray_address):
        results.append(result)
        assert len(drawn) <= len(results) + 4
    assert [item for item, _ in results] == list(range(20))
    assert max(calls for _, calls in results) > 1


def test_a_failure_comes_back_as_itself(ray_address):
    def fail(item):
        raise SolverError(f"sample {item} diverged.")

    with pytest.raises(SolverError, match=r"^sample 0 diverged\.$"):
        list(ordered_map(fail, range(3), ray_address))


def test_asking_for_gpus_that_the_cluster_lacks_fails_rather_than_waits(ray_address):
    with pytest.raises(InputError, match="no GPU"):
        list(ordered_map(abs, [1], ray_address, gpu=True))


def test_the_command_joins_a_cluster_by_its_address(ray_address, tmp_path):
    command = [sys.executable, "-c", "from app.cli.main import main; main()", "generate", "burgers"]
    options = ["-n", "3", "--set", "grid=16", "-o", tmp_path / "out.h5", "--ray", ray_address]
    subprocess.run([*command, *options], cwd=Path(__file__).parents[3], check=True)
    with h5py.File(tmp_path / "out.h5") as written:
        assert written["u"].shape == (3, 16)


def test_a_wrong_address_fails_at_once(ray_address, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{idle.getsockname()[1]}", "127.0.0.1"):
            with pytest.raises(InputError, match="a running cluster"):
                list(ordered_map(abs, [1], address))
