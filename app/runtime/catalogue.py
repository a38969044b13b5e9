"""The models on offer, kept in step with their folders."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from app.errors import Conflict, NotFound
from app.runtime.logs import log
from app.runtime.served import Prepared, Served
from app.settings import ServerSettings
from data_gen.errors import FieldcastError
from models.bundles.bundle import MANIFEST, SHIPPED, Bundle, bundle_folders

GRACE_SECONDS = 10
"""How long a model outlives its folder, so that deleting and copying anew fails no request."""

Stamp = list[tuple[Path, int, int, int]]


class Catalogue:
    """Only one thread may refresh it. Its tables are replaced whole, so readers need no lock."""

    def __init__(self, settings: ServerSettings, devices: list[torch.device]) -> None:
        self.settings = settings
        self.devices = devices
        self.models: dict[str, Served] = {}
        self.failed: dict[str, str] = {}
        self._stamps: dict[str, Stamp] = {}
        self._seen: dict[str, float] = {}
        """When each of the user's folders was last there."""
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._keep_refreshing, name="reload", daemon=True)

    def __getitem__(self, name: str) -> Served:
        if model := self.models.get(name):
            return model
        if name in self.failed:
            raise NotFound(f"The model did not load: {self.failed[name]}", model=name)
        known = ", ".join(list(self.models)[:30]) or "none"
        raise NotFound(f"There is no model {name[:80]!r}. Being served: {known}.", model=name[:80])

    async def find(self, name: str, version: str | None) -> Served:
        model = self[name]
        if version not in (None, model.version):
            raise Conflict(f"{name} is now at version {model.version}.")
        return model

    def load(self, name: str, folder: Path) -> Served:
        """Load and warm a bundle, without offering it or pausing the engine."""
        # These threads must not stay; see `on_passing_thread`.
        with ThreadPoolExecutor(len(self.devices), "load") as pool:
            bundle = pool.submit(Bundle.load, folder).result()
            known = self.models.get(name)
            if known is not None and known.version == bundle.version:
                return known
            if known is not None:
                gc.collect()  # An engine refers to itself, so older versions wait for this.
            return Served(name, list(pool.map(partial(Prepared.on, bundle), self.devices)))

    def watch(self) -> None:
        """Go on refreshing, on a thread, until closed."""
        self._watcher.start()

    def close(self) -> None:
        self._stopping.set()
        self._watcher.join()

    def refresh(self) -> None:
        folders = self._folders()
        for name in self._stamps.keys() - folders.keys() - self._seen.keys():
            del self._stamps[name]
            self._set(name, None, None)
            log("model_removed", model=name)
        for name, folder in folders.items():
            stamp = _stamp(folder)
            if stamp is not None and stamp != self._stamps.get(name):
                self._stamps[name] = stamp
                self._reload(name, folder)

    def _keep_refreshing(self) -> None:
        while not self._stopping.wait(self.settings.reload_seconds):
            try:
                self.refresh()
            except OSError as error:
                log("models_unreadable", "error", error=str(error))

    def _folders(self) -> dict[str, Path]:
        """Each name's folder. The user's hide shipped ones of the same name."""
        parent, own = self.settings.models, {}
        if parent is not None:
            is_bundle = (parent / MANIFEST).is_file()
            own = {parent.resolve().name: parent} if is_bundle else bundle_folders(parent)
            own = {name: folder for name, folder in own.items() if not name.startswith(".")}
        now = time.monotonic()
        recent = {name: when for name, when in self._seen.items() if now - when < GRACE_SECONDS}
        self._seen = recent | dict.fromkeys(own, now)
        shipped = bundle_folders(SHIPPED) if self.settings.shipped else {}
        return {name: path for name, path in shipped.items() if name not in self._seen} | own

    def _reload(self, name: str, folder: Path) -> None:
        try:
            model = self.load(name, folder)
        except Exception as error:
            known = isinstance(error, FieldcastError)
            reason = str(error) if known else f"{name}: {type(error).__name__}: {error}"[:300]
            self._set(name, self.models.get(name), reason)
            log("model_failed", "error", model=name, error=reason)
        else:
            self._set(name, model, None)
            log("model_loaded", model=name, version=model.version)

    def _set(self, name: str, model: Served | None, failure: str | None) -> None:
        old = self.models.get(name)
        self.models = {k: v for k, v in sorted((self.models | {name: model}).items()) if v}
        self.failed = {k: v for k, v in (self.failed | {name: failure}).items() if v}
        if old is not None and old is not model:
            old.retired = True


def _stamp(folder: Path) -> Stamp | None:
    """Changes when a bundle's files do. None while they are being moved about."""
    try:
        files = [folder / MANIFEST, *sorted(folder.glob("*.safetensors"))]
        return [(path, (s := path.stat()).st_ino, s.st_size, s.st_ctime_ns) for path in files]
    except OSError:
        return None
