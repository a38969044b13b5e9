"""`fieldcast calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Model

if TYPE_CHECKING:
    from data_gen.formats import Layout


@with_layout
def command(
    model: Model,
    data: Annotated[
        list[Path],
        typer.Argument(help="Samples that training never saw; one file for each grid to trust."),
    ],
    layout: "Layout",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new bundle folder. By default MODEL is updated."),
    ] = None,
    device: Device = "auto",
) -> None:
    """Give a model an error bound and a default tolerance.

    They replace any that it has. On a GPU this also finds whether float16 keeps its accuracy.
    """
    from contextlib import ExitStack

    with lasting_imports():
        from app.cli.progress import progress_bar
        from data_gen.errors import InputError
        from data_gen.tensors import pick_device
        from models.bundles.bundle import SHIPPED, Bundle, find_bundle
        from models.bundles.card import calibration_summary
        from models.bundles.stored import MANIFEST
        from models.inference.batch_prediction import bundle_data
        from models.training.stage import Task
        from models.trust.calibration import check_unseen
        from models.workflows.calibrate import with_bound

    source = find_bundle(model)
    if output is None and source != Path(model) and source.parent == SHIPPED:
        raise InputError("--output", "nothing", "a folder, as a shipped model is never changed")
    if output and (output / MANIFEST).exists() and not output.samefile(source):
        raise InputError("--output", "a folder that holds another model", "a new folder")
    bundle = Bundle.load(source)
    with ExitStack() as files, progress_bar("calibrating") as report:
        first, *others = (files.enter_context(bundle_data(bundle, path, layout)) for path in data)
        check_unseen(bundle, first)
        task = Task(pick_device(device), validation=first)
        bundle = with_bound(bundle, task, [first, *others], report)
    bundle.save(output or source)
    typer.echo(calibration_summary(bundle))
