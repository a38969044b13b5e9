"""One output of a POD model, from the positions of its inputs."""

import math

import torch
from torch import nn

from data_gen.signature import Signature, Variable
from models.architectures.pod import gaps
from models.architectures.pod.fitted import Fitted, unfitted
from models.architectures.pod.gaussian_process import Design
from models.architectures.pod.regression import Regression
from models.training.metrics import ROUNDING, WRONG_NODE, Scale

MAX_PARTS = 9
"""Up to this many components are each fitted alone, as they may differ in size and in kind."""
VARYING_SIZE = 1.5
"""Runs whose sizes differ by this factor may be better fitted as a size times a shape."""


class Part(nn.Module):
    """A shape times the exponential of a size. The size is 0 where it does not help."""

    def __init__(self, count: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.count, self.dtype = count, dtype
        self.shape, self.size = Regression(count, dtype), Regression(1, torch.float64)

    def forward(self, positions: torch.Tensor, assess: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """As a `Regression`."""
        shape, variance = self.shape(positions, assess)
        if not self.size.basis.rank:
            return shape, variance
        logarithm, doubt = self.size(positions, assess)
        size = logarithm.exp()
        if assess:
            variance = (variance + doubt * shape.square().sum(1)) * size[:, 0].square()
        return shape * size.to(shape.dtype), variance

    def fit(self, design: Design, values: torch.Tensor, divisors: torch.Tensor) -> None:
        """Takes the form whose left-out misses, over these divisors, are smaller on average."""
        self.shape, self.size = Regression(self.count, self.dtype), Regression(1, torch.float64)
        plain = self.shape.fit(design, gaps.filled(design, values))
        steady = ~values.isnan().any(0)
        sizes = _root_mean_squares(values[:, steady] if steady.any() else values)
        signs_differ = self.count == 1 and bool(values.min() < 0 < values.max())
        if signs_differ or not 0 < VARYING_SIZE * sizes.min() < sizes.max():
            return
        shape, size = Regression(self.count, self.dtype), Regression(1, torch.float64)
        shapes = gaps.filled(design, values / sizes[:, None].to(values))
        doubts = size.fit(design, sizes.log()[:, None])
        factored = (shape.fit(design, shapes) + doubts * shapes.square().sum(1)) * sizes.square()
        if (factored.sqrt() / divisors).mean() < (plain.sqrt() / divisors).mean():
            self.shape, self.size = shape, size


class Output(Fitted):
    absent: torch.Tensor | None
    """The gaps, if every run has the same."""

    def __init__(self, signature: Signature, variable: Variable) -> None:
        super().__init__()
        self.signature, self.variable = signature, variable
        axes = [signature.axis(name) for name in variable.axes]
        # Inside, components come first, though a mesh has them last.
        order = sorted(range(len(axes)), key=lambda index: axes[index].kind != "component")
        self.inward = (0, *(1 + index for index in order))
        self.outward = tuple(map(self.inward.index, range(len(self.inward))))
        self.sizes = tuple(axes[index].size for index in order)
        self.grid = tuple(axis.size for axis in axes if axis.kind == "space")
        count, components = math.prod(self.sizes), math.prod(signature.components(variable))
        parts = components if components <= MAX_PARTS else 1
        dtype = torch.float64 if variable.dtype == "float64" else torch.float32
        self.parts = nn.ModuleList(Part(count // parts, dtype) for _ in range(parts))
        moving = variable.gaps and not variable.mask
        self.margin = gaps.Margin(count, self.grid) if moving else None
        absent = signature.absent(variable)
        fixed = None if absent is None else self._flat(torch.tensor(absent)[None])
        self.register_buffer("absent", fixed, persistent=False)
        self.offset, self.least = nn.Buffer(torch.zeros(0, dtype=dtype)), nn.Buffer(unfitted())
        """Of the project's measure of error; see `Scale`."""

    def forward(self, positions: torch.Tensor, assess: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The output, and its relative error to expect, which means nothing unless `assess`."""
        rows, variances = zip(*(part(positions, assess) for part in self.parts), strict=True)
        values = torch.cat(rows, 1) if len(rows) > 1 else rows[0]
        error: torch.Tensor = self.least
        if assess:
            miss = (torch.stack(variances).sum(0) / values.shape[1]).sqrt()
            error = miss / self._divisors(values)
        absent = self.absent
        if self.margin is not None:
            absent, wrong = self.margin(positions, assess)
            error = (error.square() + WRONG_NODE**2 * wrong).sqrt()
        if absent is not None:
            # A value that failed must not pass for a gap.
            values = values.masked_fill(values.isnan(), math.inf).masked_fill(absent, math.nan)
        return values.reshape(-1, *self.sizes).permute(self.outward), error

    def fit(self, design: Design, values: torch.Tensor, scale: Scale) -> None:
        values = self._flat(values).to(self.offset.dtype)
        offset = torch.tensor(scale.offset).repeat_interleave(
            values.shape[1] // max(1, len(scale.offset))
        )
        least = max(scale.least, ROUNDING * scale.usual)
        self.keep(offset=offset, least=torch.tensor(least, dtype=torch.float64))
        divisors = _root_mean_squares(values - self.offset if len(offset) else values).clamp(least)
        if self.margin is not None:
            self.margin.fit(design, values.isnan())
            values = gaps.extended(values, self.grid)
        for part, own in zip(self.parts, values.chunk(len(self.parts), 1), strict=True):
            assert isinstance(part, Part)
            part.fit(design, own, divisors)

    def _divisors(self, values: torch.Tensor) -> torch.Tensor:
        about = values - self.offset if len(self.offset) else values
        if self.absent is not None:
            about = about.masked_fill(self.absent, 0.0)
        # In units of the least, as the squares of very large or small values do not fit float32.
        norms = torch.linalg.vector_norm(about / self.least.to(about.dtype), dim=1)
        return (norms / math.sqrt(values.shape[1])).clamp(min=1) * self.least

    def _flat(self, values: torch.Tensor) -> torch.Tensor:
        return values.permute(self.inward).reshape(len(values), -1)


def _root_mean_squares(values: torch.Tensor) -> torch.Tensor:
    squares = (block.double().square().nanmean(1) for block in values.split(16))
    return torch.cat(list(squares)).nan_to_num(0.0).sqrt()
