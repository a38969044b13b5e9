import os
import sys
import textwrap
import time

import pytest

from data_gen.own_solver.solver import OwnSolver


@pytest.fixture
def solver(tmp_path, monkeypatch):
    """Writes a solver's file in a folder of its own, and names it as `--solver` would."""
    monkeypatch.chdir(tmp_path)

    def named(code, command=False, **limits):
        imports = "import os, subprocess, sys, time\nimport numpy as np\n"
        (tmp_path / "sim.py").write_text(imports + textwrap.dedent(code))
        text = f"'{sys.executable}' sim.py {{input}} {{output}}" if command else "sim.py:solve"
        return OwnSolver.named(text, **limits)

    return named


@pytest.fixture
def ends():
    """Whether the process of this number goes, within a generous time."""

    def gone(number):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                os.kill(number, 0)
                with open(f"/proc/{number}/stat") as status:  # noqa: PTH123
                    if status.read().split()[2] == "Z":
                        return True
            except ProcessLookupError:
                return True
            except FileNotFoundError:
                pass
            time.sleep(0.02)
        return False

    return gone
