"""The Open Inference Protocol, version 2, with its binary tensor extension."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.errors import NotFound
from app.http import schemas
from app.http.answers import Answer, Problem
from app.http.arrays import (
    SECONDS_PER_BYTE,
    SECONDS_PER_NUMBER,
    SECONDS_PER_SAMPLE,
    admit_batch,
    prediction_headers,
    worst_marks,
)
from app.http.codecs import JSON, NPZ, Parts
from app.http.codecs.json_arrays import as_array, as_integers, member, read_json, write_json
from app.http.endpoints import Endpoints
from app.http.options import PolicyOptions
from app.http.request import Request
from app.routes import health
from app.runtime.served import Served
from app.runtime.service import raise_refusals
from data_gen.errors import FormatError, InputError
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.validation import Batch

endpoints = Endpoints("Open Inference Protocol")
HEADER_LENGTH = "inference-header-content-length"
DATATYPES = {
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
MARKS = {"source": "BYTES", "error_bound": "FP32"}
ANY = schemas.json_of(schemas.OBJECT)
TENSOR = schemas.record(
    name=schemas.TEXT,
    datatype={"enum": list(DATATYPES)},
    shape=schemas.list_of(schemas.INTEGER),
    data=schemas.list_of(schemas.NUMBER),
)
REQUEST = schemas.record(
    ["id", "parameters", "outputs"],
    id=schemas.TEXT,
    parameters=schemas.OBJECT,
    inputs=schemas.list_of(TENSOR),
    outputs=schemas.list_of(schemas.record(name=schemas.TEXT)),
)


@dataclass(frozen=True)
class Inference:
    batch: Batch
    options: PolicyOptions
    binary: dict[str, bool]
    """The outputs to send, and whether each goes as bytes."""
    reads_source: bool
    id: str | None


def error_answer(problem: Problem) -> Answer:
    return Answer.json({"error": problem.detail}, problem.status, **problem.headers)


@endpoints.add("POST", "/v2/models/{name}/infer", body=schemas.json_of(REQUEST), answer=ANY)
@endpoints.add(
    "POST", "/v2/models/{name}/versions/{version}/infer", body=schemas.json_of(REQUEST), answer=ANY
)
async def infer(request: Request) -> Answer:
    """Predict

    `steps`, `tolerance` and `fallback` are the request's parameters. A refused sample fails the
    request, unless it asks for the `source` output by name.
    """
    model = _model(request)
    request.service.batcher.check()
    body = await request.body()
    length = request.header(HEADER_LENGTH) or str(len(body))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise InputError(HEADER_LENGTH, repr(length), f"a length of at most {len(body)}")
    seconds = int(length) * SECONDS_PER_BYTE[JSON] + len(body) * 1e-9
    inference = await request.run(seconds, _decode, request, model.signature, body, int(length))
    del body
    prediction = await request.service.predict(model, inference.batch, inference.options.policy)
    batched = inference.batch.batched
    if not (batched and inference.reads_source):
        remedy = "Ask for the `source` output to keep the other samples." if batched else ""
        raise_refusals(prediction, batched, remedy)
    tensors = {name: value if batched else value[0] for name, value in prediction.outputs.items()}
    tensors |= {"source": prediction.source, "error_bound": prediction.error_bound}
    document = {"model_name": model.name, "model_version": model.version}
    document |= {} if inference.id is None else {"id": inference.id}
    size = sum(tensors[name].size for name, binary in inference.binary.items() if not binary)
    text, blobs = await request.run(
        size * SECONDS_PER_NUMBER[JSON] + len(prediction) * SECONDS_PER_SAMPLE,
        _encode,
        document | {"parameters": worst_marks(prediction)},
        tensors,
        inference.binary,
    )
    headers = prediction_headers(prediction, model=model.name, version=model.version)
    if not blobs:
        return Answer(text, headers=headers)
    headers[HEADER_LENGTH] = str(sum(map(len, text)))
    return Answer(text + blobs, "application/octet-stream", headers=headers)


@endpoints.add("GET", "/v2", answer=ANY)
async def server_metadata(request: Request) -> Answer:
    """The server's name and extensions"""
    return Answer.json({"name": "fieldcast", "version": "2", "extensions": ["binary_tensor_data"]})


@endpoints.add("GET", "/v2/health/live", answer=ANY)
async def live(request: Request) -> Answer:
    """Whether the process answers"""
    return Answer.json({"live": True})


