"""What `torch.save` writes: a zip of one pickle and each tensor's raw numbers."""

import functools
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers import pickles
from data_gen.formats.readers.contents import Contents, Stored, in_memory
from data_gen.formats.readers.numpy_files import LONE, member_bytes
from data_gen.formats.readers.pickles import Call, Reference
from data_gen.formats.readers.storage import Opened, check_count, strided

_TYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "BFloat16Storage": "u2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
    "ComplexFloatStorage": "c8",
    "ComplexDoubleStorage": "c16",
}


class TorchArchive:
    """`value` is what was saved, with each tensor as a `Call` that `tensor` can read."""

    def __init__(self, opened: Opened, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.folder = archive.namelist()[0].split("/")[0]
        opened.check_unpacked(sum(member.file_size for member in archive.infolist()))
        # Tensors may share a storage, which is then unpacked only once.
        self._bytes = functools.cache(functools.partial(member_bytes, opened, archive))
        member = archive.getinfo(f"{self.folder}/data.pkl")
        if member.file_size > pickles.MAX_BYTES:
            got, expected = f"{member.file_size:,} pickled bytes", f"at most {pickles.MAX_BYTES:,}"
            raise LimitError("file", got, expected, "Save a dict of stacked tensors.")
        self.value = pickles.read_pickle(self._small("data.pkl", member.file_size))
        marked = f"{self.folder}/byteorder" in archive.namelist()
        self.endian = ">" if marked and self._small("byteorder", 3) == b"big" else "<"

    def _small(self, name: str, size: int) -> bytes:
        member = self.archive.getinfo(f"{self.folder}/{name}")
        source, start = self._bytes(member)
        return source().read(start, size)

    def tensor(self, value: Any) -> Stored | None:
        if isinstance(value, Call) and value.function.name == "_rebuild_parameter":
            value = value.arguments[0]
        if not (isinstance(value, Call) and value.function.name == "_rebuild_tensor_v2"):
            return None
        storage, offset, shape, strides = value.arguments[:4]
        # A seventh argument marks a lazily conjugated or negated view.
        if not isinstance(storage, Reference) or any(value.arguments[6:]):
            return None
        _, kind, key, *_ = storage.key
        numbers = (offset, *shape, *strides)
        if not isinstance(key, str) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError("a tensor's shape is malformed")
        if kind.name not in _TYPES:
            return None
        dtype = np.dtype(self.endian + _TYPES[kind.name])
        member = self.archive.getinfo(f"{self.folder}/data/{key}")
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if all(shape) and (last + 1) * dtype.itemsize > member.file_size:
            raise ValueError("a tensor is larger than its storage")
        source, start = self._bytes(member)
        stored = strided(source, start + offset * dtype.itemsize, dtype, shape, strides)
        return _widened(stored) if kind.name == "BFloat16Storage" else stored


def _widened(stored: Stored) -> Stored:
    """A bfloat16 is the upper half of a float32."""
    return replace(
        stored,
        dtype=np.dtype(np.float32),
        read=lambda index: (stored.read(index).astype(np.uint32) << 16).view(np.float32),
    )


def is_torch(archive: zipfile.ZipFile) -> bool:
    return any(name.endswith("/data.pkl") for name in archive.namelist())


def read_torch(opened: Opened, archive: zipfile.ZipFile) -> Contents:
    saved = TorchArchive(opened, archive)
    entries = saved.value
    if isinstance(entries, list | tuple):
        entries = dict(zip("xy", entries, strict=True)) if len(entries) == 2 else None
    elif isinstance(entries, Call):
        entries = {LONE: entries}
    if not isinstance(entries, dict):
        raise FormatError("Expected a tensor or a dict of tensors, with the samples stacked.")
    check_count(len(entries))
    contents = Contents("PyTorch")
    for name, value in entries.items():
        stored = in_memory(value) if isinstance(value, int | float) else saved.tensor(value)
        if stored is None:
            contents.unreadable[str(name)] = "a Python object, not a dense tensor"
        else:
            contents.add(str(name), stored)
    return contents
