"""Finds where a CSV file's data begins, what parts its cells, and what its columns are called."""

import csv
import re
from dataclasses import dataclass, field

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers.csv_cells import is_unit, name_and_units, not_a_number, number
from data_gen.formats.readers.text_lines import COMMENT, Line

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t;|, "
# A missing value, or a number with something attached, where a column's name might be.
_DAMAGED = re.compile(r"^(n/?a|null|none|[-?]+)$|^#|^\W*\d|\d[.,]\d+$", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[+−-]?\d+(,\d+([eE][+-]?\d+)?)?")
_QUOTED = re.compile(r'"[^"]*"')
_SETTING = re.compile(r"[#%\s]+(\w+)\s*=\s*(\S.*?)\s*")


@dataclass(frozen=True)
class Header:
    delimiter: str
    start: int
    """The number of the first line of data."""
    first_row: list[str]
    titles: list[str] = field(default_factory=list)
    """The cells that head the columns, if any do."""
    unit_row: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.titles or self.first_row)

    def columns(self) -> list[tuple[str, str]]:
        """Each column's name and units."""
        below = [cell.strip("()[]- ") for cell in self.unit_row] + [""] * self.width
        pairs = zip(map(name_and_units, self.titles), below, strict=False)
        return [(name, units or lower) for (name, units), lower in pairs]


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    comment: bool


def split(text: str, delimiter: str) -> list[str]:
    text = text.strip() if delimiter == " " else text
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that spreadsheets leave at the end of a row."""
    end = len(cells)
    while end > 1 and not cells[end - 1]:
        end -= 1
    return cells[:end]


def settings(above: list[Line]) -> tuple[dict[str, float], dict[str, str]]:
    """The numbers and the words that comments state, as in `# nu = 0.01` and `# fluid = oil`."""
    matches = (_SETTING.fullmatch(text[:200]) for _, text in above if COMMENT.match(text))
    texts = {match[1]: match[2] for match in matches if match and "," not in match[2]}
    numbers = {name: x for name, text in texts.items() if (x := number(text)) is not None}
    return numbers, {n: x for n, x in texts.items() if n not in numbers and x[0].isalpha()}


def find_header(head: list[Line]) -> Header:
    """`head` is the file's first lines that are not blank."""
    delimiter = _delimiter([text for _, text in head])
    above: list[_Row] = []
    for index, (line, text) in enumerate(head):
        row = _row(line, text, delimiter)
        numeric = [number(cell) is not None for cell in row.cells]
        if row.comment or not any(numeric):
            above.append(row)
            continue
        heading = _heading(above, row)
        if heading:
            return _headed(delimiter, heading, [r for r in above if r.line > heading.line], row)
        following = [_row(*each, delimiter) for each in head[index + 1 : index + 2]]
        if following and _numbers_columns(row, following[0]):
            return Header(delimiter, following[0].line, following[0].cells, row.cells)
        # With nothing to head it, a row such as "Run,7" is a title.
        if sum(numeric) > 1 or numeric[0] or not row.cells[0] or _DAMAGED.search(row.cells[0]):
            return Header(delimiter, above[-1].line if _ends_empty(above) else line, row.cells)
        above.append(row)
    raise FormatError("No rows of numbers, and not HDF5, NumPy, MATLAB, PyTorch or NetCDF.")


def _ends_empty(rows: list[_Row]) -> bool:
    """pandas writes a lone column's missing value as two quotes."""
    return bool(rows) and rows[-1].cells == [""] and not rows[-1].comment


def _delimiter(texts: list[str]) -> str:
    """The first that the data's lines share. A comma comes last, as it may be a decimal mark."""
    bare = [(_QUOTED.sub("0.", text) if '"' in text else text).strip(" ") for text in texts]
    data = [text for text in bare if not COMMENT.match(text)]
    last = data[len(data) // 2 :]
    shared = (mark for mark in _DELIMITERS if 2 * sum(mark in text for text in last) > len(last))
    delimiter = next(shared, ",")
    if delimiter != "," or not all(map(_COMMA_NUMBER.fullmatch, last)) or "," not in "".join(last):
        return delimiter
    others = [text for text in bare if not _COMMA_NUMBER.fullmatch(text)]
    if not others:
        example = next(text for text in last if "," in text)
        raise FormatError(
            f"{example[:40]} may be one number with a decimal comma, or two numbers."
            " Add a first line that names the columns, such as u or x,u."
        )
    return "," if any("," in text for text in others) else ";"


def _row(line: int, text: str, delimiter: str) -> _Row:
    # NumPy and MATLAB write a header as a comment.
    comment = bool(COMMENT.match(text))
    text = text.lstrip("#% ") if comment else text
    if delimiter == " ":
        text = re.sub(r"(?<=\w) {1,8}(?=[(\[])", "", text)
    return _Row(line, trimmed(split(text, delimiter)) or [""], comment)


def _heading(above: list[_Row], first: _Row) -> _Row | None:
    """The last row of words that is wide enough to name the columns of the first row of data."""
    width, label = len(first.cells), first.cells[0]
    fitting = [
        row
        for row in above
        if (len(row.cells) == width or (len(row.cells) > width and not row.comment))
        and not all(cell[:1] in "([-" for cell in row.cells)
        and not _same_series(row.cells[0], label)
    ]
    if len(fitting) > 1 and all(map(is_unit, fitting[-1].cells)):
        fitting.pop()
    return fitting[-1] if fitting else None


def _same_series(first: str, second: str) -> bool:
    """Whether two labels are alike but for their numbers, as run_1 and run_2 or two dates are."""
    pattern, numbers = re.subn(r"\d+", "0", first)
    return numbers > 0 and pattern == re.sub(r"\d+", "0", second)


def _headed(delimiter: str, heading: _Row, between: list[_Row], first: _Row) -> Header:
    titles = heading.cells
    if len(titles) == 1 and not heading.comment and _DAMAGED.search(titles[0]):
        raise not_a_number(heading.line, 0, titles[0])
    units = [row for row in between if any(row.cells) and all(map(is_unit, row.cells))]
    # A first run that failed has a name and no numbers.
    data = [row for row in between if not row.comment and row not in units]
    start = data[0].line if data else first.line
    return Header(delimiter, start, first.cells, titles, units[0].cells if units else [])


def _numbers_columns(row: _Row, following: _Row) -> bool:
    """Whether a first row is 0, 1, 2, ... or 1, 2, 3, ..., and heads the columns."""
    # pandas leaves a blank cell above its row numbers.
    cells = row.cells[1:] if not row.cells[0] else row.cells
    origin = 0 if cells[:1] == ["0"] else 1
    if cells[:1] != [str(origin)] or cells != [str(origin + i) for i in range(len(cells))]:
        return False
    if not row.cells[0]:
        return bool(following.cells[0])
    if len(cells) < (3, 5)[origin]:
        return False
    if all(cell.lstrip("-").isdecimal() for cell in following.cells):
        steps = np.unique(np.diff([float(cell) for cell in following.cells]))
        if len(steps) == 1 and steps[0]:
            raise FormatError(
                f"line {row.line}: may number the columns, or hold values like the next line's."
                " Write values with a decimal point, as in 1.0."
            )
    return True
