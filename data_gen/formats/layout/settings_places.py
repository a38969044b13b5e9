"""Tells to which run each file of settings belongs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from data_gen.formats.layout.folders import Folder, Run, family, is_litter, natural
from data_gen.formats.readers.foam_fields import start_files
from data_gen.formats.readers.settings_files import (
    DICTIONARY,
    PARAMETERS,
    may_be_settings,
    surely_settings,
)

DEPTH = 2
"""A run's settings may lie this many folders down, as in `input/params.json`."""
MAX_FILES = 32
"""More in one run are a solver's records of its steps."""
DIGITS = re.compile(r"\d{1,18}")
OF_ALL = re.compile(rf"{PARAMETERS.pattern}|input|setup|meta|case|sweep|study|const", re.I)
"""In the name of a file beside the runs that holds for all of them."""


def may_hold_for_all(path: Path) -> bool:
    return bool(OF_ALL.search(path.stem)) and not DIGITS.search(path.stem)


def give_to_runs(folder: Folder) -> list[Path]:
    """Fills in each run's `settings`, and adds the runs that have nothing else.

    Returns the files that belong to no one run, outermost first.
    """
    left = _give_own(folder)
    above = [path for path in folder.above if path not in folder.tables]
    return [*_paired(folder.runs, above), *left] if above and folder.runs else left


def _give_own(folder: Folder) -> list[Path]:
    tables = {path.name for path in folder.tables}
    own = {path.name for path in folder.beside if surely_settings(path.name)} - tables
    folder.passed_over = [name for name in folder.passed_over if name not in own]
    if any(run.entry not in own and run.entry not in tables for run in folder.runs):
        folder.runs = [run for run in folder.runs if run.entry not in own]
    if folder.name and len(folder.runs) == 1 and not ((run := folder.runs[0]).entry and run.files):
        # The folder is the run.
        files = tuple(name for name in _listed(run.folder) if name not in tables)
        folder.runs = [run._replace(settings=files)]
        return []
    families = {family(run.name) for run in folder.runs}
    folder.runs = [run._replace(settings=_inside(run)) for run in folder.runs]
    for path in (path for path in folder.bare if not families or family(path.name) in families):
        run = Run(path.name, str(path.parent), path.name, None)
        folder.runs += [run._replace(settings=files)] if (files := _inside(run)) else []
    if not folder.runs:
        numbered = any(DIGITS.search(path.stem) for path in folder.beside)
        of_all = [path for path in folder.beside if numbered and may_hold_for_all(path)]
        own_files = (path for path in folder.beside if path not in of_all)
        folder.runs = [Run(p.stem, str(p.parent), "", None, (p.name,)) for p in own_files]
        return of_all
    if folder.bare:
        folder.runs.sort(key=lambda run: natural(run.name))
    entries = {run.entry for run in folder.runs} | tables
    return _paired(folder.runs, [path for path in folder.beside if path.name not in entries])


def _inside(run: Run) -> tuple[str, ...]:
    if run.files == () or not (run.entry or Path(run.folder).name == run.name):
        return ()
    return tuple(f"{run.entry}/{name}".lstrip("/") for name in _listed(f"{run.folder}/{run.entry}"))


def _listed(folder: str) -> list[str]:
    found = sorted(_walked(folder, DEPTH))
    # Elsewhere, OpenFOAM's files of such a name hold a run's state.
    found = [x for x in found if not x.endswith(DICTIONARY) or x.startswith("constant/")]
    if len(found) > MAX_FILES:
        found = [name for name in found if not DIGITS.search(name)][:MAX_FILES]
    return (
        found + start_files(Path(folder)) if any(x.endswith(DICTIONARY) for x in found) else found
    )


def _walked(folder: str, depth: int) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not is_litter(entry.name)):
            if not entry.is_dir():
                found += [entry.name] * may_be_settings(entry.name)
            elif depth:
                found += [f"{entry.name}/{name}" for name in _walked(entry.path, depth - 1)]
    return found


def _paired(runs: list[Run], paths: Iterable[Path]) -> list[Path]:
    """Gives the runs the files that have their names or their numbers. Returns the lone others."""
    by_name = {run.name: place for place, run in enumerate(runs)}
    by_number = {_numbers(run.name): place for place, run in enumerate(runs)}
    ends = min(by_number), max(by_number)
    families, left = defaultdict[str, list[Path]](list), []
    for path in paths:
        families[family(path.name)].append(path)
    for members in families.values():
        numbers = [_numbers(path.stem) for path in members]
        # Equal ends rule out a count that is off by one.
        counted = len(by_number) == len(runs) and all(numbers)
        counted &= (min(numbers), max(numbers)) == ends
        for path, own in zip(members, numbers, strict=True):
            names = path.stem, re.sub(r"[_ .-][^\W\d_]+$", "", path.stem)
            place = next((by_name[name] for name in names if name in by_name), None)
            if (place := by_number.get(own) if place is None and counted else place) is not None:
                relative = os.path.relpath(path, runs[place].folder)
                runs[place] = runs[place]._replace(settings=(*runs[place].settings, relative))
            elif len(members) < 3:
                left.append(path)
    return left


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, DIGITS.findall(name)))
