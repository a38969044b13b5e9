"""Computes a quantity from a field, in plain and differentiable torch."""

import math

import numpy as np
import torch

from data_gen.numerics.constants import constant
from data_gen.numerics.mesh_geometry.description import has_mesh
from data_gen.numerics.mesh_geometry.mesh import meshes
from data_gen.numerics.particles.description import has_particles
from data_gen.signature import Array, Axis, Signature
from models.inference.quantities.expressions import Inputs, Quantity


def reduced(
    quantity: Quantity, signature: Signature, values: torch.Tensor, inputs: Inputs | None
) -> torch.Tensor:
    variable = quantity.variable(signature)
    leading = 1 + len(variable.axes)
    if values.ndim == leading:
        return values.abs() if quantity.kind == "rms" else values
    if has_particles(signature):
        values = values.mT  # Particles come before their coordinates.
    if quantity.kind in ("max", "min"):
        return _extreme(values.flatten(leading), quantity.kind == "max", variable.gaps)
    if quantity.kind == "at" and signature.geometry == "sensors":
        return values[..., int(quantity.position[0])]
    if has_mesh(signature):
        assert inputs is not None, "A quantity on a mesh needs the inputs."
        axis = next(v.axes[-1] for v in signature.outputs if v.name == quantity.output)
        if quantity.kind == "at":
            return _probe_meshes(values, inputs, axis, quantity.position)
        sizes = np.stack([mesh.sizes(axis) for mesh in meshes(inputs)])
        weights = torch.from_numpy(sizes).to(values).view(len(sizes), *[1] * (leading - 1), -1)
    elif quantity.kind == "at":
        return _probe(values, signature.space, quantity.position)
    else:
        space = signature.space if signature.geometry == "grid" else ()
        weights = _weights(space, tuple(values.shape[leading:]), values.device, values.dtype)
    values = values.flatten(leading)
    absent = values.isnan() if variable.gaps else None
    volume = weights.sum(-1)
    if absent is not None:
        values, volume = values.masked_fill(absent, 0.0), (~absent * weights).sum(-1)
    if quantity.kind == "rms":
        return torch.linalg.vector_norm(values * weights.sqrt(), dim=-1) / volume.sqrt()
    integral = (values * weights).sum(-1)
    return integral if quantity.kind == "integral" else integral / volume


def _extreme(values: torch.Tensor, highest: bool, gaps: bool) -> torch.Tensor:
    if gaps:
        values = values.masked_fill(values.isnan(), -math.inf if highest else math.inf)
    return values.amax(-1) if highest else values.amin(-1)


def _cell_sizes(axis: Axis, size: int) -> Array:
    """Each node's share of the axis, which reaches halfway to its neighbours."""
    nodes = axis.nodes(size)
    ends = axis.start, axis.stop
    if axis.convention == "periodic":
        length = axis.stop - axis.start
        ends = (nodes[0] + nodes[-1] - length) / 2, (nodes[0] + nodes[-1] + length) / 2
    return np.diff([ends[0], *(nodes[1:] + nodes[:-1]) / 2, ends[1]])


@constant
def _weights(
    space: tuple[Axis, ...], extent: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> torch.Tensor:
    """Flat. Points that lie on no grid count alike."""
    if not space:
        return torch.ones(math.prod(extent), device=device, dtype=dtype)
    weights = np.ones(1)
    for axis, size in zip(space, extent, strict=True):
        weights = np.outer(weights, _cell_sizes(axis, size)).ravel()
    return torch.from_numpy(weights).to(device, dtype)


def _probe(
    values: torch.Tensor, space: tuple[Axis, ...], position: tuple[float, ...]
) -> torch.Tensor:
    """Linear between nodes. Beside a gap it is the nearer node's value, and so NaN inside one."""
    for axis, place in zip(reversed(space), reversed(position), strict=True):
        size = values.shape[-1]
        nodes = axis.nodes(size)
        if axis.convention == "periodic":
            length = axis.stop - axis.start
            nodes, place = (
                np.append(nodes, nodes[0] + length),
                nodes[0] + (place - nodes[0]) % length,
            )
        index, share = divmod(float(np.interp(place, nodes, range(len(nodes)))), 1)
        before, after = values[..., int(index) % size], values[..., (int(index) + 1) % size]
        nearer = after if share > 0.5 else before
        between = before.lerp(after, share)
        values = between.where(~between.isnan(), nearer)
    return values


def _probe_meshes(
    values: torch.Tensor, inputs: Inputs, axis: str, position: tuple[float, ...]
) -> torch.Tensor:
    found = []
    for own, mesh in zip(values, meshes(inputs), strict=True):
        indices, shares = mesh.probe(np.array(position), axis)
        value = own[..., indices] @ torch.from_numpy(np.nan_to_num(shares)).to(own)
        # Added, so that the derivative off the mesh is 0, as at any gap.
        found.append(value + (math.nan if np.isnan(shares).any() else 0.0))
    return torch.stack(found)
