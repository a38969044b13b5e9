"""JSON schemas of the bodies, for OpenAPI alone. Arrays are validated by their signature."""

from collections.abc import Iterable
from typing import Any

from app.http.codecs import JSON, NPY, NPZ
from app.http.endpoints import Content
from data_gen.series import DATES
from data_gen.signature import Signature, Variable
from data_gen.validation import MIN_AXIS

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
BINARY: Schema = {"type": "string", "format": "binary"}
TYPES: Schema = {
    "float32": "number",
    "float64": "number",
    "int64": "integer",
    "bool": ["boolean", "integer"],
}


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
        "default": None if variable.axes else variable.default,
    }
    schema = (
        TEXT | {"enum": variable.choices} if variable.choices else {"type": TYPES[variable.dtype]}
    )
    schema |= {key: value for key, value in limits.items() if value is not None}
    schema = nullable(schema) if variable.gaps else schema
    for axis in map(signature.axis, reversed(variable.axes)):
        schema = list_of(schema) | {"minItems": MIN_AXIS if axis.kind == "space" else 1}
        if axis.kind == "component" or (axis.kind == "space" and signature.fixed_grid):
            schema |= {"minItems": axis.size, "maxItems": axis.size}
    return per_sample(schema) | {"description": _description(variable, signature)}


def _description(variable: Variable, signature: Signature) -> str:
    layout = f"[{', '.join(variable.axes)}]" if variable.axes else ""
    parts = [variable.description, variable.units, layout]
    if variable.name in signature.forcing:
        parts.append("A schedule: its length sets the number of steps.")
    if variable.units == DATES:
        parts.append("Dates such as 2024-05-31T12:00 work too.")
    if variable.axes and signature.axis(variable.axes[-1]).labels:
        parts.append(f"An object with a member for each {variable.axes[-1]}, by name, works too.")
    if variable.gaps:
        parts.append("null marks an absent value.")
    if variable.axes and variable.default is not None:
        parts.append(f"If left out, it is {variable.default:g} throughout.")
    return " ".join(filter(None, parts))


ARRAY: Schema = {"type": ["number", "boolean", "array", "null"]}
NAMED_ARRAYS: Schema = OBJECT | {"additionalProperties": ARRAY}
INPUTS = record(inputs=OBJECT | {"additionalProperties": {"type": [*ARRAY["type"], "string"]}})
BOUND = per_sample(nullable(NUMBER))
SOURCE = per_sample({"enum": ["surrogate", "solver", "refused"]})
PREDICTION = record(
    ["model", "version", "equation", "reason", "quantities", "bands", "error_bounds", "labels"],
    model=TEXT,
    version=TEXT,
    equation=TEXT,
    outputs=NAMED_ARRAYS,
    quantities=OBJECT | {"additionalProperties": record(value=ARRAY, bound=ARRAY)},
    bands=NAMED_ARRAYS,
    error_bounds=NAMED_ARRAYS,
    labels=OBJECT | {"additionalProperties": list_of(TEXT)},
    source=SOURCE,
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
