"""Lines such as `h = 40`, as in INI files, Fortran's namelists and what people type."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from data_gen.errors import LimitError
from data_gen.formats.readers.csv_cells import DecimalMarks, is_unit, number
from data_gen.formats.readers.csv_header import split, trimmed

_MAX_LINE = 2000
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)(?:[#!;]|//|%(?= ?\w)).*|;$""")
_SECTION = re.compile(r"\[([^\]]+)\]$|&(\w+)")
_ASSIGNED = re.compile(r"""[-*\s]*["']?([^\W\d][^=:]*+)(?::=|=|:)(.*)""")
_FURTHER = re.compile(r'[,;\s](?=[^\W\d][\w%]*(?:\(\d+\))? ?=[^"]*+(?:"[^"]*+"[^"]*+)*+$)')
_SPACED = re.compile(r"([^\W\d]\S*(?: [(\[]\S*[)\]])?)\s+(\S+|[+-]?\.?\d.*)")
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?(?= |$)")
_NAMES = ("name", "parameter", "param", "key", "variable", "setting", "quantity", "symbol")
_VALUES = ("value", "values", "val")


class _Entry(NamedTuple):
    section: str
    name: str
    parts: dict[int, str]
    """Its value, by line. A list may go on over several."""
    in_code: bool


class _Found:
    def __init__(self) -> None:
        self.sections = defaultdict[str, defaultdict[str, list[Any]]](lambda: defaultdict(list))
        self.marks = DecimalMarks("\t")

    def add(self, line: int, section: str, name: str, value: str, in_code: bool = False) -> None:
        """In what a solver reads as code, a comma always parts two numbers."""
        value = value.strip().removesuffix("/" * in_code).strip().rstrip(",;").strip()
        first = value.partition(" ")[0]
        if not in_code and number(first) is not None:
            self.marks.note(line, 1, first)
        decimal = not in_code and _COMMA_NUMBER.match(value)
        self.sections[section][name.strip(" \t\"'")].append(value if decimal else _listed(value))

    def tree(self) -> dict[str, Any]:
        """A name that recurs in a section gives a list."""
        self.marks.check("decimal points")
        return {
            title: {name: each if each[1:] else each[0] for name, each in own.items()}
            for title, own in self.sections.items()
        }


def parse_lines(text: str, certain: bool) -> dict[str, Any] | None:
    """Values by section and name. Unless it is `certain` to hold them, None for a table."""
    entries, lines = list[_Entry](), text.splitlines()
    section, in_namelist, goes_on = "", False, False
    for place, raw in enumerate(lines, 1):
        line = _COMMENT.sub(lambda match: match[1] or "", raw[:_MAX_LINE].strip()).strip()
        if heading := _SECTION.match(line):
            section, in_namelist, goes_on = heading[1] or heading[2], bool(heading[2]), False
            line = line[heading.end() :].strip()
        numbers = _begins_with_number(line)
        if continued := numbers and goes_on:
            more, *further = _FURTHER.split(line)
            entries[-1].parts[place] = more
            pairs = [part.partition("=")[::2] for part in further]
        elif numbers and not (certain or in_namelist):
            return None
        else:
            pairs = [*_assignments(line)]
        entries += [_Entry(section, name, {place: value}, in_namelist) for name, value in pairs]
        if line:
            unended = not line.endswith("/") if in_namelist else line.endswith(",")
            goes_on = bool(pairs or continued) and unended
    _check_whole(lines, (place for entry in entries for place in entry.parts))
    found = _Found()
    for section, name, parts, in_code in entries:
        found.add(min(parts), section, name, " ".join(parts.values()), in_code)
    return found.tree()


def parse_rows(text: str) -> dict[str, Any] | None:
    """A CSV file with a name, a value and perhaps units in each row. None for any other."""
    lines = {n: x[:_MAX_LINE] for n, x in enumerate(text.splitlines(), 1) if x.strip(" \t,;")}
    lines = {place: line for place, line in lines.items() if not line.startswith(("#", "sep="))}
    last = [*lines.values()][-3:]
    delimiter = next((mark for mark in "\t;|" if 2 * sum(mark in x for x in last) > len(last)), ",")
    rows = {place: trimmed(split(line, delimiter)) for place, line in lines.items()}
    rows = {place: row for place, row in rows.items() if row[1:]}
    start, titles = _heading(rows)
    columns = [_column(titles, _NAMES, 0), _column(titles, _VALUES, 1)]
    columns[0] += columns[0] == columns[1]
    columns.append(_column(titles, ("unit", "units"), 2))
    found, numeric = _Found(), False
    for place, row in ((place, row) for place, row in rows.items() if place > start):
        name, value, units = (row[column] if column < len(row) else "" for column in columns)
        others = (cell for column, cell in enumerate(row) if column != columns[1])
        if number(name) is not None or (not titles and any(number(x) is not None for x in others)):
            return None
        numeric |= (amount := number(value) is not None) and name[:1].isalpha()
        stated = amount and (is_unit(units) or {"unit", "units"} & {*titles})
        units = units.strip("[]- ") if stated else ""
        found.add(place, "", name, f"{value} [{units}]" if units else value)
    if not numeric:
        return None
    _check_whole(text.splitlines(), (place for place in rows if place > start))
    return found.tree()


def parse_dictionary(text: str) -> dict[str, Any]:
    """OpenFOAM's `name value;`, in groups between braces. Its dimensions are passed over."""
    found, groups = _Found(), list[str]()
    text = re.sub(r"//.*|/\*(?:[^*]|\*(?!/))*+(?:\*/|$)|#include.*", " ", text)
    for entry, end in re.findall(r"([^{};]*+)([{};]|$)", text):
        name, _, value = " ".join(entry.split()).partition(" ")
        if end == "{":
            groups.append(name)
        elif end == "}":
            del groups[-1:]
        elif value and "FoamFile" not in groups[:1]:
            found.add(0, "".join(groups[-1:]), name, value.rpartition("]")[2], in_code=True)
    return found.tree()


def _check_whole(lines: list[str], used: Iterable[int]) -> None:
    """Only a line's beginning is looked at, which is enough to pass over a table or a comment."""
    for place in (place for place in used if len(lines[place - 1].rstrip()) > _MAX_LINE):
        remedy = "Break a list after a comma, or save the settings as JSON."
        raise LimitError(
            f"line {place}", "a longer line", f"at most {_MAX_LINE:,} characters", remedy
        )


def _heading(rows: dict[int, list[str]]) -> tuple[int, list[str]]:
    """Its line and its titles, if there is one."""
    for place, row in [*rows.items()][:10]:
        if {*(titles := [cell.lower() for cell in row])} & {*_VALUES}:
            return place, titles
    return 0, []


def _column(titles: list[str], names: tuple[str, ...], usual: int) -> int:
    return next((place for place, title in enumerate(titles) if title in names), usual)


def _begins_with_number(line: str) -> bool:
    return number(re.split(r"[\s,;]", line, maxsplit=1)[0]) is not None


def _assignments(line: str) -> Iterator[tuple[str, str]]:
    """What is not one, such as a title, is passed over."""
    if match := _ASSIGNED.fullmatch(line):
        first, *further = _FURTHER.split(match[2].strip())
        yield match[1], first
        yield from (part.partition("=")[::2] for part in further)
    elif match := _SPACED.fullmatch(line):
        yield match[1], match[2]


def _listed(value: str) -> str | list[str]:
    cells = re.split(r"\s*,\s*|\s+", value.strip("()[] "))
    if cells[1:] and all(number(cell) is not None for cell in cells):
        return cells
    return value.strip("\"'")
