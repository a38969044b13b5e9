from functools import partial

import pytest
import torch

from models.architectures.compiling import with_compiled_blocks
from tests.model_zoo import FNO, SIGNATURES


# Tracing looks at the gradient of each block's input, which is not a leaf.
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_compiled_blocks_give_a_rollout_its_plain_gradient_and_leave_the_model_plain(monkeypatch):
    # This backend traces both passes as the real one does, but needs no C++ compiler.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    torch.manual_seed(0)
    model = FNO.replace(layers=3, stencil=True).build(SIGNATURES["waves"], None)
    batch = {"h0": torch.randn(2, 12)}

    def loss(inputs):
        return model(inputs, 4)["h"].square().mean()

    compiled, plain = (
        torch.autograd.grad(each(batch), list(model.parameters()))
        for each in (with_compiled_blocks(loss, model), loss)
    )
    torch.testing.assert_close(compiled, plain)
    assert not any("forward" in vars(module) for module in model.modules())
