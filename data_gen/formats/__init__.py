"""One reader for every format, shared by training, evaluation, prediction and jobs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data_gen.equations.base import Equation
from data_gen.errors import InputError
from data_gen.formats.layout.arrangement import Arrangement, StoredAxis
from data_gen.formats.layout.inference import Unnamed, infer
from data_gen.formats.layout.matching import match
from data_gen.formats.layout.meaning import Model, physical_settings
from data_gen.formats.layout.options import Layout, renames
from data_gen.formats.layout.published import label_histories, recognise
from data_gen.formats.layout.views import FileDataset, Viewer
from data_gen.formats.readers.contents import Contents, coordinate_label
from data_gen.formats.readers.opening import read_contents
from data_gen.formats.readers.storage import Opened, reading
from data_gen.signature import Signature

__all__ = ["Arrangement", "FileDataset", "Layout", "StoredAxis", "Unnamed", "open_dataset"]


def open_dataset(
    paths: Path | str | Sequence[Path | str],
    layout: Layout = Layout(),  # noqa: B008 - immutable
    signature: Signature | None = None,
    with_outputs: bool = True,
    untrusted: bool = False,
    equation: Equation | None = None,
    trained_on: Mapping[str, Any] | None = None,
) -> FileDataset:
    """Stream the samples of a file, whose format is told from its content.

    With no `signature`, one is derived from the file. With a model's, its variables are found in
    the file, which must agree with the model's `equation` and the provenance it was `trained_on`.
    An `untrusted` file may not refer to others, or unpack to a size far beyond its own.
    """
    (path,) = [paths] if isinstance(paths, Path | str) else paths
    opened = Opened(Path(path), untrusted)
    try:
        with reading("file" if untrusted else opened.path.name):
            contents = _prepared(opened, layout, signature)
            viewer = Viewer(contents, layout, opened)
            if signature is None and contents.signature and not (layout.inputs or layout.outputs):
                signature, equation = contents.signature, contents.equation
            if signature is None:
                return infer(viewer)
            return match(viewer, Model(signature, equation, trained_on or {}), with_outputs)
    except BaseException:
        opened.close()
        raise


def _prepared(opened: Opened, layout: Layout, signature: Signature | None) -> Contents:
    contents = read_contents(opened)
    recognise(contents)
    opened.check_unpacked(sum(stored.nbytes for stored in contents.arrays.values()))
    contents.provenance = {"format": contents.kind, **contents.provenance}
    if not opened.untrusted:
        contents.provenance["file"] = opened.path.name
    if contents.equation:
        contents.attributes |= physical_settings(contents.equation)
    named = {*renames(layout.inputs).values(), *renames(layout.outputs).values()}
    for name in (*named, *layout.named_axes()):
        contents[name]  # Refuses a name that the file does not have.
    if signature:
        named |= {variable.name for variable in signature.inputs + signature.outputs}
    contents.find_coordinates({*named, *contents.inputs, *contents.outputs})
    for name in layout.ignore:
        label = coordinate_label(name)
        held = name in contents.arrays or name in contents.attributes
        if not held and label not in contents.coordinates:
            raise InputError("--ignore", repr(name), f"one of {contents.listing()}")
        contents.arrays.pop(name, None)
        contents.attributes.pop(name, None)
        contents.coordinates.pop(label, None)
    label_histories(contents)
    return contents
