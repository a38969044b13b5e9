"""Each example at a small setting."""

import re
import runpy
import sys

import matplotlib.image
import pytest

from tests.live_server import ROOT, user_environment


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives a function that finds the number after some printed words."""
    monkeypatch.chdir(tmp_path)
    for name, value in user_environment().items():
        monkeypatch.setenv(name, value)
    matplotlib.use("agg")

    def run(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        printed = capsys.readouterr().out
        assert matplotlib.image.imread(re.search(r"Wrote (\S+\.png)", printed)[1]).std() > 0.05
        return lambda words: float(re.search(re.escape(words) + r" ([\d.]+)", printed)[1])

    return run


def test_monte_carlo(run, shipped_server):
    printed = run(f"monte_carlo_darcy.py --samples 110 --url {shipped_server}")
    # A uniform coefficient a gives a peak of 0.0737 / a.
    assert 0.0737 / 12 < printed("Mean peak pressure:") < printed("percentile:") < 0.0737 / 3
    assert printed("differ from the solver's by") < 2


def test_inverse_problem(run, shipped_server):
    printed = run(f"inverse_darcy.py --iterations 25 --url {shipped_server}")
    assert printed("Misfit by the solver:") < 8
    assert printed("identified correctly at") > 85


def test_own_simulator(run):
    printed = run("own_simulator.py --runs 150 --steps 100")
    assert printed("Answered") > 170
    assert printed("Mean error:") < 10
