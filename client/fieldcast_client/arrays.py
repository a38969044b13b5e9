"""Named arrays as they travel: an uncompressed npz."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldcast_client.errors import InputError

Array = NDArray[Any]
Arrays = dict[str, Array]
NPZ = "application/x-npz"


def as_arrays(values: Mapping[str, ArrayLike]) -> Arrays:
    return {name: _as_array(name, value) for name, value in values.items()}


def encode(arrays: Arrays) -> bytes:
    # Not np.savez, whose keywords would swallow an array named `file`.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, np.errstate(over="ignore"):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, np.asarray(array, np.float32, order="C"))
    return buffer.getvalue()


def decode(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def _as_array(name: str, value: ArrayLike) -> Array:
    def refuse(got: str) -> InputError:
        return InputError(f"{name}: got {got}; expected an array of real numbers.", {"field": name})

    if np.ma.is_masked(value):
        raise refuse("masked entries")
    try:
        array = np.asarray(value)
    except ValueError:
        raise refuse("rows of different lengths") from None
    if array.dtype.kind not in "fiub":
        raise refuse(f"values of type {array.dtype.name}")
    return array
