"""The process in which a user's solver runs, one run at a time.

It is a script that imports nothing of fieldcast, so it starts quickly. It leads a process group,
which ends with whatever the solver has started. Its output goes to a file that the parent reads.

    worker.py FOLDER LOCKS function FILE NAME
    worker.py FOLDER LOCKS command WORD...

Messages are pickles. The first reply lists the solver's parameters, and each later one answers a
run. A reply is `(cause, value)`, where a cause means failure and holds nothing private.
"""

import importlib.util
import inspect
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

UNITS = "units"


class Failed(Exception):
    """Says what the solver did, as in "exited with status 3"."""


def ending(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


def kill_group(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def save_npz(file: Path | BinaryIO, arrays: Mapping[str, Any]) -> None:
    """`numpy.savez` would take an array named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)


def _load(file: Path, name: str) -> Callable[..., Any]:
    sys.path.insert(0, str(file.parent))
    sys.argv = [str(file)]
    title = "fieldcast_solver" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(title, file)
    assert spec is not None and spec.loader is not None
    sys.modules[title] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = vars(module).get(name)
    if not callable(function):
        own = [
            n for n, f in inspect.getmembers(module, inspect.isfunction) if f.__module__ == title
        ]
        raise Failed(f"has no function {name}; its file defines {', '.join(own) or 'none'}")
    return function


def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    listed = inspect.signature(function).parameters.values()
    named = [p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {
        "named": {p.name for p in named},
        "required": {p.name for p in named if p.default is p.empty},
        "whole": {p.name for p in named if p.annotation in (int, "int")},
        "takes_any": any(p.kind is p.VAR_KEYWORD for p in listed),
    }


def _command(words: list[str], folder: str, /, **inputs: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own:
        given, wanted = Path(own, "input.npz"), Path(own, "output.npz")
        save_npz(given, inputs)
        words = [w.replace("{input}", str(given)).replace("{output}", str(wanted)) for w in words]
        if status := subprocess.run(words).returncode:
            raise Failed(ending(status))
        if not zipfile.is_zipfile(wanted):
            raise Failed("wrote no npz file at {output}")
        with np.load(wanted, allow_pickle=False) as arrays:
            try:
                return dict(arrays)
            except ValueError:
                raise Failed('saved Python objects; give units as text, like ["T=K"]') from None


def _sorted_out(answer: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The numbers, and their units. Text, such as a status, is passed over."""
    if not isinstance(answer, Mapping):
        raise Failed(f"returned {type(answer).__name__}, and not a dict of its outputs by name")
    arrays = {str(name): np.asarray(value) for name, value in answer.items() if name != UNITS}
    units = answer.get(UNITS, {})
    if not isinstance(units, Mapping):
        units = dict(str(entry).partition("=")[::2] for entry in np.ravel(units))
    numbers = {name: value for name, value in arrays.items() if value.dtype.kind in "fiubc"}
    return numbers, {str(name).strip(): str(unit).strip() for name, unit in units.items()}


class _ScratchFiles:
    """Runs that write a file of one name take turns, each from that write to its end.

    A wrapper that writes an input deck would otherwise be handed another run's results.
    """

    def __init__(self, locks: str) -> None:
        self.locks, self.held = locks, -1
        if sys.platform != "win32":
            sys.addaudithook(self._opening)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        self.held = os.open(self.locks, os.O_RDWR | os.O_CREAT)
        try:
            yield
        finally:
            held, self.held = self.held, -1
            os.close(held)

    def _opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self.held < 0 or not arguments[2] & os.O_TRUNC:
            return
        if not isinstance(arguments[0], int) and arguments[0] != os.devnull:
            place = zlib.crc32(bytes(Path(os.fsdecode(arguments[0])).absolute())) >> 1
            if sys.platform != "win32":
                import fcntl

                fcntl.lockf(self.held, fcntl.LOCK_EX, 1, place)


def _listen(requests: BinaryIO, runs: "queue.SimpleQueue[Any]", folder: str) -> None:
    """The pipe closes when the parent ends in any way, and nothing of ours outlives that."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            runs.put(pickle.load(requests))
    shutil.rmtree(folder, ignore_errors=True)
    kill_group(os.getpid())


@contextmanager
def _replying(replies: BinaryIO) -> Iterator[list[Any]]:
    """Sends what is put in the list, or else why that failed."""
    cause, value = "", list[Any]()
    try:
        yield value
    except Failed as failure:
        cause = str(failure)
    except (Exception, SystemExit) as error:
        cause, trace = f"raised {type(error).__name__}", error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.stdout.flush()
        traceback.print_exception(type(error), error, trace)
    sys.stdout.flush()
    sys.stderr.flush()
    pickle.dump((cause, None if cause else value[0]), replies)
    replies.flush()


def main(folder: str, locks: str, kind: str, *words: str) -> None:
    # The solver gets no input, and whatever it prints joins the standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    runs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, runs, folder), daemon=True).start()
    solve: Callable[..., Any] = partial(_command, list(words), folder)
    with _replying(replies) as reply:
        if kind == "function":
            solve = _load(Path(words[0]), words[1])
        reply.append(_parameters(solve))
    scratch = _ScratchFiles(locks)
    while True:
        inputs = runs.get()
        with _replying(replies) as reply, scratch.guarded():
            reply.append(_sorted_out(solve(**inputs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
