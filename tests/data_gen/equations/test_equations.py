"""What every equation on a grid promises."""

import numpy as np
import pytest
import torch

from data_gen.datasets.generation import generate_chunks, generate_dataset
from data_gen.equations import EQUATIONS
from data_gen.errors import InputError
from data_gen.numerics.resampling import resample
from data_gen.tensors import to_tensors

SMALL = {
    "burgers": {"grid": 32, "solver_grid": 32, "viscosity_max": 0.3},
    "darcy": {"grid": 9, "solver_grid": 17},
    "navier-stokes": {
        "grid": 16,
        "solver_grid": 16,
        "viscosity": 2e-3,
        "viscosity_max": 5e-3,
        "horizon": 2,
    },
    "navier-stokes-history": {
        "grid": 16,
        "solver_grid": 16,
        "viscosity": 2e-3,
        "history": 2,
        "horizon": 3,
    },
}


@pytest.fixture(params=SMALL)
def equation(request):
    return EQUATIONS[request.param].parse(SMALL[request.param])


def inputs_of(equation, count):
    return {k: v.double() for k, v in to_tensors(equation.samples(0, range(count))).items()}


def only(outputs):
    (value,) = outputs.values()
    return value


def test_a_sample_depends_only_on_the_seed_and_its_index(equation):
    many = generate_dataset(equation, 5, range(7)).arrays
    few = generate_dataset(equation, 5, [6, 2]).arrays
    other = generate_dataset(equation, 6, [6, 2]).arrays
    for name, array in few.items():
        np.testing.assert_array_equal(many[name][[6, 2]], array)
        assert not np.array_equal(other[name], array)
    for name, array in equation.samples(5, [6, 2]).items():
        np.testing.assert_allclose(few[name], array, atol=1e-6)


def test_threads_change_nothing(equation, monkeypatch):
    monkeypatch.setattr("data_gen.datasets.generation.MAX_CHUNK", 1)
    threads, runs = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            runs.append(list(generate_chunks(equation, 0, range(5), "cpu")))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*runs, rtol=0, atol=0)


def test_an_answer_does_not_depend_on_its_neighbours(equation, error):
    inputs = inputs_of(equation, 3)
    field = equation.signature.inputs[0].name
    inputs[field][0] = inputs[field][0].square() * 2
    alone = {name: value[1:2] for name, value in inputs.items()}
    assert error(only(equation.solve(inputs, 1))[1:2], only(equation.solve(alone, 1))) < 1e-7
    inputs[field][2] *= 1e9
    coarse = only(equation.approximate(inputs, 24, 1))
    assert error(coarse[1:2], only(equation.approximate(alone, 24, 1))) < 1e-7


@pytest.mark.parametrize("grid", [(12, 12), (10, 10), (7, 7), (8, 12)])
def test_every_symmetry_commutes_with_the_solver(equation, error, grid):
    space = equation.signature.space
    first = inputs_of(equation, 1)
    name = equation.signature.inputs[0].name
    first[name] = resample(first[name], space, grid[: len(space)])
    if equation.signature.inputs[0].positive:
        first[name] = first[name].abs()
    fields = first | equation.approximate(first, 48 if space[0].convention == "periodic" else 12, 1)
    copies = {key: value.repeat_interleave(16, 0) for key, value in fields.items()}
    moved = equation.augment(copies, torch.Generator().manual_seed(0))
    assert len(moved[name].unique(dim=0)) > 3
    inputs = {key: moved[key] for key in first}
    answer = equation.approximate(inputs, 48 if space[0].convention == "periodic" else 12, 1)
    assert error(only(answer), moved[equation.signature.outputs[0].name]) < 1e-4


def test_the_coarse_solver_approaches_the_converged_one(equation, error):
    inputs = inputs_of(equation, 2)
    size = equation.signature.grid[0]
    truth = only(equation.solve(inputs, 1))
    rough = error(only(equation.approximate(inputs, size // 2 + 1, 1)), truth)
    fine = size * 6 if equation.signature.space[0].convention == "periodic" else size
    assert error(only(equation.approximate(inputs, fine, 1)), truth) < 1e-4 < rough < 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_the_coarse_solver_has_first_and_second_derivatives(equation):
    inputs = inputs_of(equation, 2)
    values = tuple(value.requires_grad_() for value in inputs.values())

    def run(*values):
        return only(equation.approximate(dict(zip(inputs, values, strict=True)), 10, 1))

    assert torch.autograd.gradcheck(run, values, fast_mode=True, check_forward_ad=True, atol=1e-4)
    assert torch.autograd.gradgradcheck(run, values, fast_mode=True, atol=1e-4)
    answer, change = torch.func.jvp(run, values, values)
    cotangents = torch.func.vjp(run, *values)[1](answer)
    paired = sum((a * b).sum() for a, b in zip(cotangents, values, strict=True))
    torch.testing.assert_close((change * answer).sum(), paired)


def test_viscosities_are_drawn_log_uniformly():
    equation = EQUATIONS["burgers"](grid=4, solver_grid=4, viscosity=0.01, viscosity_max=1)
    exponents = np.log10(equation.samples(0, range(400))["nu"])
    np.testing.assert_allclose(np.quantile(exponents, [0, 0.5, 1]), [-2, -1, 0], atol=0.12)
    with pytest.raises(InputError, match="viscosity_max"):
        equation.replace(viscosity_max=0.001)


@pytest.mark.cuda
def test_the_gpu_agrees_with_the_cpu(equation, error):
    equation = equation.replace(solver_grid=128)
    cpu, gpu = (next(generate_chunks(equation, 0, range(2), name)) for name in ("cpu", "cuda"))
    for name in cpu:
        assert error(gpu[name][:, None], cpu[name][:, None]) < 1e-4
    inputs = {variable.name: cpu[variable.name] for variable in equation.signature.inputs}
    on_gpu = equation.solve({name: value.cuda() for name, value in inputs.items()}, 2)
    assert error(only(on_gpu), only(equation.solve(inputs, 2))) < 1e-4


@pytest.mark.cuda
def test_symmetries_run_in_a_cuda_graph(equation):
    fields = next(generate_chunks(equation, 0, range(8), "cuda"))
    generator, graph = torch.Generator("cuda"), torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    equation.augment(fields, generator)
    with torch.cuda.graph(graph):
        moved = equation.augment(fields, generator)
    graph.replay()
    for name, field in fields.items():
        torch.testing.assert_close(moved[name].abs().sum(), field.abs().sum(), rtol=1e-4, atol=0)
