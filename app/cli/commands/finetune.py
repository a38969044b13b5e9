"""`fieldcast finetune`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import Assignments, Device, Model, Overwrite, parse_assignments
from data_gen.errors import InputError


def command(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new bundle's folder.")],
    assignments: Assignments = None,
    steps: Annotated[int, typer.Option(min=1, help="Train for this many steps.")] = 1500,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Tune a Hyper-LR-PINN to one value of its parameters."""
    from app.cli.progress import progress_bar
    from data_gen.tensors import pick_device
    from models.bundles.bundle import Bundle, find_bundle
    from models.training.trainer import Budget
    from models.workflows.finetune import from_parent
    from models.workflows.train import claim, train

    source = find_bundle(model)
    if source.resolve() == output.resolve():
        raise InputError("--output", "the model's own folder", "another, so that the model is kept")
    values = parse_assignments(assignments)
    with claim(output, overwrite) as place, progress_bar("training") as report:
        parent = Bundle.load(source)
        equation = parent.manifest.equation
        place.check(parent.signature, equation.name if equation else None)
        spec = from_parent(parent, values, Budget(steps), pick_device(device))
        bundle = train({place: spec}, report)[output]
    record = bundle.manifest.training
    typer.echo(
        f"Saved {output}: {bundle.manifest.description}"
        f" Relative error {record['error_after']:.3g}, down from {record['error_before']:.3g}."
    )
