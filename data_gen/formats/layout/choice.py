"""Chooses the inputs and outputs that the user has not named."""

import shlex
from collections.abc import Mapping

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.meaning import is_bookkeeping
from data_gen.formats.layout.options import renames
from data_gen.formats.layout.published import starts
from data_gen.formats.layout.run_tables import some
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import GEOMETRY, Contents, on_mesh
from data_gen.numerics.ties import find_ties
from data_gen.signature import Array


class Unnamed(FormatError):
    """Nothing shows which arrays are the inputs and which the outputs."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(
            "Say which arrays to use with --inputs and --outputs."
            f" The file holds {contents.listing()}. To forecast sensors, give --horizon."
        )
        self.contents = contents


def chosen_arrays(viewer: Viewer) -> tuple[dict[str, str], dict[str, str]]:
    """The inputs' and the outputs' arrays, by the names that they are to have."""
    layout, contents = viewer.layout, viewer.contents
    if layout.values:
        raise InputError("--value", "a number for every sample", "one only for a trained model")
    inputs, outputs = renames(layout.inputs), renames(layout.outputs)
    if contents.has_mesh:
        inputs = {name: array for name, array in inputs.items() if array not in GEOMETRY}
    if inputs and outputs:
        return inputs, outputs
    numbers = _run_numbers(viewer)
    # A lone number is a setting of the whole file.
    names = [n for n in contents.candidates() if contents[n].size > 1 and n not in numbers]
    known = [name for name in contents.inputs if name in names or name in numbers]
    names = [name for name in names if name not in contents.tags]
    left_over: list[str] = []
    if not outputs:
        implied, outputs = _implied(viewer, names, {*inputs.values(), *known})
        known += implied
    elif not set(outputs.values()) <= set(contents.outputs):
        known = [name for name in names for output in outputs.values() if starts(name, output)]
        left_over = [name for name in names if name not in (*known, *outputs.values())]
    parameters = [name for name, drives in numbers.items() if drives]
    chosen = [
        name
        for name in dict.fromkeys([*known, *contents.tags, *parameters])
        if name not in outputs.values()
    ]
    _check_left_over(viewer, left_over, chosen, [*outputs.values()])
    return inputs or {name: name for name in chosen}, outputs


def check_no_results(viewer: Viewer, chosen: Mapping[str, View], kept: Array) -> None:
    """A table often lists results, such as a drag, beside the parameters. No request has those."""
    numbers = [n for n, view in chosen.items() if view.samples and view.stored.shape[1:] == ()]
    if viewer.layout.inputs or len(numbers) < 2:
        return
    columns, names = list[Array](), list[str]()
    for name in numbers:
        values, words = chosen[name].stored.whole()[kept], len(chosen[name].stored.choices)
        own = [values == place for place in range(words)] or [values]
        columns, names = columns + own, names + [name] * len(own)
    runs = np.unique(np.column_stack(columns), axis=0)
    # A result differs in nearly every run, unlike a swept parameter or a material's density.
    certain = {*viewer.contents.inputs, *viewer.contents.prescribed}
    eligible = [
        len(np.unique(column)) > max(2, len(runs) / 2) and name not in certain
        for name, column in zip(names, runs.T, strict=True)
    ]
    if results := [names[tie.column] for tie in find_ties(runs, np.array(eligible))]:
        rest = shlex.quote(",".join(name for name in chosen if name not in results))
        raise FormatError(
            f"{some(results)} follow{'s' * (not results[1:])} from the runs' other numbers, as a"
            f" result would. Name only the parameters, as in --inputs {rest}. If all of them are"
            f" parameters, give --inputs {shlex.quote(','.join(chosen))}."
        )


def _check_left_over(
    viewer: Viewer, names: list[str], chosen: list[str], outputs: list[str]
) -> None:
    """With no --inputs, an array that differs from run to run may well drive the outputs."""
    doubtful = [name for name in names if _may_drive(viewer, name, outputs, bool(chosen))]
    if doubtful:
        listed = some([f"{name} {list(viewer.contents[name].shape)}" for name in doubtful])
        # Either flag replaces what was implied or given, so each is spelled out in full.
        used = shlex.quote(",".join([*chosen, *doubtful]))
        ignored = shlex.quote(",".join([*viewer.layout.ignore, *doubtful]))
        subject = f"Each of {listed}" if doubtful[1:] else listed
        raise FormatError(
            f"{subject} differs from run to run, and may be an input."
            f" Give --inputs {used} to use it, or --ignore {ignored} to leave it out."
        )


def _may_drive(viewer: Viewer, name: str, outputs: list[str], driven: bool) -> bool:
    """An array of an output's shape, or with more axes, is taken for another result.

    A table's column is not, unless something else is known to drive the outputs.
    """
    stored, shapes = viewer.contents[name], [viewer.contents[output].shape for output in outputs]
    shape = max(shapes, key=len)
    if len(stored.shape) > len(shape) or stored.shape[:1] != shape[:1]:
        return False
    if len(stored.shape) == len(shape) and stored.shape in shapes and (driven or shape[1:]):
        return False
    if on_mesh(stored.labels) or is_bookkeeping(name):
        return False
    if viewer.data.table and stored.size == shape[0]:
        return False  # The table lists the parameters, so another number is a result.
    count = min(shape[0], 2 + 2**20 * shape[0] // stored.size)
    head = stored.read((slice(0, count), *stored.everything[1:]))
    # NaN stands for a failed run, or pads a shorter one.
    return bool((np.fmax.reduce(head) > np.fmin.reduce(head)).any())


def _run_numbers(viewer: Viewer) -> dict[str, bool]:
    """The numbers that each run has of its own, and whether each is taken for a parameter.

    Those of a table or of a file of parameters are, if they vary. Others that differ between files
    may be results: any beside a table, and those in other settings beside a file of parameters.
    """
    data, contents, found = viewer.data, viewer.contents, {}
    for name in contents.candidates():
        stored = contents[name]
        if name in data.table or (data.runs and stored.size == stored.shape[0]):
            values = stored.whole()
            varies = len(np.unique(values[np.isfinite(values)])) > 1
            if name in data.table or name in data.shared_by_file or not varies:
                found[name] = varies and not is_bookkeeping(name, stored.units)
    listed = {*data.table, *(name for name, own in contents.settings.items() if own)}
    if data.table and not contents.published:
        listed -= {name for name in found.keys() & contents.prescribed if _in_table(viewer, name)}
        return {name: drives and name in listed for name, drives in found.items()}
    if any(map(found.get, listed)):
        found |= dict.fromkeys(found.keys() & contents.settings.keys() - listed, False)
    return found


def _in_table(viewer: Viewer, name: str) -> bool:
    """Whether a setting repeats a column under another name, perhaps to fewer digits."""
    own = viewer.contents[name].whole().ravel()
    columns = (stored.whole() for stored in viewer.data.table.values())
    there, slack = np.isfinite(own), 1e-3 * (np.fmax.reduce(own) - np.fmin.reduce(own))
    return name not in viewer.data.table and any(
        x.shape == own.shape and (abs(x - own)[there] <= slack).all() for x in columns
    )


def _implied(viewer: Viewer, names: list[str], given: set[str]) -> tuple[list[str], dict[str, str]]:
    contents = viewer.contents
    inputs: list[str] = []
    outputs = [name for name in contents.outputs if name in names]
    if not outputs:
        pairs = [(a, b) for a in names[:8] for b in names[:8] if starts(a, b) or a + b == "au"]
        free = [name for name in names if name not in given]
        inputs, outputs = ([pairs[0][0]], [pairs[0][1]]) if len(pairs) == 1 else ([], free[:1])
    others = [name for name in names if name not in (*inputs, *outputs, *given)]
    count = contents[outputs[0]].shape[0] if outputs else 0
    # Leaving out an array that has one entry per sample could leave out an input.
    doubt = contents.has_mesh and others
    if not outputs or doubt or any(count in contents[name].shape[:2] for name in others):
        raise Unnamed(contents)
    return inputs, {name: name for name in outputs}
