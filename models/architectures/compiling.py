"""Fuses a Fourier block's many small passes for training, with torch.compile."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from data_gen.tensors import Tensors
from models.architectures.layers import FourierBlock

Loss = Callable[[Tensors], torch.Tensor]


def with_compiled_blocks(loss: Loss, model: nn.Module) -> Loss:
    """`loss`, with the model's blocks compiled for the call alone, so that the model stays plain.

    One block is compiled and serves them all, which is far quicker than compiling the network.
    """
    compiled = torch.compile(FourierBlock.forward, dynamic=False)
    blocks = [module for module in model.modules() if isinstance(module, FourierBlock)]

    def forward(block: FourierBlock, x: torch.Tensor) -> torch.Tensor:
        return compiled(block, x, block.spectral.matrices(x.shape[1:-1], x.device, x.dtype))

    def fast(batch: Tensors) -> torch.Tensor:
        for block in blocks:
            vars(block)["forward"] = partial(forward, block)
        try:
            return loss(batch)
        finally:
            for block in blocks:
                del vars(block)["forward"]

    return fast
