"""Arguments that several commands take. Nothing heavy may be imported here."""

import itertools
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from data_gen.errors import InputError
from data_gen.files import check_output, unrelated_picture

Model = Annotated[str, typer.Argument(help="A shipped model's name, or a bundle folder.")]
Device = Annotated[str, typer.Option(envvar="FIELDCAST_DEVICE", help="auto, cpu, cuda or cuda:N.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace an output that is not an earlier result like this."),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on a running Ray cluster: HOST:PORT, or auto."),
]


class Fallback(StrEnum):
    solver = "solver"
    refuse = "refuse"
    none = "none"


def parse_assignments(assignments: list[str] | None) -> dict[str, str | list[str]]:
    """`--set` values by key. A value with commas becomes a list."""
    values: dict[str, str | list[str]] = {}
    for assignment in assignments or []:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError("--set", repr(assignment), "KEY=VALUE")
        values[key.replace("-", "_")] = split_names(value) if "," in value else value
    return values


def split_names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def unused_picture(stem: str) -> Path:
    """A default name for a picture, which replaces no file."""
    names = (Path(f"{stem}-{n}.png" if n > 1 else f"{stem}.png") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


def picture_path(given: Path | None, stem: str, overwrite: bool, inputs: Iterable[Path]) -> Path:
    """Where to draw: the name that was `given`, if it may be replaced, or else an unused one."""
    if given is None:
        return unused_picture(stem)
    check_output(given, overwrite, unrelated_picture, inputs)
    return given
