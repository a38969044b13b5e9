"""What the hardware can do, and the least time that it would need for a model."""

from dataclasses import dataclass
from typing import Self

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import median_seconds
from data_gen.tensors import Tensors
from models.architectures.layers import MLP, FourierBlock
from models.engine.cpu.kernels import machine
from models.engine.cpu.layers import VectorMLP
from models.surrogates.base import Surrogate


@dataclass(frozen=True)
class Limits:
    flops: float
    """Per second, in a large product: float32 on a CPU, float16 on a GPU."""
    bandwidth: float | None
    """Bytes read plus written per second. A CPU works from its cache, so it has none here."""

    @classmethod
    def measure(cls, device: torch.device, seconds: float) -> Self:
        if device.type == "cuda":
            a = torch.randn(8192, 8192, device=device, dtype=torch.float16)
            source = torch.randn(2**28, device=device)
            sides = {"product": lambda: a @ a, "copy": source.clone}
            times = median_seconds(sides, seconds, device)
            return cls(2 * len(a) ** 3 / times["product"], 2 * source.nbytes / times["copy"])
        # torch's BLAS is not tuned for every processor, so our own product gets a try too.
        layer, x = MLP(192, 384).requires_grad_(False), torch.randn(96 * 64, 192)
        ours = VectorMLP(layer, machine())
        times = median_seconds(
            {"torch": lambda: layer(x), "ours": lambda: ours(x)}, seconds, device
        )
        return cls(2 * x.numel() * 384 / min(times.values()), None)

    def floor(self, work: "Work", precision: str) -> float:
        """Seconds. On a GPU's matrix units a float32 product takes three float16 ones."""
        if self.bandwidth is None:
            return work.flops / self.flops
        products, size = (1, 2) if precision == "float16" else (3, 4)
        return max(products * work.flops / self.flops, size * work.values / self.bandwidth)


@dataclass(frozen=True)
class Work:
    flops: float
    """In the plain model's matrix products."""
    values: float
    """Activations, if each block reads and writes them once."""

    @classmethod
    def of(cls, surrogate: Surrogate, inputs: Tensors) -> Self:
        """Counted on one sample."""
        sizes: list[int] = []
        hooks = [
            block.register_forward_hook(lambda _, __, y: sizes.append(2 * y.numel()))
            for block in surrogate.modules()
            if isinstance(block, FourierBlock)
        ]
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            surrogate({name: x[:1] for name, x in inputs.items()})
        for hook in hooks:
            hook.remove()
        samples = len(next(iter(inputs.values())))
        return cls(samples * counter.get_total_flops(), samples * sum(sizes))
