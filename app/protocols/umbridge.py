"""UM-Bridge 1.0, under /umbridge and at the root, as its C++ client takes no path."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from app.http import schemas
from app.http.answers import Answer, Problem
from app.http.arrays import NO_BOUND, bound_names, derivative_headers, prediction_headers
from app.http.endpoints import Endpoints, Handler
from app.http.examples import directions, without_points
from app.http.request import Request
from app.protocols.vectors import Vectors
from app.runtime.front import Offer, raise_refusals
from data_gen.errors import InputError
from data_gen.signature import Arrays
from data_gen.validation import Batch, check_batch

if TYPE_CHECKING:
    from app.runtime.served import Served

ANY = schemas.json_of(schemas.OBJECT)
VECTOR = schemas.list_of(schemas.nullable(schemas.NUMBER))
VECTORS = {"input": schemas.list_of(VECTOR), "sens": VECTOR, "vec": VECTOR}


def _error_answer(problem: Problem) -> Answer:
    status, kind = problem.status, problem.kind.title().replace("-", "")
    if "model" in problem.members:
        status, kind = 400, "ModelNotFound"
    elif status in (400, 422):
        status, kind = 400, "InvalidInput"
    elif status == 500:
        kind = "InvalidOutput"
    error = {"type": kind, "message": problem.detail}
    return Answer.json({"error": error}, status, **problem.headers)


endpoints = Endpoints("UM-Bridge", prefixes=("/umbridge", ""), error_form=_error_answer)


def _route(path: str, *members: str, in_front: bool = False) -> Callable[[Handler], Handler]:
    """`members` are the body's vectors and indices."""

    def example(model: Offer) -> dict[str, Any]:
        groups = {"inputs": without_points(model.signature, model.example)} | directions(model)
        flat = {kind: list(map(np.ravel, group.values())) for kind, group in groups.items()}
        known = {"input": flat["inputs"], "sens": flat["cotangents"][0], "vec": flat["tangents"][0]}
        body = {"name": model.name, **{name: known.get(name, 0) for name in members}}
        signature = model.signature
        sizes = signature.sizes(check_batch(signature, groups["inputs"]).inputs)
        sets = {axis.name: sizes[axis.name] for axis in signature.axes if axis.kind == "set"}
        return body | {"config": {"sizes": sets}} if sets else body

    fields = {name: VECTORS.get(name, schemas.INTEGER) for name in members}
    body = schemas.record(["config"], name=schemas.TEXT, **fields, config=schemas.OBJECT)
    return endpoints.add(
        "POST", path, body=schemas.json_of(body), answer=ANY, example=example, in_front=in_front
    )


@_route("/Evaluate", "input", in_front=True)
async def evaluate(request: Request) -> Answer:
    """Predict one sample"""
    vectors = await Vectors.read(request)
    model, fill = vectors.model, vectors.options.fill
    batch = await request.run(vectors.seconds, vectors.batch)
    prediction = await request.front.predict(model, batch, vectors.policy)
    raise_refusals(prediction, batched=False)
    bounds = bound_names(model.signature, vectors.policy.selection)
    outputs = []
    for name in vectors.outputs:
        vector, stand_in = prediction.outputs[name].ravel(), NO_BOUND if name in bounds else fill
        outputs.append(vector if stand_in is None else np.nan_to_num(vector, nan=stand_in))
    headers = prediction_headers(prediction, model=model.name, version=model.version)
    return await vectors.answer(outputs, headers)


@_route("/Gradient", "outWrt", "inWrt", "input", "sens")
async def gradient(request: Request) -> Answer:
    """The gradient of sens · output"""
    return await _differentiate(request, "inWrt", sens="outWrt")


@_route("/ApplyJacobian", "outWrt", "inWrt", "input", "vec")
async def apply_jacobian(request: Request) -> Answer:
    """The Jacobian applied to vec"""
    return await _differentiate(request, "outWrt", vec="inWrt")


@_route("/ApplyHessian", "outWrt", "inWrt1", "inWrt2", "input", "sens", "vec")
async def apply_hessian(request: Request) -> Answer:
    """The Hessian of sens · output applied to vec"""
    return await _differentiate(request, "inWrt1", sens="outWrt", vec="inWrt2")


@endpoints.add("GET", "/Info", answer=ANY)
async def info(request: Request) -> Answer:
    """List the models"""
    return Answer.json({"protocolVersion": 1.0, "models": list(request.service.catalogue.models)})


@_route("/ModelInfo")
async def model_info(request: Request) -> Answer:
    """What a model supports"""
    await Vectors.read(request)
    features = ("Evaluate", "Gradient", "ApplyJacobian", "ApplyHessian")
    return Answer.json({"support": dict.fromkeys(features, True)})


@_route("/InputSizes")
async def input_sizes(request: Request) -> Answer:
    """The length of each input vector"""
    vectors = await Vectors.read(request)
    return Answer.json({"inputSizes": list(map(math.prod, vectors.inputs.values()))})


@_route("/OutputSizes")
async def output_sizes(request: Request) -> Answer:
    """The length of each output vector"""
    vectors = await Vectors.read(request)
    return Answer.json({"outputSizes": list(map(math.prod, vectors.outputs.values()))})


async def _differentiate(request: Request, result: str, sens: str = "", vec: str = "") -> Answer:
    """Each argument names the request's index of the variable that it concerns."""
    from models.inference.derivatives import check_directions  # A front does not load torch.

    request.service.derivatives.check()
    vectors = await Vectors.read(request)
    model = cast("Served", vectors.model)
    name = vectors.pick(result, vectors.inputs if sens else vectors.outputs)

    def decode() -> tuple[Batch, dict[str, Arrays]]:
        batch = vectors.batch()
        if sens and batch.inputs[name].dtype.kind != "f":
            raise InputError(result, f"{name}, which holds whole numbers", "an input of floats")
        if not sens and name in bound_names(model.signature, vectors.policy.selection):
            raise InputError(result, f"{name}, which is a bound", "a field or a quantity")
        given = {"cotangents": vectors.direction("sens", sens, vectors.outputs)} if sens else {}
        given |= {"tangents": vectors.direction("vec", vec, vectors.inputs)} if vec else {}
        return batch, check_directions(model.signature, batch, given, vectors.policy.selection)

    batch, checked = await request.run(vectors.seconds, decode)
    derivatives, prediction = await request.service.differentiate(
        model, batch, vectors.policy, [name], checked
    )
    headers = derivative_headers(prediction, model=model.name, version=model.version)
    return await vectors.answer(derivatives[name].ravel(), headers)
