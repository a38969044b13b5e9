"""Operations on named arrays. Those about samples take the sample axis first."""

from collections.abc import Collection, Iterable, Mapping, Sized
from typing import TypeVar

import numpy as np

from data_gen.signature import Array, Arrays

T = TypeVar("T")


def named(name: str, arrays: Mapping[str, T]) -> dict[str, T]:
    """For a flat table that holds several parts, each under a name of its own."""
    return {f"{name}.{key}": value for key, value in arrays.items()}


def under(arrays: Mapping[str, T], name: str) -> dict[str, T]:
    """The part that was `named` so."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def sample_count(arrays: Mapping[str, Sized]) -> int:
    return len(next(iter(arrays.values())))


def join(parts: Iterable[Arrays]) -> Arrays:
    """The samples of each part in turn. A lone part is not copied."""
    first, *rest = parts
    if not rest:
        return first
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}


def overwritten(values: Array, samples: Array, others: Array) -> Array:
    """A copy in which these samples, by index or by mask, are the `others`."""
    values = values.copy()
    values[samples] = others
    return values


def finite_samples(arrays: Arrays, gaps: Collection[str] = ()) -> Array:
    """Which samples hold no infinity, and no NaN outside the arrays that may have `gaps`."""
    sound = (~np.isinf(x) if name in gaps else np.isfinite(x) for name, x in arrays.items())
    return np.logical_and.reduce([each.reshape(len(each), -1).all(1) for each in sound])
