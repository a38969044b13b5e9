"""`fieldcast train`."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.data_options import with_layout
from app.cli.options import Assignments, Device, Overwrite, parse_assignments, split_names
from data_gen.errors import InputError

if TYPE_CHECKING:
    from data_gen.equations.base import Equation
    from data_gen.formats import Layout
    from models.architectures.base import Architecture
    from models.bundles.bundle import Bundle
    from models.workflows.recipes.base import Recipe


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
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Train a surrogate and calibrate its error bound. Run it again to resume."""
    # Streams that share one of the driver's default eight queues would wait for each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    from app.cli.progress import progress_bar
    from data_gen.formats import open_dataset
    from data_gen.tensors import pick_device
    from models.training.stage import Task
    from models.training.trainer import Budget, leads
    from models.workflows.defaults import from_data, from_equation
    from models.workflows.fit import FitSpec
    from models.workflows.recipes.making import from_recipe
    from models.workflows.train import claim, ranks, train

    if (data is None) == (recipe is None):
        raise InputError("DATA", "both" if data else "nothing", "either DATA or --recipe")
    if recipe and (arch or seed):
        raise InputError("--recipe", "--arch or --seed too", "neither, as the recipe sets them")
    if minutes is not None and not 0 < minutes < float("inf"):
        raise InputError("--minutes", f"{minutes:g}", "a time above 0")
    budget = Budget(steps, minutes and 60 * minutes)
    settings = parse_assignments(assignments)
    with ExitStack() as held:
        place = held.enter_context(ranks(pick_device(device)))
        report = held.enter_context(progress_bar("training")) if leads() else lambda *_: None
        if data is None:
            specs = {}
            for folder, each in _recipes(recipe or "", settings, output).items():
                report(0.0, "generating data", str(folder))
                destination = held.enter_context(claim(folder, overwrite))
                specs[destination] = from_recipe(each, place, budget, scale)
        else:
            architecture, equation = _architecture(arch or "fno", settings, data)
            destination = held.enter_context(claim(output, overwrite))
            dataset = None if equation else held.enter_context(open_dataset(Path(data), layout))
            task = Task(place, dataset.equation if dataset else equation, dataset)
            fitting = FitSpec(architecture, task, budget, seed)
            specs = {destination: from_data(fitting) if dataset else from_equation(fitting)}
        saved = train(specs, report)
    for folder, bundle in saved.items():
        typer.echo(_summary(folder, bundle))


def _architecture(
    name: str, settings: dict[str, Any], source: str
) -> tuple["Architecture", "Equation | None"]:
    """One that needs no data comes with its equation, which takes the settings that it does not."""
    from data_gen.equations import EQUATIONS
    from models.architectures import ARCHITECTURES

    kind = ARCHITECTURES[name]
    if kind.needs_data:
        return kind.parse(settings), None
    physical = {k: v for k, v in settings.items() if k not in kind.model_fields}
    equation = EQUATIONS[source].parse(physical)
    return kind.parse({k: v for k, v in settings.items() if k not in physical}), equation


def _recipes(names: str, settings: dict[str, Any], output: Path) -> dict[Path, "Recipe"]:
    from models.workflows.recipes import recipes

    known = recipes()
    chosen = list(known.rows) if names == "all" else split_names(names) or [names]
    return {
        output / name if len(chosen) > 1 else output: replace(
            known[name], architecture=known[name].architecture.replace(**settings)
        )
        for name in chosen
    }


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
