"""NumPy's .npy and .npz."""

import functools
import io
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

from data_gen.errors import FormatError
from data_gen.formats.readers.contents import Contents, Stored
from data_gen.formats.readers.storage import (
    SMALL_BYTES,
    Bytes,
    Opened,
    check_count,
    dense_strides,
    strided,
)

LONE = "array"
"""The name of an array that has none in its file."""


def read_npy(opened: Opened) -> Contents:
    contents = Contents("NumPy .npy")
    opened.bytes.file.seek(0)
    contents.add(LONE, _array(opened.bytes.file, lambda: opened.bytes, 0, opened.size))
    return contents


def read_npz(opened: Opened, archive: zipfile.ZipFile) -> Contents:
    contents = Contents("NumPy .npz")
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    check_count(len(members))
    size = sum(member.file_size for member in members)
    opened.check_unpacked(size)
    for member in members:
        source, start = member_bytes(opened, archive, member)
        with archive.open(member) as file:
            if size <= SMALL_BYTES:
                stored = _held(file.read(member.file_size))
            else:
                stored = _array(file, source, start, member.file_size)
        contents.add(member.filename.removesuffix(".npy"), stored)
    return contents


def member_bytes(
    opened: Opened, archive: zipfile.ZipFile, member: zipfile.ZipInfo
) -> tuple[Callable[[], Bytes], int]:
    """Where a zip member's bytes can be read, and their offset there."""
    if member.compress_type == zipfile.ZIP_STORED:
        # The local header is 30 bytes, and ends with the lengths of the two fields that follow it.
        lengths = struct.unpack("<HH", opened.bytes.read(member.header_offset + 26, 4))
        return lambda: opened.bytes, member.header_offset + 30 + sum(lengths)
    if member.compress_type != zipfile.ZIP_DEFLATED:
        raise FormatError("The archive uses a compression that NumPy and torch do not write.")

    def blocks() -> Iterator[bytes]:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(2**18), b"")

    return opened.unpacked(blocks), 0


def _held(content: bytes) -> Stored:
    source = Bytes(io.BytesIO(content))
    return _array(source.file, lambda: source, 0, len(content))


def _array(file: IO[bytes], source: Callable[[], Bytes], start: int, size: int) -> Stored:
    major, _ = npy.read_magic(file)
    prefix = file.read(2 if major == 1 else 4)
    length = int.from_bytes(prefix, "little")
    # Later versions exist for the long headers of record arrays; NumPy would read 4 GB of one.
    if length > 2**16:
        raise FormatError("The array's header is too long for an array of numbers.")
    shape, fortran, dtype = _header(major, prefix + file.read(length))
    offset = npy.MAGIC_LEN + len(prefix) + length
    stored = strided(source, start + offset, dtype, shape, dense_strides(shape, fortran))
    if min(shape, default=0) < 0 or (not dtype.hasobject and offset + stored.nbytes > size):
        raise FormatError("The file ends before its array does. Was it copied whole?")
    return stored


@functools.lru_cache(64)
def _header(major: int, content: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The runs of a folder share their headers, and parsing one costs more than a small read."""
    parse = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    return parse(io.BytesIO(content))
