"""Lines such as `h = 40`, as in INI files, Fortran's namelists and what people type."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from data_gen.formats.readers.csv_cells import DecimalMarks, is_unit, number
from data_gen.formats.readers.csv_header import split, trimmed

_MAX_LINE = 2000
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)(?:[#!;]|//|%(?= ?\w)).*|;$""")
_SECTION = re.compile(r"\[([^\]]+)\]$|&(\w+)")
_NAME = r"[^\W\d][\w .%/-]*?(?: ?[(\[][^=]*[)\]])?"
_ASSIGNED = re.compile(rf"({_NAME})\s*(?::=|=|:(?!\S*[/\\]))(.*)")
_FURTHER = re.compile(r"[,;\s](?=[^\W\d][\w%]*(?:\(\d+\))? ?=)")
_SPACED = re.compile(r"([^\W\d][\w.]*(?: ?[(\[]\S*[)\]])?)\s+(\S+|[+-]?\.?\d.*)")
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?(?= |$)")
_HEADINGS = ("value", "values", "val", "0")


def parse_lines(text: str, certain: bool = False) -> dict[str, Any] | None:
    """Values by section and name. Unless it is `certain` to hold them, None for a table."""
    found = defaultdict[str, defaultdict[str, list[Any]]](lambda: defaultdict(list))
    marks, section, in_namelist = DecimalMarks("\t"), "", False
    for place, raw in enumerate(text.splitlines(), 1):
        line = _COMMENT.sub(lambda match: match[1] or "", raw[:_MAX_LINE].strip()).strip()
        if heading := _SECTION.match(line):
            section, in_namelist = heading[1] or heading[2], bool(heading[2])
            line = line[heading.end() :].strip()
        if not (certain or in_namelist) and _is_row_of_numbers(line):
            return None
        for name, value in _assignments(line):
            value = value.removesuffix("/") if in_namelist else value
            value = value.strip().rstrip(",;").strip()
            first = (value.split() or [""])[0]
            if not in_namelist and number(first) is not None:
                marks.note(place, 1, first)
            decimal = not in_namelist and _COMMA_NUMBER.match(value)
            found[section][name.strip()].append(value if decimal else _listed(value))
    marks.check("decimal points")
    return {
        title: {name: each if each[1:] else each[0] for name, each in own.items()}
        for title, own in found.items()
    }


def parse_rows(text: str) -> dict[str, Any] | None:
    """A CSV file with a name, a value and perhaps units in each row. None for any other."""
    lines = [line[:_MAX_LINE] for line in text.splitlines() if line.strip(" \t,;")]
    lines = [line for line in lines if not line.startswith("#")]
    delimiter = next((mark for mark in "\t;" if all(mark in line for line in lines)), ",")
    if any(map(_is_row_of_numbers, lines[:3])):
        return None
    rows = [trimmed(split(line, delimiter)) for line in lines]
    headed = bool(rows) and len(rows[0]) > 1 and rows[0][1].lower() in _HEADINGS
    if not headed and any(len(row) < 2 or number(row[1]) is None for row in rows[:1]):
        return None
    settings = []
    for row in rows[headed:]:
        name, value, units, *rest = *row, "", ""
        if not name[:1].isalpha() or any(number(cell) is not None for cell in (units, *rest)):
            return None
        stated = is_unit(units) or (headed and rows[0][2:3] and "unit" in rows[0][2].lower())
        units = units.strip("()[]- ") if stated and number(value) is not None else ""
        settings.append(f"{name} = {value} {units}")
    return parse_lines("\n".join(settings))


def _is_row_of_numbers(line: str) -> bool:
    return bool(line) and number(re.split(r"[\s,;]", line, maxsplit=1)[0]) is not None


def _assignments(line: str) -> Iterator[tuple[str, str]]:
    """What is not one, such as a title, is passed over."""
    if match := _ASSIGNED.fullmatch(line):
        first, *further = [match[2]] if '"' in line else _FURTHER.split(match[2].strip())
        yield match[1], first
        yield from (part.partition("=")[::2] for part in further)
    elif match := _SPACED.fullmatch(line):
        yield match[1], match[2]


def _listed(value: str) -> str | list[str]:
    cells = re.split(r"\s*,\s*|\s+", value.strip("()[] "))
    if cells[1:] and all(number(cell) is not None for cell in cells):
        return cells
    return value.strip("\"'")
