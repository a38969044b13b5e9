"""`fieldcast calibrate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Model, Overwrite
from data_gen.errors import FieldcastError, InputError

if TYPE_CHECKING:
    from data_gen.formats import Layout
    from models.bundles.bundle import Bundle


@with_layout
def command(
    model: Model,
    data: Annotated[
        list[Path],
        typer.Argument(
            help="Files or folders of samples that training never saw, on each grid to trust."
        ),
    ],
    layout: "Layout",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new bundle folder. By default MODEL is updated."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The model's default tolerance; else at most 0.1.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Give a model an error bound and a default tolerance.

    They replace any that it has. On a GPU this also finds whether float16 keeps its accuracy.
    """
    with lasting_imports():
        from app.cli.progress import progress_bar
        from data_gen.datasets.regridding import on_model_nodes
        from data_gen.tensors import pick_device
        from models.bundles.bundle import SHIPPED, Bundle, find_bundle
        from models.bundles.destination import writing_bundle
        from models.inference.batch_prediction import bundle_data
        from models.workflows.calibrate import Evidence, describe_accuracy, unseen_runs, with_bound
        from models.workflows.scores import Scores

    if tolerance is not None and not 0 < tolerance < float("inf"):
        raise InputError("--tolerance", f"{tolerance:g}", "a number above 0")
    source = find_bundle(model)
    if output is None and source != Path(model) and source.parent == SHIPPED:
        raise InputError("--output", "nothing", "a folder, as a shipped model is never changed")
    with ExitStack() as held:
        destination = held.enter_context(writing_bundle(output or source, overwrite))
        bundle = Bundle.load(source)
        equation = bundle.manifest.equation
        destination.check(bundle.signature, equation.name if equation else None)
        sets = []
        for paths in _by_grid(bundle, data, layout):
            files = held.enter_context(bundle_data(bundle, paths, layout))
            for run, reason in files.left_out.items():
                typer.echo(f"Left out {run}: {reason}")
            sets.append(unseen_runs(bundle, on_model_nodes(files, bundle.signature)))
            if seen := len(files) - len(sets[-1]):
                typer.echo(f"Left out {seen:,} of {len(files):,} samples that it was trained on.")
        with progress_bar("calibrating") as report:
            evidence = Evidence(sets[0], sets[1:])
            bundle = with_bound(bundle, evidence, pick_device(device), tolerance, report)
        bundle.save(destination)
    scores = Scores.model_validate(bundle.manifest.errors["calibration"])
    typer.echo(describe_accuracy(bundle, scores))


def _by_grid(bundle: "Bundle", paths: list[Path], layout: "Layout") -> list[list[Path]]:
    from models.inference.batch_prediction import bundle_data

    if len(paths) == 1:
        return [paths]
    groups: dict[tuple[int, ...], list[Path]] = {}
    unreadable = []
    for path in paths:
        try:
            with bundle_data(bundle, [path], layout) as data:
                groups.setdefault(data.signature.grid, []).append(path)
        except FieldcastError:
            # Among others it is a failed run, or else is refused again with the same message.
            unreadable.append(path)
    first, *others = groups.values() or [[]]
    return [first + unreadable, *others]
