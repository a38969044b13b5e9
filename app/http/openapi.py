"""The OpenAPI document, which describes the models that are loaded when it is asked for."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from app.http import schemas
from app.http.answers import PROBLEM
from app.http.endpoints import Content, Endpoint
from app.runtime.served import Served

PER_MODEL = "/v1/models/{name}/predict"
DESCRIPTION = (
    "Predicts PDE solutions with a calibrated error bound. To try a model, get its `example` and"
    " post that to its `predict`."
)


def build_openapi(
    endpoints: list[Endpoint], models: Mapping[str, Served], keyed: bool
) -> dict[str, Any]:
    general = next(endpoint for endpoint in endpoints if endpoint.path == PER_MODEL)
    particular = [
        replace(
            general,
            path=PER_MODEL.format(name=quote(name)),
            tag="predict, by model",
            body=schemas.arrays_of(schemas.inputs_of(model.signature)),
        )
        for name, model in models.items()
    ]
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints + particular:
        operation = _operation(endpoint, list(models))
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "fieldcast", "version": "1", "description": DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": {"Problem": schemas.PROBLEM},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}] if keyed else [],
    }


def _operation(endpoint: Endpoint, models: list[str]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.TEXT}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if "/models/{name}" in endpoint.path and models:
        parameters[0]["example"] = models[0]
    query = endpoint.query.model_json_schema() if endpoint.query else {}
    for name, schema in query.get("properties", {}).items():
        # An option that may be left out is not one that may be null.
        value = {"default": schema["default"]} if schema.get("default") is not None else {}
        value |= next(iter(schema.get("anyOf", [schema])))
        required, text = name in query.get("required", []), schema.get("description", "")
        parameters.append(
            {"name": name, "in": "query", "required": required, "description": text}
            | {"schema": value}
        )
    errors: Content = schemas.json_of(schemas.OBJECT)
    if not endpoint.path.startswith(("/v2", "/umbridge")):
        errors = {PROBLEM: {"$ref": "#/components/schemas/Problem"}}
    operation = {
        "operationId": re.sub(r"\W+", "_", f"{endpoint.method.lower()}{endpoint.path}").strip("_"),
        "tags": [endpoint.tag],
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": {
            str(endpoint.status): {"description": "Success", "content": _media(endpoint.answer)},
            "default": {"description": "Failure", "content": _media(errors)},
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": _media(endpoint.body)}
    return operation


def _media(content: Content) -> dict[str, Any]:
    return {media: {"schema": schema} for media, schema in content.items()}
