import functools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_gen.numerics import elliptic, etdrk4
from data_gen.numerics.fourier import from_hartley, to_hartley, to_modes, to_nodes
from data_gen.numerics.resampling import resample
from data_gen.signature import Axis

sizes = st.integers(2, 24)


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("rate", [-3.0, -1e-4, 2j - 1])
def test_etdrk4_has_its_declared_order(rate):
    """On du/dt = ru - u², whose solution is logistic."""
    linear = torch.tensor([rate], dtype=torch.complex128)
    exact = rate / (1 + (rate / 0.5 - 1) * np.exp(-rate))
    start = torch.full_like(linear, 0.5)
    coarse, fine = (
        abs(etdrk4.integrate(start, linear, lambda u: -u * u, 1 / n, n).item() - exact)
        for n in (16, 32)
    )
    assert math.log2(coarse / fine) == pytest.approx(etdrk4.ORDER, abs=0.3)


def test_each_sample_steps_at_its_own_limit_and_a_hopeless_one_is_dropped():
    speeds = torch.tensor([3.0, 200.0, 1e9, 40.0, math.inf], dtype=torch.float64)
    state = torch.stack([speeds, torch.zeros_like(speeds)], 1)
    calls = dict.fromkeys(speeds.tolist(), 0)

    def clock(u):
        for speed in u[:, 0].tolist():
            calls[speed] += 1
        return torch.tensor([0.0, 1.0]).expand_as(u)

    stepper = functools.partial(etdrk4.take_steps, clock)
    end = etdrk4.advance(state, torch.zeros(5, 2), stepper, lambda u: u[:, 0] * 1.01, 1.0, 1000)
    assert [count // 4 for count in calls.values()] == [2, 81, 0, 17, 0]
    np.testing.assert_allclose(end[:, 1], [1, 1, math.nan, 1, math.nan], rtol=1e-12)


@given(sizes, sizes, st.integers(1, 3))
def test_modes_give_back_the_nodes_of_a_grid_and_of_its_strides(rows, columns, stride):
    field = noise(2, rows * stride, columns * stride)
    modes = to_modes(field, max(field.shape) // 2 + 1, 2)
    back = to_nodes(from_hartley(to_hartley(modes)), (rows, columns))
    torch.testing.assert_close(back, field[:, ::stride, ::stride])


@given(st.integers(5, 40), st.integers(5, 40))
def test_periodic_resampling_is_exact_for_resolved_waves_and_does_not_alias(source, size):
    axis = Axis(name="x", size=source, convention="periodic")
    old, new = (2 * math.pi * torch.from_numpy(axis.nodes(n)) for n in (source, size))
    top = (source - 1) // 2
    unresolved = torch.sin(top * old) if top > size // 2 else 0
    moved = resample(torch.cos(2 * old + 1) + unresolved, [axis], [size])
    torch.testing.assert_close(moved, torch.cos(2 * new + 1))


@given(sizes, sizes)
def test_resampling_with_end_points_keeps_linear_fields(source, size):
    axis = Axis(name="x", size=source)
    old, new = (torch.from_numpy(axis.nodes(n)) for n in (source, size))
    torch.testing.assert_close(resample(3 * old - 1, [axis], [size]), 3 * new - 1)


@pytest.mark.parametrize("shape", [(1, 1), (6, 11), (149, 9), (3, 1030)])
def test_the_inverse_laplacian_undoes_the_scheme_by_either_transform(shape):
    u = noise(2, *shape)
    faces = elliptic.face_coefficients(torch.ones_like(elliptic.with_boundary(u)))
    source = elliptic.diffusion(faces, elliptic.with_boundary(u))
    torch.testing.assert_close(elliptic.inverse_laplacian(source), u)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_the_fast_sine_transform_is_differentiable():
    source = noise(1, 149, 2).requires_grad_()
    check = {"fast_mode": True, "atol": 1e-10}
    assert torch.autograd.gradcheck(
        elliptic.inverse_laplacian, source, check_forward_ad=True, **check
    )
