"""Gathers the commands, and turns a failure into one line and a non-zero exit."""

import importlib
import os
import pkgutil
import sys

import typer

from app.cli import commands
from data_gen.allocator import keep_freed_memory
from data_gen.errors import FieldcastError

WAITING = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1", "OMP_WAIT_POLICY": "ACTIVE"}
"""How torch's idle threads wait, in GNU's OpenMP and in LLVM's. A long spin on a shared core slows
everything severalfold. So does sleeping at once, as GNU's does under any other policy while two
threads use torch.
"""
BLAS_SPIN = "16"
"""NumPy's and SciPy's idle threads spin for 2 to this power of cycles. Left to spin far longer,
they hold the cores that torch needs next, as between the steps of an optimiser.
"""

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
    # These are read as the libraries load.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", BLAS_SPIN)
    if not WAITING.keys() & os.environ.keys():
        os.environ.update(WAITING)
    keep_freed_memory()
    try:
        cli()
    except FieldcastError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
