from pathlib import Path
from typing import Annotated

import typer

from app.cli.data_options import parse_grid
from app.cli.loading import lasting_imports
from app.cli.options import Model, Overwrite


def command(
    model: Model,
    output: Annotated[
        Path, typer.Option("-o", "--output", dir_okay=False, help="A .onnx or .pt2 file.")
    ],
    grid: Annotated[
        str | None, typer.Option(metavar="N,M", help="By default, the trained grid.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The frames that a rollout gives.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model for ONNX Runtime or torch. It takes one grid and any batch size."""
    with lasting_imports():
        from models.bundles.bundle import Bundle, find_bundle
        from models.workflows.exporting import export
        from models.workflows.exporting.tracing import shape_of

    bundle = Bundle.load(find_bundle(model))
    exported = export(bundle, output, parse_grid("--grid", grid), steps, overwrite)
    signature = exported.signature
    typer.echo(f"{output}: agrees with the model to {exported.difference:.1g}")
    for role, variables in (("input", signature.inputs), ("output", signature.outputs)):
        for variable in variables:
            sizes = map(str, shape_of(variable, signature))
            gaps = ", NaN where absent" if variable.gaps else ""
            words = "".join(f", {place} for {word}" for place, word in enumerate(variable.choices))
            dtype = variable.dtype if role == "input" else variable.float_type
            typer.echo(f"{role:7} {variable.name} {dtype} [{', '.join(sizes)}]{gaps}{words}")
    typer.echo("An export has no error bound, input checks or solver: it answers any input.")
