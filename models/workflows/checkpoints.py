"""The files from which an interrupted training goes on."""

from contextlib import suppress
from pathlib import Path

FOLDER = ".checkpoints"


class Checkpoints:
    """Hands out names in a folder, and removes only those, so that another run can still resume."""

    def __init__(self, parent: Path) -> None:
        self.folder = parent / FOLDER
        self._paths: set[Path] = set()

    def path(self, identity: str) -> Path:
        path = self.folder / f"checkpoint-{identity[:12]}.safetensors"
        self._paths.add(path)
        return path

    def remove(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
