"""Delimited text: a grid of numbers, or a table whose header names its columns."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.contents import Contents, Stored, in_memory
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.storage import PIECE_BYTES, Bytes, Opened, check_count, strided
from data_gen.signature import Array

MAX_LINE = 2**22
_HEAD_LINES = 64
_BLOCK_CHARACTERS = 2**18
_DELIMITERS = "\t;|, "
_UNITS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
# 1,234 is a thousand to some and about one to others.
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}\{mark}\d{{3}}") for mark in ".,"}
_SPELLING = str.maketrans({"−": "-", "D": "e", "d": "e", "_": "?"})
# A spreadsheet's errors, such as #N/A and #DIV/0!, also begin with #.
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]{3,7}[!?]))")
# A missing value, or a number with something attached, where a column's name might be.
_DAMAGED = re.compile(r"^(n/?a|null|none|[-?]+)$|^#|^\W*\d|\d[.,]\d+$", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?\d{1,3}([ \xa0\u202f',.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")

Line = tuple[int, str]
Row = tuple[int, list[str]]


def read_csv(opened: Opened) -> Contents:
    try:
        with opened.path.open(encoding="utf-8-sig") as file:
            lines = _lines(file)
            head = list(itertools.islice(lines, _HEAD_LINES))
            delimiter = _delimiter([line for _, line in head])
            return _table(opened, itertools.chain(head, lines), delimiter)
    except UnicodeDecodeError:
        raise FormatError(
            "Not HDF5, NumPy, MATLAB, PyTorch, NetCDF or UTF-8 text. Save a table as CSV UTF-8."
        ) from None


def _lines(file: IO[str]) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) >= MAX_LINE:
            raise LimitError(f"line {number}", "a longer line", f"under {MAX_LINE:,} characters")
        if line.strip(' \t\n\x1a\xa0;,|"'):
            yield number, line.rstrip("\n")


def _delimiter(lines: list[str]) -> str:
    """The first that the data's lines share. A comma comes last, as it may be a decimal mark."""
    data = [re.sub(r'"[^"]*"', "0", line).strip() for line in lines if not _COMMENT.match(line)]
    last = data[len(data) // 2 :]
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in last) > len(last):
            return delimiter
    return ","


def _rows(lines: Iterable[Line], delimiter: str) -> Iterator[Row]:
    for number, line in lines:
        # NumPy and MATLAB write a header as a comment.
        comment = _COMMENT.match(line)
        line = line.lstrip("#% ") if comment else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield -number if comment else number, cells


