"""Named arrays as they travel: an uncompressed npz."""

import io
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldcast_client.errors import InputError

Array = NDArray[Any]
Arrays = dict[str, Array]
NPZ = "application/x-npz"


def as_arrays(values: Mapping[str, ArrayLike], gaps: Collection[str] = ()) -> Arrays:
    """The arrays named in `gaps` may have masked entries, or None, which become NaN."""
    return {name: _as_array(name, value, name in gaps) for name, value in values.items()}


def encode(arrays: Arrays, exact: Collection[str] = ()) -> bytes:
    """As float32, but for the arrays named in `exact`."""
    # Not np.savez, whose keywords would swallow an array named `file`.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, np.errstate(over="ignore"):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, np.asarray(array, None if name in exact else "f4", order="C"))
    return buffer.getvalue()


def decode(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def _as_array(name: str, value: ArrayLike, gaps: bool) -> Array:
    def refuse(got: str) -> InputError:
        return InputError(f"{name}: got {got}; expected an array of real numbers.", {"field": name})

    if np.ma.is_masked(value):
        if not gaps:
            raise refuse("masked entries")
        value = np.ma.filled(np.ma.asarray(value, float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise refuse("rows of different lengths") from None
    if gaps and array.dtype == object:
        with suppress(TypeError, ValueError):
            array = array.astype(float)
    if array.dtype.kind not in "fiub":
        raise refuse(f"values of type {array.dtype.name}")
    return array
