"""Finds and reads a checkpoint's files. Nothing in them is unpickled."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_gen.errors import FormatError, InputError
from data_gen.formats.readers.pickles import Call
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.readers.torch_files import TorchArchive
from data_gen.tensors import Tensors

WEIGHTS = "_state_dict.pt"
METADATA = "_metadata.pkl"
EPSILON = 1e-7
"""The library's default, which a processor's state dict leaves out."""


@dataclass(frozen=True)
class Normaliser:
    """(x − mean) / spread, with both in a shape that broadcasts to [1, channels, *grid]."""

    mean: torch.Tensor
    spread: torch.Tensor


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    arguments: dict[str, Any]
    """The constructor's, as the library recorded them."""
    weights: Tensors
    processor: Path | None
    normalisers: dict[str, Normaliser]
    """By the processor's attribute: `in_normalizer`, `out_normalizer`."""


def read_checkpoint(path: Path, processor: Path | None = None) -> Checkpoint:
    """`path` is a folder that holds one checkpoint, or a checkpoint's file of weights."""
    path = _weights_file(path)
    arguments, weights = _load(path)
    metadata = path.with_name(path.name.removesuffix(WEIGHTS) + METADATA)
    # The copy among the weights is the one that must belong to them.
    arguments = arguments.get("_metadata") if isinstance(arguments, dict) else None
    if not isinstance(arguments, dict) and metadata.exists():
        arguments, _ = _load(metadata)
    if not isinstance(arguments, dict):
        raise FormatError(
            f"{path.name}: has no constructor arguments, in it or in {metadata.name}."
            " Save the model with its save_checkpoint method."
        )
    processor = processor or _processor_file(path)
    normalisers = _normalisers(processor) if processor else {}
    return Checkpoint(path, arguments, weights, processor, normalisers)


def check_normaliser(checkpoint: Checkpoint, stated_none: bool) -> None:
    """A model that has lost its normaliser still answers, and nothing shows that it is wrong."""
    if stated_none and checkpoint.normalisers:
        got = f"a normaliser in {checkpoint.processor}"
        raise InputError("--no-normaliser", got, "none", "Drop the flag, or move that file away.")
    if not stated_none and not checkpoint.normalisers:
        found = f"{checkpoint.processor} holds none" if checkpoint.processor else "none was found"
        raise FormatError(
            f"The library leaves a model's normaliser out of its checkpoint, and {found}."
            " Save the data processor as data_processor.pt beside the weights, or give"
            " --data-processor FILE. If the model was trained without one, give --no-normaliser."
        )


def _weights_file(path: Path) -> Path:
    path.stat()
    if not path.is_dir():
        return path
    found = sorted(file for file in path.glob(f"*{WEIGHTS}") if "processor" not in file.name)
    if len(found) != 1:
        names = ", ".join(file.name for file in found)
        problem = f"holds {names}. Name the one to import" if found else f"has no NAME{WEIGHTS}"
        raise FormatError(f"{path}: {problem}.")
    return found[0]


def _processor_file(weights: Path) -> Path | None:
    files = weights.parent.iterdir()
    found = sorted(
        f for f in files if "processor" in f.name and f.suffix in (".pt", ".pth", ".pkl")
    )
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise FormatError(f"{weights.parent}: holds {names}. Choose one with --data-processor.")
    return found[0] if found else None


def _load(path: Path) -> tuple[Any, Tensors]:
    """What a file holds, and its tensors by the names that a state dict would give them."""
    with Opened(path, untrusted=True) as opened, reading(path.name):
        if not zipfile.is_zipfile(path):
            raise FormatError(f"{path.name}: not a whole file from torch.save.")
        archive = TorchArchive(opened, opened.enter_context(zipfile.ZipFile(path)))
        entries = archive.value
        if isinstance(entries, Call):
            entries = {
                f"{name}.{key}": value
                for name, module in _attribute(entries, "_modules").items()
                for key, value in _attribute(module, "_buffers").items()
            }
        found = {str(name): archive.tensor(value) for name, value in dict(entries).items()}
        stored = {name: array for name, array in found.items() if array and array.size}
        opened.check_unpacked(sum(array.nbytes for array in stored.values()))
        tensors = {name: torch.from_numpy(np.array(a.whole())) for name, a in stored.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise FormatError(f"{path.name}: {name[:80]} holds NaN or infinity.")
    return archive.value, tensors


def _attribute(instance: Any, name: str) -> Any:
    state = getattr(instance, "state", None)
    return state.get(name, {}) if isinstance(state, dict) else {}


def _normalisers(path: Path) -> dict[str, Normaliser]:
    """From a DefaultDataProcessor, which was saved whole or as its state dict."""
    saved, tensors = _load(path)
    if isinstance(saved, Call) and saved.function.name != "DefaultDataProcessor":
        kind = saved.function.name[:80]
        raise FormatError(f"{path.name}: holds a {kind}; only DefaultDataProcessor is imported.")
    normalisers = {}
    for name in ("in_normalizer", "out_normalizer"):
        module = _attribute(saved, "_modules").get(name) or _attribute(saved, name)
        if module and getattr(module, "function", module).name != "UnitGaussianNormalizer":
            raise FormatError(f"{path.name}: its {name} is not a UnitGaussianNormalizer.")
        if {f"{name}.mean", f"{name}.std"} <= tensors.keys():
            epsilon = _attribute(module, "eps")
            spread = tensors.pop(f"{name}.std") + (EPSILON if epsilon == {} else epsilon)
            normalisers[name] = Normaliser(tensors.pop(f"{name}.mean").float(), spread.float())
    # A mask only chose the pixels for the statistics, and `model` is the network once more.
    for name in tensors:
        if not name.startswith("model.") and not name.endswith(".mask"):
            raise FormatError(f"{path.name}: {name[:80]} is no part of a DefaultDataProcessor.")
    return normalisers
