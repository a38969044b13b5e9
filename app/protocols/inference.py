"""The Open Inference Protocol, version 2, with its binary tensor extension."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from app.errors import Conflict, NotFound
from app.http import schemas
from app.http.answers import Answer, Problem
from app.http.arrays import (
    NO_BOUND,
    SECONDS_PER_BYTE,
    SECONDS_PER_NUMBER,
    SECONDS_PER_SAMPLE,
    admit_batch,
    bound_names,
    prediction_headers,
    unbatch,
    worst_marks,
)
from app.http.codecs import JSON, NPZ, Parts
from app.http.codecs.json_arrays import as_array, member, read_json, words_of, write_json
from app.http.endpoints import Endpoints
from app.http.examples import without_points
from app.http.options import ProtocolOptions
from app.http.request import Request
from app.protocols.tensors import DATATYPES, NAMES, json_tensor, read_tensors, write_tensors
from app.routes import health
from app.runtime.front import Offer, raise_refusals
from data_gen.errors import InputError
from data_gen.signature import Arrays, Signature, Variable
from data_gen.validation import Batch
from models.inference.prediction import Policy, Prediction
from models.inference.quantities.selection import Selection
from models.trust.alarms import UNBOUNDED

HEADER_LENGTH = "inference-header-content-length"
OPTIONS = tuple(ProtocolOptions.model_fields)
MARKS = {"source": "BYTES", "error_bound": "FP32"}
ABSENT = "_absent"
"""Added to an output's name, for the tensor that is true at its gaps."""
ANY = schemas.json_of(schemas.OBJECT)
TENSOR = schemas.record(
    name=schemas.TEXT,
    datatype={"enum": list(DATATYPES)},
    shape=schemas.list_of(schemas.INTEGER),
    data=schemas.list_of(schemas.ARRAY),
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
    policy: Policy
    fill: float
    binary: dict[str, bool]
    """The outputs to send, and whether each goes as bytes."""
    reads_source: bool
    id: str | None


def _error_answer(problem: Problem) -> Answer:
    return Answer.json({"error": problem.detail}, problem.status, **problem.headers)


endpoints = Endpoints("Open Inference Protocol", error_form=_error_answer)


def _example(model: Offer) -> dict[str, Any]:
    inputs = without_points(model.signature, model.example)
    return {"inputs": [json_tensor(name, np.asarray(value)) for name, value in inputs.items()]}


INFER = {"body": schemas.json_of(REQUEST), "answer": ANY, "example": _example, "in_front": True}


@endpoints.add("POST", "/v2/models/{name}/infer", **INFER)
@endpoints.add("POST", "/v2/models/{name}/versions/{version}/infer", **INFER)
async def infer(request: Request) -> Answer:
    """Predict

    The options of `predict`, and `fill`, are the request's parameters. A refused sample fails the
    request, unless it asks for the `source` output by name.
    """
    model = await _model(request)
    await request.front.check_queue(model, request.declared_size)
    body = await request.body()
    length = request.header(HEADER_LENGTH) or str(len(body))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise InputError(HEADER_LENGTH, repr(length), f"a length of at most {len(body)}")
    seconds = int(length) * SECONDS_PER_BYTE[JSON] + len(body) * 1e-9
    inference = await request.run(seconds, _decode, request, model, body, int(length))
    del body
    prediction = await request.front.predict(model, inference.batch, inference.policy)
    batched = inference.batch.batched
    if not (batched and inference.reads_source):
        remedy = "Ask for the `source` output to keep the other samples." if batched else ""
        raise_refusals(prediction, batched, remedy)
    document = {"model_name": model.name, "model_version": model.version}
    document |= {} if inference.id is None else {"id": inference.id}
    size = sum(x.size for name, x in prediction.outputs.items() if not inference.binary.get(name))

    def encode() -> tuple[Parts, Parts]:
        tensors = _output_tensors(prediction, inference, model.signature)
        outputs, blobs = write_tensors(tensors, inference.binary)
        source, bound = worst_marks(prediction)
        marks = {"source": source} if bound is None else {"source": source, "error_bound": bound}
        return write_json(document | {"parameters": marks, "outputs": outputs}), blobs

    seconds = size * SECONDS_PER_NUMBER[JSON] + len(prediction) * SECONDS_PER_SAMPLE
    text, blobs = await request.run(seconds, encode)
    headers = prediction_headers(prediction, model=model.name, version=model.version)
    if not blobs:
        return Answer(text, headers=headers)
    headers[HEADER_LENGTH] = str(sum(map(len, text)))
    return Answer(text + blobs, "application/octet-stream", headers=headers)


@endpoints.add("GET", "/v2", answer=ANY)
@endpoints.add("GET", "/v2/", answer=ANY)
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
    model = await _model(request)
    await health.ready(request)
    return Answer.json({"name": model.name, "ready": True})


@endpoints.add("GET", "/v2/models/{name}", answer=ANY)
@endpoints.add("GET", "/v2/models/{name}/versions/{version}", answer=ANY)
async def model_metadata(request: Request) -> Answer:
    """A model's tensors. The first axis is the batch, and may be left out"""
    model = await _model(request)

    signature = model.signature

    def tensor(variable: Variable) -> dict[str, Any]:
        fixed = ("component", "space") if signature.fixed_grid else ("component",)
        shape = [a.size if a.kind in fixed else -1 for a in map(signature.axis, variable.axes)]
        datatype = NAMES[np.dtype(variable.dtype)]
        return {"name": variable.name, "datatype": datatype, "shape": [-1, *shape]}

    kept = await request.service.codecs.run(request.service.catalogue.versions, model)
    marks = [{"name": name, "datatype": kind, "shape": [-1]} for name, kind in MARKS.items()]
    outputs = Selection.parse(signature).answer(signature).outputs
    masks = [v.replace(name=v.name + ABSENT, dtype="bool") for v in signature.outputs if v.gaps]
    return Answer.json(
        {
            "name": model.name,
            "versions": list(dict.fromkeys([model.version, *(each["version"] for each in kept)])),
            "platform": "fieldcast",
            "inputs": list(map(tensor, signature.inputs)),
            "outputs": [*map(tensor, [*outputs, *masks]), *marks],
        }
    )


async def _model(request: Request) -> Offer:
    # Clients written for Triton ask for version 1 by habit.
    version = None if request.path("version") in ("", "1") else request.path("version")
    try:
        return await request.find_offer(version=version)
    except Conflict as error:
        raise NotFound(str(error)) from None


def _decode(request: Request, model: Offer, body: bytearray, length: int) -> Inference:
    signature = model.signature
    document = read_json(body if length == len(body) else body[:length], request.reserve)
    parameters = member(document, "parameters", dict, {})
    # Clients add parameters of their own, which mean nothing here.
    known = {name: parameters[name] for name in OPTIONS if name in parameters}
    options = request.query(ProtocolOptions)[0].updated(known)
    if options.version not in (None, model.version):
        expected = "it in the address, as in /v2/models/NAME/versions/VERSION/infer"
        raise InputError("version", "it as a parameter", expected)
    named = member(document, "outputs", list, [])
    policy = options.policy_for(model.signature)
    binary = _wanted(
        signature, policy.selection, named, member(parameters, "binary_data_output", bool, False)
    )
    tensors = member(document, "inputs", list)
    given = _with_plain_scalars(
        signature, read_tensors(signature, tensors, memoryview(body)[length:])
    )
    # To ignore a parameter that names an input would be to answer for that input's default.
    for variable in (v for v in signature.inputs if v.name in parameters and v.name not in OPTIONS):
        if variable.name in given:
            raise InputError(variable.name, "it as both a parameter and a tensor", "one of them")
        given[variable.name] = as_array(
            variable.name, parameters[variable.name], words_of(variable)
        )
    media = NPZ if all(binary.values()) else JSON
    batch = admit_batch(request, signature, given, options.steps, media, policy.selection)
    reads_source = bool(named) and "source" in binary
    return Inference(
        batch, policy, options.fill or 0, binary, reads_source, member(document, "id", str, None)
    )


def _wanted(
    signature: Signature, selection: Selection, outputs: list[Any], all_binary: bool
) -> dict[str, bool]:
    answer, bounds = selection.answer(signature).outputs, bound_names(signature, selection)
    gapped = [v.name for v in answer if v.gaps and v.name not in bounds]
    names = [*(v.name for v in answer), *(name + ABSENT for name in gapped), *MARKS]
    binary = {} if outputs else dict.fromkeys(names, all_binary)
    for output in outputs:
        name = member(output, "name", str)
        if name not in names:
            raise InputError(name, "an unknown output", "one of " + ", ".join(names))
        parameters = member(output, "parameters", dict, {})
        binary[name] = member(parameters, "binary_data", bool, all_binary)
    # In JSON a gap is filled with a number, and so never goes without its mask.
    for name in gapped:
        if binary.get(name) is False:
            binary.setdefault(name + ABSENT, False)
    return binary


def _with_plain_scalars(signature: Signature, given: Arrays) -> Arrays:
    """By this protocol's custom a scalar has an axis of one."""
    has_array = any(v.axes and v.name in given for v in signature.inputs)
    for name in (v.name for v in signature.inputs if not v.axes and v.name in given):
        if given[name].shape[1:] == (1,):
            given[name] = given[name][:, 0]
        elif given[name].shape == (1,) and has_array:
            given[name] = given[name].reshape(())
    return given


def _output_tensors(prediction: Prediction, inference: Inference, signature: Signature) -> Arrays:
    """The protocol's JSON has no NaN and no null, so there a number stands in."""
    tensors = unbatch(prediction.outputs, inference.batch.batched)
    unknown = dict.fromkeys(bound_names(signature, inference.policy.selection), NO_BOUND)
    for name, value in list(tensors.items()):
        if has_gaps := name + ABSENT in inference.binary:
            tensors[name + ABSENT] = np.isnan(value)
        may_be_nan = has_gaps or inference.reads_source or name in unknown
        if may_be_nan and inference.binary.get(name) is False:
            tensors[name] = np.nan_to_num(value, nan=unknown.get(name, inference.fill))
    bounds = prediction.error_bound
    bounds = bounds if inference.binary.get("error_bound") else np.fmin(bounds, UNBOUNDED)
    return tensors | {"source": prediction.source, "error_bound": bounds}
