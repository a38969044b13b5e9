"""What the classical solvers take."""

from functools import cache

from app.errors import NotFound
from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import unbatch
from app.http.endpoints import Endpoints
from app.http.examples import without_points
from app.http.options import ExampleOptions
from app.http.request import Request
from app.routes.models import answer_inputs
from data_gen.equations import EQUATIONS
from data_gen.equations.base import Equation

endpoints = Endpoints("equations")
NAMES = schemas.record(equations=schemas.list_of(schemas.record(name=schemas.TEXT)))
CARD = schemas.record(name=schemas.TEXT, settings=schemas.OBJECT, signature=schemas.OBJECT)


async def find_equation(request: Request) -> Equation:
    name = request.path("name")
    if name not in EQUATIONS.rows:
        raise NotFound(f"There is no equation {name[:80]!r}. Known: {', '.join(EQUATIONS.rows)}.")
    # The first use imports its module.
    return await request.service.codecs.run(_with_defaults, name)


@endpoints.add("GET", "/v1/equations", answer=schemas.json_of(NAMES))
async def list_equations(request: Request) -> Answer:
    """List the equations"""
    return Answer.json({"equations": [{"name": name} for name in EQUATIONS.rows]})


@endpoints.add("GET", "/v1/equations/{name}", answer=schemas.json_of(CARD))
async def describe_equation(request: Request) -> Answer:
    """An equation's settings, inputs and outputs"""
    equation = await find_equation(request)
    return Answer.json(
        {
            "name": request.path("name"),
            "settings": equation.model_dump(mode="json"),
            "signature": equation.signature.model_dump(mode="json"),
        }
    )


@endpoints.add(
    "GET",
    "/v1/equations/{name}/example",
    query=ExampleOptions,
    answer=schemas.arrays_of(schemas.INPUTS),
)
async def equation_example(request: Request) -> Answer:
    """A body that can be posted to `solve` as it is"""
    equation = await find_equation(request)
    options, _ = request.query(ExampleOptions)
    # Drawing an input can mean solving for it.
    with request.service.examples.place():
        drawn = await request.service.examples.run(equation.samples, options.seed, [0])
    inputs = without_points(equation.signature, unbatch(drawn, batched=False))
    return await answer_inputs(request, equation.signature, inputs)


@cache
def _with_defaults(name: str) -> Equation:
    return EQUATIONS[name].parse({})
