import math

import numpy as np
import pytest
import torch

from data_gen.datasets.generation import generate_dataset
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.equations.navier_stokes_history import NavierStokesHistory
from data_gen.errors import SolverError
from data_gen.numerics import etdrk4, vorticity
from data_gen.numerics.fourier import top_mode
from data_gen.tensors import to_tensors

SMALL = {"grid": 16, "solver_grid": 32, "viscosity": 1e-3}


def smooth(rows, columns):
    x = 2 * math.pi * torch.arange(rows, dtype=torch.float64)[:, None] / rows
    y = 2 * math.pi * torch.arange(columns, dtype=torch.float64) / columns
    return (torch.sin(x + 1) + torch.cos(2 * y - x) + torch.sin(2 * x) * torch.cos(y))[None]


@pytest.mark.parametrize("shape", [(16, 16), (9, 14), (3, 3)])
def test_taylor_green(error, shape):
    x, y = (2 * math.pi * torch.arange(size) / size for size in shape)
    w0 = torch.outer(x.sin(), y.cos())[None]
    w = NavierStokes(forcing=0).solve({"w0": w0, "nu": torch.tensor([5e-3])}, 2)["w"]
    decay = torch.exp(-8 * math.pi**2 * 5e-3 * torch.tensor([1, 2]))
    assert error(w, decay[:, None, None] * w0[:, None]) < 1e-5


def test_the_forcing_spins_up_its_own_mode_and_the_context_shows_it(error):
    equation, rate = NavierStokes(viscosity=1e-2), 8 * math.pi**2 * 1e-2
    w = equation.solve({"w0": torch.zeros(1, 12, 20)}, 1)["w"]
    forcing = 0.1 * equation.context((12, 20)).sum(-1)
    assert error(w, forcing[None] * -math.expm1(-rate) / rate) < 1e-5


def test_an_independent_scheme_agrees(error):
    """Plain RK4 on the advective form, in NumPy."""
    k = 2 * np.pi * np.fft.fftfreq(32, 1 / 32)
    kx, ky = np.meshgrid(k, k, indexing="ij")
    squared = kx**2 + ky**2
    phase = 2 * np.pi * np.add.outer(np.arange(32), np.arange(32)) / 32

    def slope(w):
        modes = np.fft.fft2(w)
        psi = modes / np.where(squared, squared, 1)
        parts = [1j * ky * psi, -1j * kx * psi, 1j * kx * modes, 1j * ky * modes, -squared * modes]
        u, v, w_x, w_y, laplacian = np.fft.ifft2(parts).real
        return 5e-3 * laplacian - u * w_x - v * w_y + 0.1 * (np.sin(phase) + np.cos(phase))

    w = smooth(32, 32)[0].numpy()
    for _ in range(100):
        a = slope(w)
        b = slope(w + a / 200)
        c = slope(w + b / 200)
        w = w + (a + 2 * b + 2 * c + slope(w + c / 100)) / 600
    assert error(NavierStokes(viscosity=5e-3).solve({"w0": smooth(32, 32)}, 1)["w"], w[None]) < 1e-6


def test_order_in_time(error, monkeypatch):
    answers = []
    for courant in (1.0, 0.5, 0.1):
        monkeypatch.setattr(etdrk4, "COURANT", courant)
        answers.append(NavierStokes().approximate({"w0": smooth(8, 8)}, 24, 1)["w"])
    ratio = error(answers[0], answers[2]) / error(answers[1], answers[2])
    assert math.log2(ratio) == pytest.approx(etdrk4.ORDER, abs=0.5)


@pytest.mark.parametrize(("nu", "tolerance"), [("1e-3", 1e-4), ("1e-4", 1e-4), ("1e-5", 5e-3)])
def test_the_reference_solutions(error, test_data, nu, tolerance):
    data = np.load(test_data / "reference/navier_stokes_solver.npz")
    w = NavierStokes(viscosity=float(nu)).solve(to_tensors({"w0": data["w0"][None]}), 20)["w"]
    assert error(w[0, data["t"].astype(int) - 1], data[f"w_nu{nu}"]) < tolerance


