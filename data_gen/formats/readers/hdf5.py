"""HDF5, and the formats inside it: MATLAB v7.3, NetCDF-4 and one group per sample."""

import functools
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers import matlab, netcdf
from data_gen.formats.readers.contents import Contents, Index, Stored
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.signature import Array

MAX_DEPTH = 16
MAX_SAMPLE_GROUPS = 10**6
MAX_CHUNK_BYTES = 2**28
_DEFLATE_RATIO = 1032
"""The most by which deflate can compress."""
_SAFE_FILTERS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_COMPRESSORS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF)
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def open_hdf5(opened: Opened) -> h5py.File:
    return opened.enter_context(h5py.File(opened.path, "r", rdcc_nbytes=2**24, locking=False))


def read_hdf5(opened: Opened, file: h5py.File, from_matlab: bool = False) -> Contents:
    contents = Contents("HDF5", attributes=numbers_of(file))
    groups = _sample_groups(file, opened.untrusted)
    found = dict(_datasets(file[groups[0]] if groups else file, opened.untrusted))
    leaves = [path.rpartition("/")[2] for path in found]
    uses = Counter(leaves)
    for (path, dataset), leaf in zip(found.items(), leaves, strict=True):
        name = path.replace("/", "_") if uses[leaf] > 1 else leaf
        stored = stored_array(dataset, opened.untrusted)
        if groups and not path.startswith("grid/"):
            contents.add(name, _stacked(file, groups, path, stored, opened.untrusted))
        elif from_matlab or "MATLAB_class" in dataset.attrs:
            contents.kind = "MATLAB v7.3"
            _add_matlab(contents, name, dataset, stored)
        elif dimensions := _dimensions(dataset):
            if "not a netCDF variable" not in netcdf.text(dataset.attrs.get("NAME", "")):
                contents.kind = "NetCDF-4"
                attributes = {k: dataset.attrs[k] for k in netcdf.ATTRIBUTES if k in dataset.attrs}
                netcdf.add_variable(contents, name, stored, dimensions, attributes)
        else:
            contents.add(name, replace(stored, units=netcdf.text(dataset.attrs.get("units", ""))))
    if groups:
        contents.kind = "HDF5 with one group per sample"
    return contents


def numbers_of(node: h5py.HLObject) -> dict[str, float]:
    """The attributes that hold one real number."""
    numbers = {}
    for name in node.attrs:
        attribute = node.attrs.get_id(name)
        if attribute.dtype.kind in "fiu" and attribute.shape in ((), (1,)):
            numbers[name] = float(np.ravel(node.attrs[name])[0])
    return numbers


def child(group: h5py.Group, path: str, untrusted: bool) -> Any:
    """`group[path]`. A link may lead into another file, so an upload may have none."""
    for name in path.split("/"):
        if untrusted and not isinstance(group.get(name, getlink=True), h5py.HardLink | None):
            raise FormatError(f"{name[:80]}: is a link. An uploaded file must hold its own data.")
        group = group[name]
    return group


def _datasets(root: h5py.Group, untrusted: bool) -> Iterator[tuple[str, h5py.Dataset]]:
    pending, seen, count = [("", root)], {root.id}, 0
    for prefix, group in pending:
        count += len(group)
        check_count(count)
        for name in group:
            # MATLAB keeps the insides of cells and objects in groups that start with #.
            node = None if name.startswith("#") else child(group, name, untrusted)
            if isinstance(node, h5py.Dataset):
                yield prefix + name, node
            elif isinstance(node, h5py.Group) and node.id not in seen:
                if prefix.count("/") >= MAX_DEPTH:
                    raise LimitError("file", "groups nested deeper", f"at most {MAX_DEPTH} levels")
                seen.add(node.id)
                pending.append((f"{prefix}{name}/", node))


def stored_array(dataset: h5py.Dataset, untrusted: bool) -> Stored:
    if untrusted:
        _check_storage(dataset)
    check_chunks = functools.cache(functools.partial(_check_chunks, dataset))

    def read(index: Index) -> Array:
        if untrusted:
            check_chunks()
        values = np.asarray(dataset[index])
        return values["real"] + 1j * values["imag"] if paired else values

    paired = dataset.dtype.names == ("real", "imag")
    shape = (0,) if dataset.shape is None else dataset.shape
    return Stored(shape, np.dtype(np.complex128) if paired else dataset.dtype, read)


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]


