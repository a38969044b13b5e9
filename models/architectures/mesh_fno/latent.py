"""The regular grid that lies over every mesh, and the way to and fro."""

import numpy as np
import torch
from torch import nn

from data_gen.numerics.multilinear import stencils
from data_gen.signature import Array
from models.surrogates.shapes import ShapeFeatures


class LatentGrid(ShapeFeatures):
    def __init__(self, dimensions: int, resolution: int) -> None:
        super().__init__(dimensions)
        self.resolution = resolution
        self.shape = (resolution,) * dimensions
        self.size = resolution**dimensions
        apart = torch.arange(resolution) - torch.arange(resolution)[:, None]
        self.blur = nn.Buffer((1 + 8.0 * apart**2) ** -2, persistent=False)

    def nodes(self) -> Array:
        low, high = self.box.cpu().numpy()
        lines = np.linspace(low, high, self.resolution).T
        return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(self.size, -1)

    def read(self, latent: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """From [batch, *grid, channels] to [batch, place, channels], linearly."""
        indices, shares = self._stencils(features)
        rows = latent.flatten(0, -2)
        read = rows.index_select(0, indices[0]) * shares[0]
        for index, share in zip(indices[1:], shares[1:], strict=True):
            read = torch.addcmul(read, rows.index_select(0, index), share)
        return read.view(len(latent), -1, latent.shape[-1])

    def write(
        self, values: torch.Tensor, features: torch.Tensor, sizes: torch.Tensor
    ) -> torch.Tensor:
        """From [batch, place, channels] to the mean near each of the grid's nodes.

        The blur is narrow, but its tails reach the nodes that no place is near.
        """
        weighted = torch.cat([values * sizes.mT, sizes.mT], 2).flatten(0, 1)
        sums = weighted.new_zeros(len(values) * self.size, weighted.shape[1])
        for index, share in zip(*self._stencils(features), strict=True):
            sums = sums.index_add(0, index, weighted * share)
        for axis in range(self.dimensions):
            lines = sums.reshape(len(values) * self.resolution**axis, self.resolution, -1)
            sums = self.blur @ lines
        sums = sums.view(len(values), *self.shape, -1)
        return sums[..., :-1] / sums[..., -1:]

    def _stencils(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        position = (features[:, : self.dimensions] + 1) * ((self.resolution - 1) / 2)
        indices, shares = stencils(position, self.shape)
        return indices, shares[..., None]
