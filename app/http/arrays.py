"""Named arrays in and out of a request, in whichever format it speaks."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import numpy as np

from app.errors import UnsupportedMedia
from app.http.answers import Answer
from app.http.codecs import AS_FILE, JSON, NDJSON, NPY, NPZ, Body
from app.http.codecs.json_arrays import MAX_NUMBERS, describe, read_json, write_json
from app.http.codecs.json_variables import read_variable
from app.http.codecs.mesh_files import MeshBody
from app.http.codecs.numpy_files import (
    NPY_MAGIC,
    NPZ_MAGIC,
    read_npy,
    read_npz,
    write_npy,
    write_npz,
)
from app.http.options import PLAIN
from app.http.request import Request, Scalars
from app.runtime.extents import measure, remembered
from app.settings import MB
from data_gen.errors import InputError, LimitError
from data_gen.mesh_files.kinds import HEAD_BYTES, kind_of
from data_gen.series import DATES
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Arrangement, Batch
from models.inference.prediction import Prediction
from models.inference.quantities.selection import BAND, BOUND, OWN_BOUND, Selection

MAX_SAMPLES = 2**16
WORST_FIRST = ("refused", "solver", "surrogate")
NO_BOUND = 3e38
"""Stands for a bound that is not known, where a protocol's JSON must hold a number."""
# Rough costs, which only decide what is moved off the event loop.
SECONDS_PER_BYTE = {JSON: 5e-9, NPY: 5e-10, NPZ: 1e-8}
SECONDS_PER_NUMBER = {JSON: 4e-8, NPZ: 6e-9}
SECONDS_PER_SAMPLE = 2e-6
MESH_SECONDS = 0.01
TABLE = re.compile(rb"(?:\xef\xbb\xbf)?+(?![\s{\[])[^\n,;\t]{0,200}+[,;\t][^\n]{0,100000}+\n")
"""A first line of text with several columns."""
ANSWER_BYTES = {JSON: 20, NPY: 8, NPZ: 12, NDJSON: 8}
"""Memory per number of an answer: the engine's pieces, the whole, and its encoding."""


@dataclass(slots=True)
class Posted:
    """A body that has been read but not decoded."""

    request: Request
    body: Body
    media: str
    """JSON for a mesh file, as that is what it is answered in."""
    mesh: MeshBody | None = None

    @classmethod
    async def read(cls, request: Request) -> "Posted":
        """First bytes outrank the Content-Type, which many clients get wrong or leave out."""
        body = await request.body()
        if body.startswith(NPY_MAGIC):
            return cls(request, body, NPY)
        if body.startswith(NPZ_MAGIC):
            return cls(request, body, NPZ)
        if body[:1] != b"{" and (kind := kind_of(bytes(body[:HEAD_BYTES]))):
            mesh = await MeshBody.parse(body, kind, int(request.front.settings.max_body_mb * MB))
            # Its arrays are copied once more, into the model's types and order.
            request.reserve(3 * mesh.nbytes)
            return cls(request, b"", JSON, mesh)
        declared = request.header("content-type").partition(";")[0].strip().lower()
        return cls(request, body, declared if declared in (NPY, NPZ) else JSON)

    @property
    def seconds(self) -> float:
        if self.mesh:
            return MESH_SECONDS
        return len(self.body) * SECONDS_PER_BYTE[self.media]

    def groups(self, signature: Signature, *names: str) -> dict[str, Arrays]:
        """Maps of named arrays, such as `inputs`. In npz a member is named `GROUP.NAME`."""
        if self.mesh and names != ("inputs",):
            raise UnsupportedMedia("A mesh file holds inputs alone. Send npz or JSON.")
        if self.mesh:
            return {"inputs": self.mesh.inputs(signature)}
        if self.media == JSON:
            if TABLE.match(self.body):
                raise UnsupportedMedia(f"body: a table, and not JSON, npy or npz. {AS_FILE}")
            document, model = read_json(self.body, self.request.reserve), self.request.model
            return _json_groups(document, signature, names, model.zoned if model else None)
        if self.media == NPY:
            name = only_array(signature) if names == ("inputs",) else None
            if name is None:
                raise UnsupportedMedia(
                    "npy holds one array, and this needs more. Send npz or JSON."
                )
            return {"inputs": {name: read_npy(self.body, name)}}
        groups: dict[str, Arrays] = {name: {} for name in names}
        kinds = {v.name: "M" * (v.units == DATES) + "U" * bool(v.choices) for v in signature.inputs}
        for key, array in read_npz(self.body, self.request.inflate, kinds).items():
            group, dot, name = key.partition(".")
            group, name = (group, name) if dot and group in groups else ("inputs", key)
            groups[group][name] = array
        return groups


