import functools
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Device, Fallback, Model, Overwrite, Ray
from app.cli.own_solver_options import (
    Solver,
    SolverSeconds,
    SolverWorkers,
    own_solver,
    warn_of_no_solver,
)

if TYPE_CHECKING:
    from data_gen.formats import Layout
    from models.workflows.studies.study import Outcome


class Kind(StrEnum):
    uncertainty = "uncertainty"
    sensitivity = "sensitivity"
    optimise = "optimise"
    infer = "infer"
    suggest = "suggest"


Texts = list[str] | None
Vary = Annotated[
    Texts,
    typer.Option(
        metavar="NAME=LOW:HIGH",
        help="An input's range, or a law such as normal(MEAN,SD). By default, the trained range.",
    ),
]
Base = Annotated[Path | None, typer.Option(metavar="FILE", help="The inputs that do not vary.")]
Fields = Annotated[Path | None, typer.Option(metavar="DATA", help="Samples of fields to draw.")]
Quantities = Annotated[Texts, typer.Option(metavar="NAME:EXPR", help="Such as peak:max(T).")]
Count = Annotated[
    int | None, typer.Option("-n", help="How many samples; for suggest, how many runs.")
]
Limits = Annotated[Texts, typer.Option(metavar="'NAME>V'", help="uncertainty: give its chance.")]
Objective = Annotated[str | None, typer.Option(metavar="QUANTITY", help="optimise: the objective.")]
Constraints = Annotated[Texts, typer.Option(metavar="'NAME<=V'", help="optimise: a constraint.")]
Observed = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="infer: coordinates and readings.")
]
Noise = Annotated[
    Texts, typer.Option(metavar="[OUTPUT=]SD", help="infer: the readings' standard deviation.")
]
Output = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="DIR", help="For suggest, it may be FILE.csv."),
]


@with_layout
def command(
    kind: Annotated[Kind, typer.Argument(metavar="KIND", help=", ".join(Kind) + ".")],
    model: Model,
    layout: "Layout",
    vary: Vary = None,
    base: Base = None,
    fields: Fields = None,
    quantity: Quantities = None,
    n: Count = None,
    limit: Limits = None,
    minimise: Objective = None,
    maximise: Objective = None,
    subject_to: Constraints = None,
    observed: Observed = None,
    noise: Noise = None,
    seed: int = 0,
    tolerance: Annotated[
        float | None, typer.Option(help="A higher error bound is doubted.")
    ] = None,
    fallback: Annotated[
        Fallback, typer.Option(help="What to do with a doubted sample.")
    ] = Fallback.solver,
    solver: Solver = None,
    solver_seconds: SolverSeconds = None,
    solver_workers: SolverWorkers = None,
    output: Output = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the numbers as JSON.")] = False,
    device: Device = "auto",
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Ask a question that takes thousands of runs, and write the answer as a report."""
    with lasting_imports():
        from app.cli.progress import progress_bar
        from data_gen.datasets.cluster import pick_worker_device
        from data_gen.files import sole_writer
        from models.bundles.bundle import Bundle, find_bundle
        from models.inference.predictor import Predictor
        from models.workflows.studies.destination import Destination
        from models.workflows.studies.evaluation import Local
        from models.workflows.studies.given import read_given
        from models.workflows.studies.request import StudyRequest
        from models.workflows.studies.session import Cluster, Place
        from models.workflows.studies.study import Study

    request = StudyRequest.parse(
        {"kind": kind.value, "vary": vary, "quantity": quantity, "n": n, "steps": layout.steps}
        | {"limit": limit, "minimise": minimise, "maximise": maximise, "subject_to": subject_to}
        | {"noise": noise, "seed": seed, "tolerance": tolerance, "fallback": fallback.value}
    )
    folder = find_bundle(model)
    bundle, name = Bundle.load(folder), folder.resolve().name
    own = own_solver(solver, solver_seconds, solver_workers)
    warn_of_no_solver(bundle, own)
    target = Destination(output, request.kind) if output else None
    if not (target or as_json):
        target = Destination.unused(name, request.kind)
    with ExitStack() as resources:
        if target:
            target.check_name()
            resources.enter_context(sole_writer(target.path, folder=target.is_folder))
            sources = [path for path in (base, fields, observed, layout.table) if path]
            target.check(bundle.signature, overwrite, sources)
        given = read_given(bundle, layout, resources, base, fields, observed)
        make, cluster = functools.partial(Predictor, bundle), None
        if ray:
            there = pick_worker_device(device, ray).type
            alone = own and own.replace(workers=1, threads=1)
            cluster = Cluster(ray, Local(functools.partial(make, there, alone)), there == "cuda")
        here = Local(functools.partial(make, "cpu" if ray else device, own))
        with progress_bar(kind.value) as report:

            def progress(done: int) -> None:
                solved = study.session.tally.solved
                report(min(done / study.total, 1), f"{solved:,} by the solver" if solved else "")

            study = Study(request, given, here.predictor, Place(here, progress, cluster), name)
            progress(0)
            outcome = study.run()
        _tell(outcome, as_json)
        if target:
            target.write(outcome)
            table = "" if target.is_folder else f"{target.path} and "
            typer.echo(f"\nWrote {table}{target.report}".lstrip("\n" * as_json), err=as_json)


def _tell(outcome: "Outcome", as_json: bool) -> None:
    typer.echo(outcome.json() if as_json else outcome.text())
    for warning in outcome.warnings():
        typer.echo(f"warning: {warning}", err=True)
