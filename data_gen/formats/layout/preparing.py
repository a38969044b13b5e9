"""Sorts gathered arrays into coordinates, candidates and those to pass over."""

from collections import Counter

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.coordinates import Coordinates, find_coordinates
from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.meaning import UNITS
from data_gen.formats.layout.options import NamedAxes, Request
from data_gen.formats.layout.published import recognise_pairs
from data_gen.formats.layout.run_names import add_named_numbers
from data_gen.formats.layout.views import Viewer
from data_gen.formats.layout.words import offer
from data_gen.formats.readers.contents import TIME, Contents, coordinate_label, in_memory
from data_gen.formats.readers.remarks import VERDICT


def prepare(data: Gathered, request: Request) -> Viewer:
    contents, layout, signature = data.contents, request.layout, request.signature
    contents.provenance = {"format": contents.kind, **contents.provenance}
    if not request.untrusted:
        contents.provenance["file"] = data.title
    add_named_numbers(data, request)
    axes = [axis.name for axis in signature.space] if signature else []
    ignored = {coordinate_label(name) for name in layout.ignore}
    known = {
        *contents.arrays,
        *contents.attributes,
        *contents.unreadable,
        *contents.words,
        *data.words,
        *data.table,
        *data.ignored,
        *axes,
        UNITS,
    }
    labels = {*map(coordinate_label, contents.arrays), *contents.coordinates}
    for name in layout.ignore:
        if name not in known and coordinate_label(name) not in labels:
            raise InputError("--ignore", repr(name), f"one of {contents.listing()}")
    taken = {*request.arrays, *contents.inputs, *contents.outputs}
    coordinates = find_coordinates(data, taken, ignored, axes if signature else None)
    _add_table(data)
    for name in layout.ignore:
        if name in layout.named:
            raise InputError("--ignore", repr(name), "no array that is an input or an output")
        contents.arrays.pop(name, None)
        contents.attributes.pop(name, None)
        contents.unreadable.pop(name, None)
        data.words.pop(name, None)
    for name in [name for name in data.words if VERDICT.fullmatch(name) and name not in taken]:
        data.verdicts[name] = data.words.pop(name)
    if signature is None:
        offer(data, taken, choosing=not layout.inputs)
    for name in (*layout.named, *layout.gaps, *NamedAxes(layout).by_array):
        if name in contents.attributes and name not in contents.arrays:
            contents.arrays[name] = in_memory(contents.attributes.pop(name))
        if name not in data.words:
            contents[name]  # Refuses a name that the data does not have.
    recognise_pairs(contents)
    if not data.runs:
        _label_one_run(contents, coordinates)
    return Viewer(data, coordinates, layout, layout.fill or ())


def _add_table(data: Gathered) -> None:
    """A number that the runs' own files hold too must be the same there."""
    for name, column in data.table.items():
        held = data.contents.arrays.get(name)
        if held and held.size != column.size:
            raise FormatError(f"{name}: is a column of the table and an array. Rename one of them.")
        ours = column.whole()
        theirs = held.whole().ravel() if held else data.contents.attributes.pop(name, ours)
        for run in (abs(ours - theirs) > 1e-3 * abs(ours)).nonzero()[0][:1]:
            got = f"{ours[run]:g} in the table for {data.name(run)}"
            raise InputError(name, got, "the value that the run's own file states")
        data.contents.arrays[name] = column
        data.contents.auxiliary.discard(name)
        data.joined.pop(name, None)


def _label_one_run(contents: Contents, coordinates: Coordinates) -> None:
    """An array as large as all of the file's coordinates, in any order, is one run in time."""
    lengths = {label: len(nodes) for label, nodes in coordinates.nodes.items()}
    sizes = Counter(lengths.values())
    candidates = contents.candidates()
    if len(lengths) < 2 or sizes[lengths.get(TIME, 0)] != 1:
        return
    if any(len(contents[name].shape) > len(lengths) for name in candidates):
        return
    for name in candidates:
        if not contents[name].labels and Counter(contents[name].shape) == sizes:
            free = list(dict.fromkeys([*coordinates.order, *sorted(lengths)]))
            labels = []
            for size in contents[name].shape:
                labels.append(next(label for label in free if lengths[label] == size))
                free.remove(labels[-1])
            contents.label(name, tuple(labels))
