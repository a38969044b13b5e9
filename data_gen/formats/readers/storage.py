"""Reads parts of arrays from plain bytes, with memory that does not grow with the file.

Nothing is memory-mapped: mapped pages count as the process's own, and a file that shrinks under a
mapping kills it.
"""

import csv
import errno
import functools
import math
import struct
import tempfile
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.contents import Index, Stored
from data_gen.signature import Array

PIECE_BYTES = 2**24
SMALL_BYTES = 2**18
"""Up to this size, scratch space is in memory, as making a file costs more than a small read."""
MAX_ARRAYS = 10_000
UNPACKED_FLOOR, UNPACKED_RATIO, UNPACKED_CEILING = 2**28, 200, 2**35
"""An untrusted file may unpack to the floor plus the ratio times its size, up to the ceiling."""

# What the libraries, and our own parsers, raise for a damaged file.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)
_MORE_DAMAGE = (EOFError, struct.error, zlib.error, zipfile.BadZipFile, csv.Error, OSError)


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        # Bad values are reported by name once they are read.
        with np.errstate(invalid="ignore", over="ignore"):
            yield
    except (*_DAMAGE, *_MORE_DAMAGE, SyntaxError, tokenize.TokenError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message = "no room to unpack the file; set TMPDIR"
            raise OSError(errno.ENOSPC, message, tempfile.gettempdir()) from error
        reason = " ".join(str(error).split())[:160] or type(error).__name__
        raise FormatError(f"{what}: cannot be read, and may be damaged: {reason}") from error


class Bytes:
    """A file that any thread may read at any offset."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.lock = threading.Lock()

    def read(self, offset: int, count: int) -> bytes:
        with self.lock:
            self.file.seek(offset)
            content = self.file.read(count)
        if len(content) < count:
            raise FormatError("The file ends before its arrays do. Was it copied whole?")
        return content


class Opened(ExitStack):
    """A file being read, and everything that must be released with it."""

    def __init__(self, path: Path, untrusted: bool = False) -> None:
        super().__init__()
        self.path = path
        self.untrusted = untrusted
        self.size = path.stat().st_size
        self.bytes = Bytes(self.enter_context(path.open("rb")))

    def scratch(self) -> IO[bytes]:
        return self.enter_context(tempfile.SpooledTemporaryFile(SMALL_BYTES))

    def unpacked(self, blocks: Callable[[], Iterable[bytes]]) -> Callable[[], Bytes]:
        """Compressed bytes, which are written to a scratch file when first needed."""

        @functools.cache
        def unpack() -> Bytes:
            file = self.scratch()
            # writelines would hold them all in memory before it moved them to disk.
            for block in blocks():
                file.write(block)
            return Bytes(file)

        return unpack

    def check_unpacked(self, size: int) -> None:
        limit = min(UNPACKED_FLOOR + UNPACKED_RATIO * self.size, max(UNPACKED_CEILING, self.size))
        if self.untrusted and size > limit:
            got = f"arrays that unpack to {size:,} bytes"
            raise LimitError("file", got, f"at most {limit:,}", "Save it without compression.")


def check_count(count: int, limit: int = MAX_ARRAYS) -> None:
    if count > limit:
        raise LimitError("file", f"over {limit:,} entries", "fewer", "Stack the samples.")


def dense_strides(shape: Sequence[int], fortran: bool = False) -> tuple[int, ...]:
    return tuple(math.prod(shape[:i] if fortran else shape[i + 1 :]) for i in range(len(shape)))


def strided(
    source: Callable[[], Bytes],
    offset: int,
    dtype: np.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
) -> Stored:
    """The array that begins at byte `offset`. `strides` count elements."""
    steps = [stride * dtype.itemsize for stride in strides]

    def fill(target: Array, start: int) -> None:
        reaches = [(size - 1) * step for size, step in zip(target.shape, steps, strict=True)]
        span = sum(reaches) + dtype.itemsize
        # Halve a span that is large, or that is mostly other samples.
        if span > PIECE_BYTES or span > 2**16 + 4 * target.nbytes:
            axis = int(np.argmax(reaches))
            half = target.shape[axis] // 2
            before = (slice(None),) * axis
            fill(target[(*before, slice(half))], start)
            fill(target[(*before, slice(half, None))], start + half * steps[axis])
        else:
            target[...] = np.ndarray(target.shape, dtype, source().read(start, span), 0, steps)

    def read(index: Index) -> Array:
        target = np.empty([part.stop - part.start for part in index], dtype.newbyteorder("="))
        fill(target, offset + sum(p.start * step for p, step in zip(index, steps, strict=True)))
        return target

    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    return Stored(tuple(shape), dtype, read, order)


def by_sample(stored: Stored, axis: int, opened: Opened) -> Stored:
    """The same array, rearranged on first use if the samples along `axis` lie interleaved.

    MATLAB and Fortran order spread each sample over the whole array, so reading them a few at a
    time would pass over the file again for every few.
    """
    order = stored.order or tuple(range(len(stored.shape)))
    slower = order[: order.index(axis)]
    if stored.shape[axis] == 1 or all(stored.shape[other] == 1 for other in slower):
        return stored

    @functools.cache
    def reader() -> Callable[[Index], Array]:
        if stored.nbytes <= PIECE_BYTES:
            return stored.whole().__getitem__
        return _transposed(stored, (axis, *(a for a in order if a != axis)), opened.scratch()).read

    return replace(stored, read=lambda index: reader()(index), order=None)


def _transposed(stored: Stored, order: tuple[int, ...], file: IO[bytes]) -> Stored:
    count, *cells = shape = [stored.shape[axis] for axis in order]
    strides, undo = dense_strides(shape), np.argsort(order)
    itemsize = stored.dtype.itemsize
    run = max(2**14, PIECE_BYTES // count) // itemsize
    file.truncate(stored.nbytes)
    for box in _boxes(cells, run):
        block = max(1, PIECE_BYTES // (itemsize * math.prod(p.stop - p.start for p in box)))
        start = sum(part.start * stride for part, stride in zip(box, strides[1:], strict=True))
        for first in range(0, count, block):
            index = (slice(first, min(first + block, count)), *box)
            tile = stored.read(tuple(index[i] for i in undo)).transpose(order)
            for sample, row in enumerate(np.ascontiguousarray(tile, stored.dtype), first):
                file.seek((sample * strides[0] + start) * itemsize)
                file.write(row.data)
    source = Bytes(file)
    return strided(lambda: source, 0, stored.dtype, stored.shape, [strides[i] for i in undo])


def _boxes(shape: Sequence[int], size: int) -> Iterator[Index]:
    """Cover a C-ordered array with contiguous boxes of at most `size` elements."""
    strides = dense_strides(shape)
    axis = next(i for i, stride in enumerate(strides) if stride <= size)
    step = size // strides[axis]
    rest = [slice(0, extent) for extent in shape[axis + 1 :]]
    for outer in np.ndindex(*shape[:axis]):
        for first in range(0, shape[axis], step):
            part = slice(first, min(first + step, shape[axis]))
            yield (*(slice(i, i + 1) for i in outer), part, *rest)
