"""`fieldcast compare`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import Device, split_names


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    small: Annotated[
        bool, typer.Option("--small", help="Shrink everything to suit a CPU.")
    ] = False,
    only: Annotated[
        str | None,
        typer.Option(help="Some of burgers, darcy, navier-stokes-1e-4, navier-stokes-1e-5, pinn."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Train each grid model for this many steps.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="A cap on each training run.")] = None,
    public: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder with burgers_shock.mat, AC.mat and NLS.mat, to test the PINNs against.",
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Compare CNN, FNO, XD and the PINNs on equal terms. Run it again to resume."""
    from app.cli.progress import progress_bar
    from data_gen.tensors import pick_device
    from models.workflows.comparison.study import PARTS, Study

    study = Study.parse({"small": small, "steps": steps, "minutes": minutes})
    with progress_bar("comparing") as report:
        tables = study.run(output, pick_device(device), split_names(only) or PARTS, public, report)
    typer.echo(tables)
