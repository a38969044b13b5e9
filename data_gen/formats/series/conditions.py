"""What holds throughout a log: a column that never changes, or a value that is stated for it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.choices import meaning
from data_gen.formats.layout.meaning import check_value, is_bookkeeping, is_count, to_trained
from data_gen.formats.layout.words import check_word, unless_private
from data_gen.formats.readers.remarks import is_remark
from data_gen.formats.series.parts import Part, Source
from data_gen.formats.series.sheets import Sheet

_TIMING = re.compile(
    r"(.*[_ .-])?(duration|(start|stop|end|total)[_ .-]?time|steps|rows|samples)"
    r"|(?-i:t)_?(start|end|final|max)|dt|time[_ .-]?step|sampl\w*[_ .-]?(rate|interval|time)",
    re.IGNORECASE,
)
"""The rows' own times say all of this."""


def with_stated(part: Part, outputs: Collection[str], controls: Collection[str]) -> Part:
    """With a column for each value that is stated for it, unless that only describes the log."""
    sheet, rows = part.sheet, len(part.times)
    taken = {*sheet.numbers, *outputs, *(part.clock.columns if part.clock else ())}
    stated = {
        name: each
        for name, each in sheet.stated.items()
        if name not in taken and (name in controls or not _describes(name, *each))
    }
    numbers, cells, units = dict(sheet.numbers), dict(sheet.cells), dict(sheet.units)
    for name, (value, own_units) in stated.items():
        units[name] = own_units
        numbers[name] = np.broadcast_to(np.nan if isinstance(value, str) else value, rows)
        cells |= {name: np.broadcast_to(value, rows)} if isinstance(value, str) else {}
    sheet = replace(sheet, numbers=numbers, cells=cells, units=units, stated=stated)
    return part._replace(sheet=sheet)


def following(plan: Part, past: Part, controls: Collection[str]) -> Part:
    """What is stated for the history goes on, unless the schedule says otherwise."""
    sheet = replace(plan.sheet, stated=past.sheet.stated)
    return with_stated(plan._replace(sheet=sheet), (), controls)


def _describes(name: str, value: float | str, units: str) -> bool:
    counts = is_remark(name) if isinstance(value, str) else is_count(name, value)
    return counts or is_bookkeeping(name, units) or bool(_TIMING.fullmatch(name))


def words_in(sheet: Sheet, name: str) -> list[str]:
    """Those of a column of text, each in one spelling."""
    distinct = np.unique(sheet.cells[name]).tolist() if sheet.is_text(name) else []
    return list({meaning(word): word for word in distinct if word}.values())


def held(source: Source, unused: Collection[str]) -> dict[str, Any]:
    """For a model's provenance: the numbers and the words that no row of any log departs from."""
    constants, units, words = {}, {}, {}
    for name in unused:
        sheets = [part.sheet for part in source.parts if name in part.sheet]
        if is_bookkeeping(name, sheets[0].units[name]):
            continue
        if spoken := {meaning(x): x for sheet in sheets for x in words_in(sheet, name)}:
            if len(spoken) == 1 and not is_remark(name):
                words[name] = unless_private(name, *spoken.values())
            continue
        values = np.concatenate([_finite(sheet, name) for sheet in sheets])
        if len(values) and values.min() == values.max() and not is_count(name, values[0]):
            constants[name], units[name] = float(values[0]), sheets[0].units[name]
    return {"constants": constants, "constant_units": units, "words": words}


def check_held(source: Source, trained_on: Mapping[str, Any]) -> None:
    """A model has learned nothing of what never changed, and would answer as if it had not."""
    for sheet in (part.sheet for part in source.parts):
        for name, value in trained_on.get("constants", {}).items():
            if name in sheet:
                factor = to_trained(name, sheet.units[name], name, trained_on)
                check_value(name, _finite(sheet, name) * factor, value)
        for name, only in trained_on.get("words", {}).items():
            for word in words_in(sheet, name) if only and name in sheet else ():
                check_word(name, word, only, f" in {sheet.title}")


def _finite(sheet: Sheet, name: str) -> np.ndarray:
    return sheet.numbers[name][np.isfinite(sheet.numbers[name])]
