"""Generates the vector machine that runs programs, as LLVM IR for this processor.

It knows one instruction, a register-tiled matrix product with an optional activation; see
`program.Product`. Every size is read at run time, so one compilation serves all models and grids.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding, ir

from models.engine.cpu.builder import FLOAT, HALF, POINTER, WORD, Builder, State, Value

FIELDS = (
    "rows", "columns", "out", "out_stride", "start", "start_stride", "skip", "skip_stride", "gate",
    "gelu", "terms",
)  # fmt: skip
TERM_FIELDS = ("depth", "a", "a_stride", "b", "b_stride")
"""An instruction is `FIELDS`, then these for each term. Addresses and strides are in bytes."""
CONTROL = ("claimed", "done", "threads", "jobs", "job_count", "pause", "scratch", "scratch_bytes")
"""A call's shared words. The address of each of the program's memories follows them."""
JOB = ("after", "first", "stop", "table", "registers", "memories", "code", "code_end")
"""A run of one phase's tasks, which may begin once `after` jobs are done."""
MAX_WORDS = 256
"""The most words in an instruction, and the most registers."""

GELU_LIMIT = 5.5
GELU_ROOT = (
    -1.7254620027668147e-06, -2.994721419528317e-05, 0.0006393236421658446, -0.001311346337423573,
    -0.01783298550746858, -0.04775759741202337, 0.9576033731381376,
)  # fmt: skip
"""A minimax fit to the 16th root of the normal tail Q. It gives GELU to 4e-7 with no exponential."""


class Shape(NamedTuple):
    """A processor's vectors."""

    lanes: int
    rows: int
    """A tile of this many rows by three vectors fills its registers."""


class Machine(NamedTuple):
    shape: Shape
    address: int
    """Of `void work(control)`, which any number of threads may call together."""
    work: Callable[[int], None]
    owner: object


@functools.cache
def machine(shape: Shape | None = None) -> Machine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    if shape is None:
        x86 = "sse2" in features
        lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        shape = Shape(lanes, 4 if x86 and lanes < 16 else 8)
    target = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), features.flatten(), opt=2, jit=True
    )
    module = ir.Module()
    _emit_work(module, shape)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    owner = binding.create_mcjit_compiler(parsed, target)
    owner.finalize_object()
    address = owner.get_function_address("work")
    return Machine(shape, address, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), owner)


def _emit_tiles(module: ir.Module, lanes: int, rows: int, vectors: int) -> ir.Function:
    """(instruction, first row, stop row, column): a strip of tiles that each stay in registers."""
    f = Builder(module, f"tiles_{rows}_{vectors}", 4, lanes)
    instruction, first, stop, column = f.arguments
    shift, size = f.mul(column, WORD(4)), 4 * lanes

    def places(fields: dict[str, Value], name: str, row: Value) -> list[Value]:
        stride = fields[f"{name}_stride"]
        starts = [f.at(f.add(fields[name], shift), row, stride)]
        for _ in range(rows - 1):
            starts.append(f.add(starts[-1], stride))
        return [f.at(start, vector, size) for start in starts for vector in range(vectors)]

    def vectors_at(address: Value) -> list[Value]:
        return [f.read(f.at(address, vector, size), f.vector) for vector in range(vectors)]

    def add_term(row: Value, index: Value, *sums: Value) -> State:
        address = f.at(f.at(instruction, len(FIELDS), 8), index, 8 * len(TERM_FIELDS))
        term = f.record(address, TERM_FIELDS)
        a = [f.at(term["a"], f.add(row, WORD(r)), term["a_stride"]) for r in range(rows)]
        pointers = [f.inttoptr(start, POINTER) for start in a]

        def step(k: Value, b: Value, *sums: Value) -> State:
            right, updated = vectors_at(b), list[Value]()
            for pointer in pointers:
                left = f.splat(f.load(f.gep(pointer, [k], source_etype=FLOAT), typ=FLOAT, align=4))
                updated += [f.fma(left, x, sums[len(updated) + v]) for v, x in enumerate(right)]
            return [f.add(b, term["b_stride"]), *updated]

        return f.each(0, term["depth"], 1, step, f.add(term["b"], shift), *sums)[1:]

    def tile(row: Value) -> None:
        fields = f.record(instruction, FIELDS)

        def loaded(name: str) -> State:
            return [f.read(place, f.vector) for place in places(fields, name, row)]

        def gated() -> State:
            gate = vectors_at(f.add(fields["gate"], shift)) * rows
            return list(map(f.fma, gate, loaded("skip"), sums))

        sums = [f.vector(None)] * (rows * vectors)
        sums = f.when(f.icmp_signed("!=", fields["start"], WORD(0)), lambda: loaded("start"), sums)
        sums = f.when(f.icmp_signed("!=", fields["skip"], WORD(0)), gated, sums)
        sums = f.each(0, fields["terms"], 1, functools.partial(add_term, row), *sums)
        fields = f.record(instruction, FIELDS)  # Read again, to free the registers meanwhile.
        _emit_stores(f, places(fields, "out", row), sums, f.sub(fields["columns"], column), vectors)

    f.each(first, stop, rows, tile)
    f.ret_void()
    return f.function


