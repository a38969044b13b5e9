"""`fieldcast prune`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.loading import lasting_imports
from data_gen.errors import InputError


def command(
    model: Annotated[Path, typer.Argument(help="A bundle's folder.")],
    versions: Annotated[list[str] | None, typer.Argument(help="Versions to delete.")] = None,
    keep: Annotated[
        int | None,
        typer.Option(min=0, help="Delete all but the current version and this many of the newest."),
    ] = None,
) -> None:
    """Delete versions that a model's folder keeps. The current one is never deleted."""
    if keep is None and not versions:
        raise InputError("VERSIONS", "nothing", "the versions to delete, or --keep N")
    with lasting_imports():
        from models.bundles.bundle import own_bundle
        from models.bundles.history import prune

    deleted = prune(own_bundle(model), keep, versions or ())
    typer.echo(f"Deleted {', '.join(deleted)}." if deleted else "There is nothing to delete.")
