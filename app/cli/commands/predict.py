import functools
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import Data, with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Fallback, Model, Overwrite, Ray
from app.cli.own_solver_options import (
    Solver,
    SolverSeconds,
    SolverWorkers,
    own_solver,
    warn_of_no_solver,
)
from data_gen.errors import FieldcastError, FormatError, InputError
from data_gen.files import naming, sole_writer

if TYPE_CHECKING:
    from data_gen.formats import Layout
    from models.inference.batch_prediction import FileTask, Predict
    from models.inference.results.summary import Summary
    from models.inference.results.targets import Target

Output = Annotated[
    str,
    typer.Option(
        "-o",
        "--output",
        metavar="FILE|FOLDER/",
        help="A .h5, .nc, .npz, .npy, .csv, .vti, .vtr, .vtu, .pvd or .zip file; or a folder.",
    ),
]


@with_layout
def command(
    model: Model,
    sources: Data,
    output: Output,
    layout: "Layout",
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error bound to accept from the surrogate.")
    ] = None,
    fallback: Annotated[
        Fallback, typer.Option(help="What to do with a sample that is over the tolerance.")
    ] = Fallback.solver,
    quantity: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:EXPR", help="A number to work out, such as peak:max(T)."),
    ] = None,
    within: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:SIZE", help="The largest bound to accept on a quantity."),
    ] = None,
    fields: Annotated[
        bool, typer.Option("--fields", help="Keep the fields beside quantities.")
    ] = False,
    bands: Annotated[bool, typer.Option("--bands", help="Add a bound at each node.")] = False,
    solver: Solver = None,
    solver_seconds: SolverSeconds = None,
    solver_workers: SolverWorkers = None,
    device: Device = "auto",
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict every sample of the data, in constant memory. Repeat the command to resume it."""
    with lasting_imports():
        from data_gen.datasets.cluster import pick_worker_device
        from models.bundles.bundle import Bundle, find_bundle
        from models.inference.batch_prediction import FileTask, OnCluster, bundle_data
        from models.inference.predictor import Policy, Predictor
        from models.inference.quantities.selection import Selection
        from models.inference.results.targets import Target

    target, folder = Target.named(output), find_bundle(model)
    bundle = Bundle.load(folder)
    own = own_solver(solver, solver_seconds, solver_workers)
    warn_of_no_solver(bundle, own)
    selection = Selection.parse(
        bundle.signature, quantity or (), within or (), fields or None, bands
    )
    policy = Policy(tolerance, fallback.value, selection)
    with (
        bundle_data(bundle, sources, layout, with_outputs=False) as data,
        sole_writer(target.path, folder=target.is_folder),
    ):
        task = FileTask(data, bundle, folder.resolve().name, policy, layout.steps)
        inputs = [*sources, layout.table] if layout.table else sources
        target.check(task.description, overwrite, inputs)
        place = pick_worker_device(device, ray)
        predict: Predict = (
            OnCluster(bundle, task.policy, place.type, ray, own)
            if ray
            else functools.partial(Predictor(bundle, place, own).predict, policy=task.policy)
        )
        identity = repr((layout, _stamp(data.files), own and own.digest()))
        summary = _answer(task, predict, target, identity)
    _tell(output, summary, data.unused)


def _answer(task: "FileTask", predict: "Predict", target: "Target", identity: str) -> "Summary":
    from app.cli.progress import progress_bar
    from models.inference.batch_prediction import predict_file

    with naming(target.path), progress_bar("predicting") as report:
        try:
            summary = predict_file(
                task,
                predict,
                target.working,
                identity=identity,
                progress=lambda done, total: report(done / total),
            )
        except (InputError, FormatError):
            # The input has to change, so there will be nothing to resume.
            target.working.unlink(missing_ok=True)
            raise
        if summary.refused == summary.samples:
            target.working.unlink()
            raise FieldcastError(f"No sample could be answered. {summary.first_reason}")
        target.deliver()
    return summary


def _stamp(files: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    digest = hashlib.sha256()
    for path in files:
        status = path.stat()
        digest.update(repr((path.absolute(), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _tell(output: str, summary: "Summary", unused: Sequence[str]) -> None:
    answered = summary.samples - summary.solver - summary.refused
    parts = [f"{answered:,} from the surrogate"]
    parts += [f"{summary.doubted:,} of them not trusted"] if summary.doubted else []
    parts += [f"{summary.solver:,} from the solver"] if summary.solver else []
    parts += [f"{summary.refused:,} refused and written as NaN"] if summary.refused else []
    bound = "no error bound (see `fieldcast calibrate`)"
    if summary.worst_bound is not None:
        bound = f"largest error bound {summary.worst_bound:.2g}"
    typer.echo(f"{output}: {', '.join(parts)}; {bound}")
    if summary.first_reason:
        lead = "warning: not trusted:" if summary.doubted else "note: solved"
        lead = "warning: refused" if summary.refused else lead
        typer.echo(f"{lead} {summary.first_reason}", err=True)
    if unused:
        typer.echo(f"note: not used: {', '.join(unused)}", err=True)
