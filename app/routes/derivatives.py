"""Derivatives of a surrogate, applied to vectors."""

from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import (
    Posted,
    admit_batch,
    answer_arrays,
    prediction_headers,
    scalar_names,
    unbatch,
    with_scalars,
)
from app.http.codecs import JSON, NPY, NPZ
from app.http.endpoints import Content, Endpoints
from app.http.options import ModelOptions
from app.http.request import Request
from data_gen.signature import Arrays
from data_gen.validation import Batch
from models.inference.derivatives import check_directions

endpoints = Endpoints("derivatives")
RESULT = schemas.record(
    model=schemas.TEXT,
    version=schemas.TEXT,
    outputs=schemas.NAMED_ARRAYS,
    error_bound=schemas.BOUND,
)
ANSWER = {JSON: RESULT, NPZ: schemas.BINARY}


def _body(*directions: str) -> Content:
    groups = dict.fromkeys(("inputs", *directions), schemas.NAMED_ARRAYS)
    return {JSON: schemas.record((), **groups), NPZ: schemas.BINARY}


@endpoints.add(
    "POST", "/v1/models/{name}/vjp", query=ModelOptions, body=_body("cotangents"), answer=ANSWER
)
async def vjp(request: Request) -> Answer:
    """The gradient of cotangents · outputs, for each posted input"""
    return await _differentiate(request, "cotangents")


@endpoints.add(
    "POST", "/v1/models/{name}/jvp", query=ModelOptions, body=_body("tangents"), answer=ANSWER
)
async def jvp(request: Request) -> Answer:
    """The change in each output along tangents of the inputs"""
    return await _differentiate(request, "tangents")


@endpoints.add(
    "POST",
    "/v1/models/{name}/hvp",
    query=ModelOptions,
    body=_body("cotangents", "tangents"),
    answer=ANSWER,
)
async def hvp(request: Request) -> Answer:
    """The Hessian of cotangents · outputs applied to tangents, for each posted input"""
    return await _differentiate(request, "cotangents", "tangents")


async def _differentiate(request: Request, *kinds: str) -> Answer:
    model = await request.find_model()
    signature = model.signature
    options, scalars = request.query(ModelOptions, scalar_names(signature))
    request.service.derivatives.check()
    posted = await Posted.read(request)
    media = request.choose(NPZ if posted.media == NPY else posted.media, JSON, NPZ)

    def decode() -> tuple[Arrays, Batch, dict[str, Arrays]]:
        groups = posted.groups(signature, "inputs", *kinds)
        given = with_scalars(groups.pop("inputs"), scalars)
        batch = admit_batch(request, signature, given, options.steps, media)
        request.reserve(24 * sum(value.size for value in batch.inputs.values()))
        return given, batch, check_directions(signature, batch, groups)

    given, batch, directions = await request.run(posted.seconds, decode)
    result, prediction = await request.service.differentiate(
        model, batch, options.policy, **directions
    )
    if "cotangents" in kinds:
        # An input that the samples share has the sum of their gradients.
        outputs = {
            name: result[name] if result[name].ndim == value.ndim else result[name].sum(0)
            for name, value in given.items()
        }
    else:
        outputs = unbatch(result, batch.batched)
    labels = {"model": model.name, "version": model.version}
    bound = unbatch({"error_bound": prediction.error_bound}, batch.batched)
    document = {**labels, "outputs": outputs, **bound}
    return await answer_arrays(
        request, media, document, outputs, prediction_headers(prediction, **labels)
    )