def _emit_stores(f: Builder, places: State, sums: State, columns: Value, vectors: int) -> None:
    """Only a one-vector strip may be cut short by the last column."""
    ragged = f.icmp_signed("<", columns, WORD(f.lanes)) if vectors == 1 else ir.IntType(1)(0)
    with f.if_else(ragged) as (partly, wholly):
        with partly:
            lanes = ir.VectorType(HALF, f.lanes)(list(range(f.lanes)))
            mask = f.icmp_signed("<", lanes, f.splat(f.trunc(columns, HALF)))
            for place, value in zip(places, sums if vectors == 1 else [], strict=False):
                arguments = value, f.inttoptr(place, POINTER), HALF(4), mask
                f.intrinsic("masked.store.{vector}.p0", ir.VoidType(), *arguments)
        with wholly:
            for place, value in zip(places, sums, strict=True):
                f.write(place, value)


def _emit_gelu(module: ir.Module, lanes: int) -> ir.Function:
    """(first address, stop address): max(x, 0) − |x| Q(|x|) in place. NaN stays NaN."""
    f = Builder(module, "gelu", 2, lanes)
    start, stop = f.arguments

    def constant(value: float) -> Value:
        return f.vector([FLOAT(value)] * lanes)

    def apply(count: int, address: Value) -> None:
        # Several vectors at once hide the latency of each one's chain.
        places = [f.at(address, index, 4 * lanes) for index in range(count)]
        xs = [f.read(place, f.vector) for place in places]
        limit, zero = constant(GELU_LIMIT), constant(0)
        ts = [f.intrinsic("fabs.{vector}", f.vector, x) for x in xs]
        ts = [f.select(f.fcmp_ordered("<", t, limit), t, limit) for t in ts]
        tails = [constant(GELU_ROOT[0])] * count
        for coefficient in GELU_ROOT[1:]:
            tails = [f.fma(q, t, constant(coefficient)) for q, t in zip(tails, ts, strict=True)]
        for _ in range(4):
            tails = [f.fmul(q, q) for q in tails]
        for place, x, t, q in zip(places, xs, ts, tails, strict=True):
            f.write(place, f.fma(f.fneg(t), q, f.select(f.fcmp_ordered("<", x, zero), zero, x)))

    group = 4 * 4 * lanes
    middle = f.sub(stop, f.urem(f.sub(stop, start), WORD(group)))
    f.each(start, middle, group, functools.partial(apply, 4))
    f.each(middle, stop, 4 * lanes, functools.partial(apply, 1))
    f.ret_void()
    return f.function


