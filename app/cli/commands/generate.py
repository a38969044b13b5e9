from pathlib import Path
from typing import Annotated

import typer

from app.cli.loading import lasting_imports
from app.cli.options import Assignments, Device, Overwrite, Ray, parse_assignments


def command(
    equation: Annotated[
        str, typer.Argument(help="burgers, darcy, navier-stokes, ..., or your own FILE.py.")
    ],
    samples: Annotated[int, typer.Option("-n", "--samples", min=1, help="How many to solve.")],
    output: Annotated[Path, typer.Option("-o", "--output", dir_okay=False, help="An HDF5 file.")],
    seed: Annotated[int, typer.Option(min=0, help="Sample i depends only on this and i.")] = 0,
    assignments: Assignments = None,
    device: Device = "auto",
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Solve an equation for random inputs. Repeat the command to resume it."""
    with lasting_imports():
        from app.cli.progress import progress_bar
        from data_gen.datasets.cluster import pick_worker_device
        from data_gen.datasets.generated import Request, write_dataset
        from data_gen.equations import EQUATIONS
        from data_gen.equations.registry import FILES_VARIABLE

    chosen = EQUATIONS.find(equation).parse(parse_assignments(assignments))
    request = Request(chosen, seed, samples, pick_worker_device(device, ray), ray)
    with progress_bar(chosen.name) as report:
        kept = write_dataset(request, output, overwrite, report)
    resumed = f" ({kept:,} from an earlier run)" if kept else ""
    typer.echo(f"{output}: {samples:,} samples of {chosen.name}{resumed}")
    if equation != chosen.name:
        file = equation.removesuffix(f":{chosen.name}")
        typer.echo(f"To give `train` and `serve` its solver: export {FILES_VARIABLE}={file}")