def _check_storage(dataset: h5py.Dataset) -> None:
    name = dataset.name[1:81]
    if dataset.is_virtual or dataset.external:
        raise FormatError(f"{name}: lies in other files. An uploaded file must hold its own data.")
    packers = [code for code in _filters(dataset) if code not in _SAFE_FILTERS]
    if len(packers) > 1 or not set(packers) <= set(_COMPRESSORS):
        raise FormatError(f"{name}: an uploaded file may be compressed with gzip or lzf only.")
    size = math.prod(dataset.chunks or [0]) * dataset.dtype.itemsize
    if size > MAX_CHUNK_BYTES:
        raise LimitError(name, f"chunks of {size:,} bytes", f"at most {MAX_CHUNK_BYTES:,}")


def _check_chunks(dataset: h5py.Dataset) -> None:
    """HDF5 inflates a chunk for as long as its stream goes on, whatever size it should have."""
    filters = _filters(dataset)
    if not set(filters) & set(_COMPRESSORS):
        return
    size = math.prod(dataset.chunks) * dataset.dtype.itemsize + 64

    def overflows(chunk: Any) -> bool | None:
        if chunk.size > 2 * size:
            return True
        if h5py.h5z.FILTER_DEFLATE in filters and chunk.size * _DEFLATE_RATIO > MAX_CHUNK_BYTES:
            skipped, packed = dataset.id.read_direct_chunk(chunk.chunk_offset)
            if not skipped >> filters.index(h5py.h5z.FILTER_DEFLATE) & 1:
                return len(zlib.decompressobj().decompress(packed, size + 1)) > size or None
        return None

    if dataset.id.chunk_iter(overflows):
        raise FormatError(f"{dataset.name[1:81]}: a chunk unpacks to more than its stated size.")


def _sample_groups(file: h5py.File, untrusted: bool) -> list[str]:
    """Groups named like 0000, 0001 or run1, run2, in numerical order, if that is all there is."""
    check_count(len(file), MAX_SAMPLE_GROUPS)
    matches = [_NUMBERED.fullmatch(name) for name in file]
    numbered = sorted((int(m[2]), m[1], m[0]) for m in matches if m)
    if not numbered or len(numbered) < len(matches) or len({n[1] for n in numbered}) > 1:
        return []
    names = [name for *_, name in numbered]
    return names if isinstance(child(file, names[0], untrusted), h5py.Group) else []


def _stacked(
    file: h5py.File, groups: list[str], path: str, first: Stored, untrusted: bool
) -> Stored:
    def reader(group: str) -> Callable[[Index], Array]:
        stored = stored_array(child(file, f"{group}/{path}", untrusted), untrusted)
        if stored.shape != first.shape or stored.dtype.kind != first.dtype.kind:
            got = f"{stored.dtype} {list(stored.shape)}"
            expected = f"{first.dtype} {list(first.shape)}, as in {groups[0]}"
            raise FormatError(f"{group}/{path}: got {got}; expected {expected}.")
        return stored.read

    def read(index: Index) -> Array:
        return np.stack([reader(group)(index[1:]) for group in groups[index[0]]])

    return Stored((len(groups), *first.shape), first.dtype, read)


def _add_matlab(contents: Contents, name: str, dataset: h5py.Dataset, stored: Stored) -> None:
    if "MATLAB_empty" in dataset.attrs:
        contents.unreadable[name] = "an empty array"
    elif dataset.attrs.get("MATLAB_class") == b"char" or "MATLAB_sparse" in dataset.parent.attrs:
        contents.unreadable[name] = matlab.OTHER
    else:
        # MATLAB writes every array with all of its axes in the opposite order.
        order = tuple(reversed(range(len(stored.shape))))
        flipped = Stored(stored.shape[::-1], stored.dtype, lambda i: stored.read(i[::-1]).T, order)
        contents.add(name, flipped)


def _dimensions(dataset: h5py.Dataset) -> list[str]:
    """The names of the dimension scales, if every axis has one."""
    if dataset.is_scale and dataset.ndim == 1:
        scales = [dataset]
    elif "DIMENSION_LIST" in dataset.attrs and all(len(axis) for axis in dataset.dims):
        scales = [axis[0] for axis in dataset.dims]
    else:
        return []
    return [scale.name.rpartition("/")[2] for scale in scales]
