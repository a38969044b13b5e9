import pytest
import torch

from data_gen.datasets.generation import generate_dataset
from data_gen.equations.burgers import Burgers
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.errors import InputError
from data_gen.tensors import to_arrays, to_tensors
from models.architectures.hybrid import Hybrid
from models.training.metrics import relative_errors
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit


def test_the_correction_improves_on_the_coarse_solver():
    equation = NavierStokes(viscosity=2e-3, grid=12, solver_grid=32, horizon=3)
    training = generate_dataset(equation, 0, range(48))
    hybrid = Hybrid(coarse=8, width=12, modes=4, layers=2, learning_rate=1e-2)
    bundle = fit(FitSpec(hybrid, Task(torch.device("cpu"), equation, training), Budget(150)))
    test = generate_dataset(equation, 1, range(6)).read(0, 6)
    inputs = to_tensors({"w0": test["w0"]})
    corrected, coarse = (
        relative_errors(to_arrays(outputs), test).mean()
        for outputs in (bundle.surrogate(inputs, 3), equation.approximate(inputs, 8, 3))
    )
    assert corrected < coarse / 2


def test_it_needs_an_equation_that_steps():
    with pytest.raises(InputError, match="steps in time"):
        Hybrid().build(Burgers().signature, Burgers())
