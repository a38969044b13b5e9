"""How many samples a solver should work on at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from data_gen.numerics.interruption import allow_interruption

# A CPU wants its arrays in cache; a GPU wants enough work to hide each kernel's launch.
CPU_NODES = 2**16
GPU_NODES = 2**24


def batch_size(nodes: int, device: torch.device) -> int:
    return max(1, (CPU_NODES if device.type == "cpu" else GPU_NODES) // nodes)


def in_batches(function: Callable[..., Tensor], nodes: int, *tensors: Tensor) -> Tensor:
    """Apply `function` to slices of the sample axis, where it works on `nodes` per sample."""
    size = batch_size(nodes, tensors[0].device)
    results = []
    for parts in zip(*(tensor.split(size) for tensor in tensors), strict=True):
        allow_interruption()
        results.append(function(*parts))
    return torch.cat(results)
