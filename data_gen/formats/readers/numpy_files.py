"""NumPy's .npy and .npz."""

import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO

from numpy.lib import format as npy

from data_gen.errors import FormatError
from data_gen.formats.readers.contents import Contents, Stored
from data_gen.formats.readers.storage import Bytes, Opened, check_count, dense_strides, strided

LONE = "array"
"""The name of an array that has none in its file."""


def read_npy(opened: Opened) -> Contents:
    contents = Contents("NumPy .npy")
    with opened.path.open("rb") as file:
        contents.add(LONE, _array(file, lambda: opened.bytes, 0, opened.size))
    return contents


def read_npz(opened: Opened, archive: zipfile.ZipFile) -> Contents:
    contents = Contents("NumPy .npz")
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    check_count(len(members))
    opened.check_unpacked(sum(member.file_size for member in members))
    for member in members:
        source, start = member_bytes(opened, archive, member)
        with archive.open(member) as file:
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


def _array(file: IO[bytes], source: Callable[[], Bytes], start: int, size: int) -> Stored:
    major, _ = npy.read_magic(file)
    if major != 1:
        # Later versions exist for the long headers of record arrays; NumPy would read 4 GB of one.
        length = int.from_bytes(file.read(4), "little")
        if length > 2**16:
            raise FormatError("The array's header is too long for an array of numbers.")
        file.seek(npy.MAGIC_LEN)
    header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, fortran, dtype = header(file)
    stored = strided(source, start + file.tell(), dtype, shape, dense_strides(shape, fortran))
    if min(shape, default=0) < 0 or (not dtype.hasobject and file.tell() + stored.nbytes > size):
        raise FormatError("The file ends before its array does. Was it copied whole?")
    return stored
