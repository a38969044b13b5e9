import functools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional as F

from models.architectures.spectral import SpectralConv
from models.architectures.xd import butterfly
from models.architectures.xd import operation as xd_operation
from models.architectures.xd.convolution import Convolution, padded_size
from models.architectures.xd.operation import FixedOperation, XDOperation, multiply_out, tap_shapes

K, L, M = range(3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def run(operation, x):
    """On [batch, *grid, channels], as the layers that it is compared with."""
    return operation(x.movedim(0, -2)).movedim(-2, 0)


def assert_same(ours, exact, tolerance=1e-5):
    ours, exact = np.asarray(ours), np.asarray(exact)
    assert ours.shape == exact.shape
    assert np.abs(ours - exact).max() <= tolerance * np.abs(exact).max()


def wrapped_correlation(x, weight):
    """By SciPy, on the grid padded with zeros to powers of two."""
    grid, weight = x.shape[1:-1], weight.detach().double().numpy()
    x = np.pad(x.double().numpy(), [(0, 0), *((0, padded_size(n) - n) for n in grid), (0, 0)])
    y = np.zeros_like(x)
    for o, i in np.ndindex(weight.shape[-2:]):
        y[..., o] += ndimage.correlate(x[..., i], weight[None, ..., o, i], mode="wrap")
    return y[:, *map(slice, grid)]


def dense(chain):
    """A chain's matrix, built a pair at a time from the definition."""
    chain = torch.view_as_complex(chain.detach().double().contiguous()).numpy()
    size = 2 * chain.shape[2]
    total = np.eye(size)
    for member, stages in enumerate(chain):
        matrix = np.eye(size, dtype=complex)
        for index, blocks in enumerate(stages):
            stride = size >> (index + 1)
            firsts = [p for p in range(size) if p // stride % 2 == 0]
            for p, block in zip(firsts, blocks, strict=True):
                matrix[[p, p + stride]] = block @ matrix[[p, p + stride]]
        total = (matrix.T if member % 2 else matrix) @ total
    return total


def by_definition(operation, x):
    grid, sizes = operation.grid, [padded_size(n) for n in operation.grid]
    k, filters, m = (
        functools.reduce(np.kron, [dense(axis[which]) for axis in operation.butterflies])
        for which in (K, L, M)
    )
    weight = operation.weight.detach().double().numpy()
    shapes = [tap_shapes(n, t, operation.graded) for n, t in zip(sizes, weight.shape, strict=False)]
    width = weight.shape[-1]
    kernel = filters @ functools.reduce(np.kron, shapes) @ weight.reshape(-1, width * width)
    if operation.b is not None:
        b = torch.view_as_complex(operation.b.detach()).numpy()
        kernel = (kernel + b[:, None]) * operation.gate.detach().numpy().ravel()
    x = np.pad(x.numpy(), [(0, 0), *((0, p - n) for p, n in zip(sizes, grid, strict=True)), (0, 0)])
    spectrum = m @ x.reshape(len(x), -1, width)
    y = k.conj().T @ np.einsum("poi,bpi->bpo", kernel.reshape(-1, width, width), spectrum)
    return y.real.reshape(x.shape)[:, *map(slice, grid)]


def perturbed(operation):
    with torch.no_grad():
        for parameter in operation.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return operation


@pytest.mark.parametrize(
    ("grid", "taps", "depth"),
    [
        ((1024,), 17, 1),
        ((300,), 17, 2),
        ((64,), 17, 3),
        ((85, 85), 13, 1),
        ((30, 16), 13, 2),
        ((16, 16, 10), 9, 1),
    ],
)
def test_the_warm_start_is_the_convolution(grid, taps, depth):
    taps = [taps] * len(grid)
    operation, convolution = XDOperation(2, grid, taps, depth=depth), Convolution(2, taps)
    convolution.weight = operation.weight
    x = torch.randn(2, *grid, 2)
    exact = wrapped_correlation(x, operation.weight)
    assert_same(run(operation, x), exact)
    assert_same(convolution(x).detach(), exact)


def test_a_graded_warm_start_is_a_convolution_that_covers_the_grid():
    operation = XDOperation(2, (32, 16), (7, 5), graded=True)
    rows, columns = tap_shapes(32, 7, True), tap_shapes(16, 5, True)
    assert (rows.sum(1) > 0).all()
    filters = np.einsum("xs,yt,stoi->xyoi", rows, columns, operation.weight.detach().numpy())
    x = torch.randn(1, 32, 16, 2)
    spectra = np.fft.fft2(filters, axes=(0, 1)), np.fft.fft2(x.numpy(), axes=(1, 2))
    exact = np.fft.ifft2(np.einsum("xyoi,bxyi->bxyo", *spectra), axes=(1, 2)).real
    assert_same(run(operation, x), exact)


@given(
    grid=st.lists(st.integers(2, 8), min_size=1, max_size=3),
    depth=st.integers(1, 3),
    graded=st.booleans(),
    general=st.booleans(),
)
def test_any_butterflies_follow_the_definition(grid, depth, graded, general):
    taps = [min(3, padded_size(n) - 1) for n in grid]
    operation = perturbed(XDOperation(2, grid, taps, depth=depth, graded=graded, general=general))
    x = torch.randn(3, *grid, 2)
    assert_same(run(operation, x), by_definition(operation, x))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_long_line_in_several_factors_follows_the_definition(depth, monkeypatch):
    monkeypatch.setattr(xd_operation, "DENSE_POINTS", 4)
    operation = perturbed(XDOperation(3, (27,), (5,), depth=depth))
    assert len(multiply_out([operation])[0].m[0]) == depth + 1
    x = torch.randn(2, 27, 3)
    assert_same(run(operation, x), by_definition(operation, x))


@pytest.mark.parametrize("piece_bytes", [1, 300, 2000])
@pytest.mark.parametrize("kept_bytes", [0, 2**20])
def test_the_kernel_may_be_made_in_pieces_or_kept(piece_bytes, kept_bytes, monkeypatch):
    monkeypatch.setattr(xd_operation, "PIECE_BYTES", piece_bytes)
    monkeypatch.setitem(xd_operation.KEPT_BYTES, "cpu", kept_bytes)
    operation = perturbed(XDOperation(3, (7, 8), (3, 3), general=True))
    fixed = FixedOperation(operation, multiply_out([operation])[0])
    assert len(fixed.kept) == bool(kept_bytes)
    x = torch.randn(2, 7, 8, 3)
    assert_same(run(fixed, x), by_definition(operation, x))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("batch", "width", "dtype", "tolerance"),
    [(1, 3, torch.float32, 4e-3), (37, 20, torch.float32, 4e-3), (20, 64, torch.float16, 3e-3)],
)
def test_the_triton_kernels_match_complex_products(device, batch, width, dtype, tolerance):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton is interpreted only where there is no GPU")
    kernels = pytest.importorskip("models.architectures.xd.kernels", exc_type=ImportError)
    x, kernel = (torch.randn(3, 2, rows, width, requires_grad=True) for rows in (batch, width))
    exact = torch.complex(*x.unbind(1)) @ torch.complex(*kernel.unbind(1)).mT
    exact = torch.stack([exact.real, exact.imag], 1)
    ours = kernels.Mix.apply(x.to(device, dtype), kernel.to(device, dtype)).float().cpu()
    weights = torch.randn_like(exact)
    results = [(y.detach(), *torch.autograd.grad(y, (x, kernel), weights)) for y in (ours, exact)]
    for pair in zip(*results, strict=True):
        assert_same(*pair, tolerance)


def test_layers_multiplied_out_together_keep_their_own_butterflies():
    operations = [perturbed(XDOperation(2, (8, 4, 7), (3, 3, 3))) for _ in range(3)]
    x = torch.randn(1, 8, 4, 7, 2)
    for operation, matrices in zip(operations, multiply_out(operations), strict=True):
        assert_same(run(FixedOperation(operation, matrices), x), by_definition(operation, x))


def test_every_butterfly_entry_has_a_gradient():
    operation = perturbed(XDOperation(2, (8, 8), (7, 7), depth=2, graded=True))
    operation(torch.randn(8, 8, 2, 2)).square().sum().backward()
    for axis in operation.butterflies:
        assert (axis.grad[[K, M]] != 0).all()
        assert (axis.grad[L] != 0).float().mean() > 0.9


def routing(sources):
    """The butterfly that moves entry sources[p] to p; the paths must not collide."""
    size = 1 << max(max(sources), max(sources.values())).bit_length()
    stages = torch.zeros_like(butterfly.identity(size)[0])
    for target, place in sources.items():
        for index, stage in enumerate(stages):
            stride = size >> (index + 1)
            pair = place // (2 * stride) * stride + place % stride
            stage[pair, int(bool(target & stride)), int(bool(place & stride)), 0] = 1
            place = place & ~stride | target & stride
    return stages


def bit_reversed(index, size):
    return int(f"{index:0{size.bit_length() - 1}b}"[::-1], 2)


@torch.no_grad()
def test_it_can_equal_a_fourier_layer():
    """L only routes: two taps hold each kept mode's real and imaginary weights."""
    size, modes, width = 64, 4, 3
    layer = SpectralConv(width, [modes])
    reach = 2 * modes - 1
    operation = XDOperation(width, (size,), (2 * reach + 1,))
    operation.weight.zero_()
    sources = {}
    for mode, part in np.ndindex(modes, 2):
        # A real field's other half-spectrum doubles every mode but the mean.
        weights = layer.weight[mode, :, part].T * (2 if mode else 1)
        operation.weight[reach - 2 * mode - part] = weights
        sources[bit_reversed(mode, size) + part] = 2 * mode + part
    stages = routing(sources)
    # The last stage joins the two taps of a mode as real + i imaginary.
    stages[-1] = 0
    for mode in range(modes):
        stages[-1, bit_reversed(mode, size) // 2, 0] = torch.eye(2)
    operation.butterflies[0][L, 0] = stages
    x = torch.randn(2, size, width)
    assert_same(run(operation, x), layer(x))


@torch.no_grad()
def test_it_can_equal_a_fourier_layer_on_a_plane():
    layer = SpectralConv(2, [5, 3])
    impulses = torch.zeros(2, 16, 16, 2)
    impulses[:, 0, 0] = torch.eye(2)
    # The response, [x, y, out, in], is the filter; a 17th tap would repeat the first.
    response = layer(impulses).movedim(0, -1)
    operation = XDOperation(2, (16, 16), (17, 17))
    order = (8 - torch.arange(16)) % 16
    operation.weight.zero_()[:16, :16] = response[order][:, order]
    x = torch.randn(2, 16, 16, 2)
    assert_same(run(operation, x), layer(x))


def without_filters(grid):
    """A general operation that is K(b ⊙ Mx) on each channel, whatever its weights."""
    operation = XDOperation(3, grid, [3] * len(grid), general=True).requires_grad_(False)
    operation.butterflies[0][L] = 0
    operation.gate.copy_(torch.eye(3))
    return operation


@pytest.mark.parametrize("grid", [(20,), (8, 11), (4, 5, 6)])
def test_it_can_equal_a_skip_connection(grid):
    operation = without_filters(grid)
    operation.b[:, 0] = 1
    x = torch.randn(2, *grid, 3)
    assert_same(run(operation, x), x)


def test_it_can_equal_average_pooling():
    operation = without_filters((12, 13))
    frequencies = torch.tensor([bit_reversed(p, 16) for p in range(16)])
    box = (1 + 2 * torch.cos(2 * math.pi * frequencies / 16)) / 3
    operation.b[:, 0] = torch.outer(box, box).flatten()
    x = torch.randn(2, 12, 13, 3)
    pooled = F.avg_pool2d(x.movedim(-1, 1), 3, stride=1, padding=1).movedim(1, -1)
    assert_same(run(operation, x), pooled)


def benes(order):
    """Two butterflies, down and up, that give x[order]; by the looping algorithm."""
    size = len(order)
    chain = butterfly.identity(size, 2)

    def route(order, stage, first_pair):
        half = len(order) // 2
        if half == 1:
            if order[0]:
                chain[0, stage, first_pair] = chain[0, stage, first_pair].flip(0)
            return
        side = {}
        for target in range(half):
            while target not in side:
                side[target], side[target ^ half] = 0, 1
                target = order.index(order[target ^ half] ^ half)
        inner = [[0] * half, [0] * half]
        for target, source in enumerate(order):
            inner[side[target]][target % half] = source % half
            for member, place in enumerate([source, target]):
                if place < half and side[target]:
                    pair = first_pair + place
                    chain[member, stage, pair] = chain[member, stage, pair].flip(0)
        route(inner[0], stage + 1, first_pair)
        route(inner[1], stage + 1, first_pair + half // 2)

    route(order, 0, 0)
    return chain


@given(order=st.permutations(range(16)))
def test_it_can_equal_a_convolution_after_any_permutation(order):
    operation = XDOperation(2, (16,), (5,), depth=3).requires_grad_(False)
    operation.butterflies[0][M] = torch.cat([benes(list(order)), butterfly.fourier(16)])
    x = torch.randn(2, 16, 2)
    assert_same(run(operation, x), wrapped_correlation(x[:, order], operation.weight))
