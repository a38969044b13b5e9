"""HDF5, and the formats inside it: MATLAB v7.3, NetCDF-4 and one group per sample."""

import functools
import itertools
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np

from data_gen.choices import MAX_LETTERS
from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers import cf, matlab
from data_gen.formats.readers.contents import Contents, Index, Stored, in_memory
from data_gen.formats.readers.remarks import is_remark
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.signature import Array

MAX_DEPTH = 16
MAX_SAMPLE_GROUPS = 10**6
MAX_CHUNK_BYTES = 2**28
_DEFLATE_RATIO = 1032
"""The most by which deflate can compress."""
_SAFE_FILTERS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_COMPRESSORS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF)
_NETCDF_FILE = "_NCProperties"
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def open_hdf5(opened: Opened) -> h5py.File:
    return opened.enter_context(h5py.File(opened.path, "r", rdcc_nbytes=2**24, locking=False))


def is_flat_netcdf(file: h5py.File) -> bool:
    """Whether a NetCDF library wrote this file, and put every variable at its root."""
    if not has_attribute(file, _NETCDF_FILE):
        return False
    return not any(file.get(name, getclass=True) is h5py.Group for name in file)


def read_hdf5(opened: Opened, file: h5py.File, from_matlab: bool = False) -> Contents:
    contents = Contents("HDF5")
    for name, value in _stated(file).items():
        if isinstance(value, str):
            contents.add_words(name, in_memory(value))
        else:
            contents.attributes[name] = value
    groups = _sample_groups(file, opened.untrusted)
    found = dict(_datasets(file[groups[0]] if groups else file, opened.untrusted))
    leaves = [path.rpartition("/")[2] for path in found]
    uses, variables = Counter(leaves), {}
    netcdf = has_attribute(file, _NETCDF_FILE)
    for (path, dataset), leaf in zip(found.items(), leaves, strict=True):
        name = path.replace("/", "_") if uses[leaf] > 1 else leaf.removeprefix("_nc4_non_coord_")
        stored, held = stored_array(dataset, opened.untrusted), _attribute_names(dataset)
        netcdf = netcdf or "_Netcdf4Dimid" in held
        if groups and not path.startswith("grid/"):
            contents.add(name, stored := _stacked(file, groups, path, opened.untrusted))
        elif from_matlab or "MATLAB_class" in held:
            contents.kind = "MATLAB v7.3"
            _add_matlab(contents, name, dataset, stored)
        elif "NAME" not in held or "not a netCDF variable" not in cf.text(dataset.attrs["NAME"]):
            attributes = {key: dataset.attrs[key] for key in held & cf.ATTRIBUTES}
            variables[name] = cf.Variable(stored, attributes, _dimensions(dataset, held))
        if h5py.check_string_dtype(dataset.dtype) and stored.size:
            contents.add_words(name, stored)
    # Coordinates are read at once.
    opened.check_unpacked(sum(variable.stored.nbytes for variable in variables.values()))
    cf.add_variables(contents, variables, netcdf)
    if groups:
        contents.kind, contents.names = "HDF5 with one group per sample", tuple(groups)
        _add_group_attributes(contents, file, groups, opened.untrusted)
    elif netcdf:
        contents.kind = "NetCDF-4"
    return contents


def has_attribute(file: h5py.File, name: str) -> bool:
    # `file.attrs` opens the root group anew each time, which tells on ten thousand small files.
    return h5py.h5a.exists(file.id, name.encode())


def _attribute_names(node: h5py.HLObject) -> set[str]:
    # Asking for the count is far cheaper than listing none.
    return set(node.attrs) if h5py.h5a.get_num_attrs(node.id) else set()


def _stated(node: h5py.HLObject) -> dict[str, float | str]:
    """The attributes that hold one real number, or one text that may matter."""
    stated: dict[str, float | str] = {}
    attributes = node.attrs
    for name in attributes if len(attributes) else ():
        attribute = attributes.get_id(name)
        dtype, shape = attribute.dtype, attribute.shape
        text = h5py.check_string_dtype(dtype) and not is_remark(name)
        if shape in ((), (1,)) and (text or dtype.kind in "fiu"):
            attribute.read(value := np.empty(shape, dtype))
            stated[name] = cf.text(value)[: MAX_LETTERS + 1] if text else float(value.item())
    return stated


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
        try:
            values = np.asarray(dataset[index])
        except OSError:
            _check_filters(dataset)
            raise
        return values["real"] + 1j * values["imag"] if paired else values

    dtype = dataset.dtype
    paired = dtype.names == ("real", "imag")
    shape = (0,) if dataset.shape is None else dataset.shape
    return Stored(shape, np.dtype(np.complex128) if paired else dtype, read)


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]


