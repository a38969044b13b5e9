"""Adds the values in a run's files of settings to its arrays."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_gen.errors import FieldcastError, FormatError, LimitError
from data_gen.formats.layout.folders import Folder, Run, family, stem
from data_gen.formats.layout.options import Request
from data_gen.formats.layout.run_tables import lists_runs
from data_gen.formats.layout.settings_places import DIGITS, OF_ALL, give_to_runs, may_hold_for_all
from data_gen.formats.readers.contents import Contents
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_header import TABLE_SUFFIXES
from data_gen.formats.readers.foam_fields import is_start_file
from data_gen.formats.readers.remarks import VERDICT
from data_gen.formats.readers.settings_files import (
    DICTIONARY,
    NESTED,
    PARAMETERS,
    RESULTS,
    may_be_settings,
    parsed,
    surely_settings,
)
from data_gen.formats.readers.settings_values import Setting, add_setting, flattened
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.readers.tables import read_table

SETTINGS = "settings"
"""The kind of a run that has no other data."""
_OF_THE_SWEEP = re.compile(r"(.*[_ .-])?(min|max|lo|hi|low|high|lower|upper|ranges?|bounds)", re.I)


class UnreadSettings(FormatError):
    """Such a run is in doubt even if nothing is asked of the file, which may state a constant."""


class RunSettings:
    def __init__(self, request: Request, open_file: Callable[[Path], Opened]) -> None:
        self.request, self._open, self._named = request, open_file, request.arrays | request.known
        self.ignored: set[str] = set()
        """The entries of `--ignore` that name such files."""
        self.columns: set[str] = set()
        """Those of the tables, which settings for all runs give way to."""
        self.shared_files: list[Path] = []
        self._shared = defaultdict[str, dict[str, Setting]](dict)

    def attach(self, folder: Folder) -> None:
        """Give each run its own files. Of the others, one may be the table, or hold for all."""
        folder.beside = [path for path in folder.beside if self._wanted(path.name)]
        folder.above = [path for path in folder.above if self._wanted(path.name)]
        for sheet in [path for path in folder.tables if self._is_sheet(path, folder)]:
            folder.tables.remove(sheet)
            folder.runs = [run for run in folder.runs if Path(run.folder, run.entry) != sheet]
        left = give_to_runs(folder)
        names = [run.name for run in folder.runs]
        for path in left:
            if listed := not RESULTS.search(path.stem) and self._names_runs(path, names):
                folder.tables.append(path)
            of_all = path.suffix.lower() in NESTED if listed else OF_ALL.search(path.stem)
            if of_all and (tree := self._tree(path)) is not None:
                self.shared_files.append(path)
                with reading(path.name):
                    constant = _constant(tree, {*names})
                    values = flattened(constant, self._named)
                for place in {run.folder for run in folder.runs}:
                    if Path(place).absolute().is_relative_to(path.absolute().parent):
                        self._shared[place] |= values
            elif not listed:
                folder.passed_over.append(path.name)

    def read(self, run: Run) -> tuple[dict[Path, dict[str, Setting]], list[Path]]:
        """Its settings by file, and the files that are left to read as data."""
        data, found = run.paths(), {}
        some_data = not all(may_be_settings(path.name) for path in data)
        for path in dict.fromkeys([*run.settings_paths(), *data]):
            sure = surely_settings(path.name) or is_start_file(path)
            # Alone, a CSV file of names and values may well be the run's data.
            alone = path.suffix.lower() in TABLE_SUFFIXES and not some_data
            if not sure and (alone or not may_be_settings(path.name)):
                continue
            if (tree := self._tree(path) if self._wanted(path.name) else {}) is not None:
                if isinstance(tree, list) and not data and len(run.settings) == 1:
                    raise FormatError(f"{path.name}: holds a list. Save a table of runs as CSV.")
                data = [other for other in data if other != path]
                with reading(path.name):
                    found[path] = flattened(tree, self._named)
            elif sure and path not in data:
                data.append(path)
        return found, data

    def add(self, contents: Contents, run: Run, found: dict[Path, dict[str, Setting]]) -> None:
        """A name that is taken by another value gets its file's name before it."""
        contents.kind = contents.kind if contents.arrays or not found else SETTINGS
        results = {path for path in found if RESULTS.search(path.stem)}
        results = results if len(results) < len(found) else set()
        ranks = {
            p: (p in results, "param" not in p.stem.lower(), not PARAMETERS.search(p.stem))
            for p in found
        }
        for path in sorted(found, key=ranks.__getitem__):
            title = _title(path.stem, run.name)
            prescribed = is_start_file(path) or path.name.endswith(DICTIONARY)
            for name, setting in found[path].items():
                longer = f"{title}_{name}"
                if longer not in self._named and _repeats(contents, name, setting):
                    continue
                if _taken(contents, name) or longer in self._named:
                    name = f"{path.parent.name}_{longer}" if _taken(contents, longer) else longer
                add_setting(contents, name, setting)
                if path in results and not VERDICT.fullmatch(name):
                    contents.auxiliary.add(name)
                contents.settings[name] = prescribed or bool(PARAMETERS.search(path.stem))
                contents.prescribed |= {name} if prescribed else set()
        for name, setting in self._shared.get(run.folder, {}).items():
            if name not in self.columns and not _taken(contents, name):
                add_setting(contents, name, setting)

    def _wanted(self, name: str) -> bool:
        entries = {entry for entry in self.request.layout.ignore if fnmatchcase(name, entry)}
        self.ignored |= entries
        return not entries

    def _is_sheet(self, path: Path, folder: Folder) -> bool:
        """Whether a CSV file gives settings by name, where a table would give runs."""
        if not (may_be_settings(path.name) and may_hold_for_all(path)):
            return False
        others = {run.name for run in folder.runs} | {x.stem for x in folder.bare + folder.beside}
        if not (others := others - {path.stem}) or self._names_runs(path, [*others]):
            return False
        if not self._wanted(path.name):
            return True
        with suppress(UnreadSettings):
            return _by_name((self._tree(path) or {}).get("", {}), len(others))
        return False

    def _names_runs(self, path: Path, names: Sequence[str]) -> bool:
        with suppress(FieldcastError):
            return lists_runs(read_table(path, self.request.untrusted), names)
        return False

    def _tree(self, path: Path) -> Any:
        try:
            with self._open(path) as opened, reading("it"):
                return parsed(opened)
        except (FormatError, LimitError) as error:
            remedy = f"If it does not matter, give --ignore {DIGITS.sub('*', path.name)!r}."
            raise UnreadSettings(f"{path.name}: {error} {remedy}") from None


