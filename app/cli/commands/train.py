"""`fieldcast train`."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.data_options import with_layout
from app.cli.options import Assignments, Device, Overwrite, parse_assignments, split_names
from app.cli.own_solver_options import warn_of_no_solver
from data_gen.errors import InputError

if TYPE_CHECKING:
    import torch

    from data_gen.equations.base import Equation
    from data_gen.formats import Layout
    from data_gen.signature import Signature
    from models.bundles.bundle import Bundle
    from models.bundles.destination import Destination
    from models.training.trainer import Budget
    from models.workflows.train import ModelSpec


@with_layout(steps=False)
def command(
    layout: "Layout",
    data: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DATA...",
            help="Data files, or folders or zips of runs; or an equation's name for a PINN.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The bundle's folder. With --from, that by default."),
    ] = None,
    parent: Annotated[
        str | None,
        typer.Option("--from", metavar="BUNDLE", help="A model to add DATA to. It keeps the rest."),
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(help="auto (the default), or a model type such as fno, pod or node."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="Reproduce a shipped model. Several, or `all`, each get a subfolder."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Train for this long.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Train for this many steps.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The model's default tolerance; else at most 0.1.")
    ] = None,
    target_error: Annotated[
        float | None,
        typer.Option(help="Look for the cheapest model with this mean relative error."),
    ] = None,
    keep_mb: Annotated[
        float | None,
        typer.Option(
            min=0, max=2**20, help="Room in the bundle for runs, for --from. Default: 32."
        ),
    ] = None,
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
    from data_gen.tensors import pick_device
    from models.training.trainer import Budget, leads
    from models.workflows.target_error import ROUNDS
    from models.workflows.train import ranks, train

    if bool(data) == bool(recipe):
        raise InputError("DATA", "both" if data else "nothing", "either DATA or --recipe")
    if recipe and (arch or seed):
        raise InputError("--recipe", "--arch or --seed too", "neither, as the recipe sets them")
    if parent and (recipe or arch or assignments):
        raise InputError("--from", "--arch, --set or --recipe too", "none, as the model sets them")
    output = output or _in_place(parent)
    for flag, value in (("--minutes", minutes), ("--tolerance", tolerance)):
        if value is not None and not 0 < value < float("inf"):
            raise InputError(flag, f"{value:g}", "a number above 0")
    if target_error is not None:
        _check_target(target_error, recipe, parent)
        minutes = minutes and minutes / ROUNDS
    budget, settings = Budget(steps, minutes and 60 * minutes), parse_assignments(assignments)
    with ExitStack() as held:
        place = held.enter_context(ranks(pick_device(device)))
        request = _Request(output, overwrite, settings, budget, place, held)
        if data and parent:
            specs = _from_parent(request, data, layout, parent, seed)
        elif data:
            specs = _from_data(request, data, layout, arch or "auto", seed, target_error)
        else:
            specs = _from_recipes(request, recipe or "", scale)
        specs = {
            folder: replace(
                spec,
                tolerance=tolerance or spec.tolerance,
                kept_bytes=spec.kept_bytes if keep_mb is None else round(keep_mb * 2**20),
            )
            for folder, spec in specs.items()
        }
        report = held.enter_context(progress_bar("training")) if leads() else lambda *_: None
        saved = train(specs, report)
    for folder, bundle in saved.items():
        typer.echo(_summary(folder, bundle))
        warn_of_no_solver(bundle, None)


def _check_target(target: float, recipe: str | None, parent: str | None) -> None:
    if not 0 < target < 1:
        raise InputError("--target-error", f"{target:g}", "a number between 0 and 1: 1% is 0.01")
    if recipe or parent:
        got = f"{'--recipe' if recipe else '--from'} too, which fixes the model's size"
        raise InputError("--target-error", got, "DATA alone")


def _in_place(parent: str | None) -> Path:
    if parent is None or not Path(parent).is_dir():
        raise InputError("--output", "nothing", "a folder for the model")
    return Path(parent)


@dataclass(frozen=True)
class _Request:
    """The options that data, equations and recipes have in common."""

    output: Path
    overwrite: bool
    settings: dict[str, Any]
    budget: "Budget"
    device: "torch.device"
    held: ExitStack
    """Keeps files open and folders locked until the command ends."""

    def claim(
        self, folder: Path, signature: "Signature", equation: "Equation | None"
    ) -> "Destination":
        from models.workflows.train import claim

        destination = self.held.enter_context(claim(folder, self.overwrite))
        destination.check(signature, equation.name if equation else None)
        return destination


def _from_data(
    request: _Request,
    sources: list[str],
    layout: "Layout",
    arch: str,
    seed: int,
    target: float | None,
) -> dict["Destination", "ModelSpec"]:
    from data_gen.equations import EQUATIONS
    from data_gen.formats import open_dataset
    from models.architectures import ARCHITECTURES
    from models.training.stage import Task
    from models.workflows import auto
    from models.workflows.defaults import describe_split, from_data, from_equation
    from models.workflows.fit import FitSpec

    kind, settings = None if arch == "auto" else ARCHITECTURES[arch], request.settings
    if kind and not kind.needs_data:
        if target:
            got, remedy = f"{arch}, which has no data to be judged on", "Use --set width=N."
            raise InputError("--target-error", got, "a model that learns from data", remedy)
        physical = {k: v for k, v in settings.items() if k not in kind.model_fields}
        equation = EQUATIONS[" ".join(sources)].parse(physical)
        architecture = kind.parse({k: v for k, v in settings.items() if k not in physical})
        destination = request.claim(request.output, equation.signature, equation)
        task = Task(request.device, equation)
        return {destination: from_equation(FitSpec(architecture, task, request.budget, seed))}
    candidates = [kind.parse(settings)] if kind else auto.candidates(settings)
    layout = layout.replace(geometry=kind.geometry if kind else None)
    data = request.held.enter_context(open_dataset(sources, layout))
    destination = request.claim(request.output, data.signature, data.equation)
    _say("\n".join(data.describe()))
    architecture, *rivals = auto.suited(candidates, data)
    task = Task(request.device, data.equation, data)
    spec = from_data(FitSpec(architecture, task, request.budget, seed, target_error=target), rivals)
    _say(describe_split(spec))
    return {destination: spec}


def _from_parent(
    request: _Request, sources: list[str], layout: "Layout", model: str, seed: int
) -> dict["Destination", "ModelSpec"]:
    from models.bundles.bundle import Bundle, find_bundle
    from models.inference.batch_prediction import bundle_data
    from models.workflows.improving.planning import from_parent
    from models.workflows.train import claim

    # Locked first, so that two commands that add to one model do not lose each other's runs.
    request.held.enter_context(claim(request.output, request.overwrite))
    parent = Bundle.load(find_bundle(model))
    if not parent.architecture.needs_data:
        got = "a model that learns from its equation"
        raise InputError("--from", got, "one that learns from data", "See `fieldcast finetune`.")
    if parent.signature.is_series:
        remedy = "Train afresh on the earlier and the later files together."
        raise InputError("--from", "a model of a log or of sensors", "one of runs", remedy)
    destination = request.claim(request.output, parent.signature, parent.equation)
    data = request.held.enter_context(bundle_data(parent, list(map(Path, sources)), layout))
    _say("\n".join(data.describe()))
    spec, note = from_parent(parent, data, request.device, request.budget, seed)
    _say(note)
    return {destination: spec}


def _from_recipes(request: _Request, names: str, scale: float) -> dict["Destination", "ModelSpec"]:
    from models.workflows.recipes import recipes
    from models.workflows.recipes.making import from_recipe

    known, chosen = recipes(), {}
    listed = list(known.rows) if names == "all" else split_names(names) or [names]
    for name in listed:
        recipe = known[name]
        recipe = replace(recipe, architecture=recipe.architecture.replace(**request.settings))
        folder = request.output / name if len(listed) > 1 else request.output
        chosen[request.claim(folder, recipe.equation.signature, recipe.equation)] = recipe
    specs = {}
    for destination, recipe in chosen.items():
        _say(f"Generating the data for {destination.folder}.")
        specs[destination] = from_recipe(recipe, request.device, request.budget, scale)
    return specs


def _say(text: str) -> None:
    from models.training.trainer import leads

    if leads():
        typer.echo(text)


def _summary(folder: Path, bundle: "Bundle") -> str:
    from models.workflows.calibrate import describe_accuracy
    from models.workflows.improving.comparison import comparison_lines
    from models.workflows.rounds import outlook
    from models.workflows.scores import Scores
    from models.workflows.target_error import verdict

    training, errors = bundle.manifest.training, bundle.manifest.errors
    scores = Scores.model_validate(errors.get("test") or errors["calibration"])
    work = f"{training['steps']:,} steps" if training["steps"] else "fitted"
    line = (
        f"Saved {folder}: {work} in {training['seconds']:g} s."
        f" Relative error {scores.relative_l2:.3g} (worst {scores.worst:.3g})"
        f" on {scores.samples:,} held out."
    )
    lines = [*training.get("choice", []), *comparison_lines(bundle), line]
    lines += [*verdict(bundle, scores.relative_l2), *outlook(bundle)]
    return "\n".join([*lines, describe_accuracy(bundle, scores)])
