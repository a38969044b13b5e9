"""Programs of matrix products, which all threads run in one native call.

A program is a list of phases. A phase is the same few products for each of many independent
tasks, with sizes and places that may differ by task. Its temporaries stay in one core's cache.
"""

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

from data_gen.signature import Array
from models.engine.cpu.activations import ACTIVATIONS
from models.engine.cpu.kernels import CALL, CONTROL, JOB, MAX_WORDS, Machine
from models.engine.fusion import round_up

Size = int | Array
"""One number, or one for each task."""

SCRATCH, ABSOLUTE, WORKSPACE, OUTPUT, INPUT = range(-1, 4)
"""The memories that a place may be in. Further inputs follow the first."""
KEPT_BYTES = 2**26
"""A thread keeps a workspace up to this size between calls, since fresh pages are slow."""
VECTOR = 16
"""The floats in the widest vector."""
JOBS_PER_THREAD = 24
PARALLEL_WORK = 2**22
"""With fewer multiplications than this, waking other threads takes longer than it saves."""

_CACHE_LINES = (0,) * 16
"""Spare words, which keep two copies' counters apart."""

_Word = tuple[int, int, int]


class _PerThread(threading.local):
    workspace: torch.Tensor | None = None


_local = _PerThread()


@dataclass(frozen=True, eq=False)
class Matrix:
    """Row-major floats. A stride of 0 repeats one row."""

    memory: int
    offset: Size
    stride: int
    owner: torch.Tensor | None = None
    step: int = 0
    """How far it moves between the repeats of a product."""

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Matrix":
        assert tensor.is_contiguous() and tensor.dtype == torch.float32
        stride = tensor.shape[-1] if tensor.ndim > 1 else 0
        return cls(ABSOLUTE, tensor.data_ptr() // 4, stride, tensor)

    def at(self, row: Size = 0, column: Size = 0) -> "Matrix":
        offset = self.offset + row * self.stride + column
        return Matrix(self.memory, offset, self.stride, self.owner, self.step)

    def strided(self, stride: int) -> "Matrix":
        return Matrix(self.memory, self.offset, stride, self.owner, self.step)

    def stepping(self, step: int) -> "Matrix":
        return Matrix(self.memory, self.offset, self.stride, self.owner, step)


Term = tuple[Matrix, Matrix, Size]
"""a, b and the depth of their product."""


@dataclass(frozen=True, eq=False)
class Product:
    """out = activation(start + gate * skip + Σ a @ b).

    Whole vectors are read, even from past the last column. The activation covers the rows' whole
    stride, which must be whole vectors. With no columns it alone is applied, to `out` as it is, and
    `start` may then give the place of its slopes.
    """

    out: Matrix
    rows: Size
    columns: Size
    terms: Sequence[Term] = ()
    start: Matrix | None = None
    skip: tuple[Matrix, Matrix] | None = None
    """The skip and its gate, which is one row."""
    activation: str = ""
    repeats: int = 1


@dataclass
class ProgramPlan:
    """Collects a program's memory and phases."""

    phases: list[tuple[int, list[Product]]] = field(default_factory=list)
    floats: dict[int, int] = field(default_factory=lambda: {SCRATCH: 0, WORKSPACE: 0})
    constants: dict[int, int] = field(default_factory=dict)
    """The sizes of the tensors that belong to this shape rather than to the model."""

    def constant(self, tensor: torch.Tensor) -> Matrix:
        self.constants[id(tensor)] = tensor.nbytes
        return Matrix.of(tensor)

    def shared(self, rows: int, stride: int) -> Matrix:
        return self._reserve(WORKSPACE, rows, stride)

    def scratch(self, rows: int, stride: int) -> Matrix:
        """Each thread's own, until the end of its task."""
        return self._reserve(SCRATCH, rows, stride)

    def _reserve(self, memory: int, rows: int, stride: int) -> Matrix:
        offset = self.floats[memory]
        self.floats[memory] += round_up(rows * stride, VECTOR) + VECTOR
        return Matrix(memory, offset, stride)


class Program:
    """`copies` of the plan run side by side, each on its share of every tensor's samples."""

    def __init__(self, plan: ProgramPlan, machine: Machine, threads: int, copies: int = 1) -> None:
        self.machine, self.copies = machine, copies
        self.workspace_bytes, self.scratch_bytes = (
            4 * plan.floats[WORKSPACE],
            4 * plan.floats[SCRATCH],
        )
        encoded = [_Phase(tasks, products) for tasks, products in plan.phases]
        work = copies * sum(phase.work for phase in encoded)
        self.threads = threads if work >= PARALLEL_WORK else 1
        jobs = list[Array]()
        for phase in encoded:
            jobs.append(phase.jobs(sum(map(len, jobs)), JOBS_PER_THREAD * self.threads // copies))
        self.jobs = np.concatenate(jobs)
        # The jobs hold only the addresses of these.
        self.held = {id(array): array for phase in encoded for array in phase.held}
        tables = sum(phase.code.nbytes + phase.table.nbytes for phase in encoded)
        self.nbytes = self.jobs.nbytes + tables + sum(plan.constants.values())
        words = {"jobs": self.jobs.ctypes.data, "job_count": len(self.jobs), "pause": _pause()}
        self.control = [words.get(name, 0) for name in CONTROL]

    def run(self, output: torch.Tensor, *inputs: torch.Tensor) -> None:
        """The tensors must be contiguous float32, of the sizes that the plan was made for."""
        copies, shared, words = self.copies, self.copies * self.workspace_bytes, list[int]()
        workspace = _workspace(shared + self.threads * self.scratch_bytes)
        base = workspace.data_ptr()
        for copy in range(copies):
            shares = (x.data_ptr() + copy * x.nbytes // copies for x in (output, *inputs))
            words += [*self.control, 0, base + copy * self.workspace_bytes, *shares, *_CACHE_LINES]
        controls = (ctypes.c_int64 * len(words))(*words)
        places = ctypes.addressof(controls), ctypes.sizeof(controls) // copies
        call = (ctypes.c_int64 * len(CALL))(0, copies, *places, base + shared, self.scratch_bytes)
        if self.threads == 1:
            self.machine.work(ctypes.addressof(call))
        else:
            _on_threads()(self.machine, ctypes.addressof(call), self.threads)


class _Phase:
    """Products as code for the machine, and a table of each task's registers."""

    def __init__(self, tasks: int, products: Sequence[Product]) -> None:
        self.tasks, self.work = tasks, 0
        self.held: list[Array | torch.Tensor] = []
        self.registers = {(ABSOLUTE, b""): 0}
        self.columns = [np.zeros(tasks, np.int64)]
        self.code = np.array([word for p in products for word in self._encode(p)], np.int64)
        self.table = np.stack(self.columns, 1)
        self.memories = np.array([memory for memory, _ in self.registers], np.int64)
        self.held += [self.code, self.table, self.memories]
        assert len(self.registers) <= MAX_WORDS

    def jobs(self, after: int, most: int) -> Array:
        bounds = np.linspace(0, self.tasks, min(most, self.tasks) + 1).round()
        fields: dict[str, Size] = {
            "after": after,
            "first": bounds[:-1],
            "stop": bounds[1:],
            "table": self.table.ctypes.data,
            "registers": len(self.memories),
            "memories": self.memories.ctypes.data,
            "code": self.code.ctypes.data,
            "code_end": self.code.ctypes.data + self.code.nbytes,
        }
        jobs = np.empty((len(bounds) - 1, len(JOB)), np.int64)
        for index, name in enumerate(JOB):
            jobs[:, index] = fields[name]
        return jobs

    def _encode(self, product: Product) -> list[int]:
        skip, gate = product.skip or (None, None)
        words = [
            self._word(product.rows),
            self._word(product.columns),
            *self._matrix(product.out),
            *self._matrix(product.start),
            *self._matrix(skip),
            self._matrix(gate)[0],
            self._word(["", *ACTIVATIONS].index(product.activation)),
            self._word(len(product.terms)),
        ]
        for a, b, depth in product.terms:
            words += [self._word(depth), *self._matrix(a), *self._matrix(b)]
            work = product.repeats * product.rows * product.columns * depth
            self.work += int(work.sum()) if isinstance(work, np.ndarray) else work * self.tasks
        assert len(words) <= MAX_WORDS
        return [len(words), product.repeats, *itertools.chain(*words)]

    def _matrix(self, matrix: Matrix | None) -> tuple[_Word, _Word]:
        if matrix is None:
            return (0, 0, 0), (0, 0, 0)
        if matrix.owner is not None:
            self.held.append(matrix.owner)
        address = self._word(4 * matrix.offset, matrix.memory, 4 * matrix.step)
        return address, (4 * matrix.stride, 0, 0)

    def _word(self, value: Size, memory: int = ABSOLUTE, step: int = 0) -> _Word:
        """The register adds what depends on the task and on the call."""
        column, key = self.columns[0], (memory, b"")
        if isinstance(value, np.ndarray):
            assert value.shape == (self.tasks,)
            column = (value - value[0]).astype(np.int64)
            value, key = int(value[0]), (memory, column.tobytes())
        if key not in self.registers:
            self.registers[key] = len(self.columns)
            self.columns.append(column)
        return value, self.registers[key], step


def _workspace(size: int) -> torch.Tensor:
    kept = _local.workspace
    if kept is not None and len(kept) >= size:
        return kept
    fresh = torch.empty(size, dtype=torch.uint8)
    if size <= KEPT_BYTES:
        _local.workspace = fresh
    return fresh


def _pause() -> int:
    """The system call by which a waiting thread gives way."""
    system = ctypes.CDLL("kernel32" if os.name == "nt" else None)
    call = system["SwitchToThread" if os.name == "nt" else "sched_yield"]
    return ctypes.cast(call, ctypes.c_void_p).value or 0


@functools.cache
def _on_threads() -> Callable[[Machine, int, int], None]:
    """torch's own OpenMP threads where they can be had, since they spin and would slow others."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return on_python_threads
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return lambda machine, call, threads: parallel(machine.address, call, threads, 0)


def on_python_threads(machine: Machine, call: int, threads: int) -> None:
    with ThreadPoolExecutor(threads - 1) as pool:
        for _ in range(threads - 1):
            pool.submit(machine.work, call)
        machine.work(call)
