"""Builds a bundle from a checkpoint."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_gen.errors import FormatError, InputError
from data_gen.formats.readers.contents import SPACE_NAMES
from data_gen.formats.readers.storage import reading
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays, Axis, Signature, Variable
from data_gen.validation import MAX_AXIS, MIN_AXIS
from models.architectures.neuraloperator import ImportedSurrogate, NeuralOperator
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.surrogates.base import Surrogate
from models.workflows.importing import options
from models.workflows.importing.behaviour import Stated, candidates, frequencies
from models.workflows.importing.check import Check
from models.workflows.importing.checkpoint import Checkpoint, Normaliser, read_checkpoint
from models.workflows.importing.weights import BLOCKS, network_state, spectral_weight, widths

_SIDES = ("in_normalizer", "out_normalizer")


def convert(
    checkpoint: Checkpoint,
    trained_grid: Sequence[int] | None = None,
    stated: Stated = Stated(),  # noqa: B008 - immutable
) -> Bundle:
    """A bundle with input `x` and output `y`."""
    weights = checkpoint.weights
    if f"{BLOCKS}.convs.0.bias" not in weights and "use_mlp" in checkpoint.arguments:
        got, expected = "a checkpoint of neuraloperator 0.3", "one of 1.0 or later"
        raise InputError("use_mlp", got, expected)
    with reading(checkpoint.path.name):
        arguments = options.named_arguments(checkpoint.arguments)
        settings = _settings(checkpoint, arguments)
        rank = len(settings.modes)
        channels = (
            widths(weights, "lifting")[0] - len(settings.bounds),
            widths(weights, "projection")[-1],
        )
        normalisers = [
            _channels_last(checkpoint.normalisers.get(side), side, count, rank)
            for side, count in zip(_SIDES, channels, strict=True)
        ]
        check = stated.check and Check.read(stated.check, channels, rank, trained_grid)
        settings = _with_grid(settings, normalisers, check.grid if check else trained_grid)
        signature = _signature(settings, channels)
        possible = candidates(settings, arguments, weights, stated, signature.grid)
        state = network_state(weights, arguments, possible[0])

        def build(candidate: NeuralOperator) -> ImportedSurrogate:
            surrogate = candidate.build(signature, None)
            surrogate.network.load_state_dict(state)
            scalings = (surrogate.input_scaling, surrogate.output_scaling)
            for scaling, normaliser in zip(scalings, normalisers, strict=True):
                scaling.mean.copy_(normaliser.mean)
                scaling.spread.copy_(normaliser.spread)
            return surrogate.eval().requires_grad_(False)

        surrogate = check.matching(map(build, possible)) if check else build(possible[0])
    manifest = Manifest(
        description=f"Imported from a neuraloperator {arguments.get('_name', 'FNO')} checkpoint.",
        signature=signature,
        architecture=Named.of(surrogate.settings),
        data={
            "checkpoint": checkpoint.path.name,
            "normaliser": _SIDES[0] in checkpoint.normalisers,
            "output_normaliser": _SIDES[1] in checkpoint.normalisers,
        },
    )
    return Bundle(manifest, surrogate, _examples(surrogate))


def surrogate_of(model: Any, grid: Sequence[int]) -> Surrogate:
    """What an FNO of neuraloperator 2.0.0 in memory computes on `grid`."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_checkpoint(folder, "model")
        return convert(read_checkpoint(Path(folder)), grid, Stated(library="2.0")).surrogate


def _settings(checkpoint: Checkpoint, arguments: dict[str, Any]) -> NeuralOperator:
    weights, modes = checkpoint.weights, frequencies(arguments["n_modes"])
    if len(modes) > len(SPACE_NAMES):
        raise InputError("n_modes", f"{len(modes)} dimensions", "1 to 3")
    first = spectral_weight(dict(weights), 0, bool(arguments.get("separable")))
    if any(used > stored for used, stored in zip(modes, first.shape[2:], strict=True)):
        raise InputError("max_n_modes", str(list(first.shape[2:])), f"at least {list(modes)}")
    mlp = widths(weights, f"{BLOCKS}.channel_mlp.0")
    return NeuralOperator.parse(
        {
            "release": options.releases(arguments)[0],
            "width": len(first),
            "layers": next(
                n for n in itertools.count() if f"{BLOCKS}.convs.{n}.bias" not in weights
            ),
            "modes": modes,
            "stored_modes": first.shape[2:],
            "lift": widths(weights, "lifting")[1:-1],
            "projection": widths(weights, "projection")[1:-1],
            "mlp": mlp[1:-1] if mlp else None,
            "linear_mlp_skip": f"{BLOCKS}.channel_mlp_skips.0.conv.weight" in weights,
            "bounds": options.bounds(arguments, len(modes)),
            "padding": options.padding(arguments, len(modes)),
            "activation": options.activation(arguments),
            "norm": arguments.get("norm"),
            "norm_groups": options.norm_groups(arguments, len(first)),
            "stabilizer": arguments.get("stabilizer") == "tanh",
            "preactivation": bool(arguments.get("preactivation")),
        }
    )


