"""Reads logs and sensor networks. Their records are held in memory, and cut as they are read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.errors import FieldcastError, InputError
from data_gen.formats.layout.options import Request, renames
from data_gen.formats.readers.contents import COORDINATES, TIME
from data_gen.formats.readers.csv_files import named_columns
from data_gen.formats.readers.csv_rows import Rows
from data_gen.formats.readers.opening import read_arrays
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.series.clocks import may_be_time
from data_gen.formats.series.cutting import as_requests, to_evaluate, to_predict
from data_gen.formats.series.dataset import SeriesFiles
from data_gen.formats.series.inference import infer
from data_gen.formats.series.matching import Matcher
from data_gen.formats.series.parts import find_parts, names_parts
from data_gen.formats.series.source import read_source
from data_gen.series import TIMES

MAX_PLAIN_LOGS = 3
"""More files than this may be runs of a simulation, so --history must say that they are logs."""
MIN_PLAIN_ROWS = 100
FOLLOWING = 0.5
"""In a log, an output's correlation with its value a row earlier is above this."""


def open_series(
    paths: Sequence[Path], request: Request, trained_on: Mapping[str, Any], with_outputs: bool
) -> SeriesFiles | None:
    """None unless the model, the flags or the table itself say that the data is a series."""
    layout, signature = request.layout, request.signature
    said = layout.history or layout.horizon or layout.time or layout.sensor or layout.graph
    if signature and not signature.is_series:
        return None
    if not (signature or said or layout.geometry or _looks_like_a_log(paths, request)):
        return None
    source = read_source(paths, request)
    with reading(source.title):
        if signature and TIMES in source.sheets[0]:
            return as_requests(source, layout, signature, with_outputs)
        if signature:
            records, found = Matcher(source, layout, signature, trained_on).read()
            if with_outputs:
                return to_evaluate(signature, records, found, layout, trained_on.get("marks", {}))
            return to_predict(signature, records, found, layout)
        find_parts(source, layout, layout.named)
        if said or layout.geometry:
            series = infer(source, layout)
            if not (said or any(part.clock for part in source.parts)):
                _check_order(series)
            return series
        outputs = renames(layout.outputs).values()
        columns = (
            part.sheet.values(name, layout.fill) for part in source.parts for name in outputs
        )
        # A sweep over a time and other numbers has each time in many rows.
        timed = all(part.key is None or names_parts(part.key) for part in source.parts)
        timed &= all(x.clock and len({*x.times}) > 0.9 * len(x.times) for x in source.parts)
        long = (x for x in columns if np.count_nonzero(~np.isnan(x)) >= MIN_PLAIN_ROWS)
        return infer(source, layout) if timed and any(map(_follows_itself, long)) else None


def _check_order(series: SeriesFiles) -> None:
    """For rows that only `--arch` takes to be in order of time."""
    names = [variable.name for variable in series.signature.outputs]
    if not any(_follows_itself(x.values[name]) for x in series.records for name in names):
        got = "rows with no time, each unrelated to the last"
        remedy = "For separate runs use --arch auto. If they do follow in time, give --history."
        raise InputError("arch", got, "a log or readings in order of time", remedy)


def _looks_like_a_log(paths: Sequence[Path], request: Request) -> bool:
    """Whether a few tables have named outputs and a time, and nothing that places a field."""
    layout = request.layout
    other_flags = layout.axes or layout.table or layout.points or layout.steps
    if not layout.outputs or other_flags or len(paths) > MAX_PLAIN_LOGS or not paths:
        return False
    # The usual reader says what is wrong with a file.
    with suppress(FieldcastError, OSError), Opened(paths[0]) as opened, reading(""):
        if contents := read_arrays(opened):
            names = [name for name, stored in contents.arrays.items() if len(stored.shape) == 1]
        else:
            names = [name for name, _ in named_columns(Rows(opened).header).values()]
        free = {*names} - layout.named
        places = {name for axis, each in COORDINATES.items() if axis != TIME for name in each}
        return layout.named <= {*names} and any(map(may_be_time, free)) and not free & places
    return False


def _follows_itself(values: np.ndarray) -> bool:
    """The rows of a table of runs may have dates too, but each has nothing to do with the last."""
    columns = (x[~np.isnan(x)] for x in values.reshape(len(values), -1).T.astype(np.float64))
    return any(len(x) > 1 and np.diff(x).var() < 2 * (1 - FOLLOWING) * x.var() for x in columns)
