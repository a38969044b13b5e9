"""Trains and evaluates models of series as a user does, for the benchmarks of their accuracy."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.catalogue import HERE
from benchmarks.harness import Row
from models.bundles.bundle import Bundle

PUBLIC = HERE.parent.parent / "shared" / "data" / "public" / "series"
SEEDS = (0, 1, 2)


class Trained(NamedTuple):
    folder: Path
    bundle: Bundle


def trained(data: Path, folder: Path, *flags: object) -> Trained:
    run_command("train", data, "-o", folder, "--device", "cpu", *flags)
    return Trained(folder, Bundle.load(folder))


def evaluated(model: Trained, data: Path) -> dict[str, Any]:
    """What `evaluate --json` prints."""
    figures: dict[str, Any] = json.loads(run_command("evaluate", model.folder, data, "--json"))
    return figures


def method_of(models: Sequence[Trained], asked: str) -> Row:
    """The columns that say what was trained, and for how long."""
    chosen = ", ".join(model.bundle.manifest.architecture.name for model in models)
    return {
        "Method": f"Default (chose {chosen})" if asked == "auto" else f"`{asked}`",
        "Steps": max(model.bundle.manifest.training["steps"] for model in models),
    }


def baseline(name: str) -> Row:
    return {"Method": name[0].upper() + name[1:], "Steps": ""}


def over_seeds(heading: str, figures: Sequence[float]) -> Row:
    """The mean, and each seed's own figure."""
    each = ", ".join(f"{figure:.3g}" for figure in figures) if len(figures) > 1 else ""
    return {heading: float(np.mean(figures)), f"{heading}, by seed": each}


def run_command(*arguments: object) -> str:
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
