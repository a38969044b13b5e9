import numpy as np
import pytest
import torch

from data_gen.errors import InputError
from models.workflows.studies.optimise import Infeasible
from models.workflows.studies.request import Given
from tests.models.workflows.studies.exact import heat, model, prepare, study, table, with_solver

HOTTEST = {
    "vary": ["a=1.2:2.8", "b=0.5"],
    "quantity": "end:at(T,x=1)",
    "maximise": "a",
    "subject_to": "end<=320",
}


def test_the_global_optimum_among_several():
    def camel(p, q):
        return {
            "y": 50 + (4 - 2.1 * p**2 + p**4 / 3) * p**2 + p * q + 4 * (q**2 - 1) * q**2 + q / 10
        }

    predictor = model(table("p", "q"), camel, {"p": (-2.0, 2.0), "q": (-1.0, 1.0)})
    found = study(predictor, "optimise", minimise="y")["results"]
    assert found["inputs"] == pytest.approx({"p": 0.0906, "q": -0.7187}, abs=3e-3)
    assert found["quantities"]["y"]["value"] == pytest.approx(48.8968, abs=1e-3)
    assert found["verified"] is False


def test_a_constraint_is_met_on_its_curved_boundary_in_many_dimensions():
    names = [f"p{i}" for i in range(8)]

    def ball(**inputs):
        x = torch.stack(list(inputs.values()))
        return {"y": 20 + x.sum(0), "size": x.square().sum(0)}

    ranges = dict.fromkeys(names, (0.0, 1.0))
    predictor = model(table(*names, outputs=("y", "size")), ball, ranges)
    found = study(predictor, "optimise", maximise="y", subject_to="size <= 2")["results"]
    assert list(found["inputs"].values()) == pytest.approx([0.5] * 8, abs=0.01)
    assert 1.995 < sum(found["quantities"]["size"].values()) <= 2


def test_a_constraint_holds_with_its_bound_and_so_in_truth(biased_rod):
    found = study(biased_rod, "optimise", **HOTTEST)["results"]
    end = found["quantities"]["end"]
    assert 319.95 < end["value"] + end["bound"] <= 320
    assert 1.95 < found["inputs"]["a"] <= 2


def test_the_solver_corrects_a_bound_that_is_too_low(rod):
    predictor = with_solver(rod, lambda a, b: heat(a + 0.1, b), calls := [])
    found = study(predictor, "optimise", **HOTTEST)["results"]
    end = found["quantities"]["end"]
    assert found["verified"] and calls == [1, 1]
    assert end["solver"] == pytest.approx(301 + 10 * found["inputs"]["a"])
    assert 319.5 < end["solver"] <= end["value"] + end["bound"] + 1e-9 <= 320


def test_the_search_keeps_to_what_the_model_knows_and_says_so(rod):
    found = study(rod, "optimise", vary=["a=1:4", "b=0.5"], maximise="max(T)")
    assert found["results"]["inputs"]["a"] == pytest.approx(3, abs=0.1)
    assert any("may be a better optimum" in warning for warning in found["warnings"])


def test_impossible_constraints_name_the_nearest_miss(rod):
    with pytest.raises(Infeasible, match=r"a = 1.2, misses end<=305 by 7"):
        study(rod, "optimise", **HOTTEST | {"subject_to": "end<=305"})


def test_a_schedule_is_optimised_under_a_limit_on_every_frame(filling):
    asked = {"vary": ["rate=0.5", "flow=0:1"], "quantity": "level:mean(h)", "fallback": "none"}
    start = Given({"h0": np.linspace(1.1, 1.9, 5)[[0, 3, 1, 4, 2]]})
    with pytest.raises(InputError, match=r"4 values.*NAME\[-1\]"):
        prepare(filling, "optimise", start, maximise="level", **asked)
    found = study(
        filling, "optimise", start, maximise="mean(level)", subject_to="level<=1.2", **asked
    )
    assert found["results"]["inputs"]["flow"] == pytest.approx([0.45, 0.6, 0.6, 0.6], abs=0.03)
    level = found["results"]["quantities"]["level"]
    assert (np.add(level["value"], level["bound"]) <= 1.2).all()


def test_a_solver_that_disputes_the_objective_is_not_passed_over(rod):
    predictor = with_solver(rod, lambda a, b: heat(a + 0.1, b), [])
    found = study(predictor, "optimise", vary=["a=1.2:2.8", "b=0.5"], minimise="mean(T)", n=256)
    assert found["results"]["quantities"]["mean(T)"]["bound"] == pytest.approx(0.5, abs=0.01)
    assert "may lie elsewhere" in found["warnings"][0]
