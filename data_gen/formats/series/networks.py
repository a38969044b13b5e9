"""Puts the readings of many sensors on one even clock, however their files hold them."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from data_gen.errors import InputError, LimitError
from data_gen.formats.series.clocks import DAY, Clock
from data_gen.formats.series.graphs import names_in
from data_gen.formats.series.parts import Part, Source, Wanted, in_order, sensor_key, time_text
from data_gen.series import Record
from data_gen.signature import Array
from data_gen.units import conversion

MAX_SENSORS = 4096
MAX_READINGS = 2**28
MAX_EMPTY = 100
"""A clock may have this many times as many rows as hold a reading."""
MIN_CYCLES = 3
USUAL_CYCLES = (1, 7, 12, 24, 168, 365, 1440, DAY)
"""A cycle that is found close to one of these, in the times' own units, is that one."""

Stations = dict[str, Record]
"""Each sensor's own readings, by its name."""


def read_stations(source: Source, wanted: Wanted, wide: bool) -> Stations:
    found: dict[str, list[Record]] = {}
    for part in source.parts:
        for record in _wide(part, wanted) if wide else _apart(source, part, wanted):
            found.setdefault(sensor_key(record.name or ""), []).append(record)
    if len(found) > MAX_SENSORS:
        raise LimitError("data", f"{len(found):,} sensors", f"at most {MAX_SENSORS:,}")
    return {str(each[0].name): _joined(each, source.parts[0].clock) for each in found.values()}


def numbered(count: int) -> list[str]:
    """The names of sensors that have none."""
    return [str(index) for index in range(count)]


def _wide(part: Part, wanted: Wanted) -> Iterator[Record]:
    [name] = wanted.columns
    for column in part.readings():
        yield Record(part.times, {name: wanted.read(part.sheet, name, column)}, column)


def _apart(source: Source, part: Part, wanted: Wanted) -> Iterator[Record]:
    """A part is one sensor's, or holds arrays [time, sensor]. A column then goes for them all."""
    values = {name: wanted.read(part.sheet, name) for name in wanted.columns}
    widths = {name: x.shape[1] for name, x in values.items() if x.ndim == 2}
    if not widths:
        yield Record(part.times, values, part.name)
        return
    first, count = next(iter(widths.items()))
    for name in (name for name, width in widths.items() if width != count):
        raise InputError(name, f"{widths[name]} sensors", f"{count}, as in {first}")
    names = names_in(source.beside, count) or numbered(count)
    if len(set(map(sensor_key, names))) < count:
        raise InputError(part.sheet.title, "two sensors of one name", "names that differ")
    for index, sensor in enumerate(names):
        own = {name: x[:, index] if x.ndim == 2 else x for name, x in values.items()}
        yield Record(part.times, own, sensor)


def _joined(records: Sequence[Record], clock: Clock | None) -> Record:
    values = {name: np.concatenate([x.values[name] for x in records]) for name in records[0].values}
    return in_order(
        Record(np.concatenate([x.times for x in records]), values, records[0].name), clock
    )


def interval_of(stations: Stations) -> float | None:
    """The step of which most gaps are multiples, or else the median gap."""
    gaps = np.concatenate([np.diff(record.times) for record in stations.values()])
    if not len(gaps):
        return None
    step = np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1)])
    counts = np.rint(gaps / step)
    fitting = (np.abs(gaps / step - counts) < 0.25) & (counts > 0)
    if fitting.mean() < 0.8:
        return float(np.median(gaps))
    # Times are rounded when they are written, which must not add up over a long record.
    mean = gaps[fitting].sum() / counts[fitting].sum()
    plain, jitter = float(f"{mean:.3g}"), np.std((gaps - counts * mean)[fitting])
    doubt = 1e-9 * mean + 4 * jitter * len(stations) / counts.sum()
    return plain if abs(plain - mean) <= doubt else float(mean)


def on_clock(stations: Sequence[Record | None], interval: float, clock: Clock | None) -> Record:
    """Each reading goes to the nearest row. Of several, the latest counts.

    A sensor that is None has no readings.
    """
    given = [record for record in stations if record is not None]
    every = np.concatenate([record.times for record in given])
    turns = np.exp(2j * np.pi * (every - every.max()) / interval).mean()
    end = every.max() + interval * np.round(np.angle(turns) / (2 * np.pi), 3)
    count = 1 + round((end - every.min()) / interval)
    distinct = np.unique(every)
    if count > MAX_EMPTY * (len(distinct) + MAX_EMPTY):
        widest = int(np.diff(distinct).argmax())
        got = " to ".join(time_text(time, clock) for time in distinct[widest : widest + 2])
        raise InputError("times", f"no readings from {got}", "a shorter gap", "Is one mistyped?")
    if count * len(stations) > MAX_READINGS:
        raise LimitError("data", f"{count * len(stations):,} readings", f"at most {MAX_READINGS:,}")
    values = {name: np.full((count, len(stations)), np.nan, np.float32) for name in given[0].values}
    for sensor, record in ((i, x) for i, x in enumerate(stations) if x is not None):
        rows = count - 1 - np.rint((end - record.times) / interval).astype(int)
        for name, readings in record.values.items():
            kept = ~np.isnan(readings) & (rows >= 0)
            values[name][rows[kept].clip(max=count - 1), sensor] = readings[kept]
    return Record(end + interval * np.arange(1 - count, 1), values)


def period_of(values: Array, interval: float, units: str) -> float | None:
    """A day, where the units tell; or else a cycle that the readings [rows, sensor] repeat."""
    day = DAY * (conversion("s", units) or 0) if units else 0
    if 4 * interval <= day <= len(values) * interval / MIN_CYCLES:
        return day
    known = np.ma.masked_invalid(values[:, :64].astype(np.float64))
    standard = scipy.signal.detrend(((known - known.mean(0)) / known.std(0)).filled(0), 0)
    power = (np.abs(np.fft.rfft(standard, 2 * len(values), 0)) ** 2).sum(1)
    likeness = np.fft.irfft(power)[: len(values) // MIN_CYCLES + 2]
    peaks, _ = scipy.signal.find_peaks(likeness, 0.3 * likeness[0], prominence=0.2 * likeness[0])
    if not len(peaks):
        return None
    lag = int(peaks[likeness[peaks].argmax()])
    close = (x for x in USUAL_CYCLES if abs(x - lag * interval) <= 0.02 * x)
    return float(next(close, lag * interval))
