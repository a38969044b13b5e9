"""What the models are, and what they take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from pydantic import Field, FiniteFloat, TypeAdapter

from app.errors import NotFound
from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import answer_arrays, only_array
from app.http.codecs import JSON, NPY, NPZ
from app.http.endpoints import Endpoints
from app.http.examples import without_points
from app.http.options import ExampleOptions, VersionOptions
from app.http.request import Request
from app.runtime.served import Served
from data_gen.choices import in_words
from data_gen.errors import InputError
from data_gen.signature import Arrays, Signature

if TYPE_CHECKING:
    from data_gen.numerics.plate_meshing import Hole

endpoints = Endpoints("models")
SUMMARY = schemas.record(
    name=schemas.TEXT,
    version=schemas.TEXT,
    description=schemas.TEXT,
    equation=schemas.nullable(schemas.TEXT),
    settings=schemas.OBJECT,
    data=schemas.OBJECT,
    architecture=schemas.TEXT,
    signature=schemas.OBJECT,
)
FAILURE = schemas.record(name=schemas.TEXT, error=schemas.TEXT)
LIST = schemas.record(models=schemas.list_of(SUMMARY), failed=schemas.list_of(FAILURE))
NUMBERS = TypeAdapter(list[FiniteFloat])
VERSION = schemas.record(version=schemas.TEXT, current=schemas.BOOLEAN)
CARD = schemas.record(
    name=schemas.TEXT,
    version=schemas.TEXT,
    versions=schemas.list_of(VERSION),
    signature=schemas.OBJECT,
)


class ModelExampleOptions(VersionOptions, ExampleOptions):
    pass


class MeshOptions(VersionOptions):
    hole: tuple[str, ...] = Field(
        (), max_length=32, description="An ellipse, as X,Y,MAJOR,MINOR,ANGLE. May be repeated."
    )


@runtime_checkable
class Perforated(Protocol):
    """An equation whose shape is a choice of holes."""

    def with_holes(self, holes: Sequence["Hole"]) -> Arrays: ...


@endpoints.add("GET", "/v1/models", answer=schemas.json_of(LIST))
async def list_models(request: Request) -> Answer:
    """List the models, and the bundles that failed to load"""
    catalogue = request.service.catalogue
    models = [_summary(model) for model in catalogue.models.values()]
    failed = [{"name": name, "error": error} for name, error in catalogue.failed.items()]
    return Answer.json({"models": models, "failed": failed})


def _summary(model: Served) -> dict[str, Any]:
    manifest, equation = model.bundle.manifest, model.bundle.equation
    settings = manifest.equation.settings if manifest.equation else {}
    return {
        "name": model.name,
        "version": model.version,
        "description": manifest.description,
        "equation": equation and equation.name,
        "settings": {k: v for k, v in settings.items() if isinstance(v, int | float)},
        "data": {"constants": manifest.data.get("constants", {})},
        "architecture": manifest.architecture.name,
        "signature": model.signature.model_dump(mode="json"),
    }


@endpoints.add("GET", "/v1/models/{name}", query=VersionOptions, answer=schemas.json_of(CARD))
async def model_card(request: Request) -> Answer:
    """The model card

    What the model takes and gives, what it was trained on, and how far it can be trusted.
    `versions` lists those that `?version=` can name.
    """
    model = await request.find_model()
    card = {
        "name": model.name,
        "has_solver": model.predictor.equation is not None,
        "has_holes": isinstance(model.bundle.equation, Perforated),
    }
    versions = await request.service.codecs.run(request.service.catalogue.versions, model)
    return Answer.json({**card, **model.predictor.card(), "versions": versions})


@endpoints.add(
    "GET",
    "/v1/models/{name}/example",
    query=ModelExampleOptions,
    answer=schemas.arrays_of(schemas.INPUTS),
)
async def model_example(request: Request) -> Answer:
    """A body that can be posted to `predict` as it is"""
    model = await request.find_model()
    options, _ = request.query(ModelExampleOptions)
    with request.service.examples.place():
        inputs = await request.service.examples.run(model.predictor.example, options.seed)
    return await answer_inputs(request, model.signature, without_points(model.signature, inputs))


@endpoints.add(
    "GET", "/v1/models/{name}/mesh", query=MeshOptions, answer=schemas.arrays_of(schemas.INPUTS)
)
async def model_mesh(request: Request) -> Answer:
    """A body for `predict`: the plate with these holes, meshed as in training

    It is for a model whose card has `has_holes`.
    """
    model = await request.find_model()
    options, _ = request.query(MeshOptions)
    equation = model.bundle.equation
    if not isinstance(equation, Perforated):
        raise NotFound(f"{model.name} has no holes to place.")
    with request.service.examples.place():
        holes = [_hole(text) for text in options.hole]
        inputs = await request.service.examples.run(equation.with_holes, holes)
    return await answer_inputs(request, model.signature, inputs)


def _hole(text: str) -> "Hole":
    from data_gen.numerics.plate_meshing import Hole  # It brings in scipy.

    try:
        x, y, major, minor, angle = NUMBERS.validate_python(text.split(","))
    except ValueError:
        raise InputError("hole", repr(text), "five numbers, X,Y,MAJOR,MINOR,ANGLE") from None
    return Hole(complex(x, y), major, minor, angle)


async def answer_inputs(
    request: Request, signature: Signature, inputs: Arrays, **headers: str
) -> Answer:
    """One sample as a request body. npy is on offer only if it would hold all that is required."""
    required = [v.name for v in signature.inputs if v.required]
    if required == [only_array(signature)]:
        media = request.choose(JSON, NPZ, NPY)
    else:
        media = request.choose(JSON, NPZ)
    arrays = {name: inputs[name] for name in required} | inputs
    document = {"inputs": in_words(signature, inputs)}
    return await answer_arrays(request, media, document, arrays, headers)