class _Numbers:
    """Parses cells, and refuses a file whose decimal mark is in doubt."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.certain: set[str] = set()
        self.doubtful: dict[str, str] = {}

    def parse(self, line: int, cells: list[str]) -> list[float]:
        if "." in self.certain and not any("_" in cell for cell in cells):
            with contextlib.suppress(ValueError):
                return list(map(float, cells))
        values = []
        for column, cell in enumerate(cells, 1):
            value, cell = _number(cell), _ungrouped(cell)
            if value is None:
                raise _not_a_number(line, column - 1, cell)
            mark = "," if "," in cell else "." if "." in cell else None
            if mark and mark not in self.certain:
                if _GROUPED[mark].fullmatch(cell):
                    self.doubtful.setdefault(mark, f"line {line}, column {column}: {cell}")
                else:
                    self.certain.add(mark)
            values.append(value)
        return values

    def parse_plain(self, lines: list[Line], width: int) -> Array | None:
        """Many lines at once, if they hold nothing but full rows of ordinary numbers."""
        if "." not in self.certain:
            return None
        delimiter = None if self.delimiter == " " else self.delimiter
        with contextlib.suppress(ValueError):
            texts = [text for _, text in lines]
            values = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
            return values if values.shape == (len(lines), width) else None
        return None

    def finish(self) -> None:
        for mark, place in self.doubtful.items():
            usual = mark == "." and self.delimiter != ";" and "," not in self.certain
            if mark not in self.certain and not usual:
                raise FormatError(
                    f"{place} may be a decimal or have a thousands separator."
                    " Save the file with commas between cells, decimal points and no separators."
                )


def _ungrouped(cell: str) -> str:
    """1,200.5 and 1.200,5 can each mean only one number."""
    match = _THOUSANDS.fullmatch(cell)
    return cell.replace(match[1], "") if match else cell


def _number(cell: str) -> float | None:
    try:
        return float(_ungrouped(cell).translate(_SPELLING).replace(",", "."))
    except ValueError:
        return None


def _blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    block, size = list[Line](), 0
    for line in lines:
        block.append(line)
        size += len(line[1])
        if size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _table(opened: Opened, lines: Iterator[Line], delimiter: str) -> Contents:
    heading, first = _header(_rows(lines, delimiter))
    header = heading[1] if heading else []
    width, text = len(header or first[1]), _text_columns(header, first[1])
    numbers, scratch = _Numbers(delimiter), opened.scratch()

    def other_rows() -> Iterator[Row]:
        """Stores the plain blocks as it comes to them, and gives the rest a row at a time."""
        yield first
        # A lone column's blank lines, and a header of numbers, can be told only row by row.
        bulk = width > 1 and not text and (not header or _number(header[0]) is None)
        for block in _blocks(lines):
            if bulk and (values := numbers.parse_plain(block, width)) is not None:
                scratch.write(values.data)
            else:
                yield from _rows(block, delimiter)

    data = (row for row in other_rows() if row[0] > 0 and row[1] != header)
    for line, cells in data if width > 1 else _gapless(data, heading[0] if heading else 0):
        if len(cells) != width:
            raise FormatError(f"line {line}: got {len(cells)} values; expected {width}.")
        for column in text:
            if header[column] and _number(cells[column]) is not None:
                raise _not_a_number(first[0], column, first[1][column])
        cells = ["0" if i in text else cell for i, cell in enumerate(cells)] if text else cells
        scratch.write(np.array(numbers.parse(line, cells)).data)
    numbers.finish()
    source, dtype = Bytes(scratch), np.dtype(np.float64)
    count = scratch.tell() // (width * dtype.itemsize)

    def part(column: int, shape: list[int]) -> Stored:
        return strided(lambda: source, 8 * column, dtype, shape, [width, 1][: len(shape)])

    contents = Contents("CSV")
    skipped = next(i for i in range(width + 1) if i not in text)
    if not header or _is_series(header[skipped:]):
        if max(text, default=-1) >= skipped:
            raise _not_a_number(first[0], max(text), first[1][max(text)])
        contents.add(LONE, part(skipped, [count, width - skipped]))
        return contents
    check_count(width)
    for column, title in enumerate(header):
        match = _UNITS.fullmatch(title[:200])
        name, units = match.groups() if match else (title, "")
        if name in contents.arrays:
            raise FormatError(f"{name[:80]}: two columns have this name.")
        if column not in text:
            contents.add(name, replace(part(column, [count]), units=units))
        elif name:
            contents.unreadable[name] = "text"
    _pivot(contents)
    return contents


def _gapless(rows: Iterable[Row], before: int) -> Iterator[Row]:
    """In a single column a missing value leaves a blank line, and would shift every later one."""
    usual = 0
    for line, cells in rows:
        gap = line - before if before > 0 else 0
        if usual and gap != usual:
            blank = line - 1 if gap > usual else before - 1
            raise FormatError(f"line {blank}: is blank. Fill in its value, or remove the line.")
        usual, before = usual or gap, line
        yield line, cells


def _header(rows: Iterator[Row]) -> tuple[Row | None, Row]:
    """The column names with the last line before the data, and the first row of data."""
    above: list[Row] = []
    for line, cells in itertools.islice(rows, _HEAD_LINES):
        numeric = sum(_number(cell) is not None for cell in cells)
        counting = [str(i) for i in range(len(cells))]
        # pandas heads the columns of a bare array 0, 1, 2, after a blank one for the row numbers.
        numbered = cells == ["", *counting[:-1]] or (cells == counting and len(cells) > 2)
        if line < 0 or not numeric or (numbered and not above):
            above.append((line, cells))
            continue
        fitting = (
            row
            for row in reversed(above)
            if (len(row[1]) == len(cells) or (row[0] > 0 and len(row[1]) > len(cells) == numeric))
            and not _is_units(row[1])
        )
        heading = next(fitting, None)
        if heading and len(cells) == 1 and heading[0] > 0 and _DAMAGED.search(heading[1][0]):
            raise _not_a_number(heading[0], 0, heading[1][0])
        # With nothing to head it, a row such as "Run,7" is a title.
        if heading or numeric > 1 or _number(cells[0]) is not None or _DAMAGED.search(cells[0]):
            return heading and (above[-1][0], heading[1]), (line, cells)
        above.append((line, cells))
    raise FormatError("No rows of numbers, and not HDF5, NumPy, MATLAB, PyTorch or NetCDF.")


def _not_a_number(line: int, column: int, cell: str) -> FormatError:
    got = repr(cell[:40]) if cell else "an empty cell"
    return FormatError(f"line {line}, column {column + 1}: got {got}; expected a number.")


def _is_units(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[(\[].*[)\]]|-*", cell) for cell in cells)


def _text_columns(header: list[str], cells: list[str]) -> set[int]:
    """The columns that label rows: those with no name, or with words in the first row."""
    pairs = enumerate(zip(header, cells, strict=False))
    return {i for i, (name, cell) in pairs if not name or (cell and _number(cell) is None)}


def _is_series(names: list[str]) -> bool:
    """Whether the columns are only numbered, as in 0, 1, 2 or u1, u2, ..., u64."""
    stems = {name.rstrip("0123456789") for name in names}
    if len(stems) != 1 or (stems != {""} and len(names) < 16):
        return False
    stem = stems.pop()
    return any(names == [f"{stem}{i + n}" for i in range(len(names))] for n in (0, 1))


def _pivot(contents: Contents) -> None:
    """Turn rows of x, y and values into fields, where they cover a grid exactly once."""
    space = [name for name in ("x", "y", "z") if name in contents.arrays]
    size = sum(stored.nbytes for stored in contents.arrays.values())
    if not 1 < len(space) < len(contents.arrays) <= 64 or size > 8 * PIECE_BYTES:
        return
    found = [np.unique(contents[name].whole(), return_inverse=True) for name in space]
    grid = [len(nodes) for nodes, _ in found]
    if min(grid) < 2 or np.prod(grid, dtype=float) != contents[space[0]].size:
        return
    places = np.ravel_multi_index([indices for _, indices in found], grid)
    if len(np.unique(places)) < len(places):
        return
    order = np.argsort(places)
    for name in [name for name in contents.arrays if name not in space]:
        column = contents.arrays[name]
        field = in_memory(column.whole()[order].reshape(grid), tuple(space))
        contents.arrays[name] = replace(field, units=column.units)
    contents.arrays |= {n: in_memory(nodes) for n, (nodes, _) in zip(space, found, strict=True)}
