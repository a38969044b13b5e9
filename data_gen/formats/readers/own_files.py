"""The datasets and results that fieldcast itself writes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.datasets.generated import FORMAT, FORMAT_VERSION, SIZE
from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError
from data_gen.formats.readers.cf import text
from data_gen.formats.readers.contents import (
    COMPONENT,
    GEOMETRY,
    SAMPLE,
    TIME,
    Contents,
    Index,
    Stored,
)
from data_gen.numerics.mesh_geometry.description import has_mesh, is_geometry
from data_gen.signature import Array, Signature

_RESULT, _RUNS = "fieldcast-result", "fieldcast-runs"


def recognise(contents: Contents, attributes: Mapping[str, Any]) -> None:
    """Take what a file's root `attributes` say of it, if it is one of ours."""
    written_as = text(attributes["format"])
    if written_as in (FORMAT, _RESULT, _RUNS):
        contents.words = {n: x for n, x in contents.words.items() if n in contents.unreadable}
    if written_as == FORMAT:
        _dataset(contents, attributes)
    elif written_as == _RESULT:
        _result(contents, attributes)
    elif written_as == _RUNS:
        _runs(contents, attributes)


def _unfinished(kind: str, command: str) -> FormatError:
    return FormatError(f"This {kind} is unfinished. Repeat its `fieldcast {command}` command.")


def _runs(contents: Contents, attributes: Mapping[str, Any]) -> None:
    """From `generate --solver`: plain arrays, with a header that gives their roles."""
    header = json.loads(attributes["header"])
    if not (attributes["complete"] and header["outputs"]):
        raise _unfinished("dataset", "generate")
    contents.kind, contents.attributes = "a solver's runs", {}
    contents.inputs, contents.outputs = tuple(header["inputs"]), tuple(header["outputs"])
    contents.names = tuple(header["names"])
    for name in (*contents.inputs, *contents.outputs):
        if name not in contents.words and len(contents[name].shape) == 1:
            contents.label(name, (SAMPLE,))


def _result(contents: Contents, attributes: Mapping[str, Any]) -> None:
    if not attributes.get("complete", True):
        raise _unfinished("result", "predict")
    contents.attributes = {}
    contents.auxiliary.add("error_bound")
    # A result of format 1 has only its arrays.
    if "contents" not in attributes:
        return
    described = json.loads(attributes["contents"])
    roles = {"time": TIME, "component": COMPONENT}
    labels = {d["name"]: roles.get(d["kind"], d["name"]) for d in described["dimensions"]}
    for entry in (entry for entry in described["entries"] if entry["name"] in contents.arrays):
        if entry["role"] in ("output", "input"):
            leading = [] if entry["shared"] or described["samples"] is None else [SAMPLE]
            contents.label(entry["name"], (*leading, *(labels[axis] for axis in entry["axes"])))
        else:
            contents.auxiliary.add(entry["name"])


def _dataset(contents: Contents, attributes: Mapping[str, Any]) -> None:
    version = attributes["format_version"]
    if version > FORMAT_VERSION:
        raise FormatError(
            f"Dataset format {version}, but this release reads up to {FORMAT_VERSION}."
            " Upgrade fieldcast."
        )
    if not attributes["complete"]:
        raise _unfinished("dataset", "generate")
    signature = Signature.model_validate_json(attributes["signature"])
    name, settings = text(attributes["equation"]), json.loads(attributes["settings"])
    contents.kind, contents.attributes = "fieldcast dataset", {}
    contents.provenance = {"equation": name, "settings": settings, "seed": int(attributes["seed"])}
    # A user's equation that is not installed here leaves plain data.
    contents.equation = EQUATIONS[name].parse(settings) if name in EQUATIONS.rows else None
    if version == 1 and contents.equation and not signature.rollout:
        # Format 1 gave no rollout to an equation that maps past frames to future ones.
        signature = signature.replace(rollout=contents.equation.signature.rollout)
    contents.signature = signature
    for variable in signature.variables:
        axes = map(signature.axis, variable.axes)
        roles = {"steps": TIME, "component": COMPONENT, "points": COMPONENT}
        labels = tuple(roles.get(axis.kind, axis.name) for axis in axes)
        if has_mesh(signature) and is_geometry(variable):
            labels = GEOMETRY[variable.name]
            contents.auxiliary.add(variable.name)
        contents.label(variable.name, (SAMPLE, *labels))
        if labels and SIZE + labels[-1] in contents.arrays:
            stored, sizes = contents[variable.name], contents[SIZE + labels[-1]]
            contents.arrays[variable.name] = _without_padding(stored, sizes)
    for name in [name for name in contents.arrays if name.startswith(SIZE)]:
        contents.label(name, (SAMPLE,))
        contents.auxiliary.add(name)


def _without_padding(stored: Stored, sizes: Stored) -> Stored:
    """Past a sample's own size, its first value stands in for NaN, which would seem a gap."""

    def read(index: Index) -> Array:
        values = stored.read(index)
        ends = sizes.read(index[:1]).reshape(-1, *[1] * (values.ndim - 1))
        return np.where(np.arange(index[-1].start, index[-1].stop) < ends, values, values[..., :1])

    return replace(stored, read=read)
