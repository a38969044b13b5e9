"""A saved surrogate: a folder with `manifest.json` and safetensors, and no pickle."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch

from data_gen.equations.base import Equation
from data_gen.equations.registry import FILES_VARIABLE
from data_gen.errors import BundleError, FieldcastError, InputError
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays, to_tensors
from models.architectures.base import Architecture
from models.bundles.destination import Destination, writing_bundle
from models.bundles.history import add_version, read_version
from models.bundles.manifest import Manifest
from models.bundles.stored import MANIFEST, Stored, StoredManifest, reading_bundle
from models.surrogates.base import Surrogate

SHIPPED = Path(__file__).parents[1] / "pretrained"


@dataclass
class Bundle:
    manifest: Manifest
    surrogate: Surrogate
    examples: Arrays = field(default_factory=dict)
    """A few inputs to try, for a model with no equation to draw them from."""
    guard: Tensors = field(default_factory=dict)
    """What the error bound has learned."""
    seen: Arrays = field(default_factory=dict)
    """What the model keeps of its training data, such as the samples' fingerprints."""
    groups: dict[str, Tensors] = field(default_factory=dict)
    """Any further tensors to keep, by a group's name, which holds no dot."""
    stored: Stored | None = field(default=None, repr=False, compare=False)
    """The bytes that it was last loaded from or saved as, which its folder may since have lost."""

    @property
    def signature(self) -> Signature:
        return self.manifest.signature

    @property
    def equation(self) -> Equation | None:
        return self.manifest.parsed_equation()

    @property
    def architecture(self) -> Architecture:
        return self.manifest.parsed_architecture()

    @property
    def version(self) -> str:
        """Changes whenever the saved weights, settings or calibration do."""
        return self._head().version

    def save(self, into: Path | Destination) -> None:
        """Become the folder's current version. A reader or a crash sees the old one or the new."""
        if isinstance(into, Path):
            with writing_bundle(into) as destination:
                return self.save(destination)
        equation = self.manifest.equation
        into.check(self.signature, equation.name if equation else None)
        weights = self._weights()
        checksum = hashlib.sha256(weights).hexdigest()
        if checksum != self.manifest.checksum:
            self.manifest = self.manifest.replace(checksum=checksum)
        self.stored = Stored(self._head(), weights)
        return add_version(into.folder, self.stored)

    def copy_to(self, folder: Path) -> None:
        """Write a loaded bundle again byte for byte, so with its version, in a new folder."""
        assert self.stored is not None
        folder.mkdir(parents=True)
        add_version(folder, self.stored)

    @classmethod
    def load(cls, folder: Path, version: str | None = None) -> "Bundle":
        """The current version, or a kept one. Raises `UnknownVersion` for any other."""
        stored = read_version(folder, version)
        manifest = stored.head.manifest
        groups: dict[str, Tensors] = {}
        with reading_bundle(folder):
            for key, tensor in safetensors.torch.load(stored.weights).items():
                group, name = key.split(".", 1)
                groups.setdefault(group, {})[name] = tensor
            surrogate = _surrogate(folder, manifest, groups.pop("surrogate", {}))
        return cls(
            manifest,
            surrogate.eval().requires_grad_(False),
            examples=to_arrays(groups.pop("examples", {})),
            guard=groups.pop("guard", {}),
            seen=to_arrays(groups.pop("seen", {})),
            groups=groups,
            stored=stored,
        )

    def _head(self) -> StoredManifest:
        if self.stored is not None and self.stored.head.manifest is self.manifest:
            return self.stored.head
        return StoredManifest.of(self.manifest)

    def _weights(self) -> bytes:
        groups = self.groups | {
            "surrogate": self.surrogate.state_dict(),
            "examples": to_tensors(self.examples),
            "guard": self.guard,
            "seen": to_tensors(self.seen),
        }
        return safetensors.torch.save(
            {
                f"{group}.{name}": _copy_to_store(tensor, narrow=group == "surrogate")
                for group, tensors in groups.items()
                for name, tensor in tensors.items()
            }
        )


def bundle_folders(parent: Path) -> dict[str, Path]:
    """The bundles directly inside `parent`, by folder name."""
    return {path.parent.name: path.parent for path in sorted(parent.glob(f"*/{MANIFEST}"))}


def find_bundle(model: str | Path) -> Path:
    """A bundle folder, or a shipped model's name."""
    if (Path(model) / MANIFEST).is_file():
        return Path(model)
    shipped = bundle_folders(SHIPPED)
    if str(model) not in shipped:
        expected = f"a folder with a {MANIFEST}, or one of {', '.join(shipped)}"
        raise InputError("model", repr(str(model)), expected)
    return shipped[str(model)]


def own_bundle(model: Path) -> Path:
    """A bundle folder that may be changed."""
    if find_bundle(model) != model:
        raise InputError("model", f"the shipped {model}", "a folder, as those are never changed")
    return model


def _surrogate(folder: Path, manifest: Manifest, weights: Tensors) -> Surrogate:
    architecture, equation = manifest.parsed_architecture(), manifest.parsed_equation()
    try:
        surrogate = architecture.build(manifest.signature, equation)
        surrogate.load_state_dict(weights)
    except (FieldcastError, RuntimeError):
        # Many models only lose their solver with their equation. Some are built from it.
        if manifest.equation is None or equation is not None:
            raise
        raise BundleError(
            f"{folder.name}: needs the equation {manifest.equation.name}, which is not installed"
            f" here. Install the package that provides it, or name its file in {FILES_VARIABLE}."
        ) from None
    return surrogate


def _copy_to_store(tensor: torch.Tensor, narrow: bool) -> torch.Tensor:
    """A copy to write; as float16 where that loses nothing, since loading widens it again."""
    tensor = tensor.detach().cpu().contiguous().clone()
    if narrow and tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor):
        return tensor.half()
    return tensor