def test_fine_detail_in_the_input_is_not_lost(error):
    x = 2 * math.pi * torch.arange(128) / 128
    w0 = (0.1 * torch.cos(50 * x))[None, :, None].expand(1, 128, 2)
    w = NavierStokes(forcing=0).solve({"w0": w0}, 1)["w"]
    assert error(w, w0 * math.exp(-1e-5 * (100 * math.pi) ** 2)) < 1e-4


@pytest.mark.parametrize("scale", [1e3, 1e30])
def test_a_huge_amplitude_is_refused_before_any_step(monkeypatch, scale):
    monkeypatch.delattr(vorticity, "evolve")
    with pytest.raises(SolverError, match="lower the amplitude"):
        NavierStokes().solve({"w0": scale * smooth(16, 16).float()})


def test_a_run_that_its_grid_cannot_resolve_is_redone(error, monkeypatch):
    equation = NavierStokes(grid=8, solver_grid=24, horizon=3, viscosity=1e-3, field_amplitude=100)
    monkeypatch.setattr("data_gen.equations.navier_stokes.MAX_TAIL", 1e-5)
    data = generate_dataset(equation.replace(grid=24), 0, [0]).arrays
    inputs = to_tensors({"w0": data["w0"]})
    truth = equation.approximate(inputs, 128, 3)["w"]
    assert error(data["w"], truth) < 1e-3 < error(equation.approximate(inputs, 24, 3)["w"], truth)


def test_the_initial_vorticity_has_the_stated_size_on_any_solver_grid(error):
    coarse, fine = (NavierStokes(grid=16, solver_grid=n).samples(0, range(150)) for n in (48, 96))
    assert fine["w0"].std() == pytest.approx(0.262, rel=0.05)
    assert error(coarse["w0"], fine["w0"]) < 0.1


def test_the_history_task_splits_the_same_runs(error):
    history = NavierStokesHistory(**SMALL | {"grid": 32}, history=2, horizon=5)
    split = generate_dataset(history, 1, range(2)).arrays
    whole = generate_dataset(NavierStokes(**SMALL | {"grid": 32}, horizon=5), 1, range(2)).arrays
    np.testing.assert_array_equal(np.concatenate([split["w_history"], split["w"]], 1), whole["w"])
    assert error(history.solve(to_tensors(split))["w"], split["w"]) < 1e-3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("resolution", [4, 13, 36])
def test_the_fused_kernel_equals_the_plain_steps(device, resolution):
    pytest.importorskip("triton")
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off where there is a GPU")
    torch.manual_seed(0)
    top = top_mode(resolution)
    k = torch.arange(-top, top + 1, device=device)
    state = torch.randn(9 if device == "cuda" else 2, len(k), len(k), device=device) / len(k)
    nu = torch.linspace(1e-3, 1e-1, len(state), device=device)[:, None, None]
    weights = etdrk4.step_weights(-nu * (k[:, None] ** 2 + k**2), 0.1, state.dtype)
    arguments = (resolution, 0.3, state, weights, 2)
    fused, plain = vorticity.fused_steps(*arguments), vorticity.plain_steps(*arguments)
    torch.testing.assert_close(fused, plain, atol=2e-6, rtol=0)
    assert resolution > 4 or vorticity._kernel_works(state.device)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_derivatives_on_a_gpu_bypass_the_kernel(error):
    def run(w0):
        return NavierStokes().approximate({"w0": w0}, 24, 1)["w"]

    w0 = smooth(8, 8).float()
    for derivative in (
        lambda w: torch.func.jvp(run, (w,), (w,))[1],
        lambda w: torch.func.grad(lambda w: run(w).square().sum())(w),
    ):
        assert error(derivative(w0.cuda()), derivative(w0)) < 1e-4
