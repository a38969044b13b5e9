"""`fieldcast import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import parse_grid
from app.cli.loading import lasting_imports
from app.cli.options import Overwrite

if TYPE_CHECKING:
    from models.bundles.bundle import Bundle
    from models.workflows.importing.checkpoint import Checkpoint


def command(
    checkpoint: Annotated[
        Path, typer.Argument(help="A folder from save_checkpoint, or a NAME_state_dict.pt in it.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", file_okay=False, help="The bundle's folder.")
    ],
    trained_grid: Annotated[
        str | None, typer.Option(metavar="N,M", help="The grid that the model was trained on.")
    ] = None,
    data_processor: Annotated[
        Path | None, typer.Option(help="The saved data processor, if it lies elsewhere.")
    ] = None,
    no_normaliser: Annotated[
        bool, typer.Option("--no-normaliser", help="The model was trained without a normaliser.")
    ] = False,
    check: Annotated[
        Path | None,
        typer.Option(help="An npz file with an input x on the trained grid, and the library's y."),
    ] = None,
    library: Annotated[
        str | None,
        typer.Option(help="What it was trained with: 1.0, 2.0, shift-fixed or activation-fixed."),
    ] = None,
    modes: Annotated[
        list[str] | None,
        typer.Option(metavar="N,M", help="Its n_modes when saved. Repeat it if the layers differ."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a neuraloperator checkpoint into a bundle. None of its code is run."""
    with lasting_imports():
        from models.bundles.destination import writing_bundle
        from models.workflows.importing.behaviour import Stated
        from models.workflows.importing.checkpoint import check_normaliser, read_checkpoint
        from models.workflows.importing.convert import convert

    counts = tuple(tuple(parse_grid("--modes", text) or ()) for text in modes or ())
    grid = parse_grid("--trained-grid", trained_grid)
    saved = read_checkpoint(checkpoint, data_processor)
    check_normaliser(saved, no_normaliser)
    with writing_bundle(output, overwrite) as destination:
        bundle = convert(saved, grid, Stated(library, counts, check))
        bundle.save(destination)
    _describe(bundle, saved, output, check)


def _describe(bundle: "Bundle", saved: "Checkpoint", output: Path, check: Path | None) -> None:
    from models.architectures.neuraloperator import NeuralOperator

    settings = bundle.architecture
    assert isinstance(settings, NeuralOperator)
    x, y = (f"{v.name} [{', '.join(v.axes)}]" for v in bundle.signature.variables)
    typer.echo(f"{output}: {x} -> {y}, version {bundle.version}")
    if saved.normalisers and saved.processor:
        typer.echo(f"Using {' and '.join(saved.normalisers)} from {saved.processor.name}.")
    if check:
        grid = " × ".join(map(str, bundle.signature.grid))
        typer.echo(f"It gives the answer in {check.name}, and is taken as trained on {grid}.")
    if settings.refuses_odd_grids:
        typer.echo("Odd grids are refused. To serve them, give --trained-grid.")
    typer.echo(f"Answers have no error bound until you run: fieldcast calibrate {output} DATA")
