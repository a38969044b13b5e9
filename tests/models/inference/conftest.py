import numpy as np
import pytest
import torch

from data_gen.signature import Axis, Signature, Variable
from models.architectures.fno import FNO
from models.bundles.bundle import Bundle, Manifest, Named


@pytest.fixture(scope="session")
def signature():
    field = {"axes": ("x", "y")}
    return Signature(
        axes=(Axis(name="x", size=8), Axis(name="y", size=6)),
        inputs=(Variable(name="k", **field),),
        outputs=(Variable(name="p", **field),),
    )


@pytest.fixture(scope="session")
def model(signature, tmp_path_factory):
    """An untrained bundle's folder, and what it predicts."""
    torch.manual_seed(0)
    architecture = FNO(width=4, modes=2, layers=1)
    surrogate = architecture.build(signature, None).eval().requires_grad_(False)
    manifest = Manifest(
        signature=signature, architecture=Named.of(architecture), data={"named_axes": True}
    )
    folder = tmp_path_factory.mktemp("model")
    Bundle(manifest, surrogate, {"k": np.zeros((1, 8, 6), np.float32)}).save(folder)
    return folder, lambda k: surrogate({"k": torch.from_numpy(k)})["p"].numpy()


@pytest.fixture
def fields():
    return np.random.default_rng(0).normal(size=(40, 8, 6)).astype(np.float32)
