"""Puts a mesh and its values on the latent grid, and reads the answer at its nodes and cells."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from data_gen.numerics.mesh_geometry.description import CELL, NODE, is_geometry
from data_gen.numerics.mesh_geometry.mesh import Mesh, meshes
from data_gen.signature import Arrays, Signature, Variable
from data_gen.tensors import Tensors, to_tensors
from models.architectures.layers import MLP
from models.architectures.mesh_fno.latent import LatentGrid
from models.surrogates.base import NetworkSurrogate
from models.surrogates.channels import Channels, finish_scalings
from models.surrogates.scaling import Scaling

LATENT = "~latent"
"""The geometry's features on the latent grid."""
READ_AT_ONCE = 2**13
"""Nodes whose activations stay in a processor's cache."""


class Sites(nn.Module):
    """The nodes or the cells. Both are shown the inputs that are not fields.

    An output that is not a field is a mean over the nodes.
    """

    def __init__(self, signature: Signature, axis: str, shown: int, hidden: Sequence[int]) -> None:
        """Beside its own inputs, the head is `shown` this many channels."""
        super().__init__()
        self.axis, self.geometry, self.shares = axis, f"~{axis}", f"~{axis} shares"
        data = [v for v in signature.inputs if not is_geometry(v)]
        self.features = Channels(
            signature, (v for v in data if axis in v.axes or not signature.is_field(v))
        )
        self.targets = Channels(signature, (v for v in signature.outputs if axis_of(v) == axis))
        self.input_scaling = Scaling(self.features.count)
        self.output_scaling = Scaling(self.targets.count)
        if self.targets.count:
            self.head = MLP(shown + self.features.count, *hidden, self.targets.count)

    def packed(self, channels: Channels, values: Tensors) -> torch.Tensor:
        """[batch, site, channels], of which there may be none."""
        shares = values[self.shares]
        return channels.pack(values, shares.shape[2:]) if channels.count else shares.mT[..., :0]

    def encode(self, inputs: Tensors) -> torch.Tensor:
        packed = self.packed(self.features, inputs).to(self.input_scaling.mean.dtype)
        # Padding is filled before it is scaled, or a gradient would meet its NaN.
        return self.input_scaling(packed.masked_fill(packed.isnan(), 1.0)) * ~packed.isnan()


