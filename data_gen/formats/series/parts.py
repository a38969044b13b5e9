"""The user's files as timed parts. A part is a file, or the rows of one sensor or run in it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.options import Layout
from data_gen.formats.series.clocks import Clock, read_clock
from data_gen.formats.series.sheets import Sheet
from data_gen.series import DATES, Record
from data_gen.signature import Array, Arrays
from data_gen.units import conversion

SENSOR_KEY = re.compile(
    r"(sensor|station|site|gauge|node|location|device|detector|meter|probe|tag)s?"
    r"([ _]?(id|name|no|number|code)s?)?|numer_sta|id|names?",
    re.IGNORECASE,
)
_RUN_KEY = re.compile(r"(run|experiment|batch|test|trial|log)([ _]?(id|name|no))?", re.IGNORECASE)


class Wanted(NamedTuple):
    """The variables that are read from the parts."""

    columns: Mapping[str, str]
    """Each variable's own. A wide table's one variable has a column for each sensor instead."""
    units: Mapping[str, str]
    fill: tuple[float, ...] | None

    def read(self, sheet: Sheet, name: str, column: str | None = None) -> Array:
        column = column or self.columns[name]
        values = sheet.values(column, self.fill)
        if not (factor := conversion(sheet.units[column], self.units[name])):
            raise InputError(column, f"readings in {sheet.units[column]}", self.units[name])
        return values * np.float32(factor)


class Part(NamedTuple):
    name: str
    sheet: Sheet
    """Its arrays all lie along the rows, and hold neither the times nor the key."""
    clock: Clock | None
    key: str | None = None
    """The column that gave its name."""

    @property
    def times(self) -> Array:
        """Rows that have no times are counted."""
        if self.clock:
            return self.clock.times
        return np.arange(float(self.sheet.length))

    def readings(self) -> list[str]:
        return [name for name in self.sheet.numbers if not self.sheet.is_text(name)]

    def record(self, wanted: Wanted, names: Iterable[str] | None = None) -> Record:
        """In the order of time. By default, it has every variable."""
        values = {name: wanted.read(self.sheet, name) for name in names or wanted.columns}
        return in_order(Record(self.times, values, self.name), self.clock)

    def timed(self, times: Array) -> "Part":
        return self._replace(clock=(self.clock or Clock(times, "", ()))._replace(times=times))


@dataclass
class Source:
    title: str
    sheets: list[Sheet]
    files: list[Path]
    parts: list[Part] = field(default_factory=list)
    beside: list[Sheet] = field(default_factory=list)
    """What does not lie along time: sensors' names, a graph, a table of coordinates."""

    @property
    def side_by_side(self) -> bool:
        """Whether parts cover the same time, beyond a few rows that two files may both have."""
        spans = sorted((part.times.min(), part.times.max()) for part in self.parts)
        return any(2 * b[0] < a[0] + a[1] for a, b in pairwise(spans))

    def unused(self, used: Collection[str]) -> list[str]:
        columns = dict.fromkeys(name for part in self.parts for name in part.sheet.numbers)
        return [name for name in columns if name not in used]


def find_parts(
    source: Source,
    layout: Layout,
    taken: Collection[str],
    day_first: bool | None = None,
    sensors: Collection[str] = (),
) -> None:
    """Fill in the parts. `taken` are columns that have a role; `sensors` are a model's keys."""
    timed = []
    for sheet in source.sheets:
        sheet = sheet.without(layout.ignore)
        chosen = layout.time if len(source.sheets) == 1 or layout.time in sheet else None
        timed.append((sheet, read_clock(sheet, chosen, taken, day_first)))
    wholes = []
    for sheet, clock in timed:
        listing = not clock and not any(name in sheet for name in taken)
        if listing and any(other or _links(sheet, each) for each, other in timed):
            source.beside.append(sheet)
            continue
        along, beside = _along_rows(sheet, clock, taken)
        source.beside.append(beside)
        wholes.append(_with_times(Part(sheet.name, along, clock)))
    key = layout.sensor or _key(wholes, taken, sensors)
    if key and not any(key in part.sheet for part in wholes):
        raise FormatError(f"--sensor: {source.title} has no column {key[:40]!r}.")
    for part in _on_one_clock(wholes):
        source.parts += _by_key(part, key) if key and key in part.sheet else [part]


def _links(sheet: Sheet, readings: Sheet) -> bool:
    """Whether a table is a square, with a row for each column of a longer one."""
    return sheet.is_square and not readings.is_square and sheet.length == len(readings.numbers)


def _along_rows(sheet: Sheet, clock: Clock | None, taken: Collection[str]) -> tuple[Sheet, Sheet]:
    """The arrays that have a row for each time, and the others."""
    arrays = {n: x for n, x in sheet.numbers.items() if not (clock and n in clock.columns)}
    if not arrays:
        raise FormatError(f"{sheet.title}: holds no readings.")
    lead = max(arrays, key=lambda name: (name in taken, arrays[name].size))
    rows = len(clock.times) if clock else len(np.atleast_1d(arrays[lead]))
    along, others = {}, {}
    for name, values in arrays.items():
        if values.ndim in (1, 2) and rows in values.shape and not _names_sensors(sheet, name):
            values = values if len(values) == rows else values.T
            along[name] = values[:, 0] if values.shape[1:] == (1,) else values
        elif (name in taken and name not in sheet.stated) or name == lead:
            expected = f"[time] or [time, sensor], with {rows:,} times"
            raise InputError(name, f"shape {list(values.shape)}", expected)
        else:
            others[name] = values
    return sheet.only(along), sheet.only(others)


