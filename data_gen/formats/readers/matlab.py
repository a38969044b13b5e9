"""MATLAB's v4 to v7 files. SciPy reads these only whole, and they may be larger than memory."""

import functools
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from data_gen.choices import MAX_LETTERS
from data_gen.formats.readers.contents import Contents, Index, Stored, in_memory
from data_gen.formats.readers.storage import Bytes, Opened, check_count, dense_strides, strided
from data_gen.signature import Array

_HEADER = 128
_COMPRESSED = 15
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_COMPLEX = 0x800
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_TYPES |= {12: "i8", 13: "u8"}
_CHAR, _BYTES = 4, (1, 2, 16)
"""The class of text, and the types that hold it in single bytes."""
_V4_TYPES = ("f8", "f4", "i4", "i2", "u2", "u1")
_V4_HEADER = 20
OTHER = "no dense array"


def read_matlab(opened: Opened) -> Contents:
    contents = Contents("MATLAB v5")
    endian = "<" if opened.bytes.read(_HEADER - 2, 2) == b"IM" else ">"
    position, unpacked, count = _HEADER, 0, 0
    while position < opened.size:
        kind, length = struct.unpack(endian + "II", opened.bytes.read(position, 8))
        # Reading a variable's last byte shows at once that a file was cut short.
        opened.bytes.read(position + 7 + length, 1)
        if kind == _COMPRESSED:
            head = next(_inflated(opened.bytes, position + 8, length, 1024))
            size = 8 + struct.unpack_from(endian + "I", head, 4)[0]
            blocks = functools.partial(_inflated, opened.bytes, position + 8, length, size)
            source, start = opened.unpacked(blocks), 0
        else:
            size = 8 + length
            head = opened.bytes.read(position, min(size, 1024))
            source, start = lambda: opened.bytes, position
        unpacked, count = unpacked + size, count + 1
        opened.check_unpacked(unpacked)
        check_count(count)
        _add_matrix(contents, head, endian, source, start)
        position += 8 + length
    return contents


def _inflated(file: Bytes, start: int, length: int, size: int) -> Iterator[bytes]:
    """At most `size` bytes of a zlib stream."""
    stream = zlib.decompressobj()
    for offset in range(0, length, 2**14):
        block = stream.decompress(file.read(start + offset, min(2**14, length - offset)), size)
        yield block
        size -= len(block)
        if size <= 0:
            return


def _element(content: bytes, position: int, endian: str) -> tuple[int, int, int, int]:
    """An element's type, where its data starts, its length, and where the next element starts."""
    kind, length = struct.unpack_from(endian + "II", content, position)
    if kind >> 16:  # Up to four bytes are packed into the tag itself.
        return kind & 0xFFFF, position + 4, kind >> 16, position + 8
    return kind, position + 8, length, position + 8 + -(-length // 8) * 8


def _add_matrix(
    contents: Contents, head: bytes, endian: str, source: Callable[[], Bytes], start: int
) -> None:
    parts, position = [], 8
    for _ in range(3):
        _, first, length, position = _element(head, position, endian)
        parts.append(head[first : first + length])
    flags = struct.unpack_from(endian + "I", parts[0])[0]
    name = parts[2].decode("latin-1")
    if not name:  # MATLAB's own workspace for objects.
        return
    shape = [int(size) for size in np.frombuffer(parts[1], endian + "u4")]
    if flags & 0xFF == _CHAR and shape[0] == 1 and math.prod(shape) <= MAX_LETTERS:
        kind, first, length, _ = _element(head, position, endian)
        encoding = "utf-8" if kind in _BYTES else "utf-16-le" if endian == "<" else "utf-16-be"
        contents.add_words(
            name, in_memory(head[first : first + length].decode(encoding, "replace"))
        )
    if flags & 0xFF not in _CLASSES:
        contents.unreadable[name] = OTHER
        return

    def numbers(kind: int, first: int, length: int) -> Stored:
        dtype = np.dtype(endian + _TYPES[kind])
        if length != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} has the wrong number of values")
        return strided(source, start + first, dtype, shape, dense_strides(shape, fortran=True))

    kind, first, length, following = _element(head, position, endian)
    real = numbers(kind, first, length)

    def imaginary(index: Index) -> Array:
        kind, first, length, _ = _element(source().read(start + following, 8), 0, endian)
        return numbers(kind, following + first, length).read(index)

    # MATLAB stores whole doubles in the smallest integer type that holds them.
    stored = _paired(real, imaginary) if flags & _COMPLEX else _cast(real, _CLASSES[flags & 0xFF])
    contents.add(name, stored)


def _cast(stored: Stored, code: str) -> Stored:
    dtype = np.dtype(code)
    return replace(stored, dtype=dtype, read=lambda i: stored.read(i).astype(dtype, copy=False))


def v4_endian(head: bytes) -> str | None:
    """The byte order, if this begins a v4 matrix. That format has no signature."""
    for machine, endian in enumerate("<>" if len(head) > _V4_HEADER else ""):
        kind, _, _, imaginary, length = struct.unpack_from(endian + "5I", head)
        known = kind // 100 == 10 * machine and kind // 10 % 10 < len(_V4_TYPES) and kind % 10 < 3
        if known and imaginary < 2 and 1 < length < 2**12:
            return endian
    return None


def read_v4(opened: Opened) -> Contents:
    contents, position, count = Contents("MATLAB v4"), 0, 0
    while position < opened.size:
        head = opened.bytes.read(position, _V4_HEADER + 1)
        endian = v4_endian(head)
        if endian is None:
            raise ValueError(f"no matrix begins at byte {position}")
        kind, rows, columns, imaginary, length = struct.unpack_from(endian + "5I", head)
        name = opened.bytes.read(position + _V4_HEADER, length).rstrip(b"\0").decode("latin-1")
        dtype, shape = np.dtype(endian + _V4_TYPES[kind // 10 % 10]), (rows, columns)
        start, size = position + _V4_HEADER + length, rows * columns * dtype.itemsize
        position, count = start + size * (1 + imaginary), count + 1
        opened.bytes.read(position - 1, 1)
        check_count(count)
        real, other = (
            strided(lambda: opened.bytes, first, dtype, shape, dense_strides(shape, fortran=True))
            for first in (start, start + size)
        )
        if kind % 10:
            contents.unreadable[name] = OTHER
        else:
            contents.add(name, _paired(real, other.read) if imaginary else _cast(real, "f8"))
    return contents


def _paired(real: Stored, imaginary: Callable[[Index], Array]) -> Stored:
    dtype = np.dtype(np.complex128)
    return replace(real, dtype=dtype, read=lambda i: real.read(i) + 1j * imaginary(i))