class MeshSurrogate(NetworkSurrogate):
    """The geometry is worked out on the host, so nothing is differentiated by `points`."""

    def __init__(
        self,
        signature: Signature,
        latent: LatentGrid,
        width: int,
        hidden: Sequence[int],
        mirrors: Sequence[int],
    ) -> None:
        """The architecture attaches a `network` from `in_channels` to `width`."""
        super().__init__(signature)
        self.latent, self.mirrors = latent, tuple(mirrors)
        axes = sorted({NODE, *(axis_of(v) for v in signature.variables if not is_geometry(v))})
        self.sites = [Sites(signature, axis, width + latent.feature_count, hidden) for axis in axes]
        self.parts = nn.ModuleList(self.sites)
        self.in_channels = latent.feature_count + sum(s.features.count for s in self.sites)
        self.sample_cells = 4 * latent.size + sum(signature.axis(axis).size for axis in axes)
        self.held_bytes = 4 * latent.feature_count * latent.size

    def forward(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        return super().forward(inputs | self.geometry(inputs), steps)

    def step(self, inputs: Tensors) -> Tensors:
        return self.everywhere(inputs)[0]

    def everywhere(self, inputs: Tensors) -> tuple[Tensors, Tensors]:
        inputs, grid = inputs | self.geometry(inputs), self.latent
        encoded = [sites.encode(inputs) for sites in self.sites]
        channels = [inputs[LATENT].movedim(1, -1)] + [
            grid.write(own, inputs[sites.geometry], inputs[sites.shares])
            for sites, own in zip(self.sites, encoded, strict=True)
            if sites.features.count
        ]
        latent = self.network(torch.cat(channels, -1)).to(encoded[0].dtype)
        outputs: Tensors = {}
        for sites, own in zip(self.sites, encoded, strict=True):
            if sites.targets.count:
                outputs |= self._read(sites, latent, own, inputs)
        changed = {name: outputs[name] + base for name, base in self._bases(inputs).items()}
        return {v.name: (outputs | changed)[v.name] for v in self.signature.outputs}, {}

    def geometry(self, inputs: Tensors) -> Tensors:
        """What the networks are shown of each sample's mesh, unless the inputs hold it already."""
        if LATENT in inputs:
            return {}
        # Samples often share one mesh.
        found = list(map(functools.cache(self._features), meshes(inputs)))
        stacked = {name: np.stack([own[name] for own in found]) for name in found[0]}
        return {name: value.to(self.latent.blur) for name, value in to_tensors(stacked).items()}

    def held(self, values: Tensors, largest: Signature) -> Tensors:
        """The geometry's features take the mesh's place."""

        def padded(value: torch.Tensor, axis: str, filler: float) -> torch.Tensor:
            return F.pad(value, [0, largest.axis(axis).size - value.shape[-1]], value=filler)

        held = self.geometry(values)
        for sites in self.sites:
            for name in sites.geometry, sites.shares:
                held[name] = padded(held[name], sites.axis, 0.0)
        for variable in (v for v in self.signature.variables if not is_geometry(v)):
            value = values[variable.name].float()
            is_field = self.signature.is_field(variable)
            held[variable.name] = padded(value, axis_of(variable), math.nan) if is_field else value
        return held

    def fit_scaling(self, examples: Iterable[Tensors]) -> None:
        fitters = [(s, s.input_scaling.fitter(), s.output_scaling.fitter()) for s in self.sites]
        for example in examples:
            change = {name: example[name] - base for name, base in self._bases(example).items()}
            for sites, inputs, outputs in fitters:
                if sites.features.count:
                    inputs.add(sites.packed(sites.features, example))
                if sites.targets.count:
                    outputs.add(sites.packed(sites.targets, example | change))
        for _, inputs, outputs in fitters:
            finish_scalings(inputs, outputs)

    def augment(self, batch: Tensors, generator: torch.Generator) -> Tensors:
        latent = batch[LATENT]
        for direction in self.mirrors:
            turned = torch.rand(len(latent), 1, 1, generator=generator, device=latent.device) < 0.5
            signs = latent.new_tensor(self.latent.mirror_signs(direction))[:, None].where(turned, 1)
            flipped = latent.flip(2 + direction).flatten(2)
            latent = (signs * flipped.where(turned, latent.flatten(2))).view_as(latent)
            batch = batch | {s.geometry: signs * batch[s.geometry] for s in self.sites}
        return batch | {LATENT: latent}

    def _features(self, mesh: Mesh) -> Arrays:
        grid = self.latent
        features = {LATENT: grid.features(mesh, grid.nodes()).reshape(-1, *grid.shape)}
        for sites in self.sites:
            sizes = mesh.sizes(sites.axis) + 1e-300
            features[sites.shares] = (sizes / sizes.sum())[None]
            features[sites.geometry] = grid.features(mesh, mesh.places(sites.axis))
        return features

    def _read(
        self, sites: Sites, latent: torch.Tensor, own: torch.Tensor, inputs: Tensors
    ) -> Tensors:
        features = inputs[sites.geometry].split(READ_AT_ONCE, 2)
        parts = [
            sites.head(torch.cat([self.latent.read(latent, shown), shown.mT, given], 2))
            for shown, given in zip(features, own.split(READ_AT_ONCE, 1), strict=True)
        ]
        channels = sites.output_scaling.invert(torch.cat(parts, 1).to(own.dtype))
        return sites.targets.unpack(channels, inputs[sites.shares])

    def _bases(self, inputs: Tensors) -> Tensors:
        """A rollout's network predicts the change of state."""
        return {end: self.latest(inputs, start) for start, end in self.signature.state.items()}


def axis_of(variable: Variable) -> str:
    return CELL if CELL in variable.axes else NODE
