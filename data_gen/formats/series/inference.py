"""Decides what a series is, for a model that is yet to be trained on it."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from data_gen.datasets.splits import EARLIER
from data_gen.datasets.windows import links_of
from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.grids import pass_over
from data_gen.formats.layout.options import Layout, renames
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.remarks import VERDICT, is_remark
from data_gen.formats.readers.words import Words
from data_gen.formats.series import graphs, logs, networks
from data_gen.formats.series.conditions import held, with_stated
from data_gen.formats.series.dataset import Reading, SeriesFiles
from data_gen.formats.series.marks import marks_of
from data_gen.formats.series.parts import SENSOR_KEY, Source, Wanted
from data_gen.formats.series.sheets import Sheet
from data_gen.series import (
    DATES,
    DURATIONS,
    SENSOR,
    Record,
    SeriesTask,
    series_signature,
    usual_interval,
)
from data_gen.signature import Array, Axis
from data_gen.units import conversion
from data_gen.validation import MAX_STEPS

LOG_HISTORY, SENSOR_HISTORY, SENSOR_HORIZON = 10, 12, 12
LOG_HORIZON = 128
WIDE = "v"
"""The name of a wide table's readings, unless --outputs gives another."""
_RESERVED = (DURATIONS, "source", "error_bound", "reason")


def infer(source: Source, layout: Layout) -> SeriesFiles:
    for flag, size in (("--history", layout.history), ("--horizon", layout.horizon)):
        if size and size > MAX_STEPS:
            raise InputError(flag, f"{size:,}", f"at most {MAX_STEPS:,}")
    outputs, inputs = renames(layout.outputs), renames(layout.inputs)
    # A column that is named as both is an output, whose past is an input anyway.
    inputs = {name: column for name, column in inputs.items() if column not in outputs.values()}
    build = _network if _is_network(source, layout) else _log
    found, records, task = build(source, layout, outputs, inputs)
    for name in (name for name in records[0].values if name in _RESERVED):
        raise InputError(name, "a name that is taken", "another", f"Name it as NEW={name}.")
    if clock := found.clock:
        task = task._replace(time_units=clock.units)
    task = task._replace(timed=bool(clock))
    dataset = SeriesFiles(series_signature(records, task), records, found, None)
    if not len(dataset):
        got = f"no {task.history + task.horizon:,} rows in a row with a reading of each output"
        raise InputError(source.title, got, "more rows, or a shorter --history or --horizon")
    dataset.provenance |= found.held | {
        "columns": dict(found.columns),
        "dropped_sensors": found.dropped_sensors,
        "zoned": clock and clock.zoned,
        "day_first": clock and clock.day_first,
        "marks": marks_of(records, bool(clock)),
    }
    if layout.fill is not None:
        dataset.provenance["fill"] = list(layout.fill)
    return dataset


def _wanted(source: Source, layout: Layout, columns: Mapping[str, str], wide: bool) -> Wanted:
    """Each variable takes the first units that a column of it states.

    A wide table whose columns measure different things has none.
    """
    units = {}
    for name, column in columns.items():
        stated = [
            part.sheet.units[each]
            for part in source.parts
            for each in (part.readings() if wide else [column])
            if part.sheet.units.get(each)
        ]
        mixed = wide and not all(conversion(each, stated[0]) for each in {*stated})
        units[name] = stated[0] if stated and not mixed else ""
    return Wanted(columns, units, layout.fill)


def _is_network(source: Source, layout: Layout) -> bool:
    first = source.parts[0]
    if layout.geometry or layout.sensor or layout.graph:
        return layout.geometry != "log"
    if not source.side_by_side:
        named = (first.sheet.numbers.get(column) for column in layout.named)
        return bool(layout.horizon) and not any(x is not None and x.ndim == 1 for x in named)
    if first.key and SENSOR_KEY.fullmatch(first.key):
        return True
    # Runs of a rig all start at zero, so only dates show that parts were measured together.
    if first.clock and first.clock.units == DATES:
        return bool(layout.horizon or not layout.inputs)
    return bool(layout.horizon and not layout.inputs)


