import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.architectures.layers import Stencil
from models.architectures.spectral import FFT_MODES, SpectralConv


def by_fft(layer, x):
    """The layer's definition, one mode at a time, with NumPy's float64 FFT."""
    grid, axes = x.shape[1:-1], range(1, x.ndim - 1)
    weight = layer.weight.detach().double().numpy()
    weight = weight[..., 0, :] + 1j * weight[..., 1, :]
    spectrum = np.fft.rfftn(x, axes=axes)
    mixed = np.zeros_like(spectrum)
    for index in np.ndindex(*layer.modes):
        k = [i - m // 2 for i, m in zip(index[:-1], layer.modes, strict=False)] + [index[-1]]
        held = all(
            j in np.fft.fftfreq(n, 1 / n).round() for j, n in zip(k[:-1], grid, strict=False)
        )
        if held and k[-1] <= grid[-1] // 2:
            mixed[:, *k] = spectrum[:, *k] @ weight[index]
    return np.fft.irfftn(mixed, grid, axes)


def check(grid, modes, device="cpu"):
    torch.manual_seed(0)
    layer = SpectralConv(3, modes)
    x = torch.randn(2, *grid, 3)
    expected = by_fft(layer, x.double().numpy())
    got = layer.to(device)(x.to(device)).detach().cpu().numpy()
    assert np.linalg.norm(got - expected) <= 2e-6 * np.linalg.norm(expected)


CASES = [
    ((64,), (16,)),
    ((33,), (20,)),
    ((64, 64), (24, 12)),
    ((85, 85), (24, 12)),
    ((21, 40), (9, 5)),
    ((256, 256), (8, 4)),
    ((2, 3), (8, 4)),
    ((4, 4), (8, 4)),
    ((8, 7, 6), (4, 6, 4)),
    ((1000,), (200,)),
    ((200,), (150,)),
    ((6, 211), (4, 110)),
]


@pytest.mark.parametrize(("grid", "modes"), CASES)
def test_equals_the_fft(grid, modes):
    check(grid, modes)


@pytest.mark.cuda
@pytest.mark.parametrize(("grid", "modes"), CASES)
def test_equals_the_fft_on_a_gpu(grid, modes):
    check(grid, modes, "cuda")


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 6)), min_size=1, max_size=3))
def test_equals_the_fft_on_any_small_grid(axes):
    check(*zip(*axes, strict=True))


@pytest.mark.parametrize("size", [64, 65, 300])
def test_many_modes_have_the_same_gradients_by_fft_as_by_matrices(size):
    torch.manual_seed(0)
    layer = SpectralConv(2, (FFT_MODES + 1,)).double()
    x = torch.randn(2, size, 2, dtype=torch.float64, requires_grad=True)
    by_fft, by_matrices = (
        torch.autograd.grad(layer(x, matrices).sin().sum(), [x, layer.weight])
        for matrices in (None, layer.matrices([size], x.device, x.dtype))
    )
    torch.testing.assert_close(by_fft, by_matrices)


def test_commutes_with_shifts_on_an_odd_grid():
    torch.manual_seed(0)
    layer, x = SpectralConv(2, (8, 4)), torch.randn(1, 21, 27, 2)
    shifted = layer(x.roll((5, 3), (1, 2)))
    torch.testing.assert_close(shifted, layer(x).roll((5, 3), (1, 2)))


def test_padding_is_the_same_share_on_every_grid():
    torch.manual_seed(0)
    layer = SpectralConv(1, (5,), ["endpoints"], padding=0.125)
    coarse, fine = (layer(torch.linspace(0, 1, n).exp().view(1, n, 1)) for n in (51, 401))
    assert (coarse - fine[:, ::8]).norm() < 5e-3 * coarse.norm()


def test_stencil_wraps_only_periodic_axes():
    stencil = Stencil(1, [True, False])
    with torch.no_grad():
        stencil.weight.zero_()[0, 0, 0, 0] = 1
    x = torch.arange(12.0).view(1, 3, 4, 1)
    expected = x.roll((1, 1), (1, 2))
    expected[:, :, 0] = 0
    assert torch.equal(stencil(x), expected)
