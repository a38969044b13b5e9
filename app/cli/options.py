"""Arguments that several commands take. Nothing heavy may be imported here."""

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