@remembered
def only_array(signature: Signature) -> str | None:
    """The input that a bare array stands for: the required array, or else the only one."""
    arrays = [v for v in signature.inputs if v.axes]
    candidates = [v for v in arrays if v.required] or arrays or signature.inputs
    return candidates[0].name if len(candidates) == 1 else None


@remembered
def scalar_names(signature: Signature) -> Scalars:
    return tuple((v.name, bool(v.choices)) for v in signature.inputs if not v.axes)


def admit_batch(
    request: Request,
    signature: Signature,
    given: Arrays,
    steps: int | None,
    media: str,
    selection: Selection = PLAIN,
) -> Batch:
    """Validate inputs, and reserve the memory that their answer will take as `media`."""
    layout = tuple([(name, array.shape, array.dtype) for name, array in given.items()])
    arrangement, size = _admission(signature, layout, steps, media, selection)
    request.reserve(size)
    return arrangement.batch(given)


@remembered
def _admission(
    signature: Signature,
    layout: tuple[tuple[str, tuple[int, ...], np.dtype], ...],
    steps: int | None,
    media: str,
    selection: Selection,
) -> tuple[Arrangement, int]:
    """All that inputs' values do not change: whether they may be answered, and the bytes for it."""
    given = {name: np.broadcast_to(np.zeros((), dtype), shape) for name, shape, dtype in layout}
    if signature.stepping and "steps" in given:
        raise InputError("steps", "it among the inputs", "an option, as in ?steps=10")
    answer = None if selection.plain else selection.answer(signature)
    arrangement = Arrangement(signature, given, steps, answer)
    batch = arrangement.unchecked
    samples = len(batch)
    if samples > MAX_SAMPLES:
        remedy = "Split the batch, or submit a job."
        raise LimitError("inputs", f"{samples:,} samples", f"at most {MAX_SAMPLES:,}", remedy)
    fields = measure(signature, batch).outputs
    count, passing = samples * fields, 0
    if answer is not None:
        shapes = answer.output_shapes(batch.inputs, batch.steps)
        count, passing = samples * sum(map(math.prod, shapes.values())), 8 * fields
    if media == JSON and count > MAX_NUMBERS:
        got, expected = f"an answer of {count:,} numbers", f"at most {MAX_NUMBERS:,} in JSON"
        raise LimitError("inputs", got, expected, f"Send `Accept: {NPZ}`, or split the batch.")
    held = _copied_bytes(signature, given, batch) + passing
    # Each sample also has a source, a bound and perhaps a reason, however small it is.
    return arrangement, held + count * ANSWER_BYTES[media] + 256 * samples


def _copied_bytes(signature: Signature, given: Arrays, batch: Batch) -> int:
    """What validation has made anew: defaults, other types, and arrays with their gaps put in."""
    total = 0
    for variable in signature.inputs:
        posted, dtype = given.get(variable.name), np.dtype(variable.dtype)
        if posted is None:
            total += batch.inputs[variable.name][0].size * dtype.itemsize
        elif posted.dtype != dtype or variable.mask:
            total += posted.size * dtype.itemsize
    return total


def with_scalars(given: Arrays, scalars: Mapping[str, float | str]) -> Arrays:
    """Add the scalar inputs that came in the query."""
    if not scalars:
        return given
    for name in given.keys() & scalars.keys():
        raise InputError(name, "it in both the query and the body", "one of them")
    return given | {name: np.asarray(value) for name, value in scalars.items()}


async def answer_arrays(
    request: Request,
    media: str,
    document: Mapping[str, Any],
    arrays: Arrays,
    headers: dict[str, str],
) -> Answer:
    """`document` is the answer in JSON, and `arrays` are the same in npz. npy takes the first."""
    if media == NPY:
        return Answer(write_npy(next(iter(arrays.values()))), NPY, headers=headers)
    seconds = sum(value.size for value in arrays.values()) * SECONDS_PER_NUMBER[media]
    if media == NPZ:
        parts = await request.run(seconds, write_npz, arrays)
    else:
        parts = await request.run(seconds, write_json, document)
    return Answer(parts, media, headers=headers)