def _log(
    source: Source, layout: Layout, outputs: dict[str, str], inputs: dict[str, str]
) -> tuple[Reading, list[Record], SeriesTask]:
    first = source.parts[0]
    outputs = outputs or {name: name for name in first.readings() if name not in inputs.values()}
    if not outputs:
        raise FormatError(f"{source.title}: has no column left to be an output.")
    source.parts = [with_stated(x, outputs.values(), inputs.values()) for x in source.parts]
    if not (inputs or layout.horizon):
        inputs = {name: name for name in _settings(source) if name not in outputs.values()}
    columns, history = outputs | inputs, layout.history or LOG_HISTORY
    found = Reading(source, columns, first.clock, unused=source.unused(columns.values()))
    found.held = held(source, found.unused)
    stated = {name for part in source.parts for name in part.sheet.stated}
    spare = (x for x in source.beside if not (x.numbers.keys() & stated))
    found.unused = [*found.unused, *(name for sheet in spare for name in _spare(sheet))]
    wanted = _wanted(source, layout, columns, wide=False)
    records = [logs.with_held_controls(part.record(wanted), inputs) for part in source.parts]
    for part in (part for part in source.parts if bool(part.clock) != bool(first.clock)):
        raise FormatError(f"{part.sheet.title} and {first.sheet.title}: only one has times.")
    for name in columns:
        if not any(record.measured([name]).any() for record in records):
            raise InputError(name, "no readings", "numbers")
        if len({record.values[name].shape[1:] for record in records}) > 1:
            raise InputError(name, "logs with different numbers of channels", "the same in each")
    if max(map(len, records)) > history:
        records = list(logs.unbroken(records, usual_interval(records)))
    if not (kept := [record for record in records if len(record) > history]):
        raise InputError(
            source.title, f"{max(map(len, records))} rows", f"far more than the history, {history}"
        )
    if short := sum(map(len, records)) - sum(map(len, kept)):
        found.left_out[f"{short:,} rows"] = "they lie in stretches no longer than the history"
    lengths = np.array([len(record) - history for record in kept])
    horizon = layout.horizon or int(min(LOG_HORIZON, lengths.sum() / 16, np.median(lengths) / 2))
    return found, kept, SeriesTask(list(outputs), history, max(1, horizon), units=wanted.units)


def _settings(source: Source) -> Iterator[str]:
    """The columns that could be a log's controls: neither a constant nor a count of the rows."""
    first = source.parts[0]
    for name in dict.fromkeys(name for part in source.parts for name in part.sheet.numbers):
        sheets = [part.sheet for part in source.parts if name in part.sheet]
        filled = (x for x in sheets if name in x.cells or np.isfinite(x.numbers[name]).any())
        if text := all(sheet.is_text(name) for sheet in filled):
            worded = name != first.key and not (is_remark(name) or VERDICT.fullmatch(name))
            cells = (sheet.cells[name].flat for sheet in sheets if name in sheet.cells)
            if worded and Words.of(chain.from_iterable(cells)).repeat:
                remedy = f"Give each word a number. {pass_over(name)}"
                raise InputError(name, "words that change", "numbers, for a log's control", remedy)
        columns = [sheet.numbers[name] for sheet in sheets]
        every = np.concatenate([column.ravel() for column in columns])
        counts = all((np.diff(column, axis=0) == 1).all() for column in columns)
        if text or counts or not np.fmin.reduce(every) < np.fmax.reduce(every):
            continue
        for part in (part for part in source.parts if name not in part.sheet):
            raise InputError(name, f"no value for {part.name}", "one for each log", pass_over(name))
        yield name


