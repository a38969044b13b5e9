"""What one cell of a CSV file says: a number in one of its spellings, a gap, a name or a unit."""

import math
import re
from collections.abc import Iterable

from data_gen.errors import FormatError

MISSING = frozenset(("NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"))
_PLAIN = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_SPELLING = str.maketrans({"−": "-", "D": "e", "d": "e", "_": "?", ",": "."})
# 1,234 is a thousand to some and about one to others.
_GROUPED = {mark: re.compile(rf"[+−-]?[1-9]\d{{0,2}}\{mark}\d{{3}}") for mark in ".,"}
_THOUSANDS = re.compile(r"[+−-]?\d{1,3}([ \xa0\u202f'’,.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_WHOLE_THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2}(?:([ \xa0\u202f'’])|([,.])\d{3}\2)\d{3}")
# Units may have brackets of their own, as in W/(m K).
_TITLE = re.compile(r"(.+?)\s*[(\[]((?:[^()\[\]]|\([^()\[\]]*\))*+)[)\]]")
_SYMBOL = r"(?:[kMcmµμun]?(?:m|s|g|Pa|W|J|N|Hz|mol|bar|L)|K|°C|degC|°|deg|rad|min|h|days?|%)"
_UNIT = rf"(?:1/)?{_SYMBOL}(?:\^?-?[\d²³])?(?:[/*·. ]{_SYMBOL}(?:\^?-?[\d²³])?)*"
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|-*|{_UNIT}")
_WITH_UNIT = re.compile(rf"[+−-]?[\d.,]+\s*{_UNIT}")


def number(cell: str) -> float | None:
    """None for a word, or for an empty cell."""
    if cell in MISSING:
        return math.nan
    if _PLAIN.fullmatch(cell):
        return float(cell)
    try:
        return float(_ungrouped(cell).translate(_SPELLING))
    except ValueError:
        return None


def _ungrouped(cell: str) -> str:
    """1,200.5 and 1.200,5 and 1 200 can each mean only one number."""
    match = _THOUSANDS.fullmatch(cell) or _WHOLE_THOUSANDS.fullmatch(cell)
    return cell.replace(match[match.lastindex or 1], "") if match else cell


def name_and_units(title: str) -> tuple[str, str]:
    match = _TITLE.fullmatch(title[:200])
    return (match[1], match[2].strip()) if match else (title, "")


def is_unit(cell: str) -> bool:
    return bool(_UNIT_CELL.fullmatch(cell[:200]))


def has_unit(cell: str) -> bool:
    return bool(_WITH_UNIT.fullmatch(cell[:200]))


def not_a_number(line: int, column: int, cell: str) -> FormatError:
    got = repr(cell[:40]) if cell else "an empty cell"
    remedy = "Write NaN where there is no value."
    if has_unit(cell):
        remedy = "Give units in the header, as in length [mm]."
    return FormatError(f"line {line}, column {column + 1}: got {got}; expected a number. {remedy}")


class DecimalMarks:
    """Watches a file's numbers, and refuses the file if its decimal mark stays in doubt."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self.certain: set[str] = set()
        self.doubtful: dict[str, str] = {}

    def note(self, line: int, column: int, cell: str) -> None:
        cell = _ungrouped(cell)
        mark = "," if "," in cell else "." if "." in cell else None
        if mark and mark not in self.certain:
            if _GROUPED[mark].fullmatch(cell):
                self.doubtful.setdefault(mark, f"line {line}, column {column + 1}: {cell}")
            else:
                self.certain.add(mark)

    def settled(self, texts: Iterable[str]) -> str | None:
        """The mark with which a library may parse these lines, where no cell needs watching."""
        if "." in self.certain or (self._point_is_usual() and "." in self.doubtful):
            return "."
        if "," in self.certain and self.delimiter != ",":
            return ","
        return None if any("." in text for text in texts) else "."

    def _point_is_usual(self) -> bool:
        return self.delimiter != ";" and "," not in self.certain

    def check(self, manner: str = "commas between cells, decimal points") -> None:
        for mark, place in self.doubtful.items():
            if mark not in self.certain and not (mark == "." and self._point_is_usual()):
                raise FormatError(
                    f"{place} may be a decimal or have a thousands separator."
                    f" Save the file with {manner} and no separators."
                )
