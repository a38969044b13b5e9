"""Predicting with a surrogate."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from pydantic import Field

from app.errors import NotAcceptable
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
    with_scalars,
)
from app.http.codecs import JSON, NDJSON, NPY, NPZ, Parts
from app.http.codecs.json_arrays import write_json
from app.http.codecs.numpy_files import write_npy
from app.http.endpoints import Endpoints
from app.http.examples import inputs_body
from app.http.options import ModelOptions
from app.http.request import Request, parse_query
from app.runtime.extents import remembered
from app.runtime.front import Offer, raise_refusals
from app.runtime.logs import log_failure
from data_gen.errors import FieldcastError, InputError
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.inference.prediction import Policy, Prediction
from models.inference.quantities.selection import Selection

endpoints = Endpoints("predict")
BODY = schemas.arrays_of(schemas.INPUTS)
ANSWER = schemas.arrays_of(schemas.PREDICTION)
REASON_CHARACTERS = 1000
"""In a header. nginx allows an answer 4 kB of them."""
KEEP_THE_REST = f"With `Accept: {NPZ}` or JSON, refused samples are marked and the rest kept."


class Terms(NamedTuple):
    """What a query asks of one signature."""

    signature: Signature
    scalars: dict[str, float | str]
    steps: int | None
    policy: Policy
    media: tuple[str, ...]
    """The types that can hold the answer."""


class PredictOptions(ModelOptions):
    stream: bool = Field(False, description="Send a rollout as one line of JSON per frame.")


@endpoints.add(
    "POST",
    "/v1/models/{name}/predict",
    query=PredictOptions,
    body=BODY,
    answer={**ANSWER, NDJSON: schemas.TEXT},
    example=inputs_body,
    in_front=True,
)
async def predict(request: Request) -> Answer:
    """Predict one sample, or a batch

    One extra leading axis makes a batch. A sample whose error bound is over the tolerance goes to
    the solver, or is refused. A scalar input may also be given as a query parameter.
    """
    model = await request.find_offer()
    terms = _predict_terms(model.signature, request.scope["query_string"])
    await request.front.check_queue(model, request.declared_size)
    posted = await Posted.read(request)
    media = choose_media(posted, terms.media)
    batch = await request.run(posted.seconds, decode_batch, posted, terms, media)
    del posted
    if media == NDJSON:
        lines = _stream(request, model, batch, terms.policy)
        headers = {"fieldcast-version": model.version, "x-accel-buffering": "no"}
        # The first frame comes before the status, so that an early refusal is an ordinary error.
        return Answer(await anext(lines), NDJSON, headers=headers, more=lines)
    began = time.perf_counter()
    prediction = await request.front.predict(model, batch, terms.policy)
    if media == NPY or not batch.batched:
        raise_refusals(prediction, batch.batched, KEEP_THE_REST if batch.batched else "")
    labels = {"model": model.name, "version": model.version}
    return await answer_prediction(request, media, terms, prediction, batch.batched, labels, began)


@remembered
def _predict_terms(signature: Signature, query: bytes) -> Terms:
    options, scalars = parse_query(PredictOptions, query, scalar_names(signature))
    if options.stream and not signature.stepping:
        raise InputError("stream", "true", "false, as this model does not step in time")
    policy = options.policy_for(signature)
    media = () if options.stream else array_media(signature, policy.selection)
    media += (NDJSON,) if signature.stepping else ()
    return Terms(signature, scalars, options.steps, policy, media)


def array_media(signature: Signature, selection: Selection) -> tuple[str, ...]:
    return (JSON, NPZ, NPY) if selection.plain and len(signature.outputs) == 1 else (JSON, NPZ)


def choose_media(posted: Posted, media: tuple[str, ...]) -> str:
    """By default the request's own type, or npz where npy cannot hold the answer."""
    if len(media) == 1:
        return media[0]
    try:
        return posted.request.choose(posted.media if posted.media in media else NPZ, *media)
    except NotAcceptable as error:
        if NPY in media:
            raise
        raise NotAcceptable(f"{error} npy cannot hold its several outputs.") from None


def decode_batch(posted: Posted, terms: Terms, media: str) -> Batch:
    signature, selection = terms.signature, terms.policy.selection
    given = with_scalars(posted.groups(signature, "inputs")["inputs"], terms.scalars)
    return admit_batch(posted.request, signature, given, terms.steps, media, selection)


async def answer_prediction(
    request: Request,
    media: str,
    terms: Terms,
    prediction: Prediction,
    batched: bool,
    labels: dict[str, str],
    began: float,
) -> Answer:
    headers = prediction_headers(prediction, **labels)
    headers["server-timing"] = f"compute;dur={1000 * (time.perf_counter() - began):.3f}"
    if media == NPY:
        [output] = prediction.outputs.values()
        if not batched and (reason := prediction.reasons[0]):
            headers["fieldcast-reason"] = quote(reason[:REASON_CHARACTERS], " ,:;()=")
        return Answer(write_npy(output if batched else output[0]), NPY, 200, headers)

    def arrange() -> tuple[dict[str, Any], Arrays]:
        if media == NPZ:
            return {}, prediction_arrays(prediction, batched)
        document = prediction_document(prediction, batched, terms.signature, terms.policy.selection)
        return labels | document, prediction.outputs

    arranged = await request.run(len(prediction) * SECONDS_PER_SAMPLE, arrange)
    return await answer_arrays(request, media, *arranged, headers)


async def _stream(
    request: Request, model: Offer, batch: Batch, policy: Policy
) -> AsyncGenerator[Parts, None]:
    step, times = 0, _frame_times(model.signature, batch)
    try:
        async with aclosing(request.front.frames(model, batch, policy)) as frames:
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
