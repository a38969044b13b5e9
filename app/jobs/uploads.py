"""Reads a file that a client sent, trusting nothing in it."""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from app.http.options import ModelOptions
from app.runtime.served import Served
from data_gen.errors import FormatError, InputError
from data_gen.formats import FileDataset, Layout
from data_gen.settings import Settings
from models.inference.batch_prediction import bundle_data

_FLAG = re.compile(
    r"--(inputs|axes|ignore|start|steps|value|fill|points|cells|time|sensor)\b"
    r"(?: (?=\S+=)|(?<=ignore) )?"
)
_RENAMED = {"value": "?", "fill": "?fill_values="}
_RENAMED |= {name: f"?inputs={name}=ARRAY" for name in ("points", "cells")}
_RENAMED |= {name: f"?{name}_column=" for name in ("time", "sensor")}


class LayoutOptions(Settings):
    """For a file whose layout is not plain. They mean what `fieldcast predict`'s flags do."""

    inputs: str = Field("", description="The file's arrays to use, as ARRAY or NAME=ARRAY.")
    axes: str = Field("", description="An array's axes, as ARRAY=sample,x,y; join several by `;`.")
    ignore: str = Field("", description="Arrays and attributes to pass over.")
    fill_values: str = Field("", description="Numbers that mark an absent value, joined by `,`.")
    defaults: tuple[str, ...] = Field(
        (), description="NAME:VALUE, for a number or a choice that the file may lack."
    )
    start: int | None = Field(None, ge=0, description="Frames to skip before the initial state.")
    time_column: str | None = Field(None, description="The times of a log or of sensors.")
    sensor_column: str | None = Field(None, description="The sensors' names, in a long table.")

    def open(self, path: Path, model: Served, scalars: Mapping[str, float | str]) -> FileDataset:
        layout = Layout.parse(
            {
                "inputs": _split(self.inputs, ","),
                "axes": _split(self.axes, ";"),
                "ignore": _split(self.ignore, ","),
                "fill": _split(self.fill_values, ","),
                "start": self.start,
                "time": self.time_column,
                "sensor": self.sensor_column,
                "defaults": [entry.rpartition(":")[::2] for entry in self.defaults],
                "values": tuple(scalars.items()),
            }
        )
        try:
            return bundle_data(model.bundle, path, layout, with_outputs=False, untrusted=True)
        except (InputError, FormatError) as error:
            raise type(error)(*map(_as_parameters, error.args)) from None


class JobOptions(ModelOptions, LayoutOptions):
    model: str = Field(description="The model's name.")
    filename: str | None = Field(None, max_length=255, description="A name to list the job by.")


def _as_parameters(message: str) -> str:
    """The readers name the command line's flags, which are query parameters here."""
    return _FLAG.sub(lambda flag: _RENAMED.get(flag[1], f"?{flag[1]}="), message)


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(separator))))
