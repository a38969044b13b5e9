"""Reads a text file's lines in blocks, with their numbers, and with a limit on their length."""

import itertools
import re
from collections.abc import Iterator

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.storage import Opened

Line = tuple[int, str]
"""A line's number in the file, and its text."""

MAX_LINE = 2**22
# A spreadsheet's errors, such as #N/A and #DIV/0!, also begin with #.
COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]{3,7}[!?]))")
_BLOCK_CHARACTERS = 2**19
_BLANK = ' \t\x1a\xa0;,|"'
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|]) ?"(?:[^"]|"")*+$')


def read_lines(opened: Opened) -> Iterator[list[Line]]:
    """The lines that are not blank. A quoted cell that runs over several makes one."""
    file = opened.enter_context(opened.path.open(encoding="utf-8-sig"))
    numbers = itertools.count(1)
    later = ((next(numbers), text) for text in iter(lambda: file.readline(MAX_LINE), ""))
    try:
        while text := file.read(_BLOCK_CHARACTERS):
            texts = (text + file.readline(MAX_LINE)).removesuffix("\n").split("\n")
            # The count comes second, so that it stops where the lines do.
            lines = [(line, each) for each, line in zip(texts, numbers, strict=False)]
            _check_length(*lines[-1])
            if '"' in text or '"' in texts[-1]:
                lines = list(_joined(iter(lines), later))
            yield [line for line in lines if line[1].strip(_BLANK) or line[1] == '""']
    except UnicodeDecodeError:
        raise FormatError(
            "Not HDF5, NumPy, MATLAB, PyTorch, NetCDF or UTF-8 text. Save a table as CSV UTF-8."
        ) from None


def _check_length(line: int, text: str) -> None:
    if len(text) >= MAX_LINE:
        raise LimitError(f"line {line}", "a longer line", f"under {MAX_LINE:,} characters")


def _joined(lines: Iterator[Line], later: Iterator[Line]) -> Iterator[Line]:
    for line, text in lines:
        if text.count('"') % 2 and _OPEN_QUOTE.search(text) and not COMMENT.match(text):
            text = _closed(line, text, itertools.chain(lines, later))
        yield line, text


def _closed(line: int, text: str, following: Iterator[Line]) -> str:
    parts, size = [text], len(text)
    for _, part in following:
        parts.append(part.removesuffix("\n"))
        size += len(part) + 1
        if size >= MAX_LINE:
            break
        if part.count('"') % 2:
            return " ".join(parts)
    raise FormatError(f"line {line}: a quote is not closed.")
