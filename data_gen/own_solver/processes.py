"""Runs a user's solver in worker processes, in parallel, and stops it on time."""

import atexit
import functools
import itertools
import logging
import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from data_gen.errors import InputError, SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.own_solver import worker as script
from data_gen.own_solver.shared_folders import SharedFolders
from data_gen.own_solver.solver import OwnSolver
from data_gen.signature import Arrays

POLL_SECONDS = 0.05
START_SECONDS = 300.0
"""For the solver's imports, which do not count towards a run's limit."""
OUTPUT_BYTES, OUTPUT_LINES = 4096, 20
FULLY_REPORTED = 20
"""After this many failures, at most one in every `REPORT_SECONDS` is logged."""
REPORT_SECONDS = 10.0

Key = TypeVar("Key")
Inputs = Mapping[str, Any]


class Answer(NamedTuple):
    arrays: Arrays
    units: dict[str, str]


class RunFailed(SolverError):
    """Anyone may read the message. The `output` is for the operator alone."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(cause, output)
        self.cause, self.output = cause, output

    def __str__(self) -> str:
        return f"The solver {self.cause}."

    @property
    def in_full(self) -> str:
        lines = "".join(f"\n    {line}" for line in self.output.splitlines())
        return f"{self} Its output ended:{lines}" if lines else str(self)


@dataclass(frozen=True)
class Parameters:
    named: set[str]
    required: set[str]
    whole: set[str]
    """Those that are annotated as `int`."""
    takes_any: bool
    """True of a command, and of a function with `**`."""

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.named

    def check(self, given: Collection[str], whose: str) -> None:
        """Fail before any run if the solver cannot be called with these inputs."""
        missing = sorted(self.required - set(given))
        if missing or not all(map(self.takes, given)):
            got = f"a function of {', '.join(sorted(self.named)) or 'nothing'}"
            remedy = f"Nothing gives it {', '.join(missing)}." if missing else ""
            raise InputError("--solver", got, f"one of {whose}: {', '.join(given)}", remedy)

    def arguments(self, inputs: Inputs) -> Inputs:
        whole = {n: x for n, x in inputs.items() if n in self.whole and isinstance(x, float)}
        for name, value in whole.items():
            if not value.is_integer():
                raise RunFailed(f"takes {name} as an int, and {value:g} is not whole")
        return {**inputs, **{name: int(value) for name, value in whole.items()}}


class _Worker:
    def __init__(self, solver: OwnSolver, locks: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fieldcast-solver-"))
        self.parameters: Parameters | None = None
        self.killed = ""
        """Why it was."""
        environment = {"OMP_NUM_THREADS": str(solver.threads), **os.environ}
        environment.pop("FIELDCAST_API_KEYS", None)
        python = [sys.executable, "-P", "-u", script.__file__]
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(
                [*python, self.folder, locks, solver.kind, *solver.words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=solver.folder,
                env=environment,
                start_new_session=True,
            )

    def started(self) -> Parameters:
        if self.parameters is None:
            try:
                self.parameters = Parameters(**self._exchange(None, START_SECONDS))
            except RunFailed as failure:
                self.kill(failure.cause)
                raise
        return self.parameters

    def run(self, inputs: Inputs, seconds: float) -> Answer:
        arguments = self.started().arguments(inputs)
        os.truncate(self.folder / "output", 0)
        return Answer(*self._exchange(arguments, seconds))

    def kill(self, why: str) -> None:
        self.killed = self.killed or why
        # Until it is waited for, its number cannot pass to another process.
        if self.process.returncode is None:
            script.kill_group(self.process.pid)

    def close(self) -> None:
        self.kill("was stopped")
        with suppress(OSError):
            self.process.__exit__(None, None, None)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _exchange(self, request: Inputs | None, seconds: float) -> Any:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        late = f"was stopped at its time limit of {seconds:g} s"
        timer = threading.Timer(seconds, self.kill, [late])
        timer.daemon = True
        timer.start()
        try:
            if request is not None:
                pickle.dump(request, requests)
                requests.flush()
            cause, value = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill("")
            self.killed = cause = self.killed or script.ending(self.process.wait())
        finally:
            timer.cancel()
        if cause:
            raise RunFailed(cause, self._output())
        return value

    def _output(self) -> str:
        with (self.folder / "output").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - OUTPUT_BYTES))
            lines = file.read().decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-OUTPUT_LINES:])


@dataclass
class _Caller:
    """The workers that one call is using, which go when it does."""

    workers: set[_Worker] = field(default_factory=set)
    gone: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def leave(self) -> None:
        with self.lock:
            self.gone = True
            for worker in self.workers:
                worker.kill("was stopped")


class Pool:
    """All callers share its workers, in the order in which they come. Any thread may call it."""

    def __init__(self, solver: OwnSolver) -> None:
        self.solver = solver
        self._threads = ThreadPoolExecutor(solver.workers, "own-solver")
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        handle, self._locks = tempfile.mkstemp(prefix="fieldcast-solver-")
        os.close(handle)
        self._shared = SharedFolders(solver.folders, solver.cautious)
        self._failures, self._reported_at = 0, 0.0
        atexit.register(self._close)

    @functools.cached_property
    def parameters(self) -> Parameters:
        """This loads the solver, so a fault in its file shows at once."""
        try:
            with self._worker(_Caller()) as worker:
                return worker.started()
        except RunFailed as failure:
            raise SolverError(f"--solver: {failure.in_full}") from None

    def map(
        self, runs: Iterable[tuple[Key, Inputs]]
    ) -> Generator[tuple[Key, Answer | RunFailed], None, None]:
        """Each run's result as it ends. Closing this, or `Stopped`, kills the rest."""
        runs, caller = iter(runs), _Caller()
        pending: dict[Future[Answer | RunFailed], Key] = {}
        try:
            while True:
                for key, inputs in itertools.islice(runs, self.solver.workers + 1 - len(pending)):
                    pending[self._threads.submit(self._run, caller, inputs)] = key
                if not pending:
                    return
                for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result()
                if pending:
                    allow_interruption()
        finally:
            for future in pending:
                future.cancel()
            caller.leave()

    def report(self, run: str, failure: RunFailed) -> None:
        """Tell the operator: on the terminal, or in the server's log."""
        self._failures += 1
        if (
            self._failures <= FULLY_REPORTED
            or time.monotonic() > self._reported_at + REPORT_SECONDS
        ):
            self._reported_at = time.monotonic()
            logging.getLogger(__name__).warning("%s failed. %s", run, failure.in_full)

    def _run(self, caller: _Caller, inputs: Inputs) -> Answer | RunFailed:
        try:
            with self._shared.turn(), self._worker(caller) as worker:
                return worker.run(inputs, self.solver.seconds)
        except RunFailed as failure:
            return failure

    @contextmanager
    def _worker(self, caller: _Caller) -> Iterator[_Worker]:
        with caller.lock:
            if caller.gone:
                raise RunFailed("was stopped")
            worker = self._free_worker()
            caller.workers.add(worker)
        try:
            yield worker
        finally:
            with caller.lock:
                caller.workers.remove(worker)
            if worker.killed:
                worker.close()
            else:
                self._idle.put(worker)

    def _free_worker(self) -> _Worker:
        with suppress(queue.Empty):
            # One may have died while idle, as when the system ran out of memory.
            while (worker := self._idle.get_nowait()).process.poll() is not None:
                worker.close()
            return worker
        return _Worker(self.solver, self._locks)

    def _close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        Path(self._locks).unlink(missing_ok=True)


_pools: dict[tuple[OwnSolver, str], Pool] = {}
_making = threading.Lock()


def pool_of(solver: OwnSolver) -> Pool:
    """One for each state of the solver's files, which every model and device here shares."""
    key = solver, solver.digest()
    with _making:
        if key not in _pools:
            _pools[key] = Pool(solver)
        return _pools[key]
