"""Studies, which run as jobs."""

from pathlib import Path
from typing import Any

from app.http import schemas
from app.http.answers import Answer
from app.http.codecs.json_arrays import Numbers, member, read_json
from app.http.codecs.json_variables import read_variable
from app.http.endpoints import Endpoints
from app.http.request import Request
from app.jobs.studies import GROUPS, Groups, StudyOptions, save_groups
from app.routes.jobs import JOB, Accepted, accept_job
from app.runtime.front import Offer
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Signature
from models.workflows.studies.evaluation import Local
from models.workflows.studies.request import MAX_CONDITIONS
from models.workflows.studies.session import Place

endpoints = Endpoints("studies")
_OPTIONS = StudyOptions.model_json_schema()
STUDY = _OPTIONS | {"properties": _OPTIONS["properties"] | dict.fromkeys(GROUPS, schemas.OBJECT)}


def _example(model: Offer) -> dict[str, object]:
    peak = f"peak:max({model.signature.outputs[0].name})"
    return {"model": model.name, "kind": "uncertainty", "quantity": [peak], "n": 100}


@endpoints.add(
    "POST",
    "/v1/studies",
    body=schemas.json_of(STUDY),
    answer=schemas.json_of(JOB),
    status=202,
    example=_example,
)
async def submit(request: Request) -> Answer:
    """Start a study: uncertainty, sensitivity, optimise, infer or suggest

    The members are the flags of `fieldcast study`. In place of files, `base` has the inputs that do
    not vary, `table` has samples to draw from, and `observed` has the readings' columns. The answer
    is a job, whose result is the study's JSON, or with `?format=html` its report.
    """
    request.query(Settings)
    body = await request.body()
    options, document = await request.service.codecs.run(_read, request, body)
    model = await request.find_model(options.model, options.version)
    groups = await request.service.codecs.run(_groups, document, model.signature)

    def accept(folder: Path) -> Accepted:
        # Making a study refuses a request that cannot work, and evaluates nothing.
        total = options.study(model, groups, Place(Local(lambda: model.predictor))).total
        save_groups(folder, groups)
        return Accepted(total, study=options.kind)

    return await accept_job(request, model, options, accept)


def _read(request: Request, body: bytearray) -> tuple[StudyOptions, dict[str, Any]]:
    document = read_json(body, request.reserve)
    for name in ("model", "kind"):
        member(document, name, str)
    given = {name: x for name, x in document.items() if name not in GROUPS and x is not None}
    return StudyOptions.parse({name: _plain(name, x) for name, x in given.items()}), document


def _groups(document: dict[str, Any], signature: Signature) -> Groups:
    chosen = {variable.name: variable for variable in signature.inputs if variable.choices}
    return {
        group: {
            name: read_variable(f"{group}.{name}", value, chosen.get(name), signature, None)
            for name, value in member(document, group, dict, {}).items()
        }
        for group in GROUPS
    }


def _plain(name: str, value: Any) -> Any:
    """JSON can spell half of a surrogate pair, which could be neither stored nor quoted."""
    if isinstance(value, Numbers):
        numbers = value.array(name)
        if numbers.size > MAX_CONDITIONS:
            raise InputError(name, "a long array", "an option; arrays go under base or table")
        return numbers.tolist()
    if isinstance(value, list):
        return [_plain(name, each) for each in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
