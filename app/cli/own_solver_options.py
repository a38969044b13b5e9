"""`--solver` and its limits, for every command that takes them. Nothing heavy is imported here."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from data_gen.own_solver.solver import OwnSolver
    from models.bundles.bundle import Bundle

Solver = Annotated[
    str | None,
    typer.Option(
        "--solver",
        metavar="SOLVER",
        help="Your own solver: FILE.py:FUNCTION, or 'COMMAND {input} {output}' with npz files.",
    ),
]
SolverSeconds = Annotated[
    float | None,
    typer.Option(envvar="FIELDCAST_SOLVER_SECONDS", help="Its limit for one run. Default: 3600."),
]
SolverWorkers = Annotated[
    int | None,
    typer.Option(
        min=1, envvar="FIELDCAST_SOLVER_WORKERS", help="Its runs at once. Default: one for a core."
    ),
]


def own_solver(text: str | None, seconds: float | None, workers: int | None) -> "OwnSolver | None":
    from data_gen.own_solver.solver import OwnSolver
    from models.engine.cores import usable_cores

    return None if text is None else OwnSolver.named(text, seconds, workers, usable_cores())


def warn_of_no_solver(bundle: "Bundle", solver: "OwnSolver | None") -> None:
    from models.inference.solving import missing_solver

    if solver is None and (warning := missing_solver(bundle)):
        typer.echo(f"warning: {warning}", err=True)
