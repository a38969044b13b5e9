"""The windows of a series in a user's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.datasets.windows import Cuts, Windows
from data_gen.formats.file_dataset import MAX_LISTED, FileDataset
from data_gen.formats.layout.arrangement import FileArrangement
from data_gen.formats.layout.description import unused_lines
from data_gen.formats.series.clocks import Clock
from data_gen.formats.series.parts import Source
from data_gen.series import DATES, SENSOR, UTC_DATES, Record
from data_gen.signature import Array, Signature


@dataclass
class Reading:
    """How the files were understood."""

    source: Source
    columns: Mapping[str, str]
    """Each variable's own, or none if they are a wide table's."""
    clock: Clock | None = None
    time_factor: float = 1.0
    """From the files' times to the model's."""
    unused: Sequence[str] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    dropped_sensors: int = 0
    """Those of the training data that had no readings to learn from."""
    held: dict[str, Any] = field(default_factory=dict)
    """What never changes in the logs that a model is trained on, for its provenance."""
    notes: list[str] = field(default_factory=list)
    """Further lines of the description."""


class SeriesFiles(Windows, FileDataset):
    def __init__(
        self, signature: Signature, records: Sequence[Record], reading: Reading, cuts: Cuts | None
    ) -> None:
        super().__init__(signature, records, None, cuts)
        self._reading, source, clock = reading, reading.source, reading.clock
        self.left_out, self.unused, self.origins = reading.left_out, reading.unused, reading.columns
        self.batched = len(self) > 1
        if clock:
            self.arrangement = FileArrangement(time_units=UTC_DATES if clock.zoned else clock.units)
        self.provenance = {
            "file": source.title,
            "format": source.sheets[0].kind,
            "samples": len(self),
            "unused": list(self.unused[:MAX_LISTED]),
        }

    @property
    def files(self) -> list[Path]:
        return self._reading.source.files

    def times(self, index: int, steps: int) -> Array:
        origin = self.starts[index]
        times = self.records[self.owners[index]].times[origin : origin + steps]
        return times / self._reading.time_factor

    def describe(self) -> list[str]:
        signature, reading, rollout = self.signature, self._reading, self.signature.rollout
        assert rollout is not None
        what = f"{len(self.records):,} logs" if len(self.records) > 1 else "a log"
        if not signature.stepping:
            what = f"{signature.axis(SENSOR).size:,} sensors"
        rows = sum(map(len, self.records))
        lines = [f"{reading.source.title}: {self.provenance['format']}, {what}, {rows:,} rows"]
        outputs = {variable.name for variable in signature.outputs}
        for name in self.records[0].values:
            role = "output" if name in outputs else "control" if signature.stepping else "input"
            role = "history" if not outputs and name not in signature.forcing else role
            missing = sum(np.isnan(x.values[name]).mean() * len(x) for x in self.records) / rows
            origin = reading.columns.get(name, "a column for each sensor")
            gaps = f"; {missing:.1%} missing" if missing and outputs else ""
            lines.append(f"{role:8} {name}, from {origin}{gaps}")
        step = f"{rollout.interval:g} {rollout.units}".rstrip()
        if clock := reading.clock:
            kind = ", as dates" * (clock.units == DATES) + " in UTC" * bool(clock.zoned)
            cycle = f"; a cycle of {rollout.period:g}" if rollout.period else ""
            lines.append(
                f"time     from {' and '.join(clock.columns)}{kind}; usually {step} apart{cycle}"
            )
        else:
            lines.append("time     not given, so the rows are taken to be evenly spaced")
        lines.append(f"window   {self.history:,} past rows, then {self.horizon:,}")
        lines += reading.notes
        lines += [f"left out {name}: {why}" for name, why in list(self.left_out.items())[:12]]
        return lines + unused_lines(reading.held, self.unused)
