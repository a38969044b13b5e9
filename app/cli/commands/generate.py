from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.loading import lasting_imports
from app.cli.options import Assignments, Device, Overwrite, Ray, parse_assignments
from app.cli.own_solver_options import Solver, SolverSeconds, SolverWorkers, own_solver
from data_gen.errors import InputError

if TYPE_CHECKING:
    from data_gen.datasets.generated import Request
    from data_gen.equations.base import Equation
    from data_gen.own_solver.designs import Design
    from data_gen.own_solver.processes import Pool

MOST_NAMED = 20


def command(
    output: Annotated[Path, typer.Option("-o", "--output", dir_okay=False, help="An HDF5 file.")],
    equation: Annotated[
        str | None,
        typer.Argument(help="burgers, darcy, ..., your own FILE.py, or a folder from `discover`."),
    ] = None,
    samples: Annotated[
        int | None, typer.Option("-n", "--samples", min=1, help="How many to solve.")
    ] = None,
    solver: Solver = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LOW:HIGH", help="An input of --solver; may be repeated."),
    ] = None,
    table: Annotated[
        Path | None, typer.Option(help="A CSV file with a row for each run of --solver.")
    ] = None,
    solver_seconds: SolverSeconds = None,
    solver_workers: SolverWorkers = None,
    seed: Annotated[int, typer.Option(min=0, help="Sample i depends only on this and i.")] = 0,
    assignments: Assignments = None,
    device: Device = "auto",
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a dataset with an equation or your own solver. Repeat the command to resume it."""
    if (equation is None) == (solver is None):
        raise InputError("EQUATION", "both" if solver else "nothing", "an equation or --solver")
    if equation is None and (assignments or ray):
        remedy = "--vary NAME=NUMBER fixes an input, and --solver-workers sets the runs at once."
        raise InputError("--solver", "--set or --ray too", "neither", remedy)
    if equation is not None and (vary or table):
        raise InputError("--vary, --table", "an equation, which draws its inputs", "--solver")
    if equation is None and not (vary or table):
        raise InputError("--solver", "no inputs", "--vary NAME=LOW:HIGH with -n, or --table")
    if (table is None) == (samples is None):
        raise InputError("-n", "--table too" if table else "nothing", "the number of runs, once")
    with lasting_imports():
        from data_gen.datasets.cluster import pick_worker_device
        from data_gen.datasets.generated import Request

    if own := own_solver(solver, solver_seconds, solver_workers):
        from data_gen.own_solver.designs import Design
        from data_gen.own_solver.processes import pool_of

        pool = pool_of(own)
        if table:
            design = Design.listed(table, vary or (), seed, pool.parameters.named)
        else:
            design = Design.drawn(vary or (), samples or 0, seed)
        _with_solver(pool, design, output, overwrite)
    elif equation and samples:
        chosen = _equation(equation, assignments)
        request = Request(chosen, seed, samples, pick_worker_device(device, ray), ray)
        _with_equation(equation, request, output, overwrite)


def _equation(text: str, assignments: list[str] | None) -> "Equation":
    from data_gen.equations import EQUATIONS

    settings = parse_assignments(assignments)
    if text in EQUATIONS.rows or not Path(text).is_dir():
        return EQUATIONS.find(text).parse(settings)
    from models.bundles.bundle import Bundle, find_bundle
    from models.workflows.discover.generating import equation_of

    equation = Bundle.load(find_bundle(text)).equation
    return equation.replace(**settings) if equation else equation_of(Path(text), settings)


def _with_equation(typed: str, request: "Request", output: Path, overwrite: bool) -> None:
    from app.cli.progress import progress_bar
    from data_gen.datasets.generated import write_dataset
    from data_gen.equations.registry import FILES_VARIABLE

    name = request.equation.name
    with progress_bar(name) as report:
        kept = write_dataset(request, output, overwrite, report)
    typer.echo(f"{output}: {request.samples:,} samples of {name}{_resumed(kept)}")
    if (file := typed.removesuffix(f":{name}")).endswith(".py"):
        typer.echo(f"To give `train` and `serve` its solver: export {FILES_VARIABLE}={file}")


def _with_solver(pool: "Pool", design: "Design", output: Path, overwrite: bool) -> None:
    from app.cli.progress import progress_bar
    from data_gen.own_solver.generation import generate_runs

    with progress_bar("solving") as report:
        header, earlier = generate_runs(pool, design, output, overwrite, report)
    mapping = f"{', '.join(header.inputs)} -> {', '.join(header.outputs)}"
    mapping += f" on {', '.join(header.coordinates)}" if header.coordinates else ""
    typer.echo(f"{output}: {len(header.names):,} runs of {mapping}{_resumed(earlier)}")
    if failed := list(header.failed):
        more = f" and {len(failed) - MOST_NAMED:,} more" if failed[MOST_NAMED:] else ""
        typer.echo(
            f"warning: {len(failed):,} of {len(design):,} runs failed and are left out:"
            f" {', '.join(failed[:MOST_NAMED])}{more}. Repeat the command to try them again.",
            err=True,
        )


def _resumed(count: int) -> str:
    return f" ({count:,} from an earlier run)" if count else ""
