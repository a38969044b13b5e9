"""python -m benchmarks.pinn_papers -o results"""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.progress import progress_bar
from benchmarks.pinn_papers import experiments
from data_gen.files import write_atomically


def main(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    small: Annotated[bool, typer.Option("--small", help="Fewer runs, of 5 s each.")] = False,
    minutes: Annotated[float | None, typer.Option(help="For each run; 2 by default.")] = None,
    public: Annotated[
        Path | None,
        typer.Option(help="A folder with burgers_shock.mat, AC.mat and NLS.mat, to test against."),
    ] = None,
) -> None:
    """Run the PINN papers' experiments, and print their tables. Run it again to resume."""
    seconds = 60 * minutes if minutes else 5.0 if small else 120.0
    # Runs with different budgets must not meet in one table.
    folder = output / f"pinn-{seconds:g}s"
    with progress_bar("PINNs") as report:
        experiments.run(folder, seconds=seconds, small=small, public=public, report=report)
    tables = experiments.tables(folder)
    write_atomically(folder / "results.md", tables.encode())
    typer.echo(tables)


if __name__ == "__main__":
    typer.run(main)
