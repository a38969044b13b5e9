import numpy as np
import pytest
import scipy.io
import torch

PUBLIC = {
    "burgers-shock": ("burgers_shock.mat", "t", "usol"),
    "allen-cahn": ("AC.mat", "tt", "uu"),
    "schrodinger": ("NLS.mat", "tt", "uu"),
}


@pytest.fixture(params=["convection", "cdr", "helmholtz", *PUBLIC])
def equation(request):
    from data_gen.equations import EQUATIONS

    return EQUATIONS[request.param]()


@pytest.fixture
def scattered():
    """Makes inputs with random parameters and random points, `inset` away from the edges."""

    def make(equation, samples=2, count=40, inset=0.0, dtype=torch.float64):
        unit = np.random.default_rng(0).uniform(inset, 1 - inset, (samples, count, 2))
        start, stop = np.array([(axis.start, axis.stop) for axis in equation.domain]).T
        arrays = equation.samples(0, range(samples)) | {"points": start + unit * (stop - start)}
        return {name: torch.tensor(value, dtype=dtype) for name, value in arrays.items()}

    return make


@pytest.fixture
def public(shared_data):
    """Reads an equation's public file as points [1, n, 2] and the solution there."""

    def read(name):
        file, times, solution = PUBLIC[name]
        content = scipy.io.loadmat(shared_data / "public" / file)
        mesh = np.meshgrid(content["x"].ravel(), content[times].ravel(), indexing="ij")
        return np.stack(mesh, axis=-1).reshape(1, -1, 2), content[solution].ravel()

    return read