def _network(
    source: Source, layout: Layout, outputs: dict[str, str], inputs: dict[str, str]
) -> tuple[Reading, list[Record], SeriesTask]:
    outputs, wide = _sensor_outputs(source, outputs, inputs)
    columns, clock = outputs | inputs, source.parts[0].clock
    wanted = _wanted(source, layout, columns, wide)
    stations = networks.read_stations(source, wanted, wide)
    used = [*stations] if wide else [*columns.values()]
    found = Reading(source, {} if wide else columns, clock, unused=source.unused(used))
    interval = networks.interval_of(stations)
    if interval is None:
        raise InputError(source.title, "one time", "readings at many times")
    record = networks.on_clock([*stations.values()], interval, clock)
    # A sensor that only the held-out rows know of could not be learned.
    rows = np.flatnonzero(record.measured(outputs))
    earlier = rows[: round(EARLIER * len(rows))]
    kept = np.all([(~np.isnan(record.values[name][earlier])).any(0) for name in outputs], 0)
    if not kept.any():
        raise InputError(", ".join(outputs), "no readings", "numbers")
    if lost := [name for name, keep in zip(stations, kept, strict=True) if not keep]:
        names = ", ".join(lost[:12]) + f" and {len(lost) - 12:,} more" * (len(lost) > 12)
        found.dropped_sensors = len(lost)
        found.left_out[names] = f"no reading in the first {EARLIER:.0%} of the rows"
    values = {name: np.ascontiguousarray(x[:, kept]) for name, x in record.values.items()}
    labels, graph = np.array([*stations])[kept].tolist(), _graph(found, layout, [*stations], kept)
    named = [*stations] != networks.numbered(len(stations)) or bool(lost)
    sensors = Axis(
        name=SENSOR,
        kind="component",
        size=len(labels),
        labels=labels if named else None,
        links=links_of(graph),
    )
    lead = values[next(iter(outputs))][: earlier[-1]]
    task = SeriesTask(
        outputs=list(outputs),
        history=layout.history or SENSOR_HISTORY,
        horizon=layout.horizon or SENSOR_HORIZON,
        sensors=sensors,
        period=networks.period_of(lead, interval, clock.units) if clock else None,
        units=wanted.units,
    )
    return found, [Record(record.times, values)], task


def _sensor_outputs(
    source: Source, outputs: dict[str, str], inputs: dict[str, str]
) -> tuple[dict[str, str], bool]:
    """The outputs' columns, and whether the table is wide, with a column for each sensor."""
    first = source.parts[0]
    free = [name for name in first.readings() if name not in inputs.values()]
    arrays = [name for name in free if first.sheet.numbers[name].ndim == 2]
    alike = all(part.sheet.numbers.keys() == first.sheet.numbers.keys() for part in source.parts)
    if not (arrays or first.key or (source.side_by_side and (alike or outputs))):
        if len(outputs) > 1 or inputs or any(column in first.sheet for column in outputs.values()):
            expected = "one new name for the readings, as each of this table's columns is a sensor"
            raise InputError("--outputs and --inputs", "columns", expected, "--ignore drops one.")
        return outputs or {WIDE: WIDE}, True
    choices = arrays or [name for name in free if not graphs.is_coordinate(name)]
    if not outputs and len(choices) != 1:
        listed = ", ".join(name[:40] for name in choices[:30])
        raise FormatError(f"{source.title}: say with --outputs which of {listed} to forecast.")
    return outputs or {WIDE if choices[0] == LONE else choices[0]: choices[0]}, False


def _graph(found: Reading, layout: Layout, sensors: list[str], kept: Array) -> Array | None:
    source = found.source
    if layout.graph:
        source.files.append(layout.graph)
        graph: tuple[Array, str] | None = graphs.graph_in_file(layout.graph, sensors)
    else:
        graph = graphs.find_graph(source.beside, source.parts, sensors)
    if graph is None:
        found.unused = [*found.unused, *(name for x in source.beside for name in _spare(x))]
        return None
    weights = graphs.strongest(graph[0][np.ix_(kept, kept)])
    alone = np.count_nonzero(~(weights + weights.T).any(0))
    rest = f"; none for {alone:,} of the sensors" * bool(alone)
    found.notes.append(f"graph    {np.count_nonzero(weights):,} links, from {graph[1]}{rest}")
    found.unused = [name for name in found.unused if not graphs.is_coordinate(name)]
    return weights


def _spare(sheet: Sheet) -> list[str]:
    if sheet.lines is not None and sheet.numbers:
        return [sheet.title]
    return [name for name in sheet.numbers if not SENSOR_KEY.fullmatch(name)]
