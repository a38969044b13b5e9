import numpy as np
import pytest
import torch

from data_gen.datasets.study_designs import UnitPoints
from models.workflows.studies import session
from models.workflows.studies.given import pool_of
from models.workflows.studies.request import Given
from tests.models.workflows.studies.exact import LINE, heat, model, study, table, with_solver

NAMES = ("x1", "x2", "x3")
VARY = [f"{name}={-np.pi}:{np.pi}" for name in NAMES]
EXACT = {"first": (0.3139, 0.4424, 0.0), "total": (0.5576, 0.4424, 0.2437)}


def formula(x1, x2, x3):
    return {"y": 300 + (1 + 0.1 * x3**4) * torch.sin(x1) + 7 * torch.sin(x2) ** 2}


@pytest.fixture(scope="module")
def ishigami():
    return model(table(*NAMES), formula, dict.fromkeys(NAMES, (-np.pi, np.pi)), count=1000)


@pytest.mark.parametrize("seed", range(3))
def test_ishigamis_indices(ishigami, seed):
    found = study(ishigami, "sensitivity", vary=VARY, seed=seed)["results"]["y"]
    for order, exact in EXACT.items():
        assert list(found[order].values()) == pytest.approx(exact, abs=0.02)
        for (low, high), index in zip(found[f"{order}_interval"].values(), exact, strict=True):
            assert low <= index <= high


def test_the_indices_and_intervals_are_salibs_however_the_rows_are_cut(ishigami, monkeypatch):
    sobol = pytest.importorskip("SALib.analyze.sobol")
    monkeypatch.setattr(session, "MAX_CHUNK", 3)
    found = study(ishigami, "sensitivity", vary=[f"{n}=-2.5:2.5" for n in NAMES], n=128)
    a, b = np.split(5 * UnitPoints(6, 0).take(128) - 2.5, 2, 1)
    rows = np.stack([a, *(np.where(np.arange(3) == i, b, a) for i in range(3)), b], 1)
    y = formula(*torch.from_numpy(rows.reshape(-1, 3)).T)["y"].numpy()
    theirs = sobol.analyze({"num_vars": 3, "names": NAMES}, y, False, 1000, seed=1)
    for order, key in (("first", "S1"), ("total", "ST")):
        ours = found["results"]["y"]
        assert list(ours[order].values()) == pytest.approx(theirs[key].clip(0), abs=2e-3)
    assert np.ptp(ours["total_interval"]["x1"]) == pytest.approx(2 * theirs["ST_conf"][0], rel=0.15)


def test_a_table_is_one_factor_and_a_constant_has_no_indices(rod):
    pool = pool_of(LINE, {"b": np.linspace(0.4, 0.6, 50)})
    quantities = ["middle:at(T,x=0.5)", "start:at(T,x=0)"]
    found = study(rod, "sensitivity", Given(pools=[pool]), vary="a=1.5:2.5", quantity=quantities)
    of_a, of_b = 25 / 12, np.var(20 * np.linspace(0.4, 0.6, 50))
    shares = {"a": of_a / (of_a + of_b), "b": of_b / (of_a + of_b)}
    assert found["results"]["middle"]["total"] == pytest.approx(shares, abs=0.005)
    assert found["results"]["start"]["total"] == {"a": 0, "b": 0}
    assert found["warnings"] == ["start does not vary, so its indices are 0."]


def test_a_later_step_of_a_schedule_cannot_move_an_earlier_frame(filling):
    asked = {"vary": ["rate=0.5", "flow=0:1"], "quantity": "level:mean(h)", "fallback": "none"}
    found = study(filling, "sensitivity", Given({"h0": np.ones(5)}), steps=2, n=512, **asked)
    total = found["results"]["level"]["total"]
    np.testing.assert_allclose(
        [total["flow[0]"], total["flow[1]"]], [[1, 0.2], [0, 0.8]], atol=0.01
    )


def test_a_long_study_checks_a_share_of_its_samples_unless_it_could_solve_them(rod, monkeypatch):
    asked = {"vary": ["a=1:3.1", "b=0:1"], "quantity": "middle:at(T,x=0.5)", "n": 4096}
    monkeypatch.setattr(session, "MAX_CHUNK", 256)
    whole = study(rod, "sensitivity", **asked)
    monkeypatch.setattr(session, "ALL_JUDGED", 2048)
    part = study(rod, "sensitivity", **asked)
    assert part["checked"] < part["samples"] / 4 == whole["checked"] / 4
    assert f"of {part['checked']:,} samples that were checked" in part["warnings"][0]
    shares = [each["doubted"] / each["checked"] for each in (whole, part)]
    assert shares[0] == pytest.approx(shares[1], rel=0.2)
    ours, theirs = (each["results"]["middle"] for each in (part, whole))
    assert ours["total"] == pytest.approx(theirs["total"])
    assert ours["total_interval"]["a"] == pytest.approx(theirs["total_interval"]["a"], abs=0.02)
    solved = study(with_solver(rod, heat, []), "sensitivity", **asked)
    assert solved["checked"] == solved["samples"] and solved["solved"] == whole["doubted"]
