"""The numbers in nested JSON arrays, flat and in float64. Malformed text is a `ValueError`."""

import struct
import threading
from typing import Any

import numpy as np
import orjson

from data_gen.signature import Array

try:
    import simdjson
except ImportError:  # It has no wheel for Python 3.14.
    simdjson = None  # type: ignore[assignment]

_local = threading.local()


def parse_numbers(text: bytes) -> Array:
    if simdjson is None:
        return np.frombuffer(_packed(orjson.loads(text)))
    if not hasattr(_local, "parser"):
        _local.parser = simdjson.Parser()
    try:
        return np.frombuffer(_local.parser.parse(text).as_buffer(of_type="d"))
    except (RuntimeError, TypeError) as error:
        raise ValueError(str(error)) from None


def _packed(values: list[Any]) -> bytes:
    """`struct` converts a list of floats several times faster than NumPy does."""
    try:
        return struct.pack(f"{len(values)}d", *values)
    except struct.error:
        return b"".join(_packed(row if type(row) is list else [float(row)]) for row in values)
