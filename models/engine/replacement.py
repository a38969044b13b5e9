"""Makes a surrogate fast from outside, by replacing its modules in a private copy."""

import copy
import logging
from collections.abc import Callable
from itertools import chain

import torch
from torch import nn

from data_gen.hardware import has_tensor_cores
from data_gen.tensors import Tensors
from models.architectures.base import Foldable
from models.architectures.layers import FourierNetwork
from models.architectures.xd.operation import FixedOperation
from models.engine.cpu.imported import VectorImported
from models.engine.cpu.kernels import machine
from models.engine.cpu.layers import VectorMLP
from models.engine.cpu.linearised import LinearisedNetwork
from models.engine.cpu.network import VectorNetwork
from models.engine.cpu.points import VectorLowRank
from models.engine.cpu.xd_network import VectorXD
from models.engine.fusion import FusedNetwork
from models.engine.gpu.graphs import Graphs
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate

PRECISIONS = {"float32": "float32", "tf32": "float32", "float16": "float16"}
"""What a GPU uses when it is allowed each. TF32 is no faster than its float32 kernels."""

_UNFUSED = "Running without fused kernels, which is slower: %s"
_logger = logging.getLogger(__name__)


def accelerate(surrogate: Surrogate, device: torch.device, precision: str) -> Surrogate:
    """A copy for inference that shares the weights. What no kernel knows stays as it is."""
    with torch.no_grad():
        fast = _replace(_sharing_weights(surrogate), _folded)
        if has_tensor_cores(device):
            fast = _replace(fast, lambda module: _for_gpu(module, precision))
        elif device.type == "cpu" and _may_generate_code():
            fast = _replace(fast, _for_cpu)
        if precision == "float16":
            fast = _replace(fast, _halved)
    assert isinstance(fast, Surrogate)
    return fast.eval()


def linearise(surrogate: Surrogate) -> Surrogate:
    """For a CPU, a copy with fast first derivatives by its inputs, and wrong second ones."""

    def linearised(module: nn.Module) -> nn.Module | None:
        if isinstance(module, FourierNetwork) and LinearisedNetwork.accepts(module):
            return LinearisedNetwork(module, machine())
        return None

    fast = _sharing_weights(surrogate)
    if _may_generate_code():
        with torch.no_grad():
            _replace(fast, linearised)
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


def _replace(module: nn.Module, choose: Callable[[nn.Module], nn.Module | None]) -> nn.Module:
    chosen = choose(module)
    module = module if chosen is None else chosen
    for name, child in list(module.named_children()):
        setattr(module, name, _replace(child, choose))
    return module


def _folded(module: nn.Module) -> nn.Module | None:
    return module.for_inference() if isinstance(module, Foldable) else None


def _may_generate_code() -> bool:
    try:
        machine()
    except OSError as error:
        _logger.warning(_UNFUSED, error)
        return False
    return True


def _for_cpu(module: nn.Module) -> nn.Module | None:
    for kind in (VectorNetwork, VectorImported, VectorXD, VectorLowRank, VectorMLP):
        if kind.accepts(module):
            return kind(module, machine())  # type: ignore[arg-type]
    return None


def _for_gpu(module: nn.Module, precision: str) -> nn.Module | None:
    if not isinstance(module, FourierNetwork):
        return None
    # Triton may be absent, lack the C compiler that it needs, or not support this GPU.
    try:
        from models.engine.gpu.network import TritonNetwork

        return TritonNetwork.compiled(module, precision) if TritonNetwork.accepts(module) else None
    except Exception as error:
        reason = " ".join(str(error).split())[-200:]
        _logger.warning(_UNFUSED, reason)
        return None


def _halved(module: nn.Module) -> nn.Module | None:
    if isinstance(module, FixedOperation):
        return module.half()  # Its constants are large, and autocast would convert them each time.
    if isinstance(module, GridSurrogate) and not isinstance(module.network, FusedNetwork):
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
