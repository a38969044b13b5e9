"""npy and npz bodies. An npy body's numbers are used where they lie, and nothing is unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy

from app.http.codecs import AS_FILE, Body, Parts, Reserve
from data_gen.errors import FormatError, InputError, LimitError
from data_gen.signature import Array, Arrays

NPY_MAGIC = npy.MAGIC_PREFIX
NPZ_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MAX_READ = 2**18
MAX_HEADER = 1024


class _Archive(io.RawIOBase):
    """A body as a file, with no copy.

    zipfile reads the directory in one piece and builds an object for each entry, so a cap on one
    read is a cap on their number.
    """

    def __init__(self, body: Body) -> None:
        self._view = memoryview(body)
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._view))[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        piece = self._view[self._position :][: None if size < 0 else size]
        if len(piece) > MAX_READ:
            raise LimitError("body", "thousands of arrays", "one for each input")
        self._position += len(piece)
        return bytes(piece)


def read_npy(body: Body, name: str, kinds: str = "") -> Array:
    """`kinds` are those of NumPy's types that it may have besides numbers.

    Dates become seconds since 1970.
    """
    # The header's length follows the version: two bytes in version 1, and four after that.
    start = 10 if body[6:7] == b"\x01" else 12
    start += int.from_bytes(body[8:start], "little")
    header = _read_header(bytes(body[: min(start, MAX_HEADER)]))
    if header is None:
        raise FormatError(
            f"{name}: not a readable npy array. With curl, send it with --data-binary."
        )
    shape, fortran, dtype = header
    if dtype.kind not in "fiub" + kinds or not dtype.itemsize:
        raise InputError(name, f"values of type {dtype.name}", "real numbers")
    count = math.prod(shape)
    if len(body) - start != count * dtype.itemsize:
        raise FormatError(
            f"{name}: the npy header promises {count * dtype.itemsize:,} bytes of numbers, but"
            f" {len(body) - start:,} came. With curl, send it with --data-binary."
        )
    if not count:
        return np.empty(0, dtype)
    values = np.ndarray(shape, dtype, body, start, None, "F" if fortran else "C")
    if dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if dtype.kind == "U" and np.frombuffer(body, f"{dtype.str[0]}u4", -1, start).max() > 0x10FFFF:
        raise FormatError(f"{name}: holds text that is not Unicode.")
    return values if values.flags.aligned else values.copy()


def read_npz(body: Body, reserve: Reserve, kinds: Mapping[str, str] = {}) -> Arrays:
    arrays = {}
    try:
        with zipfile.ZipFile(_Archive(body)) as archive:
            reserve(sum(member.file_size for member in archive.infolist()))
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")[:80]
                if member.is_dir() or member.filename.endswith(".npz"):
                    raise FormatError(f"body: a zip of runs, and not an npz of arrays. {AS_FILE}")
                if name in arrays:
                    raise InputError(name, "it twice", "each name once")
                # Other methods would be inflated with no regard to the size that was declared.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise FormatError(f"{name}: compressed in a way that NumPy does not write.")
                content = bytearray()
                with archive.open(member) as file:
                    while piece := file.read(MAX_READ // 2):
                        content += piece
                arrays[name] = read_npy(content, name, kinds.get(name.removeprefix("inputs."), ""))
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError):
        raise FormatError(
            "body: not a readable npz archive. With curl, send it with --data-binary."
        ) from None
    return arrays


def write_npy(array: Array) -> Parts:
    array = np.asarray(array, order="C")
    return [_write_header(array.shape, array.dtype), array.ravel().view(np.uint8).data]


def write_npz(arrays: Mapping[str, Array]) -> Parts:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as file:
                for part in write_npy(array):
                    file.write(part)
    return [buffer.getbuffer()]


@lru_cache(256)
def _read_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype] | None:
    file = io.BytesIO(header)
    try:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except Exception:  # NumPy evaluates the header as a literal, which can fail in many ways.
        return None
    sound = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**40 for size in shape)
    return (shape, fortran, dtype) if sound else None


@lru_cache(256)
def _write_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file.getvalue()
