from pathlib import Path
from typing import Annotated

import typer

from app.cli.data_options import parse_grid
from app.cli.loading import lasting_imports
from data_gen.errors import BundleError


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
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a bundle in the folder.")
    ] = False,
) -> None:
    """Turn a neuraloperator checkpoint into a bundle. None of its code is run."""
    with lasting_imports():
        from models.bundles.bundle import MANIFEST
        from models.workflows.importing.checkpoint import read_checkpoint
        from models.workflows.importing.convert import convert

    if (output / MANIFEST).exists() and not overwrite:
        raise BundleError(f"{output} holds a bundle. Choose another folder, or pass --overwrite.")
    saved = read_checkpoint(checkpoint, data_processor)
    bundle = convert(saved, parse_grid("--trained-grid", trained_grid))
    bundle.save(output)
    signature, settings = bundle.signature, bundle.manifest.architecture.settings
    x, y = (f"{v.name} [{', '.join(v.axes)}]" for v in signature.inputs + signature.outputs)
    typer.echo(f"{output}: {x} -> {y}")
    if saved.normalisers and saved.processor:
        typer.echo(f"Using {' and '.join(saved.normalisers)} from {saved.processor.name}.")
    else:
        typer.echo(
            "warning: no data processor with a normaliser was found, so inputs and outputs are"
            " not scaled. If the model was trained with one, its answers are wrong without it:"
            " save it as data_processor.pt beside the weights, or give --data-processor.",
            err=True,
        )
    if settings["trained_grid"] is None and len(signature.grid) > 1:
        typer.echo("Odd grids are refused. To serve them, give --trained-grid.")
    typer.echo(f"Answers have no error bound until you run: fieldcast calibrate {output} DATA")
