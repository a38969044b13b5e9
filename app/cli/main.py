"""Gathers the commands, and turns a failure into one line and a non-zero exit."""

import importlib
import os
import pkgutil
import sys

import typer

from app.cli import commands
from data_gen.errors import FieldcastError

cli = typer.Typer(
    help="Fast PDE surrogates with calibrated error bounds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help starts several times sooner than rich's.
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    name = module.name.strip("_").replace("_", "-")
    cli.command(name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    # torch's idle threads otherwise spin for milliseconds. On a core shared with each other, or
    # with other work, that slows everything severalfold. It is read as torch loads.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        cli()
    except FieldcastError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