@endpoints.add("GET", "/v2/health/ready", answer=ANY)
async def ready(request: Request) -> Answer:
    """Whether the engine can work"""
    await health.ready(request)
    return Answer.json({"ready": True})


@endpoints.add("GET", "/v2/models/{name}/ready", answer=ANY)
@endpoints.add("GET", "/v2/models/{name}/versions/{version}/ready", answer=ANY)
async def model_ready(request: Request) -> Answer:
    """Whether a model can answer"""
    model = _model(request)
    await health.ready(request)
    return Answer.json({"name": model.name, "ready": True})


@endpoints.add("GET", "/v2/models/{name}", answer=ANY)
@endpoints.add("GET", "/v2/models/{name}/versions/{version}", answer=ANY)
async def model_metadata(request: Request) -> Answer:
    """A model's tensors. The first axis is the batch, and may be left out"""
    model = _model(request)

    def tensor(variable: Variable) -> dict[str, Any]:
        axes = map(model.signature.axis, variable.axes)
        shape = [-1, *(axis.size if axis.kind == "component" else -1 for axis in axes)]
        return {"name": variable.name, "datatype": "FP32", "shape": shape}

    marks = [{"name": name, "datatype": kind, "shape": [-1]} for name, kind in MARKS.items()]
    return Answer.json(
        {
            "name": model.name,
            "versions": [model.version],
            "platform": "fieldcast",
            "inputs": list(map(tensor, model.signature.inputs)),
            "outputs": [*map(tensor, model.signature.outputs), *marks],
        }
    )


def _model(request: Request) -> Served:
    model = request.model()
    # Clients written for Triton ask for version 1 by habit.
    if request.path("version") not in ("", "1", model.version):
        raise NotFound(f"{model.name} is served at version {model.version} only.")
    return model


def _decode(request: Request, signature: Signature, body: bytearray, length: int) -> Inference:
    document = read_json(body if length == len(body) else body[:length], request.reserve)
    parameters = member(document, "parameters", dict, {})
    all_binary = member(parameters, "binary_data_output", bool, False)
    options = PolicyOptions.from_json(
        # Clients add parameters of their own, which mean nothing here.
        {
            k: v
            for k, v in parameters.items()
            if k not in ("binary_data_output", "priority", "timeout")
        },
        request.query(PolicyOptions)[0],
    )
    names = [*(variable.name for variable in signature.outputs), *MARKS]
    binary = {}
    for output in member(document, "outputs", list, []):
        name = member(output, "name", str)
        if name not in names:
            raise InputError(name, "an unknown output", "one of " + ", ".join(names))
        binary[name] = member(
            member(output, "parameters", dict, {}), "binary_data", bool, all_binary
        )
    wanted = binary or dict.fromkeys(names, all_binary)
    given = _read_inputs(member(document, "inputs", list), memoryview(body)[length:])
    media = NPZ if all(wanted.values()) else JSON
    batch = admit_batch(
        request, signature, _with_plain_scalars(signature, given), options.steps, media
    )
    return Inference(batch, options, wanted, "source" in binary, member(document, "id", str, None))


def _read_inputs(tensors: list[Any], blobs: memoryview) -> Arrays:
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
            values = as_array(name, tensor.get("data"))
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


def _with_plain_scalars(signature: Signature, given: Arrays) -> Arrays:
    """By this protocol's custom a scalar has an axis of one."""
    has_array = any(v.axes and v.name in given for v in signature.inputs)
    for name in (v.name for v in signature.inputs if not v.axes and v.name in given):
        if given[name].shape[1:] == (1,):
            given[name] = given[name][:, 0]
        elif given[name].shape == (1,) and has_array:
            given[name] = given[name].reshape(())
    return given


def _encode(
    document: dict[str, Any], tensors: Arrays, binary: dict[str, bool]
) -> tuple[Parts, Parts]:
    outputs, blobs = [], []
    for name, as_bytes in binary.items():
        value = np.asarray(tensors[name], order="C")
        output: dict[str, Any] = {"name": name, "shape": value.shape}
        output["datatype"] = MARKS.get(name, "FP32")
        if as_bytes:
            blobs.append(_blob(value))
            outputs.append(output | {"parameters": {"binary_data_size": len(blobs[-1])}})
        else:
            outputs.append(output | {"data": value.reshape(-1)})
    return write_json(document | {"outputs": outputs}), blobs


def _blob(value: Array) -> bytes | memoryview:
    if value.dtype.kind == "U":
        return b"".join(len(text).to_bytes(4, "little") + text.encode() for text in value.tolist())
    return value.reshape(-1).view(np.uint8).data
