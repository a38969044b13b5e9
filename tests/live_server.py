"""A real server process on a free loopback port, for the tests that act as its users."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def user_environment(**variables):
    """A shell in which this interpreter's `fieldcast` and the client are installed."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("FIELDCAST_")}
    return inherited | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")]),
        "OMP_NUM_THREADS": "1",
        "MPLBACKEND": "agg",
        **variables,
    }


@contextmanager
def serving(folder, command="fieldcast serve", **variables):
    """Run a `fieldcast serve` command line in `folder`, and give the server's address."""
    defaults = {"FIELDCAST_PORT": "0", "FIELDCAST_STATE": str(folder / ".state")}
    log = folder / ".server.log"
    with (
        log.open("ab") as errors,
        subprocess.Popen(
            ["bash", "-c", f"exec env {command}"],
            cwd=folder,
            env=user_environment(**defaults | variables),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            greeting = process.stdout.readline()
            assert "http://" in greeting, log.read_text()
            yield greeting[greeting.index("http://") :].split()[0]
        finally:
            process.kill()
