"""JSON schemas of the bodies, for OpenAPI alone. Arrays are validated by their signature."""

from collections.abc import Iterable
from typing import Any

from app.http.codecs import JSON, NPY, NPZ
from app.http.endpoints import Content
from data_gen.signature import Signature, Variable

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
BINARY: Schema = {"type": "string", "format": "binary"}


def record(optional: Iterable[str] = (), **members: Schema) -> Schema:
    required = [name for name in members if name not in optional]
    return {"type": "object", "properties": members, "required": required}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def nullable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def per_sample(schema: Schema) -> Schema:
    """One value, or a list of them for a batch."""
    return {"anyOf": [schema, list_of(schema)]}


def json_of(schema: Schema) -> Content:
    return {JSON: schema}


def arrays_of(schema: Schema) -> Content:
    return {JSON: schema, NPY: BINARY, NPZ: BINARY}


def inputs_of(signature: Signature) -> Schema:
    """The request body of one model or equation."""
    members = {v.name: _variable(v, signature) for v in signature.inputs}
    required = [v.name for v in signature.inputs if v.required]
    inputs = {**OBJECT, "properties": members, "required": required, "additionalProperties": False}
    return record(inputs=inputs) | {"additionalProperties": False}


def _variable(variable: Variable, signature: Signature) -> Schema:
    limits = {
        "exclusiveMinimum": 0 if variable.positive else None,
        "minimum": variable.minimum,
        "maximum": variable.maximum,
        "default": variable.default,
    }
    schema = NUMBER | {key: value for key, value in limits.items() if value is not None}
    for axis in map(signature.axis, reversed(variable.axes)):
        schema = list_of(schema) | {"minItems": 2 if axis.kind == "space" else 1}
        if axis.kind == "component":
            schema |= {"minItems": axis.size, "maxItems": axis.size}
    layout = f"[{', '.join(variable.axes)}]" if variable.axes else ""
    text = " ".join(filter(None, [variable.description, variable.units, layout]))
    return per_sample(schema) | {"description": text}


NAMED_ARRAYS: Schema = OBJECT | {"additionalProperties": {"type": ["number", "array"]}}
INPUTS = record(inputs=NAMED_ARRAYS)
BOUND = per_sample(nullable(NUMBER))
PREDICTION = record(
    ["model", "version", "equation", "reason"],
    model=TEXT,
    version=TEXT,
    equation=TEXT,
    outputs=NAMED_ARRAYS,
    source=per_sample({"enum": ["surrogate", "solver", "refused"]}),
    error_bound=BOUND,
    reason=per_sample(nullable(TEXT)),
)
PROBLEM = record(
    ["field", "got", "expected", "remedy"],
    type=TEXT,
    title=TEXT,
    status=INTEGER,
    detail=TEXT,
    field=TEXT,
    got=TEXT,
    expected=TEXT,
    remedy=TEXT,
)
