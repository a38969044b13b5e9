"""The Open Inference Protocol's tensors, in JSON and as the bytes that follow it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from app.http.codecs import Parts
from app.http.codecs.json_arrays import BOOLEANS, as_array, as_integers, member, words_of
from data_gen.errors import FormatError, InputError
from data_gen.signature import Array, Arrays, Signature

DATATYPES = {
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    "BOOL": np.dtype(bool),
}
NAMES = {dtype: name for name, dtype in DATATYPES.items()}


def read_tensors(signature: Signature, tensors: list[Any], blobs: memoryview) -> Arrays:
    variables = {variable.name: variable for variable in signature.inputs}
    given: Arrays = {}
    for tensor in tensors:
        name = member(tensor, "name", str)
        if name in given:
            raise InputError(name, "it twice", "each name once")
        dtype = DATATYPES.get(member(tensor, "datatype", str))
        if dtype is None:
            raise InputError(name, f"datatype {tensor['datatype']}", ", ".join(DATATYPES))
        shape = as_integers(f"{name}.shape", tensor.get("shape"))
        size = member(member(tensor, "parameters", dict, {}), "binary_data_size", int, None)
        if size is None:
            words = BOOLEANS if dtype.kind == "b" else words_of(variables.get(name))
            values = as_array(name, tensor.get("data"), words)
        elif 0 <= size <= len(blobs) and size % dtype.itemsize == 0:
            # The JSON before it may end anywhere, and kernels need aligned numbers.
            values = np.require(np.frombuffer(blobs[:size], dtype), requirements="A")
            blobs = blobs[size:]
        else:
            raise InputError(name, f"binary_data_size {size}", "the size of the bytes that follow")
        if values.size != math.prod(shape) or (values.ndim > 1 and values.shape != shape):
            raise InputError(name, f"data of shape {list(values.shape)}", f"shape {list(shape)}")
        given[name] = values.reshape(shape) if values.size else values
    if len(blobs):
        raise FormatError(f"body: {len(blobs):,} bytes follow the last binary tensor.")
    return given


def write_tensors(tensors: Arrays, binary: Mapping[str, bool]) -> tuple[list[Any], Parts]:
    """The tensors that `binary` names, and the bytes of those for which it is true."""
    outputs, blobs = [], []
    for name, as_bytes in binary.items():
        output = json_tensor(name, np.asarray(tensors[name], order="C"))
        if as_bytes:
            blobs.append(_blob(output.pop("data")))
            output["parameters"] = {"binary_data_size": len(blobs[-1])}
        outputs.append(output)
    return outputs, blobs


def json_tensor(name: str, value: Array) -> dict[str, Any]:
    datatype = "BYTES" if value.dtype.kind == "U" else NAMES[value.dtype]
    return {"name": name, "shape": value.shape, "datatype": datatype, "data": value.reshape(-1)}


def _blob(values: Array) -> bytes | memoryview:
    if values.dtype.kind == "U":
        return b"".join(len(text).to_bytes(4, "little") + text.encode() for text in values.tolist())
    return values.view(np.uint8).data
