"""`fieldcast rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.loading import lasting_imports


def command(
    model: Annotated[Path, typer.Argument(help="A bundle's folder.")],
    version: Annotated[
        str | None,
        typer.Argument(help="A kept version. By default, the one that the current one replaced."),
    ] = None,
) -> None:
    """Make a kept version the current one. A running server follows, and nothing is deleted."""
    with lasting_imports():
        from models.bundles.bundle import own_bundle
        from models.bundles.history import roll_back

    was, now = roll_back(own_bundle(model), version)
    if was == now:
        typer.echo(f"{model} is at version {now} already.")
    else:
        undo = f" To undo that: fieldcast rollback {model} {was}" if was else ""
        typer.echo(f"{model} is now at version {now}.{undo}")
