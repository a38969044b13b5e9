import copy
import os

import pytest
import torch
from torch import nn

from data_gen.signature import Axis, Rollout, Signature, Variable
from models.architectures.fno import FNO
from models.architectures.layers import MLP, FourierBlock, FourierNetwork, Stencil
from models.architectures.spectral import SpectralConv

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


def build_network(block, width, modes, periodic=None, layers=2, outputs=1, padding=()):
    """A random network of three inputs. `periodic`, per axis, gives it stencils."""
    torch.manual_seed(0)
    conventions = ["periodic" if wraps else "endpoints" for wraps in periodic or []]
    blocks = []
    for index in range(layers):
        more = index < layers - 1
        spectral = SpectralConv(width, modes, conventions, 0.125)
        local = Stencil(width, periodic) if periodic else nn.Linear(width, width, bias=more)
        if block == "gated":
            mlp = MLP(width, width // 2 + 1, width)
            activations = {"inner_activation": more, "outer_activation": more}
            blocks.append(FourierBlock(spectral, local, mlp, gated=True, **activations))
            nn.init.normal_(blocks[-1].gate)
        elif block == "residual":
            blocks.append(FourierBlock(spectral, local, MLP(width, width)))
        else:
            blocks.append(FourierBlock(spectral, local, inner_activation=more))
    lift = MLP(3, 70, width) if block == "gated" else MLP(3, width)
    projection = MLP(width, outputs) if block == "paper" else MLP(width, 20, outputs)
    return FourierNetwork(lift, blocks, projection, padding).eval().requires_grad_(False)


@pytest.fixture(scope="session")
def make_network():
    return build_network


@pytest.fixture(scope="session")
def miss():
    """The relative distance of an answer from the plain module's in float64."""

    def measure(answer, module, x):
        exact = copy.deepcopy(module).cpu().double()(x.cpu().double())
        assert answer.shape == exact.shape
        return float((answer.cpu() - exact).norm() / exact.norm())

    return measure


@pytest.fixture(scope="session")
def make_fno():
    """A random FNO from `a` to `u`, which steps in time if given `steps`."""

    def make(grid=(12, 10), convention="periodic", steps=None, **settings):
        names = tuple("xyz"[: len(grid)])
        axes = [
            Axis(name=n, size=s, convention=convention) for n, s in zip(names, grid, strict=True)
        ]
        signature = Signature(
            axes=(*axes, *([Axis(name="t", kind="steps", size=steps)] if steps else [])),
            inputs=(Variable(name="a", axes=names),),
            outputs=(Variable(name="u", axes=("t", *names) if steps else names),),
            rollout=Rollout(state=(("a", "u"),)) if steps else None,
        )
        torch.manual_seed(0)
        settings = {"width": 8, "modes": 3, "layers": 2} | settings
        return FNO(**settings).build(signature, None).eval().requires_grad_(False)

    return make


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)
