import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from data_gen.equations import EQUATIONS
from data_gen.errors import InputError
from models.architectures.pinn.dpm import Pulling
from models.architectures.pinn.plain import PINN
from models.training.stage import Task

vectors = st.lists(st.integers(-9, 9), min_size=3, max_size=3).map(lambda v: torch.tensor(v) / 2)


def pulling():
    return Pulling(threshold=0.1, pull=0.05, growth=2.0, device=torch.device("cpu"))


@given(vectors, vectors)
def test_a_small_residual_is_ignored_and_the_pull_shrinks(given, physics):
    rule = pulling()
    assert torch.equal(rule.combine(given, physics, torch.tensor(0.1)), given)
    assert rule.pull == pytest.approx(0.025)


@given(vectors, vectors)
def test_gradients_that_agree_are_added_and_the_pull_grows(given, physics):
    assume(given @ physics >= 0)
    rule = pulling()
    assert torch.equal(rule.combine(given, physics, torch.tensor(0.2)), given + physics)
    assert rule.pull == pytest.approx(0.1)


@given(vectors, vectors)
def test_a_conflict_gets_the_smallest_change_that_meets_the_pull(given, physics):
    assume(given @ physics < 0)
    combined = pulling().combine(given, physics, torch.tensor(0.2))
    assert combined @ physics == pytest.approx(0.05, abs=1e-4)
    change = combined - (given + physics)
    assert torch.linalg.cross(change, physics).norm() < 1e-4


def test_the_pull_is_capped_and_recovers_from_a_long_calm():
    rule, gradient = pulling(), torch.ones(3)
    for loss in [0.0] * 200 + [1.0] * 200:
        rule.combine(gradient, gradient, torch.tensor(loss))
    assert rule.pull == pytest.approx(0.5)


def test_a_dpm_stage_applies_the_rule_to_the_two_losses():
    equation = EQUATIONS["schrodinger"]()

    def gradient(**settings):
        torch.manual_seed(0)
        architecture = PINN(width=6, depth=2, batch=1, **settings)
        surrogate = architecture.build(equation.signature, equation)
        (stage,) = architecture.stages(surrogate, Task(torch.device("cpu"), equation))
        batch = stage.draw(torch.Generator().manual_seed(0))
        stage.backward(batch) if stage.backward else stage.loss(batch).backward()
        return torch.cat([weight.grad.flatten() for weight in surrogate.parameters()])

    given_only = gradient(given_weight=2) - gradient(given_weight=1)
    assert torch.allclose(gradient(given_weight=1, dpm=True, epsilon=1e9), given_only, atol=1e-4)
    assert gradient(dpm=True, epsilon=1e-9) @ (gradient(given_weight=1) - given_only) > 0


def test_a_steady_problem_has_no_horizon():
    equation = EQUATIONS["helmholtz"]()
    with pytest.raises(InputError, match="has no time"):
        PINN(horizon=0.5).build(equation.signature, equation)
