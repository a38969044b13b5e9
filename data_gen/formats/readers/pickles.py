"""Reads the data in a pickle without unpickling it.

Nothing that the file names is imported or called. A class or a function comes back as a `Name`,
and whatever would have been built from it as a `Call`.
"""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_BYTES = 2**23

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_LITERALS |= {"BINBYTES", "SHORT_BINBYTES", "BINSTRING", "SHORT_BINSTRING"}
_FRESH: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_SET": list,
}
# How many values an operation takes from the stack; None is all of those since the last mark.
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "TUPLE": None}
_APPENDS = {"APPEND": 1, "APPENDS": None, "ADDITEMS": None}
_SETS = {"SETITEM": 2, "SETITEMS": None}


@dataclass(frozen=True)
class Name:
    module: str
    name: str


@dataclass(eq=False, repr=False)
class Call:
    function: Name
    arguments: tuple[Any, ...]
    state: Any = None


@dataclass(eq=False, repr=False)
class Reference:
    """Something that is stored outside the pickle, such as a tensor's numbers."""

    key: Any


def read_pickle(content: bytes) -> Any:
    """Raises `ValueError`, `LookupError` or `TypeError` for anything malformed."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        values, stack[start:] = stack[start:], []
        return values

    for opcode, argument, _ in pickletools.genops(content):
        name = opcode.name
        if name in _LITERALS:
            stack.append(argument)
        elif name in _FRESH:
            stack.append(_FRESH[name]())
        elif name == "MARK":
            marks.append(len(stack))
        elif name in _TUPLES:
            stack.append(tuple(take(_TUPLES[name])))
        elif name in _APPENDS:
            values = take(_APPENDS[name])
            list.extend(stack[-1], values)
        elif name in _SETS:
            values = take(_SETS[name])
            # Hashing a key of nested tuples can take without end, and no file of ours needs one.
            pairs = zip(values[::2], values[1::2], strict=True)
            dict.update(stack[-1], (pair for pair in pairs if isinstance(pair[0], str | int)))
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(_name(*(take(2) if argument is None else argument.split(" "))))
        elif name in ("REDUCE", "NEWOBJ"):
            stack.append(_call(*take(2)))
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Call):
                stack[-1].state = state
        elif name == "BINPERSID":
            stack.append(Reference(stack.pop()))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"the pickle operation {name} does not store plain data")
    return stack.pop()


def _name(module: Any, name: Any) -> Name:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a name in the pickle is not text")
    return Name(module, name)


def _call(function: Any, arguments: Any) -> Any:
    if not isinstance(function, Name) or not isinstance(arguments, tuple):
        raise ValueError("the pickle calls something that has no name")
    if function == Name("collections", "OrderedDict") and not arguments:
        return {}
    return Call(function, arguments)