def _channels_last(given: Normaliser | None, side: str, channels: int, rank: int) -> Normaliser:
    """Statistics as [channels], or as [*grid, channels] where they vary by pixel."""
    if given is None:
        return Normaliser(torch.zeros(channels), torch.ones(channels))
    shape = np.broadcast_shapes(given.mean.shape, given.spread.shape, (1,) * (rank + 2))
    if len(shape) != rank + 2 or shape[0] != 1 or shape[1] not in (1, channels):
        expected = f"[1, {channels}, ...] with {rank} space axes"
        raise FormatError(f"{side}: got statistics of shape {list(shape)}; expected {expected}.")
    parts = (
        x.expand(1, channels, *shape[2:])[0].movedim(0, -1) for x in (given.mean, given.spread)
    )
    return Normaliser(*(part if max(shape[2:]) > 1 else part.flatten() for part in parts))


def _with_grid(
    settings: NeuralOperator, normalisers: list[Normaliser], trained: Sequence[int] | None
) -> NeuralOperator:
    rank = len(settings.modes)
    statistics = [tuple(normaliser.mean.shape[:-1]) for normaliser in normalisers]
    settings = settings.replace(statistics=statistics)
    # Statistics for every pixel show which grid the model was trained on.
    trained = trained or next((grid for grid in statistics if grid and min(grid) > 1), None)
    if trained is None:
        return settings
    if len(trained) != rank or not all(MIN_AXIS <= size <= MAX_AXIS for size in trained):
        expected = f"{rank} sizes from {MIN_AXIS} to {MAX_AXIS}"
        raise InputError("--trained-grid", ",".join(map(str, trained)), expected)
    settings = settings.replace(trained_grid=trained)
    settings.check_grid(trained)
    return settings


def _signature(settings: NeuralOperator, channels: tuple[int, int]) -> Signature:
    grid = settings.trained_grid or _some_grid(settings)
    space = SPACE_NAMES[: len(grid)]
    axes = [Axis(name=n, size=s, convention="periodic") for n, s in zip(space, grid, strict=True)]
    variables = []
    for name, count in zip("xy", channels, strict=True):
        extra = [Axis(name=f"{name}_channel", kind="component", size=count)] if count > 1 else []
        variables.append(Variable(name=name, axes=(*(axis.name for axis in extra), *space)))
        axes += extra
    return Signature(axes=tuple(axes), inputs=(variables[0],), outputs=(variables[1],))


def _some_grid(settings: NeuralOperator) -> list[int]:
    """A grid that the model accepts, for examples, as a checkpoint does not record its own."""
    rank = len(settings.modes)
    least = max(16, *settings.modes[:-1], 2 * settings.modes[-1] - 2)
    sizes = itertools.count(1 << (least - 1).bit_length())
    grid = [0] * rank
    for size in itertools.islice(sizes, 64):
        even = [padded % 2 == 0 for padded in settings.padded([size] * rank)]
        grid = [chosen or size * fits for chosen, fits in zip(grid, even, strict=True)]
    for fixed in filter(None, settings.statistics):
        grid = [size if size > 1 else other for size, other in zip(fixed, grid, strict=True)]
    return grid


def _examples(surrogate: ImportedSurrogate) -> Arrays:
    """Smooth noise of the trained scale. It shows a request's form; it is no physical input."""
    signature, scaling = surrogate.signature, surrogate.input_scaling
    shape = (2, scaling.mean.shape[-1], *(min(5, size) for size in signature.grid))
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    noise = resample(noise, signature.space, signature.grid)
    over = list(range(2, noise.ndim))
    noise = (noise - noise.mean(over, keepdim=True)) / noise.std(over, keepdim=True)
    x = scaling.invert(noise.movedim(1, -1)).movedim(-1, 1)
    return {"x": x.squeeze(1).contiguous().numpy()}