def _names_sensors(sheet: Sheet, name: str) -> bool:
    """There may be as many sensors as rows."""
    return bool(SENSOR_KEY.fullmatch(name)) and any(x.ndim == 2 for x in sheet.numbers.values())


def _with_times(part: Part) -> Part:
    """Without the rows that have no time, which must have no readings either."""
    if part.clock is None or (timed := np.isfinite(part.times)).all():
        return part
    for values in part.sheet.numbers.values():
        for row in np.argwhere(~np.isnan(values.T) & ~timed)[:1, -1]:
            raise FormatError(f"{part.sheet.place(row)}: has readings, but no time.")
    return _rows(part, np.flatnonzero(timed))


def _rows(part: Part, rows: Array) -> Part:
    clock = part.clock and part.clock._replace(times=part.times[rows])
    return part._replace(sheet=part.sheet.rows(rows), clock=clock)


def _on_one_clock(parts: list[Part]) -> Iterator[Part]:
    first = next((part for part in parts if part.clock), parts[0])
    for part in parts:
        if part.clock and first.clock:
            ours, theirs = part.clock, first.clock
            factor = conversion(ours.units, theirs.units)
            if not factor or {ours.zoned, theirs.zoned} == {True, False}:
                raise FormatError(
                    f"{part.sheet.title}: its times differ in their units or time zone from those"
                    f" of {first.sheet.title}."
                )
            part = part.timed(factor * ours.times)
        yield part


def names_parts(column: str) -> bool:
    return bool(SENSOR_KEY.fullmatch(column) or _RUN_KEY.fullmatch(column))


def _key(parts: list[Part], taken: Collection[str], sensors: Collection[str]) -> str | None:
    """The column that says which sensor or run a row belongs to."""
    sheet, times = parts[0].sheet, parts[0].times
    repeating = 4 * len(np.unique(times)) <= 3 * len(times)
    free = [n for n, x in sheet.numbers.items() if n not in taken and x.ndim == 1]
    named = [n for n in free if names_parts(n)]
    for name in [*named, *(free if repeating else ())]:
        if not sheet.is_text(name) and (sheet.numbers[name] % 1 != 0).any():
            continue
        texts = np.concatenate([x.sheet.texts(name) for x in parts if name in x.sheet])
        distinct, numbers = np.unique(texts, return_inverse=True)
        if any(sensor_key(text) in sensors for text in distinct.tolist()):
            return name
        pairs = np.unique(np.stack([times, numbers[: len(times)]]), axis=1).shape[1]
        if 1 < len(distinct) <= len(texts) / 2 and (name in named or pairs > 0.9 * len(times)):
            return name
    return None


def _by_key(part: Part, key: str) -> Iterator[Part]:
    texts = part.sheet.texts(key)
    for row in np.flatnonzero(texts == "")[:1]:
        raise FormatError(f"{part.sheet.place(row)}: has no {key[:40]}.")
    names, firsts, numbers = np.unique(texts, return_index=True, return_inverse=True)
    groups = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    rest = part.sheet.without([key])
    for index in np.argsort(firsts):
        yield _rows(Part(str(names[index]), rest, part.clock, key), groups[index])


def sensor_key(name: str) -> str:
    """A name may have been typed in another case, and a spreadsheet may have turned 007 into 7."""
    name = unicodedata.normalize("NFKC", name).casefold().rstrip(". ")
    return name.lstrip("0") or "0" if name.isdecimal() else name


def in_order(record: Record, clock: Clock | None) -> Record:
    """Sorted by time. Rows of one time are merged, unless their readings differ."""
    if (np.diff(record.times) > 0).all():
        return record
    order = np.argsort(record.times, kind="stable")
    times, starts = np.unique(record.times[order], return_index=True)
    merged: Arrays = {}
    for name, values in record.values.items():
        low, merged[name] = (end.reduceat(values[order], starts) for end in (np.fmin, np.fmax))
        for row in np.argwhere(low < merged[name])[:1, 0]:
            remedy = "Name each row's run or sensor in a column `run` or `sensor`."
            if clock and clock.zoned is False:
                remedy += " Where clocks change, write dates with their offset, such as +02:00."
            got = f"two readings at {time_text(times[row], clock)} in {record.name}"
            raise InputError(name, got, "one", remedy)
    return Record(times, merged, record.name)


def time_text(time: float, clock: Clock | None) -> str:
    if clock is None or clock.units != DATES:
        return f"{time:.10g} {clock.units if clock else ''}".rstrip()
    return str(np.datetime64(round(time), "s")).replace("T", " ") + " UTC" * bool(clock.zoned)
