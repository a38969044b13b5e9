"""Finds the files of settings that belong to each run, and adds their values to its arrays."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_gen.errors import FieldcastError, FormatError, LimitError
from data_gen.formats.layout.folders import Folder, Run, family, is_litter, natural, stem
from data_gen.formats.layout.options import Request
from data_gen.formats.layout.run_tables import rows_of
from data_gen.formats.readers.contents import Contents
from data_gen.formats.readers.remarks import VERDICT
from data_gen.formats.readers.settings_files import (
    NESTED,
    PARAMETERS,
    RESULTS,
    ROWS,
    SUFFIXES,
    may_be_settings,
    parsed,
)
from data_gen.formats.readers.settings_values import Setting, add_setting, flattened
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.readers.tables import read_table

DEPTH = 2
"""A run's settings may lie this many folders down, as in `input/params.json`."""
MAX_FILES = 32
"""More in one run are a solver's records of its steps."""
_OF_ALL = re.compile(rf"{PARAMETERS.pattern}|input|setup|meta|case|sweep|study|const", re.I)
_OF_THE_SWEEP = re.compile(r"(.*[_ .-])?(min|max|lo|hi|low|high|lower|upper|ranges?|bounds)", re.I)
_DIGITS = re.compile(r"\d{1,18}")


class UnreadSettings(FormatError):
    """Such a run is in doubt even if nothing is asked of the file, which may state a constant."""


class RunSettings:
    def __init__(self, request: Request, open_file: Callable[[Path], Opened]) -> None:
        self.request, self._open, self._named = request, open_file, request.arrays
        self.ignored: set[str] = set()
        """The entries of `--ignore` that name such files."""
        self.columns: set[str] = set()
        """Those of the tables, which settings for all runs give way to."""
        self.shared_files: list[Path] = []
        self._shared = defaultdict[str, dict[str, Setting]](dict)
        variables = request.signature.variables if request.signature else ()
        self._fields = {name for v in variables if v.axes for name in (v.name, *v.axes)}

    def attach(self, folder: Folder) -> None:
        """Give each run its own files. Of the others, one may be the table, or hold for all."""
        beside = [path for path in folder.beside if self._wanted(path.name)]
        own = {path.name for path in folder.beside if _surely_settings(path.name)}
        own -= {path.name for path in folder.tables}
        folder.passed_over = [name for name in folder.passed_over if name not in own]
        if any(run.entry not in own for run in folder.runs):
            folder.runs = [run for run in folder.runs if run.entry not in own]
        families = {family(run.name) for run in folder.runs}
        folder.runs = [run._replace(settings=self._inside(run)) for run in folder.runs]
        for path in folder.bare:
            run = Run(path.name, str(path.parent), path.name, None)
            if (not families or family(path.name) in families) and (files := self._inside(run)):
                folder.runs.append(run._replace(settings=files))
        if not folder.runs:
            folder.runs = [Run(p.stem, str(p.parent), "", None, (p.name,)) for p in beside]
            return
        if folder.bare:
            folder.runs.sort(key=lambda run: natural(run.name))
        entries = {run.entry for run in folder.runs} | {path.name for path in folder.tables}
        for path in _paired(folder, [path for path in beside if path.name not in entries]):
            if listed := self._names_runs(path, folder.runs):
                folder.tables.append(path)
            of_all = path.suffix.lower() in NESTED if listed else _OF_ALL.search(path.stem)
            if of_all and (tree := self._tree(path)) is not None:
                self.shared_files.append(path)
                with reading(path.name):
                    constant = _constant(tree, {run.name for run in folder.runs})
                    self._shared[str(path.parent)] |= flattened(constant, self._named)
            elif not listed:
                folder.passed_over.append(path.name)

    def read(self, run: Run) -> tuple[dict[Path, dict[str, Setting]], list[Path]]:
        """Its settings by file, and the files that are left to read as data."""
        data, found = run.paths(), {}
        some_data = not all(may_be_settings(path.name) for path in data)
        for path in dict.fromkeys([*run.settings_paths(), *data]):
            sure = _surely_settings(path.name)
            # Alone, a CSV file of names and values may well be the run's data.
            alone = path.suffix.lower() in ROWS and not some_data
            if not sure and (alone or not may_be_settings(path.name)):
                continue
            if (tree := self._tree(path) if self._wanted(path.name) else {}) is not None:
                data = [other for other in data if other != path]
                with reading(path.name):
                    found[path] = flattened(tree, self._named)
            elif sure and path not in data:
                data.append(path)
        return found, data

    def add(self, contents: Contents, run: Run, found: dict[Path, dict[str, Setting]]) -> None:
        """A name that is taken by another value gets its file's name before it."""
        results = {path for path in found if RESULTS.search(path.stem)}
        results = results if len(results) < len(found) else set()
        order = sorted(found, key=lambda p: (p in results, not PARAMETERS.search(p.stem)))
        for path in order:
            title = _title(path.stem, run.name)
            for name, setting in found[path].items():
                longer = f"{title}_{name}"
                if _repeats(contents, name, setting):
                    continue
                if self._taken(contents, name, setting) or longer in self._named:
                    name = longer
                add_setting(contents, name, setting)
                if path in results and not VERDICT.fullmatch(name):
                    contents.auxiliary.add(name)
                elif PARAMETERS.search(path.stem):
                    contents.parameters.add(name)
        for name, setting in self._shared.get(run.folder, {}).items():
            if name not in self.columns and not self._taken(contents, name, setting):
                add_setting(contents, name, setting)

    def _taken(self, contents: Contents, name: str, setting: Setting) -> bool:
        held = (contents.arrays, contents.attributes, contents.words, contents.coordinates)
        single = isinstance(setting.value, float | str)
        return any(name in names for names in held) or (single and name in self._fields)

    def _wanted(self, name: str) -> bool:
        entries = {entry for entry in self.request.layout.ignore if fnmatchcase(name, entry)}
        self.ignored |= entries
        return not entries

    def _inside(self, run: Run) -> tuple[str, ...]:
        if run.files == () or not (run.entry or Path(run.folder).name == run.name):
            return ()
        found = _listed(f"{run.folder}/{run.entry}", DEPTH)
        if len(found) > MAX_FILES:
            found = [name for name in found if "/" not in name and not _DIGITS.search(name)]
        return tuple(f"{run.entry}/{name}".lstrip("/") for name in sorted(found))

    def _names_runs(self, path: Path, runs: Sequence[Run]) -> bool:
        with suppress(FieldcastError):
            table = read_table(path, self.request.untrusted)
            return bool((rows_of(table, [run.name for run in runs]) >= 0).any())
        return False

    def _tree(self, path: Path) -> Any:
        try:
            with self._open(path) as opened, reading("it"):
                return parsed(opened)
        except (FormatError, LimitError) as error:
            remedy = f"If it does not matter, give --ignore {_DIGITS.sub('*', path.name)!r}."
            raise UnreadSettings(f"{path.name}: {error} {remedy}") from None


