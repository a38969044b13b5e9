"""Derivatives of a prediction, applied to vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import (
    Posted,
    admit_batch,
    answer_arrays,
    derivative_headers,
    scalar_names,
    unbatch,
    value_names,
    with_scalars,
)
from app.http.codecs import JSON, NPY, NPZ
from app.http.endpoints import Endpoints, Handler
from app.http.examples import directions, inputs_body
from app.http.options import ModelOptions
from app.http.request import Request
from app.runtime.front import Offer
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.inference.derivatives import check_directions, differentiable_inputs

endpoints = Endpoints("derivatives")
RESULT = schemas.record(
    model=schemas.TEXT,
    version=schemas.TEXT,
    outputs=schemas.NAMED_ARRAYS,
    source=schemas.SOURCE,
    prediction_error_bound=schemas.BOUND,
)
ANSWER = {JSON: RESULT, NPZ: schemas.BINARY}


def _route(name: str, *kinds: str) -> Callable[[Handler], Handler]:
    def example(model: Offer) -> dict[str, Any]:
        return inputs_body(model) | {kind: directions(model)[kind] for kind in kinds}

    groups = dict.fromkeys(("inputs", *kinds), schemas.NAMED_ARRAYS)
    body = {JSON: schemas.record((), **groups), NPZ: schemas.BINARY}
    path = "/v1/models/{name}/" + name
    return endpoints.add(
        "POST", path, query=ModelOptions, body=body, answer=ANSWER, example=example
    )


@_route("vjp", "cotangents")
async def vjp(request: Request) -> Answer:
    """The gradient of cotangents · outputs, for each posted input"""
    return await _differentiate(request, "cotangents")


@_route("jvp", "tangents")
async def jvp(request: Request) -> Answer:
    """The change in each output along tangents of the inputs"""
    return await _differentiate(request, "tangents")


@_route("hvp", "cotangents", "tangents")
async def hvp(request: Request) -> Answer:
    """The Hessian of cotangents · outputs applied to tangents, for each posted input"""
    return await _differentiate(request, "cotangents", "tangents")


async def _differentiate(request: Request, *kinds: str) -> Answer:
    model = await request.find_model()
    signature = model.signature
    options, scalars = request.query(ModelOptions, scalar_names(signature))
    policy = options.policy_for(model.signature)
    request.service.derivatives.check()
    posted = await Posted.read(request)
    media = request.choose(NPZ if posted.media == NPY else posted.media, JSON, NPZ)

    def decode() -> tuple[Arrays, Batch, dict[str, Arrays]]:
        groups = posted.groups(signature, "inputs", *kinds)
        given = with_scalars(groups.pop("inputs"), scalars)
        batch = admit_batch(request, signature, given, options.steps, media, policy.selection)
        request.reserve(24 * sum(value.size for value in batch.inputs.values()))
        if "tangents" in groups:
            groups["tangents"] = _cut_schedules(signature, groups["tangents"], given, batch)
        return given, batch, check_directions(signature, batch, groups, policy.selection)

    given, batch, checked = await request.run(posted.seconds, decode)
    if "cotangents" in kinds:
        able = differentiable_inputs(signature, batch)
        wanted = [name for name in given if name in able]
    else:
        wanted = value_names(signature, policy.selection)
    result, prediction = await request.service.differentiate(model, batch, policy, wanted, checked)
    if "cotangents" in kinds:
        outputs = {name: _as_posted(result[name], given[name]) for name in wanted}
    else:
        outputs = unbatch(result, batch.batched)
    labels = {"model": model.name, "version": model.version}
    marks = {"source": prediction.source.tolist(), "prediction_error_bound": prediction.error_bound}
    document = {**labels, "outputs": outputs, **unbatch(marks, batch.batched)}
    return await answer_arrays(
        request, media, document, outputs, derivative_headers(prediction, **labels)
    )


def _cut_schedules(signature: Signature, tangents: Arrays, given: Arrays, batch: Batch) -> Arrays:
    """A schedule's tangent is as long as the posted schedule, of which `steps` may use a part."""
    cut = dict(tangents)
    for name in tangents.keys() & given.keys() & set(signature.forcing):
        rank, tangent = batch.inputs[name].ndim - 1, tangents[name]
        if tangent.shape[-rank:] == given[name].shape[-rank:]:
            cut[name] = tangent.take(range(batch.steps or 0), axis=-rank)
    return cut


def _as_posted(gradient: Array, posted: Array) -> Array:
    """A shared input has the sum of the samples' gradients. A schedule's unused end has zeros."""
    if gradient.ndim > posted.ndim:
        gradient = gradient.sum(0)
    if gradient.shape == posted.shape:
        return gradient
    return np.pad(gradient, [(0, more) for more in np.subtract(posted.shape, gradient.shape)])
