"""UM-Bridge 1.0. Vectors are flat, so the grid and the other options come in `config`."""

import math
from dataclasses import dataclass
from typing import Any

from app.http import schemas
from app.http.answers import Answer, Problem
from app.http.arrays import SECONDS_PER_BYTE, SECONDS_PER_NUMBER, admit_batch, prediction_headers
from app.http.codecs import JSON
from app.http.codecs.json_arrays import (
    Numbers,
    as_array,
    as_integers,
    describe,
    member,
    read_json,
    write_json,
)
from app.http.endpoints import Content, Endpoints
from app.http.options import PolicyOptions
from app.http.request import Request
from app.runtime.served import Served
from app.runtime.service import raise_refusals
from data_gen.errors import InputError
from data_gen.signature import Array, Arrays
from data_gen.validation import MAX_AXIS, MIN_AXIS, Batch
from models.inference.derivatives import check_directions
from models.inference.predictor import Prediction

endpoints = Endpoints("UM-Bridge")
ANY = schemas.json_of(schemas.OBJECT)
VECTOR = schemas.list_of(schemas.NUMBER)
Shapes = dict[str, tuple[int, ...]]


def _body(*indices: str, **others: schemas.Schema) -> Content:
    members = dict.fromkeys(indices, schemas.INTEGER) | others
    members |= {"name": schemas.TEXT, "config": schemas.OBJECT}
    return schemas.json_of(schemas.record(["config"], **members))


def error_answer(problem: Problem) -> Answer:
    status, kind = problem.status, problem.kind.title().replace("-", "")
    if "model" in problem.members:
        status, kind = 400, "ModelNotFound"
    elif status in (400, 422):
        status, kind = 400, "InvalidInput"
    elif status == 500:
        kind = "InvalidOutput"
    error = {"type": kind, "message": problem.detail}
    return Answer.json({"error": error}, status, **problem.headers)


@dataclass(frozen=True)
class Posted:
    """A request, with the vectors' shapes that its `config` implies."""

    request: Request
    model: Served
    document: dict[str, Any]
    options: PolicyOptions
    points: Arrays
    """Query points say where to answer, like a grid, so they are not one of the input vectors."""
    inputs: Shapes
    outputs: Shapes
    seconds: float

    @classmethod
    async def read(cls, request: Request) -> "Posted":
        body = await request.body()
        seconds = len(body) * SECONDS_PER_BYTE[JSON]
        return await request.run(seconds, cls._decode, request, body, seconds)

    @classmethod
    def _decode(cls, request: Request, body: bytearray, seconds: float) -> "Posted":
        document = read_json(body, request.reserve)
        model = request.model(member(document, "name", str))
        signature = model.signature
        config = dict(member(document, "config", dict, {}))
        sizes = {axis.name: axis.size for axis in signature.axes}
        if signature.space and "grid" in config:
            grid = _grid(config.pop("grid"), len(signature.space))
            sizes |= {axis.name: size for axis, size in zip(signature.space, grid, strict=True)}
        points = {}
        for variable in signature.inputs:
            if variable.domain and variable.name in config:
                points[variable.name] = value = as_array(variable.name, config.pop(variable.name))
                if value.ndim != 2:
                    raise InputError(
                        variable.name, f"shape {list(value.shape)}", "a list of points"
                    )
                sizes[variable.axes[0]] = len(value)
            elif variable.domain:
                sizes[variable.axes[0]] = math.prod(axis.size for axis in variable.domain)
        options = PolicyOptions.from_json(config)
        if steps := options.steps:
            sizes |= {axis.name: steps for axis in signature.axes if axis.kind == "steps"}
        inputs, outputs = (
            {v.name: tuple(sizes[axis] for axis in v.axes) for v in variables if not v.domain}
            for variables in (signature.inputs, signature.outputs)
        )
        return cls(request, model, document, options, points, inputs, outputs, seconds)

    def batch(self) -> Batch:
        vectors = self.document.get("input")
        if not isinstance(vectors, Numbers):
            raise InputError("input", describe(vectors), "a list of lists of numbers")
        rows = zip(self.inputs.items(), vectors.rows("input", len(self.inputs)), strict=True)
        given = {name: _shaped(name, row, shape) for (name, shape), row in rows}
        signature = self.model.signature
        return admit_batch(self.request, signature, given | self.points, self.options.steps, JSON)

    def pick(self, key: str, shapes: Shapes) -> str:
        """The variable that an index such as `inWrt` stands for."""
        index = member(self.document, key, int)
        if not 0 <= index < len(shapes):
            raise InputError(key, str(index), f"0 to {len(shapes) - 1}")
        return list(shapes)[index]

    def direction(self, key: str, index: str, shapes: Shapes) -> Arrays:
        name = self.pick(index, shapes)
        return {name: _shaped(key, as_array(key, self.document.get(key)), shapes[name])}

    async def answer(self, output: Array | list[Array], prediction: Prediction) -> Answer:
        """The protocol allows no other member, so the source and the bound go in headers."""
        size = sum(v.size for v in output) if isinstance(output, list) else output.size
        parts = await self.request.run(
            size * SECONDS_PER_NUMBER[JSON], write_json, {"output": output}
        )
        labels = {"model": self.model.name, "version": self.model.version}
        return Answer(parts, headers=prediction_headers(prediction, **labels))


