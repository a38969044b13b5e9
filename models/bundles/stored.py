"""One version of a model as the bytes of its two files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pydantic_core
from pydantic import ValidationError
from safetensors import SafetensorError

from data_gen.errors import BundleError, InputError
from models.bundles.manifest import FORMAT_VERSION, Manifest
from models.bundles.migrations import MIGRATIONS, migrate

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class StoredManifest:
    text: bytes
    """In the format in which it was first saved."""
    manifest: Manifest
    """In the present format."""

    @classmethod
    def of(cls, manifest: Manifest) -> "StoredManifest":
        return cls(manifest.model_dump_json(indent=1).encode() + b"\n", manifest)

    @classmethod
    def read(cls, path: Path) -> "StoredManifest":
        text = path.read_bytes()
        fields = json.loads(text)
        found = fields.get("format_version") if isinstance(fields, dict) else None
        if found not in (*MIGRATIONS, FORMAT_VERSION):
            raise ValueError(
                f"it has format {found}, but this release reads up to format {FORMAT_VERSION}."
                " Upgrade fieldcast."
            )
        return cls(text, Manifest.model_validate(migrate(fields)))

    @cached_property
    def version(self) -> str:
        """A hash of the text less its layout, so neither a migration nor line ends change it."""
        return hashlib.sha256(pydantic_core.to_json(json.loads(self.text))).hexdigest()[:12]

    def read_weights(self, folder: Path) -> bytes:
        weights = (folder / weights_name(self.manifest)).read_bytes()
        if hashlib.sha256(weights).hexdigest() != self.manifest.checksum:
            raise BundleError(f"{folder.name}: the weights do not match their checksum.")
        return weights


@dataclass(frozen=True)
class Stored:
    head: StoredManifest
    weights: bytes


def weights_name(manifest: Manifest) -> str:
    """It carries the checksum, so that replacing the manifest switches the weights too."""
    return f"weights-{bytes.fromhex(manifest.checksum)[:6].hex()}.safetensors"


@contextmanager
def reading_bundle(folder: Path) -> Iterator[None]:
    """Report whatever is wrong with a bundle's files as one line that names the folder."""
    try:
        yield
    except OSError as error:
        name = Path(error.filename or "").name
        raise BundleError(f"{folder.name}: cannot read {name}: {error.strerror}.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise BundleError(f"{folder.name}: not a usable bundle: {place}: {fault['msg']}.") from None
    except (InputError, KeyError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:200]
        raise BundleError(f"{folder.name}: not a usable bundle: {reason}") from error
