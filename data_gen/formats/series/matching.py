"""Finds a trained model's columns, sensors and clock in a user's files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.options import Layout, renames
from data_gen.formats.series import logs, networks
from data_gen.formats.series.conditions import check_held, following, with_stated
from data_gen.formats.series.dataset import Reading
from data_gen.formats.series.graphs import is_coordinate
from data_gen.formats.series.parts import Part, Source, Wanted, find_parts, sensor_key, time_text
from data_gen.series import (
    DATES,
    TIMES,
    Record,
    columns_of,
    controls_of,
    history_name,
    output_names,
    sensor_names,
)
from data_gen.signature import Signature
from data_gen.units import conversion

INTERVAL_SLACK = 1.25


class Matcher:
    def __init__(
        self, source: Source, layout: Layout, signature: Signature, trained_on: Mapping[str, Any]
    ) -> None:
        assert signature.rollout is not None
        self.source, self.layout, self.trained_on = source, layout, trained_on
        self.signature, self.rollout = signature, signature.rollout
        self.inputs = {variable.name: variable for variable in signature.inputs}
        self.names, self.controls = columns_of(signature), controls_of(signature)
        units = {name: self.inputs[history_name(name)].units for name in self.names}
        self.wanted = Wanted({name: self._column(name) for name in self.names}, units, layout.fill)

    def read(self) -> tuple[list[Record], Reading]:
        """The records have the model's names and units."""
        sensors = [] if self.signature.stepping else sensor_names(self.signature)
        taken, day_first = self.wanted.columns.values(), self.trained_on.get("day_first")
        find_parts(self.source, self.layout, taken, day_first, {*map(sensor_key, sensors)})
        clock = next((part.clock for part in self.source.parts if part.clock), None)
        found = Reading(self.source, self.wanted.columns, clock)
        found.time_factor = self._time_factor(found)
        return [self._network(found, sensors)] if sensors else self._logs(found), found

    def _column(self, name: str) -> str:
        named = renames((*self.layout.inputs, *self.layout.outputs))
        for other in named.keys() - {*self.names}:
            got, remedy = "a name that this model lacks", f"Pair them as NAME={other}."
            raise InputError(other, got, ", ".join(self.names), remedy)
        known = (name, self.trained_on.get("columns", {}).get(name))
        held = (each for each in known if any(each in sheet for sheet in self.source.sheets))
        return named.get(name) or next(held, name)

    def _time_factor(self, found: Reading) -> float:
        clock, units = found.clock, self.inputs[TIMES].units
        if self.rollout.period:
            zones = {clock and clock.zoned, self.trained_on.get("zoned")}
            if not clock or (clock.units == DATES) != (units == DATES) or zones == {True, False}:
                zone = " with a time zone" if self.trained_on.get("zoned") else " with no time zone"
                expected = f"{'dates' + zone if units == DATES else 'numbers'}, as in training"
                got = "times of another kind" if clock else "no times"
                raise InputError(self.source.title, got, expected, "The model follows the clock.")
        if clock is None:
            return 1.0
        if not self.rollout.timed:
            timed = (part for part in self.source.parts if part.clock)
            gaps = np.concatenate([np.diff(np.unique(part.times)) for part in timed])
            return float(1 / np.median(gaps)) if len(gaps) else 1.0
        if not (factor := conversion(clock.units, units)):
            raise InputError("time", f"units of {clock.units}", self.rollout.units)
        return factor

    def _on_model_clock(self, part: Part, found: Reading, start: float = 0.0) -> Part:
        """Rows that have no times are an interval apart, from `start` on."""
        if part.clock:
            return part.timed(part.times * found.time_factor)
        return part.timed(start + part.times * self.rollout.interval)

    def _logs(self, found: Reading) -> list[Record]:
        pasts, plans = list[Part](), list[Part]()
        outputs = [self.wanted.columns[name] for name in output_names(self.signature)]
        controls = [self.wanted.columns[name] for name in self.controls]
        self.source.parts = [with_stated(part, outputs, controls) for part in self.source.parts]
        check_held(self.source, self.trained_on)
        for part in self.source.parts:
            measured = not self.controls or any(column in part.sheet for column in outputs)
            (pasts if measured else plans).append(part)
        if plans and len(pasts) != 1:
            expected = f"one file with recent readings of {', '.join(outputs)}, to go on from"
            raise InputError(self.source.title, f"{len(pasts)} histories", expected)
        records = [self._on_model_clock(part, found).record(self.wanted) for part in pasts]
        plans = [following(plan, pasts[0], controls) for plan in plans]
        records = [self._continued(records[0], plan, found) for plan in plans] or records
        for name in self.names:
            wanted = self.signature.frame_shape(self.inputs[history_name(name)])[1:]
            for shape in {record.values[name].shape[1:] for record in records} - {wanted}:
                raise InputError(name, f"rows of shape {list(shape)}", f"{list(wanted)}")
        known = (*self.trained_on.get("constants", ()), *self.trained_on.get("words", ()))
        found.unused = self.source.unused([*found.columns.values(), *known])
        return [logs.with_held_controls(record, self.controls) for record in records]

    def _continued(self, past: Record, part: Part, found: Reading) -> Record:
        """The history, and then a part that has controls alone."""
        end, interval = past.times[-1], self.rollout.interval
        plan = self._on_model_clock(part, found, end + interval).record(self.wanted, self.controls)
        if plan.times[0] < end - 1e-6 * interval:
            when = time_text(end / found.time_factor, found.clock)
            got, expected = "a schedule that begins earlier", f"one that goes on from {when}"
            raise InputError(part.sheet.title, got, expected, "Or give it no times.")
        plan = plan[int(plan.times[0] <= end + 1e-6 * interval) :]
        whole = past.padded(0, len(plan), interval, ())
        whole.times[len(past) :] = plan.times
        for name, values in plan.values.items():
            whole.values[name][len(past) :] = values
        return replace(whole, name=plan.name)

    def _network(self, found: Reading, sensors: list[str]) -> Record:
        self.source.parts = [self._on_model_clock(part, found) for part in self.source.parts]
        stations = self._by_name(self._stations(found, sensors), sensors, found)
        interval, usual = networks.interval_of(stations), self.rollout.interval
        if interval and not 1 / INTERVAL_SLACK < interval / usual < INTERVAL_SLACK:
            got, expected = (f"{x:g} {self.rollout.units}".rstrip() for x in (interval, usual))
            expected += ", the interval that the model was trained on"
            raise InputError("times", f"rows {got} apart", expected)
        return networks.on_clock([*map(stations.get, sensors)], usual, found.clock)

    def _stations(self, found: Reading, sensors: list[str]) -> networks.Stations:
        """In any layout, which need not be the one that training had."""
        first, wanted, [name, *others] = self.source.parts[0], self.wanted, self.names
        spare = [column for column in first.readings() if not is_coordinate(column)]
        wide = not first.key and bool({*map(sensor_key, sensors)} & {*map(sensor_key, spare)})
        if not (wide or others) and len(spare) == 1:
            wanted = wanted._replace(columns={name: spare[0]})
        wide |= not (others or first.key or wanted.columns[name] in first.sheet)
        if wide and others:
            held = ", ".join(self.names)
            raise FormatError(f"{first.sheet.title}: a column for each sensor cannot hold {held}.")
        stations = networks.read_stations(self.source, wanted, wide)
        found.columns = {} if wide else wanted.columns
        found.unused = self.source.unused(stations if wide else wanted.columns.values())
        return stations

    def _by_name(
        self, stations: networks.Stations, sensors: list[str], found: Reading
    ) -> networks.Stations:
        """Under the model's names. Sensors go by their order only where one side has no names."""
        names, known = list(stations), {sensor_key(name): name for name in sensors}
        matched = {known[sensor_key(n)]: x for n, x in stations.items() if sensor_key(n) in known}
        unnamed = names == networks.numbered(len(names)) and not self.source.parts[0].key
        in_order = unnamed or (sensors == networks.numbered(len(sensors)) and not matched)
        if in_order and len(sensors) == len(names) and len(matched) < len(names):
            found.notes.append("sensors  matched by their order, as one side has no names")
            return dict(zip(sensors, stations.values(), strict=True))
        dropped = self.trained_on.get("dropped_sensors", 0)
        if unnamed and len(names) not in (len(sensors), len(sensors) + dropped):
            got = f"{len(names):,} sensors with no names"
            raise InputError(self.source.title, got, f"{len(sensors):,}")
        if not matched:
            got, own = (", ".join(name[:40] for name in each[:5]) for each in (names, sensors))
            raise InputError(self.source.title, f"the sensors {got}", f"the model's, such as {own}")
        found.unused = [*found.unused, *(name for name in names if sensor_key(name) not in known)]
        return matched