@endpoints.add("POST", "/umbridge/Evaluate", body=_body(input=schemas.list_of(VECTOR)), answer=ANY)
async def evaluate(request: Request) -> Answer:
    """Predict one sample"""
    request.service.batcher.check()
    posted = await Posted.read(request)
    batch = await request.run(posted.seconds, posted.batch)
    prediction = await request.service.predict(posted.model, batch, posted.options.policy)
    raise_refusals(prediction, batched=False)
    return await posted.answer([prediction.outputs[n].ravel() for n in posted.outputs], prediction)


@endpoints.add(
    "POST",
    "/umbridge/Gradient",
    body=_body("outWrt", "inWrt", input=schemas.list_of(VECTOR), sens=VECTOR),
    answer=ANY,
)
async def gradient(request: Request) -> Answer:
    """The gradient of sens · output"""
    return await _differentiate(request, "inWrt", sens="outWrt")


@endpoints.add(
    "POST",
    "/umbridge/ApplyJacobian",
    body=_body("outWrt", "inWrt", input=schemas.list_of(VECTOR), vec=VECTOR),
    answer=ANY,
)
async def apply_jacobian(request: Request) -> Answer:
    """The Jacobian applied to vec"""
    return await _differentiate(request, "outWrt", vec="inWrt")


@endpoints.add(
    "POST",
    "/umbridge/ApplyHessian",
    body=_body(
        "outWrt", "inWrt1", "inWrt2", input=schemas.list_of(VECTOR), sens=VECTOR, vec=VECTOR
    ),
    answer=ANY,
)
async def apply_hessian(request: Request) -> Answer:
    """The Hessian of sens · output applied to vec"""
    return await _differentiate(request, "inWrt1", sens="outWrt", vec="inWrt2")


@endpoints.add("GET", "/umbridge/Info", answer=ANY)
async def info(request: Request) -> Answer:
    """List the models"""
    return Answer.json({"protocolVersion": 1.0, "models": list(request.service.catalogue.models)})


@endpoints.add("POST", "/umbridge/ModelInfo", body=_body(), answer=ANY)
async def model_info(request: Request) -> Answer:
    """What a model supports"""
    await Posted.read(request)
    features = ("Evaluate", "Gradient", "ApplyJacobian", "ApplyHessian")
    return Answer.json({"support": dict.fromkeys(features, True)})


@endpoints.add("POST", "/umbridge/InputSizes", body=_body(), answer=ANY)
async def input_sizes(request: Request) -> Answer:
    """The length of each input vector"""
    posted = await Posted.read(request)
    return Answer.json({"inputSizes": list(map(math.prod, posted.inputs.values()))})


@endpoints.add("POST", "/umbridge/OutputSizes", body=_body(), answer=ANY)
async def output_sizes(request: Request) -> Answer:
    """The length of each output vector"""
    posted = await Posted.read(request)
    return Answer.json({"outputSizes": list(map(math.prod, posted.outputs.values()))})


async def _differentiate(request: Request, result: str, sens: str = "", vec: str = "") -> Answer:
    """Each argument names the request's index of the variable that it concerns."""
    request.service.derivatives.check()
    posted = await Posted.read(request)
    name = posted.pick(result, posted.inputs if sens else posted.outputs)

    def decode() -> tuple[Batch, dict[str, Arrays]]:
        batch = posted.batch()
        given = {"cotangents": posted.direction("sens", sens, posted.outputs)} if sens else {}
        given |= {"tangents": posted.direction("vec", vec, posted.inputs)} if vec else {}
        return batch, check_directions(posted.model.signature, batch, given)

    batch, directions = await request.run(posted.seconds, decode)
    derivatives, prediction = await request.service.differentiate(
        posted.model, batch, posted.options.policy, **directions
    )
    return await posted.answer(derivatives[name].ravel(), prediction)


def _grid(value: Any, dimensions: int) -> tuple[int, ...]:
    grid = (value,) * dimensions if type(value) is int else as_integers("grid", value)
    if len(grid) != dimensions or not all(MIN_AXIS <= size <= MAX_AXIS for size in grid):
        expected = f"{dimensions} sizes from {MIN_AXIS} to {MAX_AXIS}"
        raise InputError("grid", str(list(grid)), expected)
    return grid


def _shaped(name: str, vector: Array, shape: tuple[int, ...]) -> Array:
    if vector.shape != (math.prod(shape),):
        remedy = 'For another grid, put its sizes in `config`, as in {"grid": [64, 64]}.'
        got, expected = f"shape {list(vector.shape)}", f"a list of {math.prod(shape)} numbers"
        raise InputError(name, got, expected, remedy if shape else "")
    return vector.reshape(shape)
