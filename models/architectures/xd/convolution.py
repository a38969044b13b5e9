"""The filters that a CNN applies and an XD-operation starts from."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F


def padded_size(size: int) -> int:
    """The power of two to which an axis is extended with zeros."""
    return max(2, 1 << (size - 1).bit_length())


def random_filter(width: int, taps: Sequence[int]) -> torch.Tensor:
    """[*taps, out, in], as large as torch starts its own convolutions."""
    bound = (width * math.prod(taps)) ** -0.5
    return torch.empty(*taps, width, width).uniform_(-bound, bound)


class Convolution(nn.Module):
    """A centred, bias-free convolution of [batch, *grid, channels].

    It is circular on the grid padded to powers of two. `weight` is [*taps, out, in].
    """

    def __init__(self, width: int, taps: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(random_filter(width, taps))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        zeros = []
        for dim, taps in enumerate(self.weight.shape[:-2], 1):
            reach, size = taps // 2, x.shape[dim]
            gap = padded_size(size) - size
            zeros.append(reach if reach <= gap else 0)
            if reach > gap:
                blank = torch.zeros_like(x.narrow(dim, 0, gap))
                end, start = x.narrow(dim, gap - reach, reach - gap), x.narrow(dim, 0, reach - gap)
                x = torch.cat([end, blank, x, blank, start], dim)
        weight = self.weight.movedim((-2, -1), (0, 1))
        if len(zeros) == 1:
            # Only the 2D and 3D convolutions work on channels-last fields without copying them.
            y = F.conv2d(x[:, None].movedim(-1, 1), weight[:, :, None], padding=(0, *zeros))[
                :, :, 0
            ]
        else:
            y = (F.conv2d, F.conv3d)[len(zeros) - 2](x.movedim(-1, 1), weight, padding=zeros)
        return y.movedim(1, -1)

    def scale_outputs(self, scale: torch.Tensor) -> None:
        self.weight.mul_(scale[:, None])
