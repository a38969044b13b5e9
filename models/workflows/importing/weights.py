"""Rearranges the library's weights for fieldcast's channels-last layers."""

import itertools
from typing import Any

import torch

from data_gen.errors import FormatError
from data_gen.tensors import Tensors
from models.architectures.neuraloperator import NORM_EPSILON, NeuralOperator

BLOCKS = "fno_blocks"


def widths(weights: Tensors, prefix: str) -> list[int]:
    """A channel MLP's widths from input to output; none if the model lacks it."""
    names = (f"{prefix}.fcs.{index}.weight" for index in itertools.count())
    shapes = [weights[name].shape for name in itertools.takewhile(weights.__contains__, names)]
    return [shapes[0][1], *(shape[0] for shape in shapes)] if shapes else []


def spectral_weight(weights: Tensors, layer: int, separable: bool) -> torch.Tensor:
    """One layer's factors multiplied out, as complex [in, out, *modes]. Takes what it uses."""
    prefix = f"{BLOCKS}.convs.{layer}.weight."

    def take(name: str) -> torch.Tensor:
        tensor = weights.pop(prefix + name)
        # tensorly-torch's Complex* factorisations keep the two parts along a last axis.
        tensor = tensor if tensor.is_complex() else torch.view_as_complex(tensor)
        return tensor.to(torch.complex128)

    names = (f"factors.factor_{index}" for index in itertools.count())
    factors = [take(name) for name in itertools.takewhile(lambda n: prefix + n in weights, names)]
    if not factors:
        dense = take("tensor")
    elif prefix + "core" in weights:  # Tucker
        dense = take("core")
        for factor in factors:
            dense = torch.tensordot(dense, factor, ([0], [1]))
    elif prefix + "weights" in weights:  # CP
        dense = take("weights")
        for factor in factors[:-1]:
            dense = dense[..., None, :] * factor
        dense = dense @ factors[-1].T
    else:  # Tensor train
        dense = factors[0][0]
        for factor in factors[1:]:
            dense = torch.tensordot(dense, factor, 1)
        dense = dense[..., 0]
    return torch.diag_embed(dense.movedim(0, -1), dim1=0, dim2=1) if separable else dense


def network_state(given: Tensors, arguments: dict[str, Any], settings: NeuralOperator) -> Tensors:
    """The state dict of `settings.build(...).network`."""
    weights = dict(given)
    state = _pointwise(weights, "lifting", "lift") | _pointwise(weights, "projection", "projection")
    for layer in range(settings.layers):
        block = _block(weights, layer, arguments, settings)
        state |= {f"blocks.{layer}.{name}": value for name, value in block.items()}
    for name in weights:
        raise FormatError(f"{name[:80]}: these weights are no part of the library's FNO.")
    return state


def _pointwise(weights: Tensors, prefix: str, target: str) -> Tensors:
    state = {}
    for index in range(len(widths(weights, prefix)) - 1):
        layer = f"{prefix}.fcs.{index}"
        state[f"{target}.layers.{index}.weight"] = weights.pop(f"{layer}.weight")[..., 0]
        state[f"{target}.layers.{index}.bias"] = weights.pop(f"{layer}.bias")
    return state


def _block(
    weights: Tensors, layer: int, arguments: dict[str, Any], settings: NeuralOperator
) -> Tensors:
    def skip(group: str, option: str) -> torch.Tensor:
        """Every kind of skip connection is some matrix."""
        prefix = f"{BLOCKS}.{group}.{layer}"
        if f"{prefix}.conv.weight" in weights:
            return weights.pop(f"{prefix}.conv.weight")[..., 0]
        if f"{prefix}.weight" in weights:
            return weights.pop(f"{prefix}.weight").flatten().diag()
        kind = arguments.get(option, "linear")
        if kind is not None and kind.lower() != "identity":
            raise KeyError(f"{prefix}.weight")
        return torch.eye(settings.width) * (kind is not None)

    dense = spectral_weight(weights, layer, bool(arguments.get("separable")))
    parts = torch.stack([dense.real, dense.imag], 1).movedim((0, 1, 2), (-3, -2, -1))
    bias = weights.pop(f"{BLOCKS}.convs.{layer}.bias").flatten()
    state = {"spectral.weight": parts, "local.weight": skip("fno_skips", "fno_skip")}
    state["local.bias" if settings.fusable else "bias"] = bias
    if settings.mlp is not None:
        state |= _pointwise(weights, f"{BLOCKS}.channel_mlp.{layer}", "mlp")
        shortcut = skip("channel_mlp_skips", "channel_mlp_skip")
        state |= {"gate": shortcut.diag()} if settings.fusable else {"shortcut.weight": shortcut}
    norms = 2 if settings.has_second_half else 1
    for index in range(0 if settings.fusable else 2):
        weight, bias = torch.ones(settings.width), torch.zeros(settings.width)
        if index < norms and settings.norm in ("group_norm", "batch_norm"):
            weight, bias = _norm(weights, f"{BLOCKS}.norm.{norms * layer + index}", settings)
        state |= {f"norms.{index}.weight": weight, f"norms.{index}.bias": bias}
    return state


def _norm(
    weights: Tensors, prefix: str, settings: NeuralOperator
) -> tuple[torch.Tensor, torch.Tensor]:
    if settings.norm == "group_norm":
        return weights.pop(f"{prefix}.weight"), weights.pop(f"{prefix}.bias")
    names = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
    weight, bias, mean, variance, _ = (weights.pop(f"{prefix}.norm.{n}").double() for n in names)
    weight = weight / (variance + NORM_EPSILON).sqrt()
    return weight, bias - weight * mean
