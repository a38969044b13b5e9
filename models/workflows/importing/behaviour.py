"""What the library did with a checkpoint's weights, which the checkpoint does not always tell.

Several releases record the same arguments and compute differently, and `n_modes` is recorded as
the model was made, not as it has since grown. Where that changes the answers, the user is asked.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_gen.errors import FormatError, InputError
from data_gen.tensors import Tensors
from models.architectures.neuraloperator import NeuralOperator, Release, Sizes
from models.workflows.importing import options
from models.workflows.importing.weights import BLOCKS

LIBRARIES = {
    "1.0": (Release.ONE, "releases 1.0.0 to 1.0.2"),
    "2.0": (Release.TWO, "release 2.0.0, and the main branch from January to October 2025"),
    "shift-fixed": (Release.SHIFT_FIXED, "the main branch since its fix of November 2025"),
    "activation-fixed": (Release.ACTIVATION_FIXED, "one activation in a block with no MLP"),
}
OR_CHECK = "Or give --check FILE.npz, which holds an input `x` and the library's answer `y`."


@dataclass(frozen=True)
class Stated:
    """What the user says of a checkpoint."""

    library: str | None = None
    modes: tuple[Sizes, ...] = ()
    """The library's `n_modes` when the model was saved: one for all layers, or one for each."""
    check: Path | None = None


def frequencies(n_modes: Sequence[int]) -> Sizes:
    """The library counts the last axis's negative frequencies too, which a real FFT lacks."""
    return (*n_modes[:-1], n_modes[-1] // 2 + 1)


def candidates(
    settings: NeuralOperator,
    arguments: dict[str, Any],
    weights: Tensors,
    stated: Stated,
    grid: Sequence[int],
) -> list[NeuralOperator]:
    """Those that may be right and that differ on `grid`. Only with a check are there several."""
    possible = _releases(settings, arguments, weights, stated.library)
    by_release = [
        [
            settings.replace(release=release, modes=layers[0], layer_modes=_if_they_differ(layers))
            for layers in _modes(settings, arguments, stated)
        ]
        for release in possible
    ]
    distinct: dict[Hashable, NeuralOperator] = {}
    for row in by_release:
        for candidate in row:
            distinct.setdefault(_behaviour(candidate, grid), candidate)
    if len(distinct) > 1 and stated.check is None:
        flags = (f"--library {k} ({text})" for k, (r, text) in LIBRARIES.items() if r in possible)
        raise FormatError(
            "The checkpoint does not say which neuraloperator it was trained with, and they answer"
            f" differently for this model. Give {' or '.join(flags)}. {OR_CHECK}"
        )
    return list(distinct.values())


def _releases(
    settings: NeuralOperator, arguments: dict[str, Any], weights: Tensors, library: str | None
) -> list[Release]:
    possible = options.releases(arguments)
    if settings.mlp is None and settings.norm in ("group_norm", "batch_norm"):
        # The number of norms shows whether the blocks have a second half.
        second = any(name.startswith(f"{BLOCKS}.norm.{settings.layers}.") for name in weights)
        fitting = [r for r in possible if settings.replace(release=r).has_second_half == second]
        possible = fitting or possible
    if library is None:
        return possible
    names = [name for name, (release, _) in LIBRARIES.items() if release in possible]
    if library not in names:
        expected = f"{' or '.join(names)}, to judge by what the checkpoint records"
        raise InputError("--library", repr(library), expected)
    return [LIBRARIES[library][0]]


def _modes(
    settings: NeuralOperator, arguments: dict[str, Any], stated: Stated
) -> list[tuple[Sizes, ...]]:
    """Each possibility, as every layer's frequencies."""
    layers, first = settings.layers, tuple(arguments["n_modes"])
    if stated.modes:
        if len(stated.modes) not in (1, layers) or not all(_fit(m, settings) for m in stated.modes):
            got = " and ".join(",".join(map(str, modes)) for modes in stated.modes)
            expected = f"{len(first)} counts within max_n_modes, given once or {layers} times"
            raise InputError("--modes", got, expected)
        return [tuple(map(frequencies, stated.modes)) * (layers // len(stated.modes))]
    most = settings.stored_modes if arguments.get("max_n_modes") else first
    if all(now >= limit for now, limit in zip(first, most, strict=True)):
        return [(settings.modes,) * layers]
    if stated.check is None:
        made, grown = (",".join(map(str, counts)) for counts in (first, most))
        raise FormatError(
            f"The model was made with n_modes {made} and room for {grown}, and the checkpoint does"
            f" not say how far it has grown. Give --modes {made} if it has not, or else --modes"
            f" with its n_modes as it was saved, once for each layer if they differ. {OR_CHECK}"
        )
    steps = range(max(most) + 1)
    grew = [tuple(min(n + k, m) for n, m in zip(first, most, strict=True)) for k in steps]
    grew += [(k,) * len(first) for k in steps]
    fitting = [frequencies(modes) for modes in dict.fromkeys(grew) if _fit(modes, settings)]
    # The library's incremental trainer grows the first layer alone.
    first_alone = [(modes, *(settings.modes,) * (layers - 1)) for modes in fitting]
    return [(modes,) * layers for modes in fitting] + first_alone


def _fit(n_modes: Sizes, settings: NeuralOperator) -> bool:
    if len(n_modes) != len(settings.modes) or min(n_modes) < 1:
        return False
    return all(a <= b for a, b in zip(frequencies(n_modes), settings.stored_modes, strict=True))


def _if_they_differ(layers: tuple[Sizes, ...]) -> tuple[Sizes, ...]:
    return layers if len(set(layers)) > 1 else ()


def _behaviour(settings: NeuralOperator, grid: Sequence[int]) -> Hashable:
    """Equal for settings that compute the same on `grid`."""
    bases = tuple(
        settings.basis(layer, axis, size)
        for layer in range(settings.layers)
        for axis, size in enumerate(settings.padded(grid))
    )
    has_work = settings.norm or (settings.layers > 1 and not settings.preactivation)
    return bases, bool(settings.has_second_half and has_work)
