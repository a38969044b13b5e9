"""−∇·(a∇u) = 1 on the unit square with u = 0 on its edge, by five-point differences.

Coefficients cover every node, [samples, x, y]. Unknowns cover the interior nodes only.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import pad

from data_gen.errors import SolverError
from data_gen.numerics.constants import constant
from data_gen.numerics.dissection import Dissection
from data_gen.numerics.interruption import allow_interruption

ORDER = 2
TOLERANCE = 1e-5
"""A bound on the relative error in the energy norm. The L2 error is several times smaller."""
MAX_ITERATIONS = 120
MAX_FACTORISED_NODES = 2**19
MAX_LIBRARY_NODES = 2**16
"""Up to here SuperLU ends soon enough to need no interruption, and is the faster."""
MAX_FACTORISED_CONTRAST = 1e14
"""Past this, the matrix rounds weak faces away, and its corrections no longer show the error."""
MATRIX_NODES = range(128, 1025)
"""Below these lengths a sine transform is fastest as a matrix product, and above them as an FFT.
Among them the FFT wins only on a CPU, and only for lengths with small prime factors."""

Faces = tuple[Tensor, Tensor]


def face_coefficients(a: Tensor) -> Faces:
    """Arithmetic means on the faces normal to x and to y, over the squared spacing."""
    across_x = (a[:, 1:, 1:-1] + a[:, :-1, 1:-1]) * ((a.shape[1] - 1) ** 2 / 2)
    across_y = (a[:, 1:-1, 1:] + a[:, 1:-1, :-1]) * ((a.shape[2] - 1) ** 2 / 2)
    return across_x, across_y


def diffusion(faces: Faces, u: Tensor) -> Tensor:
    """−∇·(a∇u) at the interior nodes, for `u` on every node."""
    flux_x = faces[0] * (u[:, 1:, 1:-1] - u[:, :-1, 1:-1])
    flux_y = faces[1] * (u[:, 1:-1, 1:] - u[:, 1:-1, :-1])
    return (flux_x[:, :-1] - flux_x[:, 1:]).add_(flux_y[:, :, :-1]).sub_(flux_y[:, :, 1:])


def with_boundary(interior: Tensor) -> Tensor:
    return pad(interior, [1, 1, 1, 1])


def inverse_laplacian(source: Tensor) -> Tensor:
    """The v with −Δv = source, both on the interior nodes."""
    _, rows, columns = source.shape
    inverse = _inverse_eigenvalues(rows, columns, source.dtype, source.device)
    return _sine_transform(_sine_transform(source) * inverse)


def solve(faces: Faces, a: Tensor) -> Tensor:
    """The converged solution on every node, for float64 faces that are means of `a`, at most 1.

    Its derivatives in the faces, of any order, are further solves of the same kind (the adjoint).
    """
    source = torch.ones_like(faces[0][:1, 1:])
    return with_boundary(_Inverse.apply(*faces, a.detach().amin((1, 2), keepdim=True), source))


def conjugate_gradients(
    faces: Faces, lowest: Tensor, source: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless iterates, and which samples have converged and so no longer change. Differentiable.

    The preconditioner is the Laplacian, so the steps needed grow as √contrast on any grid.
    `lowest` is each sample's least coefficient. The samples may share one `source`.
    """
    exact = source.dtype
    # A preconditioner need not be exact, and a CPU multiplies floats twice as fast as doubles.
    rough = torch.float32 if source.is_cpu else exact
    residual = source.expand(len(lowest), -1, -1).contiguous()
    u = torch.zeros_like(residual)
    direction = inverse_laplacian(source.to(rough)).to(exact).expand_as(u)
    error = _dot(residual, direction)
    energy = torch.zeros_like(error)
    done = error == 0
    while True:
        allow_interruption()
        image = diffusion(faces, with_boundary(direction))
        step = (error / _dot(direction, image).where(~done, 1)).where(~done, 0)
        u = torch.addcmul(u, step, direction)
        residual = torch.addcmul(residual, step, image, value=-1)
        energy = energy + step * error
        allow_interruption()
        smoothed = inverse_laplacian(residual.to(rough)).to(exact)
        previous, error = error, _dot(residual, smoothed)
        done = done | (error <= TOLERANCE**2 * lowest * energy)
        yield u, done.flatten()
        turn = (error / previous.where(~done, 1)).where(~done, 0)
        direction = torch.addcmul(smoothed, turn, direction)


def sparse_matrix(a: Tensor) -> "scipy.sparse.csc_array":
    """The scheme's matrix for one coefficient, [x, y]."""
    return _matrix(face_coefficients(a[None].double()))


def _matrix(faces: Faces) -> "scipy.sparse.csc_array":
    across_x, across_y = (face[0].cpu().numpy() for face in faces)
    rows, columns = across_y.shape[0], across_x.shape[1]

    def difference(size: int) -> scipy.sparse.dia_array:
        return scipy.sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(size + 1, size))

    gradient = scipy.sparse.vstack(
        [
            scipy.sparse.kron(difference(rows), scipy.sparse.eye_array(columns), "csr"),
            scipy.sparse.kron(scipy.sparse.eye_array(rows), difference(columns), "csr"),
        ]
    )
    weights = scipy.sparse.diags_array(np.concatenate([across_x.ravel(), across_y.ravel()]))
    return (gradient.T @ weights @ gradient).tocsc()


