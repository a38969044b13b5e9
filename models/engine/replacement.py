"""Makes a surrogate fast from outside, by replacing its modules in a private copy."""

import copy
from collections.abc import Callable
from itertools import chain

import torch
from torch import nn

from data_gen.tensors import Tensors
from models.engine.gpu.graphs import Graphs
from models.surrogate import Surrogate

PRECISIONS = ("float32", "tf32", "float16")


def accelerate(surrogate: Surrogate, device: torch.device, precision: str) -> Surrogate:
    """A copy for inference that shares the weights. What no kernel knows stays as it is."""
    shared = {id(x): x for x in chain(surrogate.parameters(), surrogate.buffers())}
    with torch.no_grad():
        fast = _replace(copy.deepcopy(surrogate, shared), _folded)
    assert isinstance(fast, Surrogate)
    return fast.eval()


def capturable(module: nn.Module) -> bool:
    return all(getattr(part, "capturable", True) for part in module.modules())


def graph_parts(surrogate: Surrogate, graphs: Graphs) -> None:
    """For a surrogate that cannot be captured whole, capture its network."""
    network = getattr(surrogate, "network", None)
    if isinstance(network, nn.Module) and capturable(network):
        surrogate.network = _Replayed(network, graphs)


def _replace(module: nn.Module, choose: Callable[[nn.Module], nn.Module | None]) -> nn.Module:
    chosen = choose(module)
    module = module if chosen is None else chosen
    for name, child in list(module.named_children()):
        setattr(module, name, _replace(child, choose))
    return module


def _folded(module: nn.Module) -> nn.Module | None:
    fold = getattr(module, "for_inference", None)
    return fold() if fold else None


class _Replayed(nn.Module):
    def __init__(self, network: nn.Module, graphs: Graphs) -> None:
        super().__init__()
        self.network = network
        self.graphs = graphs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.graphs.call(self._named, {"x": x})["y"]

    def _named(self, inputs: Tensors) -> Tensors:
        return {"y": self.network(inputs["x"])}
