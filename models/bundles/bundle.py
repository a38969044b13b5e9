"""A saved surrogate: a folder with `manifest.json` and safetensors, and no pickle."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError

from data_gen.equations import EQUATIONS
from data_gen.equations.base import Equation
from data_gen.errors import BundleError, InputError
from data_gen.files import write_atomically
from data_gen.settings import Settings
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays, to_tensors
from models.architectures import ARCHITECTURES
from models.architectures.base import Architecture
from models.surrogates.base import Surrogate

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parents[1] / "pretrained"


class Named(Settings):
    """A registry row and its settings."""

    name: str
    settings: dict[str, Any]

    @classmethod
    def of(cls, settings: Equation | Architecture) -> "Named":
        return cls(name=settings.name, settings=settings.model_dump(mode="json"))


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    description: str = ""
    signature: Signature
    architecture: Named
    equation: Named | None = None
    data: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    """Where the training data came from."""
    training: dict[str, Any] = {}  # noqa: RUF012
    """Steps, seconds and hardware."""
    ranges: dict[str, tuple[float, float]] = {}  # noqa: RUF012
    """Each input's lowest and highest value in training. The trained grid is the signature's."""
    errors: dict[str, Any] = {}  # noqa: RUF012
    """Error distributions, by the name of the held-out set on which each was measured."""
    calibration: dict[str, Any] | None = None
    """The error bound's settings and measured coverage; see `models.trust`."""
    precision: Literal["float32", "tf32", "float16"] = "float32"
    """The lowest precision that was measured to keep this model's accuracy on a GPU."""
    checksum: str = ""
    """SHA-256 of the weights file."""


@dataclass
class Bundle:
    manifest: Manifest
    surrogate: Surrogate
    examples: Arrays = field(default_factory=dict)
    """A few inputs to try, for a model with no equation to draw them from."""
    guard: Tensors = field(default_factory=dict)
    """What the error bound has learned."""

    @property
    def signature(self) -> Signature:
        return self.manifest.signature

    @property
    def equation(self) -> Equation | None:
        return _equation(self.manifest)

    @property
    def architecture(self) -> Architecture:
        return _architecture(self.manifest)

    @property
    def version(self) -> str:
        """Changes whenever the saved weights, settings or calibration do."""
        return hashlib.sha256(self.manifest.model_dump_json().encode()).hexdigest()[:12]

    def save(self, folder: Path) -> None:
        """Replace any bundle in `folder`. A reader or a crash sees the old one or the new."""
        check_replaceable(folder)
        groups = {
            "surrogate": self.surrogate.state_dict(),
            "examples": to_tensors(self.examples),
            "guard": self.guard,
        }
        weights = safetensors.torch.save(
            {
                f"{group}.{name}": _stored(tensor, narrow=group == "surrogate")
                for group, tensors in groups.items()
                for name, tensor in tensors.items()
            }
        )
        self.manifest = self.manifest.replace(checksum=hashlib.sha256(weights).hexdigest())
        folder.mkdir(parents=True, exist_ok=True)
        # The weights' name carries their checksum, so renaming the manifest switches both.
        current = _weights_path(folder, self.manifest)
        write_atomically(current, weights)
        write_atomically(
            folder / MANIFEST, self.manifest.model_dump_json(indent=1).encode() + b"\n"
        )
        for path in folder.glob("weights-*.safetensors"):
            if path != current:
                path.unlink()

    @classmethod
    def load(cls, folder: Path) -> "Bundle":
        try:
            manifest = _read_manifest(folder)
            weights = _weights_path(folder, manifest).read_bytes()
            if hashlib.sha256(weights).hexdigest() != manifest.checksum:
                raise BundleError(f"{folder.name}: the weights do not match their checksum.")
            groups: dict[str, Tensors] = {"surrogate": {}, "examples": {}, "guard": {}}
            for key, tensor in safetensors.torch.load(weights).items():
                group, name = key.split(".", 1)
                groups[group][name] = tensor
            surrogate = _architecture(manifest).build(manifest.signature, _equation(manifest))
            surrogate.load_state_dict(groups["surrogate"])
        except OSError as error:
            name = Path(error.filename or "").name
            raise BundleError(f"{folder.name}: cannot read {name}: {error.strerror}.") from error
        except (InputError, KeyError, RuntimeError, SafetensorError, ValueError) as error:
            reason = " ".join(str(error).split())[:200]
            raise BundleError(f"{folder.name}: not a usable bundle: {reason}") from error
        surrogate.eval().requires_grad_(False)
        return cls(manifest, surrogate, to_arrays(groups["examples"]), groups["guard"])


def check_replaceable(folder: Path) -> None:
    """Other programs name files `manifest.json` too, and theirs must not be written over."""
    path = folder / MANIFEST
    if path.exists() and not all(key in path.read_bytes() for key in (b"signature", b"checksum")):
        raise BundleError(f"{path} is not a fieldcast bundle's. Choose another folder.")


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


def _stored(tensor: torch.Tensor, narrow: bool) -> torch.Tensor:
    """A copy to write; as float16 where that loses nothing, since loading widens it again."""
    tensor = tensor.detach().cpu().contiguous().clone()
    if narrow and tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor):
        return tensor.half()
    return tensor


def _read_manifest(folder: Path) -> Manifest:
    fields = json.loads((folder / MANIFEST).read_bytes())
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if version != FORMAT_VERSION:
        raise BundleError(
            f"{folder.name}: bundle format {version}, but this release reads format"
            f" {FORMAT_VERSION}. Upgrade fieldcast."
        )
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise BundleError(f"{folder.name}: {MANIFEST}: {place}: {fault['msg']}.") from None


def _weights_path(folder: Path, manifest: Manifest) -> Path:
    return folder / f"weights-{bytes.fromhex(manifest.checksum)[:6].hex()}.safetensors"


def _architecture(manifest: Manifest) -> Architecture:
    return ARCHITECTURES[manifest.architecture.name].parse(manifest.architecture.settings)


def _equation(manifest: Manifest) -> Equation | None:
    """None also for a user's equation that is not installed here: the model then has no solver."""
    if manifest.equation is None or manifest.equation.name not in EQUATIONS.rows:
        return None
    return EQUATIONS[manifest.equation.name].parse(manifest.equation.settings)
