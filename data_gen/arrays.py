"""Operations on named arrays that have the sample axis first."""

from collections.abc import Collection, Iterable, Mapping, Sized

import numpy as np

from data_gen.signature import Array, Arrays


def sample_count(arrays: Mapping[str, Sized]) -> int:
    return len(next(iter(arrays.values())))


def join(parts: Iterable[Arrays]) -> Arrays:
    """The samples of each part in turn. A lone part is not copied."""
    first, *rest = parts
    if not rest:
        return first
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}


def finite_samples(arrays: Arrays, gaps: Collection[str] = ()) -> Array:
    """Which samples hold no infinity, and no NaN outside the arrays that may have `gaps`."""
    sound = (~np.isinf(x) if name in gaps else np.isfinite(x) for name, x in arrays.items())
    return np.logical_and.reduce([each.reshape(len(each), -1).all(1) for each in sound])