def _surely_settings(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) or (
        may_be_settings(name) and bool(PARAMETERS.search(name))
    )


def _title(file: str, run: str) -> str:
    """What the name of such a file has in common with those of the other runs."""
    words = re.findall(r"[^\W\d_]+", file.replace(run, ""))
    return next(
        filter(PARAMETERS.search, re.findall(r"[^\W\d_]+", file)), "_".join(words) or "settings"
    )


def _listed(folder: str, depth: int) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not is_litter(entry.name)):
            if not entry.is_dir():
                found += [entry.name] * may_be_settings(entry.name)
            elif depth:
                found += [f"{entry.name}/{name}" for name in _listed(entry.path, depth - 1)]
    return found


def _paired(folder: Folder, paths: Iterable[Path]) -> list[Path]:
    """Give the runs the files that have their names or their numbers. Returns the others."""
    by_name = {run.name: place for place, run in enumerate(folder.runs)}
    by_number = {_numbers(run.name): place for place, run in enumerate(folder.runs)}
    families, left = defaultdict[str, list[Path]](list), []
    for path in paths:
        families[family(path.name)].append(path)
    for members in families.values():
        numbers = [_numbers(path.stem) for path in members]
        # Equal ends rule out a count that is off by one.
        counted = len(by_number) == len(folder.runs) and all(numbers)
        counted &= (min(numbers), max(numbers)) == (min(by_number), max(by_number))
        for path, own in zip(members, numbers, strict=True):
            names = path.stem, re.sub(r"[_ .-][^\W\d_]+$", "", path.stem)
            place = next((by_name[name] for name in names if name in by_name), None)
            if (place := by_number.get(own) if place is None and counted else place) is not None:
                run = folder.runs[place]
                relative = os.path.relpath(path, run.folder)
                folder.runs[place] = run._replace(settings=(*run.settings, relative))
            elif len(members) < 3:
                left.append(path)
    return left


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(name)))


def _constant(tree: Any, runs: set[str]) -> Any:
    """Less the sweep's ranges and its runs, which the next sweep may not share."""
    if not isinstance(tree, dict):
        return None if isinstance(tree, list) else tree
    if any(stem(key) in runs or key.isdecimal() for key in tree):
        tree = {key: item for key, item in tree.items() if not isinstance(item, dict)}
    return {k: _constant(item, runs) for k, item in tree.items() if not _OF_THE_SWEEP.fullmatch(k)}


def _repeats(contents: Contents, name: str, setting: Setting) -> bool:
    """Whether another of the run's files says the same."""
    if isinstance(value := setting.value, str):
        return name in contents.words and contents.words[name]().distinct == [value]
    stored, held = contents.arrays.get(name), contents.attributes.get(name)
    if stored and stored.size == 1 and stored.dtype.kind != "c":
        held = stored.whole().item()
    return isinstance(value, float) and held is not None and math.isclose(value, held, rel_tol=1e-6)
