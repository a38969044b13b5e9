"""Arguments that several commands take. Nothing heavy may be imported here."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from data_gen.errors import InputError

Model = Annotated[str, typer.Argument(help="A shipped model's name, or a bundle folder.")]
Device = Annotated[str, typer.Option(envvar="FIELDCAST_DEVICE", help="auto, cpu, cuda or cuda:N.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]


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
