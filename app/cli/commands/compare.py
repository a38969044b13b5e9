"""`fieldcast compare`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import Device, Overwrite, split_names


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    small: Annotated[
        bool, typer.Option("--small", help="Shrink everything to suit a CPU.")
    ] = False,
    only: Annotated[
        str | None,
        typer.Option(help="Some of burgers, darcy, navier-stokes-1e-4, navier-stokes-1e-5."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Train each grid model for this many steps.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="A cap on each training run.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Compare CNN, FNO and XD on equal terms. Run it again to resume."""
    from app.cli.progress import progress_bar
    from data_gen.tensors import pick_device
    from models.workflows.comparison.folder import Comparison
    from models.workflows.comparison.problems import PROBLEMS

    comparison = Comparison.parse({"small": small, "steps": steps, "minutes": minutes})
    with progress_bar("comparing") as report:
        parts = split_names(only) or list(PROBLEMS)
        tables = comparison.run(output, pick_device(device), parts, report, overwrite)
    typer.echo(tables)
