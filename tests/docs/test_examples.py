"""Each example at a small setting."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.live_server import ROOT, user_environment


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives a function that finds the number after some printed words."""
    monkeypatch.chdir(tmp_path)
    for name, value in user_environment().items():
        monkeypatch.setenv(name, value)

    def run(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        printed = capsys.readouterr().out
        assert "<img" in Path(re.search(r"Wrote (\S+)", printed)[1]).read_text()
        return lambda words: float(re.search(re.escape(words) + r" (\d+\.?\d*)", printed)[1])

    return run


def test_monte_carlo(run, shipped_server):
    printed = run(f"monte_carlo_darcy.py --samples 60 --url {shipped_server}")
    # A uniform coefficient a gives a peak of 0.0737 / a.
    assert 0.0737 / 12 < printed("Mean peak pressure:") < printed("percentile:") < 0.0737 / 3


def test_inverse_problem(run, shipped_server):
    printed = run(f"inverse_cdr.py --samples 1000 --url {shipped_server}")
    for name in ("beta", "nu", "rho"):
        hidden = printed(f"{name} is")
        assert printed(f"{hidden:.3f}, and was found to be") == pytest.approx(hidden, rel=0.1)
