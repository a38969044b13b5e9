"""Hyper-LR-PINN's network as a program for the vector machine."""

from collections.abc import Hashable

import torch
from torch import nn

from models.architectures.pinn.hyper_lr import HyperNetwork, LowRankNetwork
from models.engine.cpu.kernels import Machine
from models.engine.cpu.layers import TILE, Programmed, grouped_tiles, packed
from models.engine.cpu.program import INPUT, OUTPUT, Matrix, Plan, Product
from models.engine.fusion import is_plain, padded


class VectorLowRank(nn.Module, Programmed):
    """Multiplies each sample's U diag(s) V out, then takes tiles of points through all layers."""

    def __init__(self, network: LowRankNetwork, machine: Machine) -> None:
        super().__init__()
        self.machine, self.coefficients = machine, network.coefficients
        self.first, self.last = (
            packed(layer, machine.shape.lanes) for layer in (network.first, network.last)
        )
        self.width, self.outputs = self.first[0].stride, network.last.out_features
        self.factors = [
            (left, padded(right, self.width))
            for left, right in zip(network.left, network.right, strict=True)
        ]
        self.biases = [Matrix.of(padded(bias, self.width)) for bias in network.biases]
        self.trial_shapes = [(1, TILE + 5, network.first.in_features), (1, _parameters(network))]

    @staticmethod
    def accepts(module: nn.Module) -> bool:
        return (
            isinstance(module, LowRankNetwork)
            and type(module).forward is LowRankNetwork.forward
            and is_plain(module.first)
            and is_plain(module.last)
        )

    def forward(self, features: torch.Tensor, scaled: torch.Tensor) -> torch.Tensor:
        layers = zip(self.factors, self.coefficients(scaled), strict=True)
        weights = torch.stack([(left * s[:, None]) @ right for (left, right), s in layers], 1)
        weights = weights.expand(len(features), -1, -1, -1).contiguous()
        y = features.new_empty(*features.shape[:-1], self.outputs)
        return self.execute(features.contiguous(), y, weights)

    def plan(self, shape: tuple[int, ...], detail: Hashable) -> Plan:
        plan, (samples, points, features), width = Plan(), shape, self.width
        sample, first, cells = grouped_tiles(samples, points)
        depth, point = self.last[2], sample * points + first
        weights = Matrix(INPUT + 1, 0, width).at(sample * len(self.biases) * depth)
        hidden = [(weights.at(i * depth), bias, depth) for i, bias in enumerate(self.biases)]
        x, products = Matrix(INPUT, 0, features).at(point), []
        spare = [plan.scratch(TILE, width) for _ in range(2)]
        for index, (weight, bias, inputs) in enumerate([self.first, *hidden]):
            out = spare[index % 2]
            products.append(Product(out, cells, width, [(x, weight, inputs)], bias, None, "tanh"))
            x = out
        out = Matrix(OUTPUT, 0, self.outputs).at(point)
        products.append(Product(out, cells, self.outputs, [(x, self.last[0], depth)], self.last[1]))
        plan.phases.append((len(point), products))
        return plan


def _parameters(network: LowRankNetwork) -> int:
    """How many values its coefficients depend on. A tuned network's depend on none."""
    if not isinstance(network, HyperNetwork):
        return 0
    embedding = next(layer for layer in network.hyper if isinstance(layer, nn.Linear))
    waves = 2 * len(network.waves.frequencies) if network.waves else 0
    return embedding.in_features // (1 + waves)
