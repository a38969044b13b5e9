"""The versions that a bundle's folder keeps.

    manifest.json             the current version
    weights-*.safetensors     the weights of every kept version
    versions/VERSION.json     each kept version's manifest, once there has been a second
    versions/log.json         when each was saved, and which one it replaced

Files are written before anything names them, and one rename of `manifest.json` makes the change.
A reader therefore needs no lock, and a crash or a full disk leaves the folder as it was.
"""

import hashlib
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, TypeAdapter, ValidationError

from data_gen.errors import BundleError, InputError
from data_gen.files import sole_writer, write_atomically
from data_gen.settings import Settings
from models.bundles.manifest import Manifest
from models.bundles.stored import MANIFEST, Stored, StoredManifest, reading_bundle, weights_name

VERSIONS = "versions"
LOG = f"{VERSIONS}/log.json"
_VERSION = "^[0-9a-f]{12}$"


class UnknownVersion(InputError):
    """A folder keeps no such version."""


class _Entry(Settings):
    version: str = Field(pattern=_VERSION)
    saved: datetime
    replaced: str | None = None
    """The version that was current until this one was saved."""


_ENTRIES = TypeAdapter(list[_Entry])


@dataclass(frozen=True)
class KeptVersion:
    version: str
    saved: datetime
    current: bool
    manifest: Manifest


def kept_versions(folder: Path) -> list[KeptVersion]:
    """Newest first. The current one is among them. Reads no weights."""
    with reading_bundle(folder):
        current = StoredManifest.read(folder / MANIFEST)
        kept = []
        for entry in reversed(_log(folder, current)):
            is_current = entry.version == current.version
            with suppress(FileNotFoundError):  # It has been pruned.
                head = current if is_current else StoredManifest.read(_kept(folder, entry.version))
                kept.append(KeptVersion(entry.version, entry.saved, is_current, head.manifest))
        return kept


def read_version(folder: Path, version: str | None = None) -> Stored:
    """A kept version, or the current one."""
    if version is not None and re.fullmatch(_VERSION, version) and _kept(folder, version).is_file():
        path = _kept(folder, version)
    else:
        path = folder / MANIFEST
    with reading_bundle(folder):
        head = StoredManifest.read(path)
    if version not in (None, head.version):
        raise _unknown(folder, str(version))
    with reading_bundle(folder):
        return Stored(head, head.read_weights(folder))


def add_version(folder: Path, new: Stored) -> None:
    """Make `new` the current version, and keep the one that was. The caller holds the lock."""
    now = datetime.now(UTC).replace(microsecond=0)
    _switch(folder, new.head, {folder / weights_name(new.head.manifest): new.weights}, now)


def roll_back(folder: Path, version: str | None = None) -> tuple[str | None, str]:
    """Make `version` current, or else the one that the current one replaced.

    Returns the version that was current, if it could be read, and the one that is.
    """
    with sole_writer(folder, folder=True):
        was = current_manifest(folder)
        head = read_version(folder, version or _version_before(folder)).head
        _switch(folder, head, {}, None)
        return (was.version if was else None), head.version


def prune(folder: Path, keep: int | None, versions: Collection[str] = ()) -> list[str]:
    """Delete `versions`, and all but the `keep` newest of those that are not current.

    It writes nothing, so it works on a full disk. Returns the versions that it deleted.
    """
    with sole_writer(folder, folder=True):
        kept = kept_versions(folder)
        others = [each.version for each in kept if not each.current]
        for version in versions:
            if version not in others and any(each.version == version for each in kept):
                expected, remedy = "one that is not current", "Roll back to another first."
                raise InputError("version", version, expected, remedy)
            if version not in others:
                raise _unknown(folder, version)
        doomed = {*versions, *(others[keep:] if keep is not None else ())}
        needed = {weights_name(each.manifest) for each in kept if each.version not in doomed}
        for each in kept:
            if each.version in doomed:
                # The manifest goes last, so that a second try still knows the weights' name.
                if weights_name(each.manifest) not in needed:
                    (folder / weights_name(each.manifest)).unlink(missing_ok=True)
                _kept(folder, each.version).unlink()
        if doomed >= set(others):
            _forget(folder, kept)
        for draft in folder.glob(".weights-*.safetensors.draft"):  # From a writer that was killed.
            draft.unlink()
        return [version for version in others if version in doomed]


