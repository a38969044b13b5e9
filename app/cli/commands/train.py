"""`fieldcast train`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.data_options import with_layout
from app.cli.options import Assignments, Device, parse_assignments, split_names
from data_gen.errors import InputError

if TYPE_CHECKING:
    import torch

    from data_gen.formats import Layout
    from models.bundles.bundle import Bundle
    from models.training.trainer import Budget, Report


@with_layout(steps=False)
def command(
    layout: "Layout",
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle's folder.")],
    data: Annotated[
        str | None, typer.Argument(help="A data file, or an equation's name for a PINN.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="fno (the default), hybrid, xd, cnn, hyper-lr-pinn or pinn.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="Reproduce a shipped model. Several, or `all`, each get a subfolder."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Train for this long.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Train for this many steps.")] = None,
    assignments: Assignments = None,
    scale: Annotated[float, typer.Option(min=0, help="Multiplies a recipe's samples.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
    device: Device = "auto",
) -> None:
    """Train a surrogate and calibrate its error bound. Run it again to resume."""
    # Streams that share one of the driver's default eight queues would wait for each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    from app.cli.progress import progress_bar
    from data_gen.tensors import pick_device
    from models.training.trainer import Budget, leads
    from models.workflows.train import ranks

    if (data is None) == (recipe is None):
        raise InputError("DATA", "both" if data else "nothing", "either DATA or --recipe")
    if recipe and (arch or seed):
        raise InputError("--recipe", "--arch or --seed too", "neither, as the recipe sets them")
    if minutes is not None and not 0 < minutes < float("inf"):
        raise InputError("--minutes", f"{minutes:g}", "a time above 0")
    budget = Budget(steps, minutes and 60 * minutes)
    settings = parse_assignments(assignments)
    with ranks(pick_device(device)) as place, progress_bar("training") as bar:
        report = bar if leads() else None
        if data is not None:
            job = (arch or "fno", settings, budget, seed)
            bundles = {output: _from_data(data, layout, job, output, place, report)}
        else:
            bundles = _from_recipes(recipe or "", settings, budget, scale, output, place, report)
        saved = bundles if leads() else {}
    for folder, bundle in saved.items():
        typer.echo(_summary(folder, bundle))


def _from_data(
    source: str,
    layout: "Layout",
    job: tuple[str, dict[str, Any], "Budget", int],
    output: Path,
    device: "torch.device",
    report: "Report | None",
) -> "Bundle":
    from data_gen.equations import EQUATIONS
    from data_gen.formats import open_dataset
    from models.architectures import ARCHITECTURES
    from models.workflows.train import train_on_data, train_on_equation

    name, settings, budget, seed = job
    kind = ARCHITECTURES[name]
    if kind.needs_data:
        architecture = kind.parse(settings)
        with open_dataset(Path(source), layout) as data:
            return train_on_data(architecture, data, output, device, budget, seed, report)
    physical = {k: v for k, v in settings.items() if k not in kind.model_fields}
    equation = EQUATIONS[source].parse(physical)
    architecture = kind.parse({k: v for k, v in settings.items() if k not in physical})
    return train_on_equation(architecture, equation, output, device, budget, seed, report)


def _from_recipes(
    names: str,
    settings: dict[str, Any],
    budget: "Budget",
    scale: float,
    output: Path,
    device: "torch.device",
    report: "Report | None",
) -> dict[Path, "Bundle"]:
    from dataclasses import replace

    from models.workflows.recipes import recipes
    from models.workflows.recipes.making import make

    known = recipes()
    chosen = {
        n: known[n] for n in (known.rows if names == "all" else split_names(names) or [names])
    }
    by_folder = {
        output / name if len(chosen) > 1 else output: replace(
            recipe, architecture=recipe.architecture.replace(**settings)
        )
        for name, recipe in chosen.items()
    }
    return make(by_folder, device, budget, scale, report)


def _summary(folder: Path, bundle: "Bundle") -> str:
    from models.bundles.card import calibration_summary

    training, errors = bundle.manifest.training, bundle.manifest.errors
    line = f"Saved {folder}: {training['steps']:,} steps in {training['seconds']:g} s."
    held_out = errors.get("test") or errors.get("calibration")
    if held_out:
        line += (
            f" Relative error {held_out['relative_l2']:.3g} (worst {held_out['worst']:.3g})"
            f" on {held_out['samples']:,} held out."
        )
    return f"{line}\n{calibration_summary(bundle)}"
