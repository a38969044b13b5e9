"""Structured control flow and vector arithmetic over llvmlite's IR builder."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

Value = Any
State = list[Value]

WORD, HALF, FLOAT, POINTER = ir.IntType(64), ir.IntType(32), ir.FloatType(), ir.PointerType()


class Builder(ir.IRBuilder):
    """A function of 64-bit words, with loops and branches that carry values."""

    def __init__(self, module: ir.Module, name: str, arguments: int, lanes: int) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] * arguments), name)
        super().__init__(function.append_basic_block())
        self.arguments, self.lanes = function.args, lanes
        self.vector = ir.VectorType(FLOAT, lanes)

    def at(self, base: Value, index: Value, stride: Value) -> Value:
        return self.add(base, self.mul(_word(index), _word(stride)))

    def read(self, address: Value, kind: ir.Type = WORD) -> Value:
        return self.load(self.inttoptr(address, POINTER), typ=kind, align=4)

    def write(self, address: Value, value: Value) -> None:
        self.store(value, self.inttoptr(address, POINTER), align=4)

    def record(self, address: Value, names: Sequence[str]) -> dict[str, Value]:
        return {name: self.read(self.at(address, index, 8)) for index, name in enumerate(names)}

    def splat(self, scalar: Value) -> Value:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = self.insert_element(empty, scalar, HALF(0))
        return self.shuffle_vector(first, empty, ir.VectorType(HALF, self.lanes)(None))

    def intrinsic(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        name = f"llvm.{name}".format(vector=f"v{self.lanes}f32")
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.call(function, arguments)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self.intrinsic("fmuladd.{vector}", self.vector, a, b, c)

    def repeat(
        self, test: Callable[[State], Value], body: Callable[[State], State], state: State
    ) -> State:
        """while test(state): state = body(state)"""
        before, (inside, after) = self.block, [self.append_basic_block() for _ in range(2)]
        self.cbranch(test(state), inside, after)
        self.position_at_end(inside)
        current = self._merge([(state, before)])
        following = body(current)
        for phi, value in zip(current, following, strict=True):
            phi.add_incoming(value, self.block)
        last = self.block
        self.cbranch(test(following), inside, after)
        self.position_at_end(after)
        return self._merge([(state, before), (following, last)])

    def each(
        self,
        start: Value,
        stop: Value,
        step: Value,
        body: Callable[..., State | None],
        *state: Value,
    ) -> State:
        """for index in range(start, stop, step): state = body(index, *state)"""

        def unfinished(now: State) -> Value:
            return self.icmp_signed("<", now[0], _word(stop))

        def advance(now: State) -> State:
            following = body(*now) or []
            return [self.add(now[0], _word(step)), *following]

        return self.repeat(unfinished, advance, [_word(start), *state])[1:]

    def when(self, condition: Value, body: Callable[[], State], state: State) -> State:
        before = self.block
        with self.if_then(condition):
            changed, last = body(), self.block
        return self._merge([(state, before), (changed, last)])

    def _merge(self, sources: list[tuple[State, ir.Block]]) -> State:
        phis = [self.phi(value.type) for value in sources[0][0]]
        for values, block in sources:
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, block)
        return phis


def _word(value: Value) -> Value:
    return WORD(value) if isinstance(value, int) else value
