"""Parses untrusted mesh files in other processes, where a crash or a huge file harms nothing.

Loading VTK takes far longer than reading most files. So a few `parser` processes stay alive, and
each forks a child, with limits, for every file.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.mesh_files.kinds import Kind
from data_gen.signature import Arrays

PARSERS = 2
MAX_UNPACKED, MAX_MEMORY = 2**30, 2**32
PARSED, REFUSED, TOO_LARGE, OUT_OF_MEMORY = 0, 3, 4, 5
"""A child's exit codes. What it leaves is an npz file, or the message of its refusal."""

_pool = ThreadPoolExecutor(PARSERS, "mesh-parser")
_local = threading.local()


class Limits(NamedTuple):
    seconds: float
    memory: int
    """Bytes, beyond those that the libraries take."""
    unpacked: int

    @classmethod
    def for_size(cls, size: int, unpacked: int) -> "Limits":
        memory = min(MAX_MEMORY, 2**29 + 400 * size)
        return cls(min(600, 30 + size / 2**20), memory, min(unpacked, 2**26 + 100 * size))


def check_installed(kind: Kind) -> None:
    if not (find_spec("pyvista") and find_spec("meshio")):
        raise FormatError(f"{kind.title} files need fieldcast's `mesh` extra. Install it.")


def parse_apart(
    source: Path | bytes | bytearray, kind: Kind, unpacked: int = MAX_UNPACKED
) -> Future[Arrays]:
    """The arrays of a file, or of its content, which may take `unpacked` bytes at most."""
    check_installed(kind)
    if not kind.self_contained:
        raise FormatError(
            f"{kind.title} files may refer to other files, so they cannot be uploaded."
            " Send .vtu, .vtp, .vtk or .msh files."
        )
    if sys.platform != "linux":
        raise FormatError("Only a server on Linux reads mesh files. Send points and cells in npz.")
    return _pool.submit(_parse, source, kind, unpacked)


def _parse(source: Path | bytes | bytearray, kind: Kind, unpacked: int) -> Arrays:
    with tempfile.TemporaryDirectory(prefix="fieldcast-") as scratch:
        path, result = Path(scratch, "mesh"), Path(scratch, "result")
        if isinstance(source, Path):
            path = source.absolute()
        else:
            path.write_bytes(source)
        limits = Limits.for_size(path.stat().st_size, unpacked)
        code = _ask(json.dumps([str(path), kind, str(result), limits]))
        if code == PARSED:
            with np.load(result) as file:
                return dict(file)
        if code == REFUSED:
            raise FormatError(result.read_text()[:300])
    if code == TOO_LARGE:
        expected = f"at most {limits.unpacked:,} bytes"
        raise LimitError("file", "a mesh that unpacks to more", expected)
    if code == OUT_OF_MEMORY:
        expected = f"at most {limits.memory:,} bytes"
        raise LimitError("file", "a mesh that takes more memory to read", expected)
    if code == -signal.SIGKILL:
        raise LimitError("file", "a mesh that takes longer to read", f"{limits.seconds:.0f} s")
    raise FormatError(f"It cannot be read as {kind.title}: it is damaged, or unpacks to too much.")


def _ask(request: str) -> int:
    """The exit code of the child that this thread's parser makes for a request."""
    parser: subprocess.Popen[str] | None = vars(_local).get("parser")
    if parser is None or parser.poll() is not None:
        parser = _local.parser = _start()
    assert parser.stdin and parser.stdout
    print(request, file=parser.stdin, flush=True)
    if not (answer := parser.stdout.readline()):
        raise ChildProcessError("The process that parses meshes has stopped.")
    return int(answer)


def _start() -> "subprocess.Popen[str]":
    # It gets none of the server's own variables, which may hold keys.
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    parser = subprocess.Popen(
        [sys.executable, "-P", "-m", "data_gen.mesh_files.parser"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
        start_new_session=True,
    )
    atexit.register(parser.communicate)
    return parser