def prediction_document(
    prediction: Prediction, batched: bool, signature: Signature, selection: Selection
) -> dict[str, Any]:
    """As JSON values, in which a refused sample's outputs are null, as is each gap."""
    arrays: dict[str, Any] = dict(prediction.outputs)
    sources = prediction.source.tolist()
    if "refused" in sources:
        for name, value in prediction.outputs.items():
            rows = zip(value, sources, strict=True)
            arrays[name] = [None if source == "refused" else row for row, source in rows]
    arrays = unbatch(arrays, batched)
    names = [variable.name for variable in signature.outputs]
    document = {"outputs": {name: arrays[name] for name in names if selection.fields}}
    if selection.quantities:
        document["quantities"] = {
            each.name: {"value": arrays[each.name], "bound": arrays[each.name + BOUND]}
            for each in selection.quantities
        }
    if selection.bands:
        document["bands"] = {name: arrays[name + BAND] for name in names}
        document["error_bounds"] = {name: arrays[name + OWN_BOUND] for name in names}
    if labels := axis_labels(signature):
        document["labels"] = labels
    marks: dict[str, Any] = {"source": sources, "error_bound": prediction.error_bound}
    if any(prediction.reasons):
        marks["reason"] = [reason or None for reason in prediction.reasons]
    return document | unbatch(marks, batched)


@remembered
def axis_labels(signature: Signature) -> dict[str, tuple[str, ...]]:
    """The names along each axis of an answer that has them, such as the sensors'."""
    used = {name for variable in signature.outputs for name in variable.axes}
    return {axis.name: axis.labels for axis in signature.axes if axis.labels and axis.name in used}


def prediction_arrays(prediction: Prediction, batched: bool) -> Arrays:
    marks = {"source": prediction.source, "error_bound": prediction.error_bound}
    if any(prediction.reasons):
        marks["reason"] = np.array(prediction.reasons)
    return unbatch(prediction.outputs | marks, batched)


def value_names(signature: Signature, selection: Selection) -> list[str]:
    """The arrays of an answer that have derivatives: its fields and its quantities."""
    fields = signature.outputs if selection.fields else ()
    return [*(field.name for field in fields), *(each.name for each in selection.quantities)]


def bound_names(signature: Signature, selection: Selection) -> set[str]:
    """The arrays of an answer that are bounds on the others, and are NaN where none is known."""
    names = {quantity.name + BOUND for quantity in selection.quantities}
    endings = (BAND, OWN_BOUND) if selection.bands else ()
    return names | {v.name + ending for v in signature.outputs for ending in endings}


def worst_marks(prediction: Prediction) -> tuple[str, np.float32 | None]:
    """The worst source and the largest bound, if there is one."""
    sources, bounds = prediction.source.tolist(), prediction.error_bound
    if len(sources) == 1:
        source, bound = sources[0], bounds[0]
    else:
        source, bound = min(set(sources), key=WORST_FIRST.index), np.fmax.reduce(bounds)
    return source, None if math.isnan(bound) else bound


def prediction_headers(prediction: Prediction, **labels: str) -> dict[str, str]:
    """The worst marks, beside labels such as the model's name."""
    headers = _label_headers(*labels.items()).copy()
    headers["fieldcast-source"], bound = worst_marks(prediction)
    if bound is not None:
        headers["fieldcast-error-bound"] = str(bound)
    return headers


@lru_cache(256)
def _label_headers(*labels: tuple[str, str]) -> dict[str, str]:
    return {f"fieldcast-{name}": quote(value) for name, value in labels}


def derivative_headers(prediction: Prediction, **labels: str) -> dict[str, str]:
    """The bound is renamed, as it says nothing of the derivative."""
    headers = prediction_headers(prediction, **labels)
    if bound := headers.pop("fieldcast-error-bound", None):
        headers["fieldcast-prediction-error-bound"] = bound
    return headers


def unbatch(values: Mapping[str, Any], batched: bool) -> dict[str, Any]:
    return {name: value if batched else value[0] for name, value in values.items()}


def _json_groups(
    document: dict[str, Any], signature: Signature, names: tuple[str, ...], zoned: bool | None
) -> dict[str, Arrays]:
    for key in document:
        if key not in names:
            remedy = 'Arrays go under "inputs"; options such as steps are query parameters.'
            raise InputError(key, "an unknown member", " and ".join(names), remedy)
    groups: dict[str, dict[str, Array]] = {}
    for group in names:
        members = document.get(group)
        if not isinstance(members, dict):
            got = describe(members) if group in document else "nothing"
            raise InputError(group, got, "an object of named arrays")
        prefix = "" if group == "inputs" else f"{group}."
        variables = signature.outputs if group == "cotangents" else signature.inputs
        known = {v.name: v for v in variables if group == "inputs" or not v.choices}
        groups[group] = {
            name: read_variable(prefix + name, value, known.get(name), signature, zoned)
            for name, value in members.items()
        }
    return groups
