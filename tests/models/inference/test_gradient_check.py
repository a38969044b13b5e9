import pytest

from data_gen.datasets.generation import generate_dataset
from data_gen.equations.allen_cahn import AllenCahn
from data_gen.equations.burgers import Burgers
from models.inference.gradient_check import gradient_quality
from models.surrogates.base import Surrogate

BURGERS = Burgers(grid=32, solver_grid=32, viscosity_max=0.3)


class Skewed(Surrogate):
    """Its answers are the solver's, but its derivatives in `u0` are `factor` times those."""

    def __init__(self, factor):
        super().__init__(BURGERS.signature)
        self.factor = factor

    def step(self, inputs):
        u0 = inputs["u0"]
        return BURGERS.solve(inputs | {"u0": u0.detach() + self.factor * (u0 - u0.detach())})


@pytest.fixture(scope="module")
def data():
    return generate_dataset(BURGERS, 0, range(6))


@pytest.mark.parametrize(("factor", "error", "cosine"), [(1, 0, 1), (1.2, 0.2, 1), (-1, 2, -1)])
def test_wrong_derivatives_show_although_the_answers_are_right(data, factor, error, cosine):
    quality = gradient_quality(Skewed(factor), BURGERS, data)
    assert quality.samples == 4
    assert quality.gradient["u0"].relative_error == pytest.approx(error, abs=1e-4)
    assert quality.gradient["u0"].cosine == pytest.approx(cosine, abs=1e-4)
    assert quality.gradient["nu"].relative_error < 1e-4
    assert quality.directional.relative_error == pytest.approx(error, rel=0.1, abs=1e-4)


@pytest.mark.parametrize("equation", [None, AllenCahn()])
def test_nothing_is_reported_without_a_solver_that_can_be_differentiated(data, equation):
    assert gradient_quality(Skewed(1), equation, data) is None
