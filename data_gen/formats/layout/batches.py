"""Tells whether each of several files holds one run, or many samples along its first axis."""

from collections import Counter

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.layout.evidence import SMOOTH, roughness
from data_gen.formats.layout.options import Layout, renames
from data_gen.formats.readers.contents import (
    COORDINATES,
    MAX_COMPONENTS,
    SAMPLE,
    SPACE_NAMES,
    TIME,
    Contents,
    Stored,
    coordinate_label,
)
from data_gen.signature import Signature

MANY_FILES = 8
"""Fewer runs than this would be too few to learn from."""


def sampled_arrays(
    example: Contents,
    layout: Layout,
    signature: Signature | None,
    files: int,
    certain: bool,
    in_folder: bool,
) -> set[str]:
    """The arrays with unnamed axes whose first axis lists samples.

    The files are `certain` to be runs if each has a subfolder or a row of its own.
    """
    named = layout.named
    coordinates = {label: len(nodes) for label, nodes in example.coordinates.items()}
    arrays = {}
    for name in example.candidates():
        stored, label = example[name], coordinate_label(name)
        if label in COORDINATES and len(stored.shape) == 1 and name not in named:
            coordinates[label] = stored.size
        elif stored.shape:
            arrays[name] = stored
    if not arrays:
        return set()
    outputs = renames(layout.outputs).values()
    lead = max(arrays, key=lambda n: (arrays[n].labels is not None, n in outputs, arrays[n].size))
    stored = arrays[lead]
    if stored.labels is not None:
        count = stored.along(SAMPLE)
    else:
        batched = _by_model(arrays, layout, signature) if signature else None
        if batched is None and (certain or _on_coordinates(stored, coordinates)):
            batched = False
        if batched is None and len(stored.shape) == 1:
            batched = files < MANY_FILES and any(map(_is_column, arrays.values()))
        if batched is None:
            numbers = any(other.shape == stored.shape[:1] for other in arrays.values())
            batched = numbers or _by_values(lead, stored, files, in_folder)
        count = stored.shape[0] if batched else None
    return {name for name, stored in arrays.items() if stored.shape[0] == count}


def _by_model(arrays: dict[str, Stored], layout: Layout, signature: Signature) -> bool | None:
    paired = renames(layout.inputs) | renames(layout.outputs)
    ranks = {paired.get(v.name, v.name): len(v.axes) for v in signature.variables}
    required = [variable for variable in signature.inputs if variable.required and variable.axes]
    if len(arrays) == len(required) == 1:
        ranks.setdefault(next(iter(arrays)), len(required[0].axes))
    for name in sorted(ranks.keys() & arrays.keys(), key=lambda name: -arrays[name].size):
        return sum(size > 1 for size in arrays[name].shape) > ranks[name]
    return None


def _on_coordinates(stored: Stored, coordinates: dict[str, int]) -> bool:
    """Whether the coordinates account for every long axis, the first among them."""
    unexplained = Counter(size for size in stored.shape if size > MAX_COMPONENTS)
    unexplained -= Counter(coordinates.values())
    # A list of times may also count the initial state.
    unexplained -= Counter([coordinates.get(TIME, 0) - 1])
    listed = *coordinates.values(), coordinates.get(TIME, 0) - 1
    return bool(coordinates) and not unexplained and stored.shape[0] in listed


def _is_column(stored: Stored) -> bool:
    """Whether it has a number for each row of a table of runs, which owes nothing to the last."""
    if len(stored.shape) > 1:
        return False
    return roughness(stored.read((slice(0, min(stored.size, 256)),)).real.astype(float), 0) > SMOOTH


def _by_values(name: str, stored: Stored, files: int, in_folder: bool) -> bool:
    """Neighbours in space or time resemble each other, and samples do not."""
    middle = [slice(max(0, size // 2 - 16), min(size, size // 2 + 16)) for size in stored.shape]
    values = stored.read(tuple(middle)).real.astype(np.float64)
    along = roughness(values, 0)
    across = min(roughness(values, axis) for axis in range(1, values.ndim))
    if across < SMOOTH < along and stored.shape[0] > MAX_COMPONENTS:
        return True
    if in_folder or (along < SMOOTH and files >= MANY_FILES):
        return False
    if along > SMOOTH and files < MANY_FILES:
        return True
    rank = len(stored.shape)
    run = (TIME,) * (rank > 3) + SPACE_NAMES[:rank]
    raise FormatError(
        f"{name} {list(stored.shape)} may be one run in each file, or {stored.shape[0]} samples."
        f" Say which, as in --axes {name}={','.join(run)}"
        f" or --axes {name}={','.join((SAMPLE, *SPACE_NAMES[: rank - 1]))}"
    )
