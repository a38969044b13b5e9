"""Predicting with a surrogate, and solving with the classical solver."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from app.errors import NotAcceptable, NotFound, SolverFailed
from app.http import schemas
from app.http.answers import Answer, Problem
from app.http.arrays import (
    SECONDS_PER_NUMBER,
    SECONDS_PER_SAMPLE,
    Posted,
    admit_batch,
    answer_arrays,
    prediction_arrays,
    prediction_document,
    prediction_headers,
    scalar_names,
    unbatch,
    with_scalars,
)
from app.http.codecs import JSON, NDJSON, NPY, NPZ, Parts
from app.http.codecs.json_arrays import write_json
from app.http.endpoints import Endpoints
from app.http.examples import inputs_body
from app.http.options import PLAIN, ModelOptions, SolveOptions, VersionOptions
from app.http.request import Request
from app.routes.equations import find_equation
from app.runtime.logs import log_failure
from app.runtime.served import Served
from app.runtime.service import raise_refusals
from data_gen.equations.base import Equation
from data_gen.errors import FieldcastError, InputError
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.inference.predictor import Policy, Prediction
from models.inference.quantities.selection import Selection

endpoints = Endpoints("predict")
BODY = schemas.arrays_of(schemas.INPUTS)
ANSWER = schemas.arrays_of(schemas.PREDICTION)
KEEP_THE_REST = f"With `Accept: {NPZ}` or JSON, refused samples are marked and the rest kept."


class Form(NamedTuple):
    """What an answer holds."""

    signature: Signature
    selection: Selection = PLAIN


class PredictOptions(ModelOptions):
    stream: bool = Field(False, description="Send a rollout as one line of JSON per frame.")


class ModelSolveOptions(VersionOptions, SolveOptions):
    pass


@endpoints.add(
    "POST",
    "/v1/models/{name}/predict",
    query=PredictOptions,
    body=BODY,
    answer={**ANSWER, NDJSON: schemas.TEXT},
    example=inputs_body,
)
async def predict(request: Request) -> Answer:
    """Predict one sample, or a batch

    One extra leading axis makes a batch. A sample whose error bound is over the tolerance goes to
    the solver, or is refused. A scalar input may also be given as a query parameter.
    """
    model = await request.find_model()
    options, scalars = request.query(PredictOptions, scalar_names(model.signature))
    if options.stream and not model.signature.stepping:
        raise InputError("stream", "true", "false, as this model does not step in time")
    policy = options.policy_for(model)
    request.service.batcher.check(model)
    posted = await Posted.read(request)
    streams = (NDJSON,) if model.signature.stepping else ()
    form = Form(model.signature, policy.selection)
    media = NDJSON if options.stream else _choose(posted, form, *streams)
    batch = await _read_batch(posted, form, scalars, options.steps, media)
    del posted
    if media == NDJSON:
        lines = _stream(request, model, batch, policy)
        headers = {"fieldcast-version": model.version, "x-accel-buffering": "no"}
        # The first frame comes before the status, so that an early refusal is an ordinary error.
        return Answer(await anext(lines), NDJSON, headers=headers, more=lines)
    began = time.perf_counter()
    prediction = await request.service.predict(model, batch, policy)
    if media == NPY or not batch.batched:
        raise_refusals(prediction, batch.batched, KEEP_THE_REST if batch.batched else "")
    labels = {"model": model.name, "version": model.version}
    return await _answer(request, media, form, prediction, batch.batched, labels, began)


@endpoints.add(
    "POST",
    "/v1/equations/{name}/solve",
    query=SolveOptions,
    body=BODY,
    answer=ANSWER,
    example=inputs_body,
)
async def solve_equation(request: Request) -> Answer:
    """Solve with the classical solver, on the posted grid"""
    equation = await find_equation(request)
    return await _solve(request, equation, equation.signature, SolveOptions)


@endpoints.add(
    "POST",
    "/v1/models/{name}/solve",
    query=ModelSolveOptions,
    body=BODY,
    answer=ANSWER,
    example=inputs_body,
)
async def solve_for_model(request: Request) -> Answer:
    """Solve with the classical solver, at the settings that a model was trained for"""
    model = await request.find_model()
    if model.predictor.equation is None:
        named = model.bundle.manifest.equation
        cause = f"its equation, {named.name}, is not installed" if named else "it has no equation"
        raise NotFound(f"{model.name} has no solver, as {cause}.")
    equation, signature = model.predictor.equation, model.signature
    return await _solve(request, equation, signature, ModelSolveOptions, version=model.version)


async def _solve(
    request: Request,
    equation: Equation,
    signature: Signature,
    query: type[SolveOptions],
    **labels: str,
) -> Answer:
    options, scalars = request.query(query, scalar_names(signature))
    request.service.solvers.check()
    posted = await Posted.read(request)
    form = Form(signature)
    media = _choose(posted, form)
    batch = await _read_batch(posted, form, scalars, options.steps, media)
    del posted
    began = time.perf_counter()
    solution = await request.service.solve(equation, signature, batch)
    if media == NPY or not batch.batched:
        remedy = KEEP_THE_REST if batch.batched else ""
        raise_refusals(solution, batch.batched, remedy, SolverFailed)
    labels = {"equation": equation.name, **labels}
    return await _answer(request, media, form, solution, batch.batched, labels, began)


def _choose(posted: Posted, form: Form, *others: str) -> str:
    if form.selection.plain and len(form.signature.outputs) == 1:
        return posted.request.choose(posted.media, JSON, NPZ, NPY, *others)
    try:
        return posted.request.choose(
            NPZ if posted.media == NPY else posted.media, JSON, NPZ, *others
        )
    except NotAcceptable as error:
        raise NotAcceptable(f"{error} npy cannot hold its several outputs.") from None


async def _read_batch(
    posted: Posted, form: Form, scalars: dict[str, float], steps: int | None, media: str
) -> Batch:
    def decode() -> Batch:
        given = with_scalars(posted.groups(form.signature, "inputs")["inputs"], scalars)
        return admit_batch(posted.request, form.signature, given, steps, media, form.selection)

    return await posted.request.run(posted.seconds, decode)


async def _answer(
    request: Request,
    media: str,
    form: Form,
    prediction: Prediction,
    batched: bool,
    labels: dict[str, str],
    began: float,
) -> Answer:
    timing = {"server-timing": f"compute;dur={1000 * (time.perf_counter() - began):.3f}"}

    def arrange() -> tuple[dict[str, Any], Arrays, dict[str, str]]:
        document = labels | prediction_document(prediction, batched, *form) if media == JSON else {}
        if media == NPZ:
            arrays = prediction_arrays(prediction, batched)
        else:
            arrays = unbatch(prediction.outputs, batched)
        return document, arrays, prediction_headers(prediction, **labels) | timing

    arranged = await request.run(len(prediction) * SECONDS_PER_SAMPLE, arrange)
    return await answer_arrays(request, media, *arranged)


async def _stream(
    request: Request, model: Served, batch: Batch, policy: Policy
) -> AsyncGenerator[Parts, None]:
    step, times = 0, _frame_times(model.signature, batch)
    try:
        async with aclosing(request.service.frames(model, batch, policy)) as frames:
            async for frame in frames:
                if not batch.batched:
                    raise_refusals(frame, batched=False)
                # An output's own bound is the one array that has no steps axis.
                now = {k: v[:, 0] if v.ndim > 1 else v for k, v in frame.outputs.items()}
                frame = replace(frame, outputs=now)
                step += 1
                line = {"step": step, "time": times[step - 1]}
                line |= prediction_document(frame, batch.batched, model.signature, policy.selection)
                seconds = sum(v.size for v in frame.outputs.values()) * SECONDS_PER_NUMBER[JSON]
                yield [*await request.run(seconds, write_json, line), b"\n"]
        last = {"done": True, "model": model.name, "version": model.version, "steps": step}
    except Exception as error:
        if step == 0:
            raise
        if not isinstance(error, FieldcastError):
            log_failure("request_failed", error, request_id=request.id)
        last = {"error": Problem.of(error).document()}
    yield [*write_json(last), b"\n"]


def _frame_times(signature: Signature, batch: Batch) -> Array:
    """Each frame's time after the input's state; each sample's own, where a schedule sets it."""
    assert signature.rollout is not None and batch.steps is not None
    if signature.rollout.durations is None:
        return signature.rollout.interval * np.arange(1, batch.steps + 1)
    durations = batch.inputs[signature.rollout.durations]
    times = durations.cumsum(1, dtype=np.float64).astype(durations.dtype)
    return np.ascontiguousarray(times.T) if batch.batched else times[0]
