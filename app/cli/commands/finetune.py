"""`fieldcast finetune`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import Assignments, Device, Model, parse_assignments
from data_gen.errors import InputError


def command(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new bundle's folder.")],
    assignments: Assignments = None,
    steps: Annotated[int, typer.Option(min=1, help="Train for this many steps.")] = 1500,
    device: Device = "auto",
) -> None:
    """Tune a Hyper-LR-PINN to one value of its parameters."""
    import shutil
    from dataclasses import replace

    from app.cli.progress import progress_bar
    from data_gen.tensors import pick_device
    from models.bundles.bundle import Bundle, find_bundle
    from models.training.trainer import Budget
    from models.workflows.finetune import finetune, specialise
    from models.workflows.train import CHECKPOINTS

    source = find_bundle(model)
    if source.resolve() == output.resolve():
        raise InputError("--output", "the model's own folder", "another, so that the model is kept")
    parent = Bundle.load(source)
    plan = specialise(parent, parse_assignments(assignments), Budget(steps), pick_device(device))
    # Named after the parent, whose weights a checkpoint does not identify.
    checkpoint = output / CHECKPOINTS / parent.version
    with progress_bar("training") as report:
        bundle = finetune(parent, replace(plan, checkpoint=checkpoint), report)
    bundle.save(output)
    shutil.rmtree(output / CHECKPOINTS)
    record = bundle.manifest.training
    typer.echo(
        f"Saved {output}: {bundle.manifest.description}"
        f" Relative error {record['error_after']:.3g}, down from {record['error_before']:.3g}."
    )
