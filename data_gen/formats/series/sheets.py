"""A file of a series as named columns: a table's, or a file's arrays."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.survey import check_sentinel
from data_gen.formats.readers.contents import Contents, joined_letters
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_files import named_columns
from data_gen.formats.readers.csv_rows import Block, Rows
from data_gen.formats.readers.opening import read_arrays
from data_gen.formats.readers.storage import Opened
from data_gen.formats.series.stated import Stated, stated_in
from data_gen.signature import Array, Arrays

UNTITLED = "index"
"""The name of a first column that has none, as pandas writes its dates."""
_NO_READING = "mq,m,-,--,---,?,.,na,n/a,n.a.,nd,missing,none,null,bad,err,error,nodata,no data"
_WORDS = {
    **dict.fromkeys((*_NO_READING.split(","), "#value!", "#div/0!", "#num!"), np.nan),
    **dict.fromkeys(("true", "on", "yes", "open"), 1.0),
    **dict.fromkeys(("false", "off", "no", "closed"), 0.0),
}
"""What loggers and spreadsheets write in place of a number."""
_WHOLE = re.compile(r"\d+")
_MIN_NUMBERED = 4


@dataclass(frozen=True)
class Sheet:
    name: str
    title: str
    """The file's name, for messages."""
    kind: str
    numbers: Arrays
    """Every column and array, with NaN where a cell holds no number."""
    cells: Arrays = field(default_factory=dict)
    """The text of those that are not all plain numbers."""
    units: dict[str, str] = field(default_factory=dict)
    lines: Array | None = None
    """A table's line for each row."""
    stated: Stated = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        return name in self.numbers

    @property
    def length(self) -> int:
        """The rows of a table, or of its first array."""
        return len(next(iter(self.numbers.values()), ()))

    @property
    def is_square(self) -> bool:
        """Its first column may label the rows."""
        return self.lines is not None and len(self.numbers) - self.length in (0, 1)

    def place(self, row: int) -> str:
        return f"{self.title}, " + (
            f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        )

    def words(self, name: str) -> Array:
        """Which cells hold a word that stands for no number and for no gap."""
        if name not in self.cells:
            return np.zeros(self.numbers[name].shape, bool)
        distinct, places = np.unique(self.cells[name], return_inverse=True)
        known = [not x or x.lower() in _WORDS or number(x) is not None for x in distinct.tolist()]
        return ~np.array(known)[places]

    def is_text(self, name: str) -> bool:
        return bool(self.words(name).sum() > np.isfinite(self.numbers[name]).sum())

    def texts(self, name: str) -> Array:
        return self.cells[name] if name in self.cells else _spelled(self.numbers[name])

    def values(self, name: str, fill: tuple[float, ...] | None) -> Array:
        """As float32 readings, with NaN for those that are missing."""
        if name not in self:
            listed = ", ".join(each[:40] for each in list(self.numbers)[:30])
            raise FormatError(f"{name[:80]}: no such column. {self.title} holds {listed}.")
        for row in np.flatnonzero(self.words(name))[:1]:
            if self.lines is None:
                raise FormatError(f"{name[:80]}: holds text; expected numbers.")
            got = f"got {str(self.cells[name][row])[:40]!r} for {name[:40]}"
            raise FormatError(f"{self.place(row)}: {got}; expected a number, or an empty cell.")
        values = self.numbers[name].astype(np.float32)
        for row in np.argwhere(np.isinf(values))[:1, 0]:
            raise InputError(name, f"an infinite value in {self.place(row)}", "a number, or NaN")
        values[np.isin(values, np.array(fill or (), np.float32))] = np.nan
        present = values[~np.isnan(values)]
        for end in (present.min(), present.max()) if fill is None and present.size else ():
            check_sentinel(name, float(end), lambda: present)
        return values

    def only(self, numbers: Arrays) -> "Sheet":
        cells = {name: values for name, values in self.cells.items() if name in numbers}
        return replace(self, numbers=numbers, cells=cells)

    def without(self, names: Collection[str]) -> "Sheet":
        kept = self.only({name: x for name, x in self.numbers.items() if name not in names})
        return replace(kept, stated={n: x for n, x in self.stated.items() if n not in names})

    def rows(self, chosen: Array) -> "Sheet":
        """Of a sheet whose arrays all lie along its rows."""
        return replace(
            self,
            numbers={name: values[chosen] for name, values in self.numbers.items()},
            cells={name: values[chosen] for name, values in self.cells.items()},
            lines=None if self.lines is None else self.lines[chosen],
        )