def _emit_product(module: ir.Module, shape: Shape) -> ir.Function:
    """(instruction): covers the result with strips of the largest tiles that fit."""
    lanes, heights = shape.lanes, [rows for rows in (8, 4, 2, 1) if rows <= shape.rows]
    tiles = {(r, v): _emit_tiles(module, lanes, r, v) for r in heights for v in (1, 2, 3)}
    gelu = _emit_gelu(module, lanes)
    f = Builder(module, "product", 1, lanes)
    (instruction,) = f.arguments
    fields = f.record(instruction, FIELDS)

    def strip(state: State) -> State:
        (column,) = state
        left = f.udiv(f.sub(fields["columns"], column), WORD(lanes))
        # Four vectors are better taken as two and two than as three and one.
        width = f.select(f.icmp_signed("<", left, WORD(3)), left, WORD(3))
        width = f.select(f.icmp_signed("==", left, WORD(4)), WORD(2), width)
        width = f.select(f.icmp_signed("==", left, WORD(0)), WORD(1), width)
        for vectors in (1, 2, 3):
            with f.if_then(f.icmp_signed("==", width, WORD(vectors))):
                first = WORD(0)
                for rows in heights:
                    stop = f.and_(fields["rows"], WORD(-rows))
                    with f.if_then(f.icmp_signed("<", first, stop)):
                        f.call(tiles[rows, vectors], [instruction, first, stop, column])
                    first = stop
        return [f.at(column, width, lanes)]

    f.repeat(lambda state: f.icmp_signed("<", state[0], fields["columns"]), strip, [WORD(0)])
    with f.if_then(f.icmp_signed("!=", fields["gelu"], WORD(0))):
        f.call(gelu, [fields["out"], f.at(fields["out"], fields["rows"], fields["out_stride"])])
    f.ret_void()
    return f.function


def _emit_job(module: ir.Module, shape: Shape) -> ir.Function:
    """(job, memories, scratch). In code, each word is a constant and a register to add to it."""
    product = _emit_product(module, shape)
    f = Builder(module, "job", 3, shape.lanes)
    address, memories, scratch = f.arguments
    registers, words = (f.ptrtoint(f.alloca(WORD, MAX_WORDS), WORD) for _ in range(2))
    job = f.record(address, JOB)

    def set_register(task: Value, index: Value) -> None:
        offset = f.read(f.at(job["table"], f.at(index, task, job["registers"]), 8))
        memory = f.read(f.at(job["memories"], index, 8))
        is_scratch = f.icmp_signed("<", memory, WORD(0))
        base = f.select(is_scratch, scratch, f.read(f.at(memories, memory, 8)))
        f.write(f.at(registers, index, 8), f.add(base, offset))

    def execute(state: State) -> State:
        length, pairs = f.read(state[0]), f.at(state[0], 1, 8)

        def resolve(index: Value) -> None:
            pair = f.record(f.at(pairs, index, 16), ["constant", "register"])
            value = f.add(pair["constant"], f.read(f.at(registers, pair["register"], 8)))
            f.write(f.at(words, index, 8), value)

        f.each(0, length, 1, resolve)
        f.call(product, [words])
        return [f.at(pairs, length, 16)]

    def run_task(task: Value) -> None:
        f.each(0, job["registers"], 1, functools.partial(set_register, task))
        f.repeat(
            lambda state: f.icmp_unsigned("<", state[0], job["code_end"]), execute, [job["code"]]
        )

    f.each(job["first"], job["stop"], 1, run_task)
    f.ret_void()
    return f.function


def _emit_work(module: ir.Module, shape: Shape) -> None:
    """(control): claims jobs in order until none is left, so a late thread holds nobody up."""
    job = _emit_job(module, shape)
    f = Builder(module, "work", 1, shape.lanes)
    (address,) = f.arguments
    control = f.record(address, CONTROL)

    def counter(name: str) -> Value:
        return f.inttoptr(f.at(address, CONTROL.index(name), 8), POINTER)

    def increment(name: str) -> Value:
        return f.atomic_rmw("add", counter(name), WORD(1), "acq_rel")

    def pause(_: State) -> State:
        f.call(f.inttoptr(control["pause"], ir.FunctionType(HALF, []).as_pointer()), [])
        return []

    def run(state: State) -> State:
        record = f.at(control["jobs"], state[0], 8 * len(JOB))
        after = f.read(record)

        def waiting(_: State) -> Value:
            return f.icmp_signed("<", f.load_atomic(counter("done"), "acquire", 8, typ=WORD), after)

        f.repeat(waiting, pause, [])
        f.call(job, [record, f.at(address, len(CONTROL), 8), scratch])
        increment("done")
        return [increment("claimed")]

    scratch = f.at(control["scratch"], increment("threads"), control["scratch_bytes"])
    f.repeat(
        lambda state: f.icmp_signed("<", state[0], control["job_count"]),
        run,
        [increment("claimed")],
    )
    f.ret_void()