class _Inverse(torch.autograd.Function):
    """Applies the inverse of the matrix. That is symmetric, so its adjoint is itself."""

    @staticmethod
    def forward(
        ctx: Any, across_x: Tensor, across_y: Tensor, lowest: Tensor, source: Tensor
    ) -> Tensor:
        allow_interruption()
        # The preconditioner works in single precision, whose range a cotangent could leave.
        size = source.abs().amax((1, 2), keepdim=True)
        u = _converged((across_x, across_y), lowest, source / size.where(size > 0, 1)) * size
        ctx.save_for_backward(across_x, across_y, lowest, u)
        return u

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        *matrix, u = ctx.saved_tensors
        adjoint = _Inverse.apply(*matrix, *cotangents)
        left, right = with_boundary(adjoint), with_boundary(u)
        across_x = -(left.diff(dim=1) * right.diff(dim=1))[:, :, 1:-1]
        across_y = -(left.diff(dim=2) * right.diff(dim=2))[:, 1:-1]
        return across_x, across_y, None, adjoint if ctx.needs_input_grad[3] else None


def _converged(faces: Faces, lowest: Tensor, source: Tensor) -> Tensor:
    iterates = conjugate_gradients(faces, lowest, source)
    for u, done in itertools.islice(iterates, MAX_ITERATIONS):  # noqa: B007
        if done.all():
            break
    for i in (~done).nonzero()[:, 0].tolist():
        nodes, contrast = (u.shape[1] + 2) * (u.shape[2] + 2), 1 / lowest[i].item()
        solved = None
        if nodes <= MAX_FACTORISED_NODES and contrast <= MAX_FACTORISED_CONTRAST:
            own = faces[0][i, None].cpu(), faces[1][i, None].cpu()
            solved = _factorised(own, source.expand_as(u)[i].cpu())
        if solved is None:
            raise SolverError(
                f"darcy: no convergence at a contrast of {contrast:.3g} on {nodes:,} nodes."
                " Lower the contrast or use a coarser grid."
            )
        u[i] = solved
    return u


def _factorised(faces: Faces, source: Tensor) -> Tensor | None:
    """One solution by elimination, which contrast does not slow; None if rounding spoils it."""
    inverse = _inverse(faces)
    u = torch.zeros_like(source)
    # The flux form loses less to rounding than the matrix does, so corrections measure the error.
    for _ in range(6):
        allow_interruption()
        correction = inverse(source - diffusion(faces, with_boundary(u[None]))[0])
        u = u + correction
        if correction.norm() <= TOLERANCE * u.norm() < math.inf:
            return u
    return None


def _inverse(faces: Faces) -> Callable[[Tensor], Tensor]:
    if faces[0].numel() > MAX_LIBRARY_NODES:
        return Dissection(faces[0][0], faces[1][0]).solve
    factors = scipy.sparse.linalg.splu(_matrix(faces), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    return lambda source: torch.from_numpy(factors.solve(source.numpy().ravel())).view_as(source)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum((1, 2), keepdim=True)


def _sine_transform(field: Tensor) -> Tensor:
    """The orthonormal DST-I of the last two axes, which is its own inverse."""
    rows, columns = field.shape[1:]
    longest = max(rows, columns)
    smooth = all(scipy.fft.next_fast_len(size + 1) == size + 1 for size in (rows, columns))
    if longest >= MATRIX_NODES.stop or (longest in MATRIX_NODES and smooth and field.is_cpu):
        return _FastSineTransform.apply(field)
    left, right = (_sines(size, field.dtype, field.device) for size in (rows, columns))
    return left.expand(len(field), -1, -1) @ (field @ right)


class _FastSineTransform(torch.autograd.Function):
    """Linear and symmetric, so both of its derivatives are itself."""

    @staticmethod
    def forward(field: Tensor) -> Tensor:
        if field.is_cpu:
            values, threads = field.detach().numpy(), torch.get_num_threads()
            return torch.from_numpy(
                scipy.fft.dstn(values, 1, axes=(1, 2), norm="ortho", workers=threads)
            )
        for size in field.shape[:0:-1]:
            spectrum = torch.fft.rfft(pad(field, [1, 0]), n=2 * size + 2)
            field = (spectrum.imag[..., 1:-1] * -math.sqrt(2 / (size + 1))).mT
        return field.contiguous()

    @staticmethod
    def setup_context(ctx: object, inputs: object, output: object) -> None:
        pass

    @staticmethod
    def backward(ctx: object, *cotangents: Tensor) -> Tensor:
        return _FastSineTransform.apply(*cotangents)

    @staticmethod
    def jvp(ctx: object, *tangents: Tensor) -> Tensor:
        return _FastSineTransform.apply(*tangents)


@constant
def _sines(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    k = torch.arange(1, size + 1, dtype=torch.float64)
    sines = torch.sin(math.pi / (size + 1) * k[:, None] * k) * math.sqrt(2 / (size + 1))
    return sines.to(device, dtype)


@constant
def _inverse_eigenvalues(
    rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    def eigenvalues(size: int) -> Tensor:
        k = torch.arange(1, size + 1, dtype=torch.float64)
        return (2 * (size + 1) * torch.sin(math.pi / 2 * k / (size + 1))) ** 2

    return (1 / (eigenvalues(rows)[:, None] + eigenvalues(columns))).to(device, dtype)
