"""Keeps the cases that went to a solver, as runs from which `train --from` can learn."""

import hashlib
import io
import threading
from pathlib import Path

import numpy as np

from app.runtime.logs import log
from data_gen.choices import in_words
from data_gen.files import write_atomically
from data_gen.own_solver.worker import save_npz
from data_gen.signature import Arrays, Signature


class SolvedCases:
    """A file for each case, in a folder for each model. When they fill `room`, no more are kept."""

    def __init__(self, folder: Path, room: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.room = folder, room
        self._lock = threading.Lock()
        self._used: dict[Path, int] = {}
        """The bytes in each model's folder."""
        self._stamps: dict[Path, int] = {}
        self._full = False

    def keep(self, model: str, signature: Signature, cases: Arrays) -> None:
        """Never fails a request. Cases on another grid could not train the model, and go."""
        sizes = signature.sizes(cases)
        if any(sizes[axis.name] != axis.size for axis in signature.space):
            return
        nodes = {axis.name: axis.nodes() for axis in signature.space if axis.located}
        try:
            for values in zip(*cases.values(), strict=True):
                case = dict(zip(cases, map(np.asarray, values), strict=True))
                given = b"".join(case[variable.name].tobytes() for variable in signature.inputs)
                name = f"case-{hashlib.sha256(given).hexdigest()[:20]}.npz"
                self._write(self.folder / model / name, _packed(nodes | in_words(signature, case)))
        except OSError as error:
            log("solved_cases_unwritable", "error", model=model, error=str(error))

    def _write(self, path: Path, content: bytes) -> None:
        with self._lock:
            if path.exists():
                return
            if self._count() + _on_disk(len(content)) > self.room:
                if not self._full:
                    log("solved_cases_full", "warning", limit_bytes=self.room)
                self._full = True
                return
            self._full = False
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
            self._used[path.parent] = self._used.get(path.parent, 0) + _on_disk(len(content))
            self._stamps[path.parent] = path.parent.stat().st_mtime_ns

    def _count(self) -> int:
        """A folder is counted again only after someone else has changed it."""
        stamps = {path: path.stat().st_mtime_ns for path in self.folder.glob("*/")}
        for path, stamp in stamps.items():
            if self._stamps.get(path) != stamp:
                files = path.glob("case-*.npz")
                self._used[path] = sum(_on_disk(file.stat().st_size) for file in files)
        self._stamps = stamps
        return sum(self._used[path] for path in stamps)


def _on_disk(size: int) -> int:
    """Even the smallest file takes a block."""
    return -(-size // 4096) * 4096


def _packed(arrays: Arrays) -> bytes:
    content = io.BytesIO()
    save_npz(content, arrays)
    return content.getvalue()
