"""Tells a file's format from its content."""

import json
import zipfile

import h5py

from data_gen.datasets.generated import FORMAT, FORMAT_VERSION
from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError
from data_gen.formats.readers import csv_files, hdf5, matlab, netcdf, numpy_files, torch_files, well
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    TIME,
    Contents,
)
from data_gen.formats.readers.storage import Opened
from data_gen.signature import Signature


def read_contents(opened: Opened, listed: bool = False) -> Contents:
    """`listed` keeps a table's rows as they are, for a model that takes a list of points."""
    head = opened.bytes.read(0, min(opened.size, 128))
    if not head:
        raise FormatError("The file is empty.")
    if head.startswith(b"\x93NUMPY"):
        return numpy_files.read_npy(opened)
    if head.startswith(b"PK\x03\x04"):
        archive = opened.enter_context(zipfile.ZipFile(opened.path))
        if torch_files.is_torch(archive):
            return torch_files.read_torch(opened, archive)
        return numpy_files.read_npz(opened, archive)
    if head[:4] in (b"CDF\x01", b"CDF\x02"):
        return netcdf.read_classic(opened)
    if h5py.is_hdf5(opened.path):
        return _read_hdf5(opened, from_matlab=head.startswith(b"MATLAB"))
    if head[124:] in (b"\x00\x01IM", b"\x01\x00MI"):
        return matlab.read_matlab(opened)
    if head.startswith(b"CDF\x05"):
        raise FormatError("NetCDF's CDF-5 is not read. Convert it: nccopy -k nc4 OLD NEW.")
    if head.startswith(b"\x80"):
        raise FormatError("Pickles are not read. Save the arrays with numpy.savez or torch.save.")
    return csv_files.read_csv(opened, listed)


def _read_hdf5(opened: Opened, from_matlab: bool) -> Contents:
    file = hdf5.open_hdf5(opened)
    if well.is_well(file):
        return well.read_well(opened, file)
    contents = hdf5.read_hdf5(opened, file, from_matlab)
    if netcdf.text(file.attrs.get("format", "")) == FORMAT:
        _generated(contents, file.attrs)
    return contents


def _generated(contents: Contents, attributes: h5py.AttributeManager) -> None:
    if attributes["format_version"] > FORMAT_VERSION:
        raise FormatError(
            f"Dataset format {attributes['format_version']}, but this release reads up to"
            f" {FORMAT_VERSION}. Upgrade fieldcast."
        )
    if not attributes["complete"]:
        raise FormatError("This dataset is unfinished. Repeat its `fieldcast generate` command.")
    signature = Signature.model_validate_json(attributes["signature"])
    name, settings = netcdf.text(attributes["equation"]), json.loads(attributes["settings"])
    contents.kind, contents.signature, contents.attributes = "fieldcast dataset", signature, {}
    contents.provenance = {"equation": name, "settings": settings, "seed": int(attributes["seed"])}
    # A user's equation that is not installed here leaves plain data.
    contents.equation = EQUATIONS[name].parse(settings) if name in EQUATIONS.rows else None
    for variable in signature.inputs + signature.outputs:
        axes = map(signature.axis, variable.axes)
        labels = ({"steps": TIME, "space": axis.name}.get(axis.kind, COMPONENT) for axis in axes)
        contents.label(variable.name, (SAMPLE, *labels))
