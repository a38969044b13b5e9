"""Reads a file that a client sent, trusting nothing in it."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from app.options import PolicyOptions
from app.served import Served
from data_gen.formats import FileDataset, Layout
from data_gen.settings import Settings
from models.batch_prediction import bundle_data


class LayoutOptions(Settings):
    """For a file whose layout is not plain. They mean what `fieldcast predict`'s flags do."""

    inputs: str = Field("", description="The file's arrays to use, as ARRAY or NAME=ARRAY.")
    axes: str = Field("", description="An array's axes, as ARRAY=sample,x,y; join several by `;`.")
    ignore: str = Field("", description="Arrays and attributes to pass over.")
    start: int | None = Field(None, ge=0, description="Frames to skip before the initial state.")

    def open(self, path: Path, model: Served, scalars: Mapping[str, float]) -> FileDataset:
        layout = Layout(
            inputs=_split(self.inputs, ","),
            axes=_split(self.axes, ";"),
            ignore=_split(self.ignore, ","),
            start=self.start,
            values=tuple(scalars.items()),
        )
        return bundle_data(model.bundle, path, layout, with_outputs=False, untrusted=True)


class JobOptions(PolicyOptions, LayoutOptions):
    model: str = Field(description="The model's name.")


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(separator))))
