"""An XD-operation as a program for the vector machine.

L w̃ is far larger than any cache, so it is made a few modes at a time and used at once.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import cycle

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from models.architectures.convolution import padded_size
from models.architectures.xd_operation import FixedOperation
from models.engine.cpu.kernels import Machine
from models.engine.cpu.layers import STRIP, Programmed
from models.engine.cpu.program import INPUT, OUTPUT, Matrix, Plan, Product

GROUP = 8
"""The modes that one task mixes."""
SLACK = 16
"""The machine reads whole vectors, so this many floats must follow whatever it reads."""


class VectorOperation(nn.Module, Programmed):
    def __init__(self, fixed: FixedOperation, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.k, self.l, self.m = fixed.matrices
        self.taps, self.width = fixed.operation.weight.shape[:-2], fixed.operation.weight.shape[-1]
        self.sizes = [padded_size(size) for size in fixed.operation.grid]
        self.kept = len(fixed.kept) > 0
        weight = fixed.kept[0] if self.kept else fixed.operation.weight
        self.weight = _constant(weight.reshape(-1, self.width, self.width).mT)

    @staticmethod
    def accepts(module: nn.Module) -> bool:
        return (
            type(module) is FixedOperation
            and module.operation.weight.dtype == torch.float32
            and (len(module.kept) > 0 or module.operation.b is None)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        blocks, _, columns = self.m[0][0].shape
        shape = (blocks * columns, *x.shape[1:])
        size = math.prod(shape)
        flat = x.contiguous().flatten()
        if size > len(flat) or size // shape[0] % SLACK:
            flat = F.pad(flat, (0, size - len(flat) + SLACK))
        # The batch lies within the grid here, so the whole of it is the program's one sample.
        y = self.execute(flat[:size].view(1, *shape), x.new_empty(1, *shape))
        return y[0, : len(x)]

    def plan(self, shape: tuple[int, ...], detail: Hashable) -> Plan:
        planner = _Planner(2 * math.prod(self.sizes) * shape[-2] * self.width)
        x = planner.forward(self.m, Matrix(INPUT, 0, 0), math.prod(shape), planner.fields)
        planner.back(self.k, self.sizes, self._mix(planner, x, shape[-2]))
        planner.plan.shared(1, SLACK)
        planner.plan.scratch(1, SLACK)
        return planner.plan

    def _mix(self, planner: "_Planner", x: Matrix, samples: int) -> Matrix:
        plan, width, group = planner.plan, self.width, min(GROUP, self.sizes[-1])
        part, first = samples * width, np.arange(0, math.prod(self.sizes), group)
        out = next(planner.fields)
        x, y = (field.strided(2 * part).at(first) for field in (x, out))
        turned = plan.scratch(group, 2 * part)
        products = [
            Product(turned, group, part, skip=(x.at(0, part), _constant(-torch.ones(part)))),
            Product(turned.at(0, part), group, part, start=x),
        ]
        if self.kept:
            kernel = self.weight.strided(width**2).at(2 * first)
        else:
            kernel = plan.scratch(2 * group, width**2)
            last = self.l[-1][0]
            (row, place), depth = np.divmod(first, self.sizes[-1]), last.shape[-1]
            rows = self._filter_rows(planner).strided(width**2).at(row * depth)
            term = (Matrix.of(last).at(2 * place), rows, depth)
            products.append(Product(kernel, 2 * group, width**2, [term]))
        for mode in range(group):
            # x (a + ib) = x a + (ix) b, on the real and the imaginary rows together.
            terms = [
                (left.at(mode).strided(width), kernel.at(2 * mode + index).strided(width), width)
                for index, left in enumerate([x, turned])
            ]
            products.append(Product(y.at(mode).strided(width), 2 * samples, width, terms))
        plan.phases.append((len(first), products))
        return out

    def _filter_rows(self, planner: "_Planner") -> Matrix:
        """The filters with L applied along every axis but the last."""
        floats = math.prod(self.taps) * self.width**2
        places = [
            planner.plan.shared(
                2 * math.prod(self.sizes[:axis]), floats // math.prod(self.taps[:axis])
            )
            for axis in range(1, len(self.sizes))
        ]
        return planner.forward(self.l[:-1], self.weight, floats, iter(places))


class _Planner:
    """Lays out the products of `butterfly.transform` and `butterfly.transform_back`."""

    def __init__(self, floats: int) -> None:
        self.plan, self.floats = Plan(), floats
        self.fields = cycle([self.plan.shared(1, floats) for _ in range(2)])

    def forward(
        self, matrices: list[list[torch.Tensor]], x: Matrix, floats: int, places: Iterator[Matrix]
    ) -> Matrix:
        outer = 1
        for factors in matrices:
            inner = floats // (outer * factors[0].shape[0] * factors[0].shape[2])
            for factor in factors:
                x = self._multiply(factor, x, next(places), (outer, inner), len(factor) > 1)
            points = factors[-1].shape[0] * factors[-1].shape[1]
            outer, floats = outer * points // 2, outer * points * inner
        return x

    def back(self, matrices: list[list[torch.Tensor]], sizes: Sequence[int], x: Matrix) -> None:
        inner = self.floats // (2 * math.prod(sizes))
        for axis in reversed(range(len(sizes))):
            factors, outer = matrices[axis], math.prod(sizes[:axis])
            for index, factor in enumerate(factors):
                ends = axis == 0 and index == len(factors) - 1
                y = Matrix(OUTPUT, 0, 0) if ends else next(self.fields)
                x = self._multiply(factor, x, y, (outer, inner), index > 0, ends)
            inner *= factors[0].shape[1] // 2

    def _multiply(
        self,
        factor: torch.Tensor,
        x: Matrix,
        y: Matrix,
        around: tuple[int, int],
        read_across: bool,
        write_across: bool = False,
    ) -> Matrix:
        """One block per group of rows. A group taken `across` has its rows among the others'."""
        (blocks, height, depth), (outer, inner) = factor.shape, around
        groups, strips = blocks * outer, -(-inner // STRIP)
        group, strip = np.divmod(np.arange(groups * strips), strips)
        columns = np.minimum(STRIP, inner - strip * STRIP)

        def rows(field: Matrix, count: int, across: bool) -> Matrix:
            start = field.strided(inner).at(group if across else group * count, strip * STRIP)
            return start.strided(inner * groups if across else inner)

        source, products = rows(x, depth, read_across), []
        if source.stride > STRIP:
            # Rows that lie a power of two apart would evict each other from the cache.
            products.append(Product(self.plan.scratch(depth, STRIP), depth, columns, start=source))
            source = products[0].out
        term = (Matrix.of(factor).at(group % blocks * height), source, depth)
        products.append(Product(rows(y, height, write_across), height, columns, [term]))
        self.plan.phases.append((len(group), products))
        return y


def _constant(tensor: torch.Tensor) -> Matrix:
    return Matrix.of(F.pad(tensor.detach().flatten(), (0, SLACK)))
