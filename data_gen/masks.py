"""Where a field has gaps, as short text that a signature can hold."""

import base64
import functools
import math
import zlib

import numpy as np
from numpy.typing import NDArray


def encode_mask(absent: NDArray[np.bool_]) -> str:
    """One bit for each value in C order, deflated, in base64."""
    return base64.b64encode(zlib.compress(np.packbits(absent).tobytes(), 9)).decode()


@functools.lru_cache(64)
def decode_mask(text: str, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Read-only. Raises `ValueError` if the text is not a mask of this shape."""
    count = math.prod(shape)
    size = -(-count // 8)
    try:
        packed = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
    except zlib.error as error:
        raise ValueError("a mask that can be read") from error
    if len(packed) != size:
        raise ValueError(f"a mask of shape {list(shape)}")
    absent = np.unpackbits(np.frombuffer(packed, np.uint8), count=count).view(bool).reshape(shape)
    absent.flags.writeable = False
    return absent
