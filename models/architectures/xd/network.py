"""The CNN backbone with each convolution made an XD-operation, in one to three dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt

from models.architectures.xd.cnn import CNN, Backbone
from models.architectures.xd.operation import FixedOperation, XDOperation, multiply_out
from models.surrogates.base import Surrogate
from models.training.stage import Group


class XDBackbone(Backbone):
    """Keeps the batch beside the channels, so that each transform is a few large products."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.lift(x.movedim(0, -2).contiguous())
        operations = self.operations()
        matrices = iter(multiply_out(operations) if operations else ())
        for block in self.blocks:
            x = block(x, next(matrices)) if operations else block(x)
        return self.projection(x).movedim(-2, 0)

    def operations(self) -> list[XDOperation]:
        """The layers whose butterflies have yet to be multiplied out."""
        return [b.operation for b in self.blocks if isinstance(b.operation, XDOperation)]

    @torch.no_grad()
    def for_inference(self) -> Self:
        fixed = super().for_inference()
        if operations := fixed.operations():
            layers = zip(fixed.blocks, operations, multiply_out(operations), strict=True)
            for block, operation, matrices in layers:
                block.operation = FixedOperation(operation, matrices)
        return fixed


class XD(CNN):
    """K, L and M start as Fourier transforms, and have an optimiser of their own."""

    name: ClassVar[str] = "xd"
    backbone: ClassVar[type[Backbone]] = XDBackbone

    filters: Literal["graded", "compact"] = "graded"
    """The convolution to start from. The CNN's and the paper's are compact; graded taps spread
    out over the whole grid."""
    depth: PositiveInt = 1
    """The butterflies chained in each of K, L and M."""
    general: bool = False
    """Also learn a vector added to L w̃, and a gate per pair of channels."""
    butterfly_optimiser: Literal["adam", "sgd"] = "adam"
    butterfly_learning_rate: PositiveFloat = 1e-3
    butterfly_momentum: float = Field(0.5, ge=0, lt=1)
    """For SGD."""

    def usual_taps(self, dimensions: int) -> int:
        if self.filters == "compact":
            return super().usual_taps(dimensions)
        return {1: 17, 2: 9, 3: 5}[dimensions]

    def operation(self, width: int, grid: Sequence[int], taps: Sequence[int]) -> XDOperation:
        graded = self.filters == "graded"
        return XDOperation(width, grid, taps, depth=self.depth, graded=graded, general=self.general)

    def groups(self, surrogate: Surrogate) -> list[Group]:
        operations = [module for module in surrogate.modules() if isinstance(module, XDOperation)]
        own = [p for op in operations for p in (*op.butterflies, op.b) if p is not None]
        taken = set(map(id, own))
        ordinary = [
            replace(group, parameters=[p for p in group.parameters if id(p) not in taken])
            for group in super().groups(surrogate)
        ]
        rate, momentum = self.butterfly_learning_rate, self.butterfly_momentum
        return [*ordinary, Group(own, rate, self.butterfly_optimiser, momentum=momentum)]