def _check_filters(dataset: h5py.Dataset) -> None:
    for code in _filters(dataset):
        if not h5py.h5z.filter_avail(code):
            raise FormatError(
                f"{dataset.name[1:81]}: is compressed with HDF5 filter {code}, which is not"
                f" installed. Point HDF5_PLUGIN_PATH at its plugin, or save the file with gzip."
            )


def _check_storage(dataset: h5py.Dataset) -> None:
    name = dataset.name[1:81]
    if dataset.is_virtual or dataset.external:
        raise FormatError(f"{name}: lies in other files. An uploaded file must hold its own data.")
    packers = [code for code in _filters(dataset) if code not in _SAFE_FILTERS]
    if len(packers) > 1 or not set(packers) <= set(_COMPRESSORS):
        raise FormatError(
            f"{name}: an uploaded file may be compressed with gzip or lzf only."
            " Save it with one of those (zlib, to NetCDF), or with no compression."
        )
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
    matches = itertools.takewhile(bool, map(_NUMBERED.fullmatch, file))
    numbered = sorted((int(m[2]), m[1], m[0]) for m in matches if m)
    if not numbered or len(numbered) < len(file) or len({n[1] for n in numbered}) > 1:
        return []
    names = [name for *_, name in numbered]
    return names if isinstance(child(file, names[0], untrusted), h5py.Group) else []


def _stacked(file: h5py.File, groups: list[str], path: str, untrusted: bool) -> Stored:
    def member(group: str) -> Stored:
        try:
            dataset = child(file, f"{group}/{path}", untrusted)
        except KeyError:
            raise FormatError(f"{group}: has no {path[:80]}, which {groups[0]} has.") from None
        attributes = {key: dataset.attrs[key] for key in _attribute_names(dataset) & cf.ATTRIBUTES}
        return cf.decoded(cf.Variable(stored_array(dataset, untrusted), attributes))

    def reader(group: str) -> Callable[[Index], Array]:
        stored = member(group)
        if stored.shape != first.shape or stored.dtype.kind != first.dtype.kind:
            got = f"{stored.dtype} {list(stored.shape)}"
            expected = f"{first.dtype} {list(first.shape)}, as in {groups[0]}"
            raise FormatError(f"{group}/{path}: got {got}; expected {expected}.")
        return stored.read

    def read(index: Index) -> Array:
        return np.stack([reader(group)(index[1:]) for group in groups[index[0]]])

    first = member(groups[0])
    return Stored((len(groups), *first.shape), first.dtype, read, units=first.units)


def _add_group_attributes(
    contents: Contents, file: h5py.File, groups: list[str], untrusted: bool
) -> None:
    """A run's attributes can be named as inputs. They are as likely to be a seed or a date."""

    def read(name: str, absent: float | str, index: Index) -> Array:
        values = (_stated(child(file, group, untrusted)).get(name) for group in groups[index[0]])
        return np.array([x if type(x) is type(absent) else absent for x in values])

    first = {name: x for name, x in _stated(file[groups[0]]).items() if name not in contents.arrays}
    check_count(len(first))
    for name, value in first.items():
        absent, add = ("", contents.add_words) if isinstance(value, str) else (np.nan, contents.add)
        dtype = np.asarray(absent).dtype
        add(name, Stored((len(groups),), dtype, functools.partial(read, name, absent)))
        contents.auxiliary.add(name)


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


def _dimensions(dataset: h5py.Dataset, attributes: set[str]) -> tuple[str, ...] | None:
    """The name of each axis's scale, or else its label, if every axis has one."""
    if "CLASS" in attributes and dataset.is_scale and dataset.ndim == 1:
        return (dataset.name.rpartition("/")[2],)
    if not attributes & {"DIMENSION_LIST", "DIMENSION_LABELS"}:
        return None
    names = [axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in dataset.dims]
    return tuple(names) if all(names) else None