def read_sheet(opened: Opened, name: str, title: str) -> Sheet:
    if contents := read_arrays(opened):
        return _of_arrays(opened, contents, Sheet(name, title, contents.kind, {}))
    try:
        return _of_table(Rows(opened), Sheet(name, title, "CSV", {}))
    except FormatError as error:
        raise FormatError(f"{title}: {error}") from None


def _of_arrays(opened: Opened, contents: Contents, sheet: Sheet) -> Sheet:
    opened.check_unpacked(sum(x.nbytes for x in (contents.arrays | contents.others).values()))
    for name, stored in contents.arrays.items():
        if stored.dtype.kind == "c":
            raise FormatError(f"{name[:80]}: holds complex numbers; expected real ones.")
        sheet.numbers[name], sheet.units[name] = stored.whole(), stored.units
    for name, stored in contents.others.items():
        values = joined_letters(stored).whole()
        texts = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
        sheet.numbers[name], sheet.cells[name] = np.full(values.shape, np.nan), texts.astype(str)
        sheet.units[name] = ""
    return replace(sheet, stated=stated_in(contents))


def _of_table(rows: Rows, sheet: Sheet) -> Sheet:
    rows.gaps_may_be_empty = True
    blocks = list(rows.blocks())
    header, values = rows.header, np.concatenate([block.values for block in blocks])
    headed = not header.titles and _is_header(header.first_row, values)
    if headed or not header.titles:
        numbers = [str(column) for column in range(header.width)]
        header = replace(header, titles=header.first_row if headed else numbers)
    if not header.titles[0] and any(0 in block.cells for block in blocks):
        header = replace(header, titles=[UNTITLED, *header.titles[1:]])
    for column, (name, units) in named_columns(header).items():
        sheet.numbers[name], sheet.units[name] = values[:, column], units
        if any(column in block.cells for block in blocks):
            sheet.cells[name] = cells = np.concatenate([_cells(x, column) for x in blocks])
            distinct, places = np.unique(cells, return_inverse=True)
            meant = np.array([_WORDS.get(text.lower(), np.nan) for text in distinct.tolist()])
            sheet.numbers[name] = np.fmax(values[:, column], meant[places])
    lines = np.array([line for block in blocks for line, _ in block.lines])
    stated = {name: (x, "") for name, x in (rows.settings | rows.stated_words).items()}
    return replace(sheet, lines=lines, stated=stated).rows(np.arange(headed, len(lines)))


def _is_header(first: list[str], values: Array) -> bool:
    """Sensors are often named by numbers, so that their header looks like a row of readings."""
    if number(first[0]) is None:
        return not _WHOLE.search(first[0])
    if len(values) < 2 or len(set(first)) < len(first) or not all(map(_WHOLE.fullmatch, first)):
        return False
    low, high = np.fmin.reduce(values[1:], None), np.fmax.reduce(values[1:], None)
    decimals = len(first) >= _MIN_NUMBERED and (values[1:] % 1 > 0).mean() > 0.5
    numbered = all(b - a == 1 for a, b in pairwise(values[0])) and (values[1:] % 1 > 0).any()
    return bool(decimals or numbered or (values[0] > 2 * high - low).all())


def _cells(block: Block, column: int) -> Array:
    if column in block.cells:
        return np.array(block.cells[column], str)
    return _spelled(block.values[:, column])


def _spelled(numbers: Array) -> Array:
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([f"{x:.15g}" if x == x else "" for x in distinct.tolist()], str)[places]
