import pytest
import torch

from data_gen.signature import Axis, Rollout, Signature, Variable
from models.architectures.fno import FNO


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
