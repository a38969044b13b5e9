"""Commands that share a model's folder, each in a process of its own."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

from data_gen.files import Occupied
from models.bundles.bundle import Bundle
from tests.live_server import serving, user_environment
from tests.models.bundles.test_history import command, contents, listed, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, ulimit and /proc")
FIELDCAST = [sys.executable, "-m", "app.cli"]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_locked(folder):
    """Asks without taking the lock, which would turn the other process away."""
    inode = (folder / ".fieldcast.lock").stat().st_ino
    return f":{inode} " in Path("/proc/locks").read_text()


@pytest.mark.parametrize("first", ["train", "calibrate"])
def test_a_folder_has_one_writer_until_that_one_ends_or_dies(tmp_path, first):
    folder, data = tmp_path / "model", tmp_path / "runs.npz"
    older, newer = saved(folder, 1, 2)
    k = np.random.default_rng(0).normal(size=(2000, 12))
    np.savez(data, k=k, p=k.cumsum(1))
    commands = {
        "train": ["train", data, "--inputs", "k", "--outputs", "p", "-o", folder, "--minutes", 9],
        "calibrate": ["calibrate", folder, data],
        "rollback": ["rollback", folder],
        "prune": ["prune", folder, "--keep", 0],
    }
    words = [*FIELDCAST, *map(str, commands[first])]
    with subprocess.Popen(words, env=user_environment(), stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: (folder / ".fieldcast.lock").exists())
            until(lambda: is_locked(folder))
            process.send_signal(signal.SIGSTOP)
            for second in commands.values():
                with pytest.raises(Occupied, match="another command"):
                    command(*second)
        finally:
            process.kill()
    assert listed(folder) == [newer, older]
    command("rollback", folder)
    assert Bundle.load(folder).version == older


def test_a_full_disk_is_one_line_and_loses_nothing(tmp_path, test_data):
    folder = tmp_path / "model"
    saved(folder, 1, 2)
    before = contents(folder)
    words = ["import", test_data / "checkpoints" / "fno", "-o", folder, "--overwrite"]
    # A limit on a file's size fails a write just as a full disk does.
    limited = ["bash", "-c", 'ulimit -f 64 && exec "$@"', "-", *FIELDCAST, *words]
    environment = user_environment(PYTHONDONTWRITEBYTECODE="1")
    done = subprocess.run(limited, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {folder}")
    assert done.stderr.count("\n") == 1
    assert contents(folder) == before


def test_a_running_server_follows_a_rollback_and_fails_no_request(tmp_path):
    older, newer = saved(tmp_path / "models" / "rod", 1, 2)
    settings = {"FIELDCAST_SHIPPED": "false", "FIELDCAST_RELOAD_SECONDS": "0.05"}
    with (
        serving(tmp_path, "fieldcast serve --models models", **settings) as address,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):

        def ask(**query):
            body = {"inputs": {"k": np.sin(np.arange(12)).tolist()}}
            answer = client.post("/v1/models/rod/predict", json=body, params=query)
            assert answer.status_code == 200, answer.text
            return answer.json()["version"], answer.json()["outputs"]

        until(lambda: "rod" in client.get("/v1/models").text)
        before = ask()
        assert before[0] == newer
        command("rollback", tmp_path / "models" / "rod")
        until(lambda: ask() != before)
        assert ask()[0] == older
        assert ask()[1] != before[1]
        assert ask(version=newer) == before
