"""Finds the times of a sheet's rows, which may be numbers or dates."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers.csv_files import DATE, epoch_seconds
from data_gen.formats.series.sheets import Sheet
from data_gen.series import DATES
from data_gen.signature import Array
from data_gen.units import conversion, epoch_shift

DAY = 86400.0
_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(time[ _]?stamp|date[ _/]?time|valid_time|epoch|unix[ _]?time)([ _](utc|local|m?s))?",
        r"(date|datum)([ _](utc|local))?",
        r"(times?|zeit|elapsed([ _]time)?|(?-i:t))([ _](utc|local|m?s|secs?|min|h|hours?|days?))?",
        r"ts|seconds|minutes|hours?|days?",
    )
]
"""Of a column of times, the surest first."""
_OF_DAY = re.compile(r"\d{1,4}:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_DATE = re.compile(rf"{DATE.pattern}|\d{{4}}-\d\d$|\d{{8}}T")
_DAY_OR_MONTH = re.compile(r"\d\d?([-/.])\d\d?\1\d{2,4}")
_ZONE = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$")
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_EPOCH = 8e8, 4e9
"""Numbers within these, or a power of a thousand times as large, count from 1970."""


class Clock(NamedTuple):
    times: Array
    """float64, with NaN for a row that has none."""
    units: str
    columns: tuple[str, ...]
    zoned: bool | None = None
    """Whether dates state their time zone, and so are now in UTC."""
    day_first: bool | None = None
    """How dates such as 01/02/2024 were read."""


def may_be_time(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _NAMES)


def read_clock(
    sheet: Sheet, chosen: str | None, taken: Collection[str], day_first: bool | None
) -> Clock | None:
    """`taken` are columns that have another role. `day_first` is used where a file cannot tell."""
    free = [
        name
        for name, values in sheet.numbers.items()
        if name not in taken and values.ndim and values.size == max(values.shape)
    ]
    if chosen and chosen not in free:
        raise FormatError(f"--time: {sheet.title} has no column {chosen[:40]!r} that is free.")
    # A column such as `Ts`, with one number in it, holds a setting.
    named = [name for pattern in _NAMES for name in free if pattern.fullmatch(name)]
    named = [name for name in named if (sheet.texts(name) != "").mean() > 0.5]
    dated = [name for name in free if name in sheet.cells and _DATE.match(_first(sheet, name))]
    units = {name.lower(): name for name in free if name.lower() in _CALENDAR}
    if not (chosen or dated) and {*_CALENDAR[:3]} <= units.keys():
        return _calendar(sheet, units)
    name = chosen or next(iter([*(n for n in named if n in dated), *dated, *named]), None)
    if name is None:
        return None
    if _OF_DAY.fullmatch(_first(sheet, name)):
        return Clock(_unwrapped(_seconds(sheet, name)), "s", (name,))
    clock = _dates(sheet, name, day_first) if sheet.is_text(name) else _numbers(sheet, name)
    if clock.units != DATES or (clock.times % DAY > 0).any():
        return clock
    # The time of day may have a column of its own.
    for other in (each for each in named if _OF_DAY.fullmatch(_first(sheet, each))):
        return clock._replace(times=clock.times + _seconds(sheet, other), columns=(name, other))
    within = {units[unit]: conversion(unit, "s") for unit in _CALENDAR[3:] if unit in units}
    times = clock.times + sum(sheet.numbers[other] * size for other, size in within.items())
    return clock._replace(times=times, columns=(name, *within))


def _calendar(sheet: Sheet, columns: Mapping[str, str]) -> Clock:
    """From a column for the year, one for the month, and so on."""
    times = epoch_seconds({unit: sheet.numbers[name] for unit, name in columns.items()}, None)
    _refuse_first(sheet, columns["day"], np.isnan(times), "a day of that year and month")
    return Clock(times, DATES, tuple(columns.values()), zoned=False)


def _first(sheet: Sheet, name: str) -> str:
    texts = sheet.texts(name).ravel()
    return str(texts[(texts != "").argmax()])


def _numbers(sheet: Sheet, name: str) -> Clock:
    _refuse_first(sheet, name, sheet.words(name).ravel(), "a number, as in the other rows")
    times = sheet.numbers[name].ravel().astype(np.float64)
    units, suffix = sheet.units.get(name, ""), re.split("[ _]", name.lower())[-1]
    if " since " in units:
        seconds = times * (conversion(units, "s") or np.nan) + epoch_shift(units, DATES)
        return Clock(seconds, DATES, (name,))
    if (dates := _digit_dates(times)) is not None:
        return Clock(dates, DATES, (name,), zoned=False)
    for seconds in (times / per_second for per_second in (1, 1e3, 1e6, 1e9)):
        if _EPOCH[0] < np.fmin.reduce(seconds) <= np.fmax.reduce(seconds) < _EPOCH[1]:
            return Clock(seconds, DATES, (name,))
    return Clock(times, units or (suffix if conversion(suffix, "s") else ""), (name,))


def _digit_dates(numbers: Array) -> Array | None:
    """Such as 20140131230000."""
    texts = [f"{value:.15g}" for value in numbers.tolist()] if numbers[0] > 19e6 else [""]
    if len(texts[0]) not in _DIGITS or texts[0][:2] not in ("19", "20"):
        return None
    times = epoch_seconds(texts, _DIGITS[len(texts[0])])
    return times if (np.isnan(times) == np.isnan(numbers)).all() else None


def _dates(sheet: Sheet, name: str, day_first: bool | None) -> Clock:
    texts, first = sheet.texts(name).ravel(), _first(sheet, name)
    distinct, places = np.unique(texts, return_inverse=True)
    zoned = np.array([bool(_ZONE.search(text)) for text in distinct.tolist()])[places]
    like_first = bool(_ZONE.search(first))
    expected = f"a date {'with' if like_first else 'without'} a time zone, like the first"
    _refuse_first(sheet, name, (zoned != like_first) & (texts != ""), expected)
    if short := _DAY_OR_MONTH.match(first):
        day_first = _day_first(sheet, name, distinct, True if short[1] == "." else day_first)
    times = _parsed(distinct, day_first if short else None)[places]
    _refuse_first(sheet, name, np.isnan(times) & (texts != ""), "a date, such as 2024-05-31 12:00")
    return Clock(times, DATES, (name,), like_first, day_first if short else None)


def _parsed(texts: Array, day_first: bool | None) -> Array:
    if day_first is None and (np.isnan(times := epoch_seconds(texts)) == (texts == "")).all():
        return times
    known = [text if _DATE.match(text) else "" for text in texts.tolist()]
    return epoch_seconds(known, "mixed", bool(day_first))


def _day_first(sheet: Sheet, name: str, texts: Array, usual: bool | None) -> bool:
    """A number over 12 tells. So do hourly rows that would jump by a month at midnight."""
    pairs = np.array(
        [re.split("[-/.]", x)[:2] for x in texts.tolist() if _DAY_OR_MONTH.match(x)], int
    )
    past_twelve = pairs.max(0) > 12
    if past_twelve.all():
        raise FormatError(
            f"{sheet.title}: {name[:40]} has dates with the day first and with the month first."
        )
    if past_twelve.any():
        return bool(past_twelve[0])
    if usual is not None:
        return usual
    gaps = [np.diff(np.sort(_parsed(texts[texts != ""], x))).max(initial=0) for x in (True, False)]
    if min(gaps) < DAY < max(gaps):
        return bool(gaps[0] < gaps[1])
    if (pairs[:, 0] == pairs[:, 1]).all():
        return True
    raise FormatError(
        f"{sheet.title}: {_first(sheet, name)[:40]} may have the day or the month first."
        " Write dates as 2024-05-31 12:00."
    )


def _seconds(sheet: Sheet, name: str) -> Array:
    """Of times such as 13:05 or 1:05:30 PM."""
    texts, places = np.unique(sheet.texts(name).ravel(), return_inverse=True)
    seconds = np.full(len(texts), np.nan)
    for index, text in enumerate(texts.tolist()):
        if match := _OF_DAY.fullmatch(text):
            parts = [
                float(x) for x in text.removesuffix(match[3] or "").replace(",", ".").split(":")
            ]
            hours = parts[0] % 12 + 12 * ("p" in text.lower()) if match[3] else parts[0]
            seconds[index] = 3600 * hours + 60 * parts[1] + sum(parts[2:])
    _refuse_first(sheet, name, (np.isnan(seconds) & (texts != ""))[places], "a time, such as 13:05")
    return seconds[places]


def _unwrapped(seconds: Array) -> Array:
    """A time of day starts again at midnight."""
    return seconds + DAY * (np.diff(seconds, prepend=seconds[0]) < -DAY / 2).cumsum()


def _refuse_first(sheet: Sheet, name: str, wrong: Array, expected: str) -> None:
    for row in np.flatnonzero(wrong)[:1]:
        got = str(sheet.texts(name).ravel()[row])[:40]
        raise FormatError(f"{sheet.place(row)}: got {got!r} for {name[:40]}; expected {expected}.")