def current_manifest(folder: Path) -> StoredManifest | None:
    """None where there is none that this release can read."""
    try:
        with reading_bundle(folder):
            return StoredManifest.read(folder / MANIFEST)
    except BundleError:
        return None


def _forget(folder: Path, kept: list[KeptVersion]) -> None:
    """Leave a folder that has one version as it was before it had a second."""
    for path in (*(_kept(folder, each.version) for each in kept), folder / LOG):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / VERSIONS).rmdir()


def _switch(
    folder: Path, new: StoredManifest, files: dict[Path, bytes], saved: datetime | None
) -> None:
    """Write `files` and the history, then the manifest. `saved` is None for a kept version."""
    old = current_manifest(folder)
    with reading_bundle(folder):
        log = _log(folder, old)
    if old is None and (folder / MANIFEST).exists():
        # Whatever it is, the user asked to replace it and not to lose it.
        text = (folder / MANIFEST).read_bytes()
        files[folder / f"{MANIFEST}.{hashlib.sha256(text).hexdigest()[:12]}.replaced"] = text
    if log and (old is None or old.version != new.version):
        if saved is not None:
            log = [entry for entry in log if entry.version != new.version]
            log.append(_Entry(version=new.version, saved=saved, replaced=old and old.version))
        files |= {_kept(folder, head.version): head.text for head in (old, new) if head}
        files[folder / LOG] = _ENTRIES.dump_json(log, indent=1)
    _write_all_or_none(files | {folder / MANIFEST: new.text})


def _write_all_or_none(files: dict[Path, bytes]) -> None:
    """In order. A failure before the last removes those that were new, to give their room back."""
    made, (last, last_content) = [], [*files.items()][-1]
    try:
        for path, content in files.items():
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                made.append(path)
            elif path.read_bytes() == content:
                continue
            write_atomically(path, content)
    except BaseException:
        # An interrupt may come just after the last rename, when the others are needed.
        if not (last.exists() and last.read_bytes() == last_content):
            for path in made:
                path.unlink(missing_ok=True)
        raise


def _log(folder: Path, current: StoredManifest | None) -> list[_Entry]:
    """Oldest first. Pruned versions stay in it, to link the ones on either side of them."""
    path = folder / LOG
    try:
        log = _ENTRIES.validate_json(path.read_bytes()) if path.exists() else []
    except ValidationError:
        raise BundleError(f"{path} is damaged. Move it away to start a new history.") from None
    if current and all(entry.version != current.version for entry in log):
        # It is the folder's first, or was copied in.
        saved = datetime.fromtimestamp(int((folder / MANIFEST).stat().st_mtime), UTC)
        replaced = log[-1].version if log else None
        log.append(_Entry(version=current.version, saved=saved, replaced=replaced))
    return log


def _version_before(folder: Path) -> str:
    with reading_bundle(folder):
        current = StoredManifest.read(folder / MANIFEST)
        replaced = {entry.version: entry.replaced for entry in _log(folder, current)}
    version = replaced.pop(current.version)
    while version in replaced:
        if _kept(folder, version).is_file():
            return version
        version = replaced.pop(version)
    raise BundleError(
        f"{folder}: keeps no version from before {current.version}."
        f" `fieldcast inspect {folder}` lists those that it has."
    )


def _kept(folder: Path, version: str) -> Path:
    return folder / VERSIONS / f"{version}.json"


def _unknown(folder: Path, version: str) -> UnknownVersion:
    newest = [each.version for each in kept_versions(folder)[:10]]
    return UnknownVersion("version", repr(version), f"a kept one, such as {', '.join(newest)}")
