"""Reads the arrays that go with a study: fixed inputs, samples to draw from, and readings."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from data_gen.choices import typed_value
from data_gen.datasets.dataset import Dataset, MemoryDataset
from data_gen.datasets.regridding import Regridding
from data_gen.datasets.study_designs import read_columns
from data_gen.errors import FormatError, InputError
from data_gen.formats import FileDataset, Layout, open_dataset
from data_gen.formats.layout.gathering import gather
from data_gen.formats.layout.options import Request, renames
from data_gen.formats.layout.published import usual_name
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle
from models.workflows.studies.request import Given


def read_given(
    bundle: Bundle,
    layout: Layout,
    resources: ExitStack,
    base: Path | None = None,
    fields: Path | None = None,
    observed: Path | None = None,
) -> Given:
    """The layout's table goes with the runs in `fields`. Without them it is a pool of its own."""
    signature = bundle.signature
    reading, pools = layout.replace(values=(), table=None, steps=None), list[Dataset]()
    if fields:
        data = _open(bundle, fields, reading.replace(table=layout.table))
        pools.append(resources.enter_context(data))
    elif layout.table:
        columns, units = read_columns(layout.table, [v.name for v in signature.inputs if v.choices])
        _check_units(signature, units)
        pools.append(pool_of(signature, _inputs_among(signature, columns)))
    fixed = _read_base(bundle, base, reading) if base else {}
    fixed |= {name: _typed(signature, name, value) for name, value in layout.values}
    return Given(fixed, pools, *(read_columns(observed) if observed else ()))


def _typed(signature: Signature, name: str, value: float | str) -> Array:
    """The study itself refuses a name that the model lacks."""
    variable = next((each for each in signature.inputs if each.name == name), Variable(name=name))
    return typed_value(variable, value)


def pool_of(signature: Signature, arrays: Arrays) -> Dataset:
    """From inputs that have a row for each sample."""
    variables = {variable.name: variable for variable in signature.inputs}
    for name, value in arrays.items():
        if name in variables and value.ndim != 1 + len(variables[name].axes):
            raise InputError(name, f"shape {list(value.shape)}", "a value of it for each sample")
    if unknown := arrays.keys() - variables.keys():
        expected = "one of " + ", ".join(variables)
        raise InputError(min(unknown), "an input that this model does not take", expected)
    own = _only(signature, set(arrays)).replace(outputs=())
    batch = check_batch(own, arrays)
    return MemoryDataset(own.resized(own.sizes(batch.inputs)), batch.inputs)


def _inputs_among(signature: Signature, columns: Arrays) -> Arrays:
    """A table may have other columns too, such as the runs' numbers or their results."""
    names = [variable.name for variable in signature.inputs]
    if not (found := {name: columns[name] for name in names if name in columns}):
        got = "the columns " + (", ".join(columns) or "of no numbers")
        raise InputError("--table", got, "one or more of " + ", ".join(names))
    return found


def _check_units(signature: Signature, units: dict[str, str]) -> None:
    for variable in signature.inputs:
        if variable.units and units.get(variable.name, "") not in ("", variable.units):
            got = f"a column in {units[variable.name]}"
            raise InputError(variable.name, got, f"it in {variable.units}, as the model has it")


def _read_base(bundle: Bundle, path: Path, layout: Layout) -> Arrays:
    if path.suffix.lower() == ".json":
        try:
            document = json.loads(path.read_bytes())
            worded = {v.name for v in bundle.signature.inputs if v.choices}
            given = document.get("inputs", document).items()
            return {name: np.asarray(x, str if name in worded else float) for name, x in given}
        except (ValueError, TypeError, AttributeError, RecursionError, OverflowError):
            raise FormatError(
                f"{path.name}: expected JSON that gives each input's numbers."
            ) from None
    with _open(bundle, path, layout) as data:
        if len(data) > 1:
            remedy = "To draw from them, pass the file as --fields."
            raise InputError("--base", f"{len(data):,} samples", "one", remedy)
        return {name: value[0] for name, value in data.read(0, 1).items()}


def _open(bundle: Bundle, path: Path, layout: Layout) -> FileDataset:
    """Those of the model's inputs that the data holds."""
    signature = bundle.signature
    if signature.is_series:
        return open_dataset(path, layout, signature, False, trained_on=bundle.manifest.data)
    with ExitStack() as resources:
        found = gather([path], Request(layout, signature, False), resources)
        arrays = {name: stored.size for name, stored in found.contents.arrays.items()}
        names = {
            *arrays,
            *found.table,
            *found.words,
            *found.contents.attributes,
            *renames(layout.inputs),
        }
        spare = {name for name, size in arrays.items() if size > 1}
    held = {v.name for v in signature.inputs if usual_name(v.name) in map(usual_name, names)}
    # A field may be a file's one nameless array, or the first frame of a trajectory.
    if spare - held - {axis.name for axis in signature.axes}:
        state = dict(signature.rollout.state) if signature.rollout else {}
        fields = {v.name for v in signature.inputs if v.required and signature.is_field(v)}
        held |= (fields if not held & fields else set()) | {n for n in state if state[n] in names}
    if not held:
        expected = "one or more of " + ", ".join(variable.name for variable in signature.inputs)
        raise InputError(path.name, found.contents.listing(), expected, "--inputs renames arrays.")
    known = (bundle.equation, bundle.manifest.data)
    data = open_dataset(path, layout, _only(signature, held), False, False, *known, bundle.examples)
    moved = Regridding(signature, data.signature).axes
    if moved or data.ragged:
        data.close()
        got = f"other nodes along {' and '.join(moved)}" if moved else "runs of several shapes"
        raise InputError(path.name, got, "the model's nodes, and one length for all runs")
    return data


def _only(signature: Signature, names: set[str]) -> Signature:
    rollout = signature.rollout and signature.rollout.replace(
        state=tuple(pair for pair in signature.rollout.state if pair[0] in names),
        forcing=tuple(name for name in signature.forcing if name in names),
        durations=signature.rollout.durations if signature.rollout.durations in names else None,
    )
    inputs = tuple(variable for variable in signature.inputs if variable.name in names)
    return signature.replace(inputs=inputs, rollout=rollout)