def _title(file: str, run: str) -> str:
    """What the name of such a file has in common with those of the other runs."""
    words, own = (re.findall(r"[^\W\d_]+", text) for text in (file, file.replace(run, "")))
    return next(filter(PARAMETERS.search, words), "_".join(own) or SETTINGS)


def _by_name(rows: dict[str, Any], runs: int) -> bool:
    """Not so a table whose runs are misnamed: it has like rows, or a title over numbers."""
    values = [x for each in rows.values() for x in (each if isinstance(each, list) else [each])]
    words = [number(str(value).partition(" ")[0]) is None for value in values]
    titled = runs < len(words) <= 2 * runs and words[0] and not any(words[1:])
    return not titled and 2 * len({*map(family, rows)}) > len(rows)


def _constant(tree: Any, runs: set[str]) -> Any:
    """Less the sweep's ranges and its runs, which the next sweep may not share."""
    if not isinstance(tree, dict):
        return None if isinstance(tree, list) else tree
    if any(stem(key) in runs or key.isdecimal() for key in tree):
        tree = {key: item for key, item in tree.items() if not isinstance(item, dict)}
    return {k: _constant(item, runs) for k, item in tree.items() if not _OF_THE_SWEEP.fullmatch(k)}


def _taken(contents: Contents, name: str) -> bool:
    held = (contents.arrays, contents.attributes, contents.words, contents.coordinates)
    return any(name in names for names in held)


def _repeats(contents: Contents, name: str, setting: Setting) -> bool:
    """Whether another of the run's files says the same."""
    if isinstance(value := setting.value, str):
        return name in contents.words and contents.words[name]().distinct == [value]
    stored, held = contents.arrays.get(name), contents.attributes.get(name)
    if stored and stored.size == 1 and stored.dtype.kind != "c":
        held = stored.whole().item()
    return isinstance(value, float) and held is not None and math.isclose(value, held, rel_tol=1e-6)
