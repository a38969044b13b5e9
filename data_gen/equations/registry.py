"""Users' own equations, from Python files and installed entry points.

Only the person who runs fieldcast names code to load. Datasets and bundles hold an equation's name.
"""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import re
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from data_gen.errors import FormatError, InputError
from data_gen.settings import Registry

if TYPE_CHECKING:
    from data_gen.equations.base import Equation

ENTRY_POINTS = "fieldcast.equations"
FILES_VARIABLE = "FIELDCAST_EQUATIONS"
MODULE_PREFIX = "fieldcast_equation_"
NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)

Rows = dict[str, "str | type[Equation]"]


class EquationRegistry(Registry["type[Equation]"]):
    """The built-in rows, and on first use those of entry points and `FIELDCAST_EQUATIONS`."""

    def __init__(self, rows: Rows) -> None:
        self._lock = threading.RLock()
        self._discovered = False
        super().__init__("equation", rows)

    @property
    def rows(self) -> Rows:
        with self._lock:
            if not self._discovered:
                self._discovered = True  # A user's file may itself look an equation up.
                try:
                    self._discover()
                except BaseException:
                    self._discovered = False
                    raise
        return self._rows

    @rows.setter
    def rows(self, rows: Rows) -> None:
        self._rows = rows

    def find(self, text: str) -> "type[Equation]":
        """What a user typed: a name, FILE.py, or FILE.py:NAME where the file has several."""
        file, colon, name = text.rpartition(".py:")
        if not colon and not text.endswith(".py"):
            return self[text]
        defined = self.add_file(Path(f"{file}.py" if colon else text))
        if not colon and len(defined) == 1:
            name = defined[0]
        if name not in defined:
            raise InputError("equation", repr(text), f"FILE.py:NAME, for {' or '.join(defined)}")
        return self[name]

    def add_file(self, path: Path) -> list[str]:
        """Run a user's file and register the equations that it defines. Returns their names."""
        equations = _equations_in(_load(path.expanduser()), path)
        for equation in equations:
            self._add(equation.name, equation, path.name)
        return [equation.name for equation in equations]

    def _discover(self) -> None:
        for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
            self._add(entry.name, entry.value, f"The entry point {entry.value}")
        for file in os.environ.get(FILES_VARIABLE, "").split(","):
            if file.strip():
                self.add_file(Path(file.strip()))

    def _add(self, name: str, row: "str | type[Equation]", origin: str) -> None:
        if self.rows.setdefault(name, row) != row:
            raise FormatError(f"{origin}: the equation name {name!r} is taken. Choose another.")


def _load(path: Path) -> ModuleType:
    name = MODULE_PREFIX + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError("equation", repr(str(path)), "a Python file that exists")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise FormatError(f"{path.name}{lines[-1] if lines else ''}: {reason}") from error
    return module


def _equations_in(module: ModuleType, path: Path) -> "list[type[Equation]]":
    from data_gen.equations.base import Equation

    equations = [
        value
        for value in dict.fromkeys(cls for _, cls in inspect.getmembers(module, inspect.isclass))
        if issubclass(value, Equation)
        and value.__module__ == module.__name__
        and "name" in vars(value)
    ]
    if not equations:
        raise FormatError(f'{path.name}: no subclass of Equation here sets name = "...".')
    for equation in equations:
        if not NAME.fullmatch(str(equation.name)):
            raise InputError("name", repr(equation.name), "letters, digits, dots and hyphens")
        if equation.__abstractmethods__:
            missing = " and ".join(sorted(equation.__abstractmethods__))
            raise FormatError(f"{path.name}: {equation.__name__} does not define {missing}.")
    return equations
