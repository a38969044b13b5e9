"""The regular grid that lies over every mesh, what it is shown of one, and the way to and fro."""

import itertools
import math

import numpy as np
import torch
from torch import nn

from data_gen.numerics.mesh_geometry.cells import BLOCK
from data_gen.numerics.mesh_geometry.mesh import Mesh
from data_gen.signature import Array

MARGIN = 0.02
"""Of the training meshes' extent, on each side."""
DEPTHS = 0.02, 0.06, 0.2
"""The distances from the boundary that are told apart, as shares of the shapes' size."""
FADE = 0.08
"""The boundary's direction and curvature fade over this distance."""
BENDS = 8.0, 30.0
"""The curvatures that are told apart, in shapes of size 1."""


class LatentGrid(nn.Module):
    """Features are [..., feature, place]. They begin with the place itself, from −1 to 1."""

    box: torch.Tensor

    def __init__(self, dimensions: int, resolution: int) -> None:
        super().__init__()
        self.dimensions, self.resolution = dimensions, resolution
        self.shape = (resolution,) * dimensions
        self.size = resolution**dimensions
        self.pairs = list(itertools.combinations_with_replacement(range(dimensions), 2))
        self.feature_count = 2 * dimensions + len(self.pairs) + len(DEPTHS) + len(BENDS) + 1
        self.register_buffer("box", torch.zeros(2, dimensions, dtype=torch.float64))
        ends = torch.tensor(list(itertools.product((0, 1), repeat=dimensions)))
        self.strides = nn.Buffer(resolution ** torch.arange(dimensions).flip(0), persistent=False)
        self.corners = nn.Buffer((ends * self.strides).sum(1), persistent=False)
        apart = torch.arange(resolution) - torch.arange(resolution)[:, None]
        self.blur = nn.Buffer((1 + 8.0 * apart**2) ** -2, persistent=False)

    def cover(self, box: Array) -> None:
        """Lie over this box. A grid that already does stays, as its network has learned it."""
        low, high = self.box.cpu().numpy()
        if (low < high).all() and (low <= box[0]).all() and (box[1] <= high).all():
            return
        extent = box[1] - box[0]
        reach = (0.5 + MARGIN) * np.maximum(extent, 1e-3 * (extent.max() or 1.0))
        self.box.copy_(torch.from_numpy(box.mean(0) + np.outer([-1, 1], reach)))

    def nodes(self) -> Array:
        low, high = self.box.cpu().numpy()
        lines = np.linspace(low, high, self.resolution).T
        return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(self.size, -1)

    def features(self, mesh: Mesh, places: Array) -> Array:
        """They describe the shape, and not how it was meshed."""
        low, high = self.box.cpu().numpy()
        extent = high - low
        length = math.prod(np.maximum(extent, 0.05 * extent.max())) ** (1 / self.dimensions)
        features = np.empty((self.feature_count, len(places)), np.float32)
        for start in range(0, len(places), BLOCK):
            block = places[start : start + BLOCK]
            distance, normal, curvature = mesh.boundary.nearest(block)
            depth, normal = distance / length, normal.T
            near, spread = np.exp(-abs(depth) / FADE), curvature * distance
            features[:, start : start + BLOCK] = [
                *(2 * (block - low) / extent - 1).T.clip(-10, 10),
                *(2 * near * normal),
                *(2 * near * normal[i] * normal[j] for i, j in self.pairs),
                *(np.tanh(depth / each) for each in DEPTHS),
                *(2 * near * np.tanh(curvature * length / each) for each in BENDS),
                # Round a hole of radius a this is 1 − a/r, in which such fields are polynomials.
                2 * spread / (1 + abs(spread)),
            ]
        return features

    def mirror_signs(self, direction: int) -> list[int]:
        """What a mirror across this coordinate multiplies each feature by."""
        vector = [-1 if each == direction else 1 for each in range(self.dimensions)]
        signs = [*vector, *vector, *(vector[i] * vector[j] for i, j in self.pairs)]
        return signs + [1] * (self.feature_count - len(signs))

    def read(self, latent: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """From [batch, *grid, channels] to [batch, place, channels], linearly."""
        indices, shares = self._stencils(features)
        rows = latent.flatten(0, -2)
        # Unlike `grid_sample`, this has second derivatives.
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
        """For each corner of the places' cells: its row in a flat batch of grids, and its share."""
        last = self.resolution - 1
        position = ((features[:, : self.dimensions] + 1) * (last / 2)).clamp(0, last)
        cell = position.floor().clamp(max=last - 1)
        first = (cell.long() * self.strides[:, None]).sum(1)
        first += self.size * torch.arange(len(first), device=first.device)[:, None]
        shares = features.new_ones(1, first.numel())
        for beyond in (position - cell).transpose(0, 1).flatten(1):
            shares = (shares[:, None] * torch.stack([1 - beyond, beyond])).flatten(0, 1)
        return first.flatten() + self.corners[:, None], shares[..., None]
