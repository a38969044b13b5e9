"""`fieldcast evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Model, unused_picture

if TYPE_CHECKING:
    from data_gen.formats import Layout


@with_layout
def command(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A file of inputs and their true outputs.")],
    layout: "Layout",
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            help="Where to draw truth, prediction and error for the worst sample."
            " Without --json, by default a new MODEL-evaluation.png."
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Measure the surrogate's relative L2 error. The solver never stands in for it here."""
    with lasting_imports():
        from app.cli.progress import progress_bar
        from models.bundles.bundle import Bundle, find_bundle
        from models.engine import Engine
        from models.inference.batch_prediction import bundle_data
        from models.training.metrics import summarise
        from models.workflows.evaluate import draw_errors, evaluate

    folder = find_bundle(model)
    bundle = Bundle.load(folder)
    engine = Engine(bundle.surrogate, device, bundle.manifest.precision)
    with bundle_data(bundle, data, layout) as dataset:
        with progress_bar("evaluating") as report:
            errors = evaluate(engine, dataset, report)
        worst = int(errors.argmax())
        plot = plot or (None if as_json else unused_picture(f"{folder.resolve().name}-evaluation"))
        if plot:
            draw_errors(engine, dataset, worst, plot)
    figures = summarise(errors)
    if as_json:
        typer.echo(json.dumps(figures | {"worst_sample": worst}))
        return
    typer.echo(
        f"Relative L2 error over {len(errors):,} samples: mean {figures['relative_l2']:.3g},"
        f" median {figures['median']:.3g}, worst {figures['worst']:.3g} (sample {worst}).\n"
        f"Drew the worst sample in {plot}."
    )
