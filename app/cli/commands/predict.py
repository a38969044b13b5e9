import functools
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.commands.generate import Ray
from app.cli.data_options import with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Model
from data_gen.errors import FieldcastError, FormatError, InputError

if TYPE_CHECKING:
    from data_gen.formats import Layout
    from models.inference.batch_prediction import Summary


class Fallback(StrEnum):
    solver = "solver"
    refuse = "refuse"
    none = "none"


@with_layout
def command(
    model: Model,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="One sample, or many.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", dir_okay=False, help="A .h5, .npz, .npy or .csv file.")
    ],
    layout: "Layout",
    tolerance: Annotated[
        float | None, typer.Option(help="The largest error bound to accept from the surrogate.")
    ] = None,
    fallback: Annotated[
        Fallback, typer.Option(help="What to do with a sample that is over the tolerance.")
    ] = Fallback.solver,
    device: Device = "auto",
    ray: Ray = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an output that holds other arrays.")
    ] = False,
) -> None:
    """Predict every sample of a file, in constant memory. Repeat the command to resume it."""
    with lasting_imports():
        from app.cli.progress import progress_bar
        from data_gen.datasets.cluster import pick_worker_device
        from models.bundles.bundle import Bundle, find_bundle
        from models.inference.batch_prediction import (
            OnCluster,
            Predict,
            bundle_data,
            discard,
            predict_file,
        )
        from models.inference.predictor import Policy, Predictor
        from models.inference.result_formats import check_target, deliver

    bundle, policy = Bundle.load(find_bundle(model)), Policy(tolerance, fallback.value)
    ranks = {variable.name: len(variable.axes) for variable in bundle.signature.outputs}
    result, stat = output.with_name(f".{output.name}.result"), source.stat()
    identity = repr((bundle.version, policy, layout, source.resolve(), stat.st_mtime_ns))
    with bundle_data(bundle, source, layout, with_outputs=False) as data:
        check_target(output, ranks, data.batched)
        _prepare(output, source, overwrite)
        place = pick_worker_device(device, ray)
        predict: Predict = (
            OnCluster(bundle, policy, place.type, ray)
            if ray
            else functools.partial(Predictor(bundle, place).predict, policy=policy)
        )
        try:
            with progress_bar("predicting") as report:
                summary = predict_file(
                    data,
                    bundle.signature,
                    predict,
                    result,
                    steps=layout.steps,
                    identity=identity,
                    progress=lambda done, total: report(done / total),
                )
            if summary.refused == summary.samples:
                raise FieldcastError(f"No sample could be answered. {summary.first_reason}")
            deliver(result, output, list(ranks))
        except (InputError, FormatError):
            discard(result)
            raise
        finally:
            result.unlink(missing_ok=True)
        _tell(output, summary, data.provenance["unused"])


def _prepare(output: Path, source: Path, overwrite: bool) -> None:
    from models.inference.result_formats import holds_other_data

    if output.exists() and output.samefile(source):
        raise InputError("--output", "the input file", "another file")
    if output.exists() and not overwrite and holds_other_data(output):
        raise FormatError(f"{output} holds other data. Choose another name, or pass --overwrite.")
    output.parent.mkdir(parents=True, exist_ok=True)


def _tell(output: Path, summary: "Summary", unused: list[str]) -> None:
    answered = summary.samples - summary.solver - summary.refused
    parts = [f"{answered:,} from the surrogate"]
    parts += [f"{summary.solver:,} from the solver"] if summary.solver else []
    parts += [f"{summary.refused:,} refused and written as NaN"] if summary.refused else []
    bound = "no error bound (see `fieldcast calibrate`)"
    if summary.worst_bound is not None:
        bound = f"largest error bound {summary.worst_bound:.2g}"
    typer.echo(f"{output}: {', '.join(parts)}; {bound}")
    if summary.first_reason:
        lead = "warning: refused" if summary.refused else "note: solved"
        typer.echo(f"{lead} {summary.first_reason}", err=True)
    if unused:
        typer.echo(f"note: not used: {', '.join(unused)}", err=True)
