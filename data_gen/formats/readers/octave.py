"""Octave's text files, which its `save` writes unless it is told otherwise."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers.contents import Contents
from data_gen.formats.readers.storage import Bytes, Opened, check_count, dense_strides, strided
from data_gen.formats.readers.text_lines import Line, read_lines

_KEYWORD = re.compile(r"[#%] (\w+): (.*)")
_DENSE = re.compile(r"(global )?((float|bool|u?int\d+) )?(scalar|matrix|bool)")
_REMEDY = "Save the file with save -v7."


def is_octave(head: bytes) -> bool:
    return head.startswith(b"# Created by Octave") or bool(
        re.match(rb"# name: \w+\s+# type:", head)
    )


def read_octave(opened: Opened) -> Contents:
    contents, scratch = Contents("MATLAB text from Octave"), opened.scratch()
    source, dtype = Bytes(scratch), np.dtype(np.float64)
    start, lines = 0, itertools.chain.from_iterable(read_lines(opened))
    for count, (keys, shape) in enumerate(_variables(lines, scratch), 1):
        check_count(count)
        name, end = keys["name"][:80], scratch.tell()
        if keys["type"].endswith("string"):
            contents.unreadable[name] = "text"
            continue
        if end - start != math.prod(shape) * dtype.itemsize:
            raise FormatError(f"{name}: does not hold the {list(shape)} values that it states.")
        # A matrix is written row by row, and an array of more axes in Fortran's order.
        strides = dense_strides(shape, fortran="ndims" in keys)
        contents.add(name, strided(lambda: source, start, dtype, shape, strides))
        start = end
    return contents


def _variables(
    lines: Iterator[Line], scratch: IO[bytes]
) -> Iterator[tuple[dict[str, str], list[int]]]:
    """Each variable's keywords and shape, once its values are in `scratch`."""
    keys: dict[str, str] = {}
    shape: list[int] = []
    for _, line in lines:
        keyword = _KEYWORD.fullmatch(line)
        if keyword and keyword[1] == "name" and "name" in keys:
            yield keys, shape
            keys, shape = {}, []
        if keyword:
            keys[keyword[1]] = keyword[2].strip()
            shape += [int(keyword[2])] if keyword[1] in ("rows", "columns") else []
            if keyword[1] == "type" and not (_DENSE.fullmatch(keys["type"]) or "string" in line):
                name, kind = keys["name"][:80], keys["type"][:40]
                raise FormatError(f"{name}: Octave's text for a {kind} is not read. {_REMEDY}")
        elif line.startswith("#") or keys["type"].endswith("string"):
            continue
        elif "ndims" in keys and not shape:
            shape = [int(size) for size in line.split()]
        else:
            scratch.write(np.array(line.replace("NA", "nan").split(), np.float64).data)
    if keys:
        yield keys, shape
