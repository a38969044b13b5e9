"""Named arrays as they travel: an uncompressed npz, or npy for a lone one."""

import io
import math
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from fieldcast_client.errors import InputError

Array = NDArray[Any]
Arrays = dict[str, Array]
NPY, NPZ = "application/x-npy", "application/x-npz"


def as_arrays(
    values: Mapping[str, ArrayLike], gaps: Collection[str] = (), choices: Collection[str] = ()
) -> Arrays:
    """The arrays named in `gaps` may have masked entries, or None, which become NaN.

    Those in `choices` are words, which the server holds against the version that answers.
    """
    return {
        name: np.asarray(value, str) if name in choices else _as_array(name, value, name in gaps)
        for name, value in values.items()
    }


def worded(values: Mapping[str, ArrayLike]) -> list[str]:
    """The arrays that begin with a word, for a caller who does not know the model's choices."""
    firsts = {name: _first(value) for name, value in values.items()}
    return [name for name, first in firsts.items() if isinstance(first, str)]


def _first(value: Any) -> Any:
    value = value[()] if isinstance(value, np.ndarray) else value
    return next(iter(value), None) if np.iterable(value) and not isinstance(value, str) else value


def encode(arrays: Arrays, exact: Collection[str] = ()) -> bytes:
    """As float32, but for the arrays named in `exact`."""
    # Not np.savez, whose keywords would swallow an array named `file`.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                member.write(encode_one(array, name in exact))
    return buffer.getvalue()


def encode_one(array: Array, exact: bool) -> bytes:
    if not exact and array.dtype != np.float32:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    return _header(array.shape, array.dtype) + array.tobytes()


def decode(content: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = archive.namelist()
        return {name.removesuffix(".npy"): decode_one(archive.read(name)) for name in names}


def decode_one(content: bytes) -> Array:
    """`np.load` parses each header afresh, which takes longer than all else for a small array."""
    start = 10 + int.from_bytes(content[8:10], "little")
    shape, fortran, dtype = _layout(content[:start])
    values = np.frombuffer(content, dtype, math.prod(shape), start)
    return values.reshape(shape, order="F" if fortran else "C").copy()


@lru_cache(256)
def _header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file.getvalue()


@lru_cache(256)
def _layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy.read_magic(file := io.BytesIO(header))
    return npy.read_array_header_1_0(file)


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
