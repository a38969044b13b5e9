"""One reader for every format, shared by training, evaluation, prediction and jobs."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from data_gen.equations.base import Equation
from data_gen.formats.layout.arrangement import Arrangement, StoredAxis
from data_gen.formats.layout.choice import Unnamed
from data_gen.formats.layout.dataset import FileDataset
from data_gen.formats.layout.gathering import Request, gather
from data_gen.formats.layout.inference import infer
from data_gen.formats.layout.matching import match
from data_gen.formats.layout.meaning import Model
from data_gen.formats.layout.options import Layout
from data_gen.formats.layout.preparing import prepare
from data_gen.formats.readers.storage import reading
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
    """Stream the samples of files, folders of runs, or zips of such folders.

    With no `signature`, one is derived from the data. With a model's, its variables are found in
    the data, which must agree with the model's `equation` and the provenance it was `trained_on`.
    An `untrusted` file may not refer to others, or unpack to a size far beyond its own.
    """
    listed = [Path(path) for path in ([paths] if isinstance(paths, Path | str) else paths)]
    trained_on = trained_on or {}
    if layout.fill is None and "fill" in trained_on:
        layout = layout.replace(fill=trained_on["fill"])
    request = Request(layout, signature, untrusted)
    with ExitStack() as resources:
        data = gather(listed, request, resources)
        with reading(data.title):
            viewer, contents = prepare(data, request), data.contents
            if signature is None and contents.signature and not layout.named:
                signature, equation = contents.signature, contents.equation
            if signature is None:
                dataset = infer(viewer)
            else:
                dataset = match(viewer, Model(signature, equation, trained_on), with_outputs)
        dataset.resources = resources.pop_all()
    return dataset
