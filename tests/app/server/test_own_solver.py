"""A model from the user's files, served with their solver, which then teaches it."""

import json
import time

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.runtime.catalogue import Catalogue
from app.runtime.solved_cases import SolvedCases
from app.settings import ServerSettings
from data_gen.errors import InputError
from models.bundles.bundle import Bundle
from tests.data_gen.own_solver.conftest import ends  # noqa: F401
from tests.live_server import serving

SOLVER = """
import os, pathlib, time
import numpy as np

def solve(a, b):
    if a < 0:
        raise ValueError("the licence key is 42")
    if a > 100:
        pathlib.Path("hung.tmp").write_text(str(os.getpid()))
        os.rename("hung.tmp", "hung")
        time.sleep(600)
    x, y = np.linspace(0, 1, 6), np.linspace(2, 1, 6)
    return {"T": 300 + b * np.outer(np.cos(a * x), y), "x": x, "y": y}
"""
FALLING = np.linspace(2, 1, 6)


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).output


def exact(a, b):
    return 300 + b * np.outer(np.cos(a * np.linspace(0, 1, 6)), FALLING)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "sim.py").write_text(SOLVER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        vary = ["--vary", "a=1:2", "--vary", "b=10:20"]
        run("generate", "--solver", "sim.py:solve", *vary, "-n", 12, "-o", "runs.h5")
        run("train", "runs.h5", "--arch", "pod", "-o", "models/plate")
        yield folder


def test_predict_falls_back_and_is_not_silent_without_a_solver(folder, monkeypatch):
    (folder / "new.csv").write_text("a,b\n1.5,15\n9,15\n-1,15\n")
    said = run("predict", "models/plate", "new.csv", "-o", "a.npz", "--solver", "sim.py:solve")
    with np.load("a.npz") as result:
        assert list(result["source"].astype(str)) == ["surrogate", "solver", "refused"], said
        np.testing.assert_allclose(np.sort(result["T"][1]), np.sort(exact(9, 15)), 1e-6)
    monkeypatch.setenv("FIELDCAST_EQUATIONS", "mine.py")
    assert "has no solver" in run("predict", "models/plate", "new.csv", "-o", "b.npz")


def test_the_server_solves_keeps_the_cases_and_tells_only_its_operator(folder, ends):  # noqa: F811
    options = "--no-shipped --models models --solver plate=sim.py:solve --keep-solved cases"
    with serving(folder, f"fieldcast serve {options}") as url:

        def predict(a, timeout=120):
            body = {"inputs": {"a": a, "b": 15}}
            return httpx.post(f"{url}/v1/models/plate/predict", json=body, timeout=timeout)

        answer = predict([5, 6, 6, -1])
        assert answer.json()["source"] == ["solver"] * 3 + ["refused"]
        np.testing.assert_allclose(answer.json()["outputs"]["T"][0], exact(5, 15)[:, ::-1], 1e-6)
        assert "ValueError" in answer.text and "licence" not in answer.text
        deadline = time.monotonic() + 120
        while not (folder / "hung").exists() and time.monotonic() < deadline:
            with pytest.raises(httpx.ReadTimeout):
                predict(200, timeout=2)
        assert ends(int((folder / "hung").read_text()))
        assert predict(5).json()["source"] == "solver"
    logged = [json.loads(line) for line in (folder / ".server.log").read_text().splitlines()]
    assert any("licence key is 42" in entry.get("message", "") for entry in logged)
    assert "2 new samples join 12" in run(
        "train", "cases/plate", "--from", "models/plate", "-o", "n"
    )
    np.savez("t.npz", a=5, b=15)
    run("predict", "n", "t.npz", "-o", "t.npy", "--fallback", "none")
    np.testing.assert_allclose(np.sort(np.load("t.npy")), np.sort(exact(5, 15)), atol=1)


def test_kept_cases_stop_at_their_limit_until_room_is_made(folder, tmp_path):
    signature = Bundle.load(folder / "models/plate").signature
    cases = {"a": np.arange(5.0), "b": np.ones(5), "T": np.ones((5, 6, 6))}
    SolvedCases(tmp_path, 3 * 4096).keep("plate", signature, cases)
    restarted = SolvedCases(tmp_path, 3 * 4096)
    restarted.keep("other", signature, cases)
    assert len(list(tmp_path.glob("*/*.npz"))) == 3
    (tmp_path / "plate").rename(tmp_path.with_name("taken"))
    restarted.keep("other", signature, cases)
    assert len(list(tmp_path.glob("other/*.npz"))) == 3


def test_a_solver_for_no_model_stops_the_server_from_starting(folder):
    settings = ServerSettings(models=folder / "models", solver=("plat=sim.py:solve",))
    with pytest.raises(InputError, match="MODEL=SOLVER"):
        Catalogue(settings, [])
