"""Makes a surrogate fast from outside, by replacing its modules in a private copy."""

import copy
import functools
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import nn

from data_gen.hardware import has_tensor_cores
from data_gen.numerics.resampling import resample, resample_by_matrices
from data_gen.signature import Axis
from data_gen.tensors import Tensors
from models.architectures.base import Foldable
from models.architectures.layers import FourierNetwork
from models.architectures.xd.operation import FixedOperation
from models.engine.fallback import kernels_wanted, report_unfused
from models.engine.fusion import FusedNetwork
from models.engine.gpu.graphs import Graphs
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate

PRECISIONS = {"float32": "float32", "tf32": "float32", "float16": "float16"}
"""What a GPU uses when it is allowed each. TF32 is no faster than its float32 kernels."""
MATRIX_ENTRIES = 2**18
"""Up to this size, a CPU resamples an axis faster by a matrix than by a stencil."""
FFT_ENTRIES, FEW_ROWS = 2**16, 16
"""From this size an FFT is faster, though not for a few rows or under autograd."""

Choice = Callable[[nn.Module], nn.Module | None]
"""A module's replacement, if it has one."""


def accelerate(surrogate: Surrogate, device: torch.device, precision: str) -> Surrogate:
    """A copy for inference that shares the weights. What no kernel knows stays as it is."""
    with torch.no_grad():
        fast = _replace(_sharing_weights(surrogate), _folded)
        if has_tensor_cores(device):
            fast = _with_kernels(fast, lambda module: _for_gpu(module, precision))
        elif device.type == "cpu":
            fast = _replace(_with_kernels(fast, _for_cpu), _by_matrices)
        if precision == "float16":
            fast = _replace(fast, _halved)
    assert isinstance(fast, Surrogate)
    return fast.eval()


def linearise(surrogate: Surrogate) -> Surrogate:
    """For a CPU, a copy with fast first derivatives by its inputs, and wrong second ones."""
    fast = _sharing_weights(surrogate)
    with torch.no_grad():
        _with_kernels(_replace(fast, _folded), _linearised)
        _replace(fast, _by_matrices)
    return fast


def precision_of(fast: Surrogate, allowed: str) -> str:
    """What `accelerate` made of the allowed precision; most modules have only float32."""
    lowered = any(isinstance(module, FusedNetwork | _Halved) for module in fast.modules())
    return allowed if lowered else "float32"


def graph_parts(surrogate: Surrogate, graphs: Graphs) -> None:
    """For a surrogate that cannot be captured whole, capture its network."""
    if isinstance(surrogate, GridSurrogate):
        surrogate.network = _Replayed(surrogate.network, graphs)


def _sharing_weights(surrogate: Surrogate) -> Surrogate:
    shared = {id(x): x for x in chain(surrogate.parameters(), surrogate.buffers())}
    return copy.deepcopy(surrogate, shared)


def _replace(module: nn.Module, choose: Choice) -> nn.Module:
    chosen = choose(module)
    module = module if chosen is None else chosen
    for name, child in list(module.named_children()):
        setattr(module, name, _replace(child, choose))
    return module


def _folded(module: nn.Module) -> nn.Module | None:
    return module.for_inference() if isinstance(module, Foldable) else None


def _by_matrices(module: nn.Module) -> None:
    if isinstance(module, GridSurrogate):
        module.resampled = functools.partial(_resampled, module.space)  # type: ignore[method-assign]


def _resampled(space: Sequence[Axis], values: torch.Tensor, grid: tuple[int, ...]) -> torch.Tensor:
    for axis, source, size in zip(space, values.shape[-len(grid) :], grid, strict=True):
        many = values.numel() > FEW_ROWS * source and not torch.is_grad_enabled()
        if source * size > (
            FFT_ENTRIES if many and axis.convention == "periodic" else MATRIX_ENTRIES
        ):
            return resample(values, space, grid)
    return resample_by_matrices(space, values, grid)


def _with_kernels(surrogate: nn.Module, choose: Choice) -> nn.Module:
    """llvmlite or Triton may be absent, too old, or unable to make sound code for this machine."""
    failed = False

    def until_one_fails(module: nn.Module) -> nn.Module | None:
        nonlocal failed
        try:
            return None if failed else choose(module)
        except Exception as error:
            failed = True
            report_unfused(error)
            return None

    return _replace(surrogate, until_one_fails) if kernels_wanted() else surrogate


def _for_cpu(module: nn.Module) -> nn.Module | None:
    from models.engine.cpu.selection import for_answers

    return for_answers(module)


def _linearised(module: nn.Module) -> nn.Module | None:
    from models.engine.cpu.selection import for_derivatives

    return for_derivatives(module)


def _for_gpu(module: nn.Module, precision: str) -> nn.Module | None:
    if not isinstance(module, FourierNetwork):
        return None
    from models.engine.gpu.network import TritonNetwork

    return TritonNetwork.compiled(module, precision) if TritonNetwork.accepts(module) else None


def _halved(module: nn.Module) -> nn.Module | None:
    if isinstance(module, FixedOperation):
        return module.half()  # Its constants are large, and autocast would convert them each time.
    if isinstance(module, GridSurrogate) and not any(
        isinstance(part, FusedNetwork) for part in module.network.modules()
    ):
        module.network = _Halved(module.network)
    return None


class _Halved(nn.Module):
    """float16 products for a network that has no kernels of its own."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            return self.network(x).float()


class _Replayed(nn.Module):
    def __init__(self, network: nn.Module, graphs: Graphs) -> None:
        super().__init__()
        self.network = network
        self.graphs = graphs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.graphs.call(self._named, {"x": x})["y"]

    def _named(self, inputs: Tensors) -> Tensors:
        return {"y": self.network(inputs["x"])}
