"""neuraloperator's FNO, which the benchmarks compare with, and our import of the same weights."""

from pathlib import Path
from typing import Any

import torch
from neuralop.models import FNO


def peer_model(modes: tuple[int, ...] = (24, 24), width: int = 32, **options: Any) -> Any:
    torch.manual_seed(0)
    model = FNO(n_modes=modes, in_channels=1, out_channels=1, hidden_channels=width, **options)
    return model.eval().requires_grad_(False)


def peer_bundle(folder: Path) -> Path:
    """The default model as `fieldcast import` saves it, alone in a folder of models."""
    from models.workflows.importing.checkpoint import read_checkpoint
    from models.workflows.importing.convert import convert

    peer_model().save_checkpoint(folder / "checkpoint", "model")
    bundle = folder / "models" / "peer"
    convert(read_checkpoint(folder / "checkpoint"), (64, 64)).save(bundle)
    return bundle
