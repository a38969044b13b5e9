"""One reader for every format, shared by training, evaluation, prediction and jobs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from data_gen.equations.base import Equation
from data_gen.formats.file_dataset import FileDataset
from data_gen.formats.layout.arrangement import FileArrangement, StoredAxis
from data_gen.formats.layout.choice import Unnamed
from data_gen.formats.layout.gathering import Gathered, gather
from data_gen.formats.layout.inference import infer
from data_gen.formats.layout.matching import match
from data_gen.formats.layout.meaning import ModelNeeds
from data_gen.formats.layout.options import Layout, Request, renames
from data_gen.formats.layout.preparing import prepare
from data_gen.formats.particles.opening import infer_particles, match_particles
from data_gen.formats.readers.mesh_files import mesh_contents
from data_gen.formats.readers.storage import reading
from data_gen.formats.series import open_series
from data_gen.mesh_files.kinds import Kind
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS, has_nodes
from data_gen.numerics.particles.description import has_particles
from data_gen.signature import Arrays, Signature

__all__ = [
    "FileArrangement",
    "FileDataset",
    "Layout",
    "StoredAxis",
    "Unnamed",
    "open_dataset",
    "open_parsed_mesh",
]


def open_dataset(
    paths: Path | str | Sequence[Path | str],
    layout: Layout = Layout(),  # noqa: B008 - immutable
    signature: Signature | None = None,
    with_outputs: bool = True,
    untrusted: bool = False,
    equation: Equation | None = None,
    trained_on: Mapping[str, Any] | None = None,
    examples: Arrays | None = None,
) -> FileDataset:
    """Stream the samples of files, folders of runs, or zips of such folders.

    With no `signature`, one is derived from the data. With a model's, its variables are found in
    the data, which must agree with the model's `equation` and the provenance it was `trained_on`.
    A model that knows one mesh takes that of its `examples` for data that has none.
    An `untrusted` file may not refer to others, or unpack to a size far beyond its own.
    """
    listed = [Path(path) for path in ([paths] if isinstance(paths, Path | str) else paths)]
    trained_on = trained_on or {}
    if layout.fill is None and "fill" in trained_on:
        layout = layout.replace(fill=trained_on["fill"])
    if has_nodes(signature) if signature else {POINTS, CELLS} <= renames(layout.inputs).keys():
        layout = layout.with_mesh_apart()
    layout = layout.replace(
        points=layout.points or tuple(trained_on.get("points", ())),
        cells=layout.cells or trained_on.get("cells"),
    )
    usual = examples if examples and trained_on.get("one_mesh") else {}
    mesh = {name: usual[name][0] for name in (POINTS, CELLS) if name in usual}
    known = frozenset(
        n for part in ("constants", "words", "unused") for n in trained_on.get(part, ())
    )
    tracks, from_names = (tuple(trained_on.get(part, ())) for part in ("tracks", "from_names"))
    request = Request(layout, signature, untrusted, mesh, tracks, known, from_names)
    if series := open_series(listed, request, trained_on, with_outputs):
        return series
    with ExitStack() as resources:
        data = gather(listed, request, resources)
        with reading(data.title):
            viewer, contents = prepare(data, request), data.contents
            if signature is None and contents.signature and not layout.named:
                signature, equation = contents.signature, contents.equation
            dataset: FileDataset
            if signature is None:
                dataset = infer_particles(viewer) if contents.tracks else infer(viewer)
            else:
                matched = match_particles if has_particles(signature) else match
                dataset = matched(viewer, ModelNeeds(signature, equation, trained_on), with_outputs)
        dataset.resources = resources.pop_all()
    return dataset


def open_parsed_mesh(kind: Kind, arrays: Arrays, signature: Signature) -> FileDataset:
    """The inputs that one mesh file holds for a model, less the scalars that it does not."""
    contents = mesh_contents(kind, arrays)
    held = {*contents.arrays, *contents.attributes}
    absent = [variable for variable in signature.inputs if variable.name not in held]
    if all(variable.required or not variable.axes for variable in absent):
        # No other array can be a mistyped input, for which a default would be taken.
        contents.auxiliary.update(contents.arrays)
    signature = signature.without([variable.name for variable in absent if not variable.axes])
    with reading("body"):
        viewer = prepare(Gathered(contents, "body"), Request(Layout(), signature, untrusted=True))
        return match(viewer, ModelNeeds(signature), with_outputs=False)
