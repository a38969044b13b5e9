"""The process that `isolation` starts. It forks for each request, and ends when its input does."""

import errno
import json
import os
import resource
import select
import signal
import sys
from pathlib import Path

import numpy as np
import vtkmodules.vtkFiltersGeneral
import vtkmodules.vtkIOLegacy
import vtkmodules.vtkIOXML  # noqa: F401 - loaded once, for all of the children

from data_gen.errors import FormatError
from data_gen.mesh_files.isolation import OUT_OF_MEMORY, PARSED, REFUSED, TOO_LARGE, Limits
from data_gen.mesh_files.kinds import Kind
from data_gen.mesh_files.parsing import parse


def main() -> None:
    for line in sys.stdin:
        path, kind, result, limits = json.loads(line)
        print(_in_child(Path(path), Kind(*kind), Path(result), Limits(*limits)), flush=True)


def _in_child(path: Path, kind: Kind, result: Path, limits: Limits) -> int:
    ended, running = os.pipe()
    if not (child := os.fork()):
        code = 1
        try:
            _confine(limits)
            code = _save(path, kind, result)
        finally:
            os._exit(code)
    os.close(running)
    select.select([ended], [], [], limits.seconds)
    os.close(ended)
    # A child that has ended keeps its own exit code.
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _confine(limits: Limits) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for limited, most in (
        (resource.RLIMIT_AS, mapped + limits.memory),
        (resource.RLIMIT_FSIZE, limits.unpacked),
        (resource.RLIMIT_CPU, int(limits.seconds) + 1),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limited)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(limited, (most, most))


def _save(path: Path, kind: Kind, result: Path) -> int:
    try:
        arrays = parse(path, kind)
        with result.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    except FormatError as error:
        result.write_text(str(error))
        return REFUSED
    except MemoryError:
        return OUT_OF_MEMORY
    except OSError as error:
        if error.errno == errno.EFBIG:
            return TOO_LARGE
        raise
    return PARSED


if __name__ == "__main__":
    main()
