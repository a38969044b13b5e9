"""Tells a file's format from its content, and recognises the layouts that need no flags."""

import json
import math
import re
import zipfile
from dataclasses import replace

import h5py

from data_gen.datasets.generated import FORMAT, FORMAT_VERSION
from data_gen.equations import EQUATIONS
from data_gen.errors import FormatError
from data_gen.formats.readers import csv_files
from data_gen.formats.readers import hdf5
from data_gen.formats.readers import matlab
from data_gen.formats.readers import netcdf
from data_gen.formats.readers import numpy_files
from data_gen.formats.readers import torch_files
from data_gen.formats.readers import well
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Contents,
    Labels,
    Stored,
)
from data_gen.formats.readers.storage import Opened
from data_gen.signature import Signature

_PAIRS = (("x", "y"), ("input", "output"), ("inputs", "outputs"), ("coeff", "sol"))
# What the FNO paper's files keep beside the arrays that it learns from.
_FNO_EXTRAS = ("a_smooth", "a_smooth_x", "a_x", "Kcoeff", "Kcoeff_x", "Kcoeff_y")
_PDEBENCH_FLOW = ("density", "pressure", "Vx", "Vy", "Vz")


def read_contents(opened: Opened) -> Contents:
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
    return csv_files.read_csv(opened)


def _read_hdf5(opened: Opened, from_matlab: bool) -> Contents:
    file = hdf5.open_hdf5(opened)
    if well.is_well(file):
        return well.read_well(opened, file)
    contents = hdf5.read_hdf5(opened, file, from_matlab)
    if netcdf.text(file.attrs.get("format", "")) == FORMAT:
        _generated(contents, file.attrs)
    return contents


def _generated(contents: Contents, attributes: h5py.AttributeManager) -> None:
    if attributes["format_version"] != FORMAT_VERSION:
        raise FormatError(
            f"Dataset format {attributes['format_version']}, but this release reads format"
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
        _label(contents, variable.name, (SAMPLE, *labels))


def recognise(contents: Contents) -> None:
    """Fill in the inputs, outputs and axes of a layout that others have published."""
    if contents.signature or contents.outputs:
        return
    names = set(contents.arrays)
    if "x-coordinate" in names and names & {"tensor", "density"}:
        _pdebench(contents)
    elif {"data", "x", "t"} <= names and "one group per sample" in contents.kind:
        shape = contents["data"].shape
        channels = COMPONENT if shape[-1] > 1 else SINGLE
        _label(contents, "data", (SAMPLE, TIME, *SPACE_NAMES[: len(shape) - 3], channels))
        contents.kind, contents.outputs = "PDEBench", ("data",)
    elif {"a", "u"} <= names and contents.kind.startswith("MATLAB"):
        contents.inputs, contents.outputs = ("a",), ("u",)
        if len(contents["a"].shape) == 3 and contents["u"].shape[:-1] == contents["a"].shape:
            _label(contents, "a", (SAMPLE, "x", "y"))
            _label(contents, "u", (SAMPLE, "x", "y", TIME))
            contents.initial = {"u": "a"}
    else:
        for first, second in _PAIRS:
            # Vectors named x and y are coordinates.
            if {first, second} <= names and not _is_vector(contents[second]):
                contents.inputs, contents.outputs = (first,), (second,)
    if contents.kind.startswith("MATLAB") and contents.inputs:
        contents.auxiliary.update(_FNO_EXTRAS)


def _pdebench(contents: Contents) -> None:
    space = tuple(name for name in SPACE_NAMES if f"{name}-coordinate" in contents.arrays)
    contents.kind = "PDEBench"
    contents.conventions = dict.fromkeys(space, "centres")
    if "nu" in contents.arrays and len(space) == 2:
        contents.inputs, contents.outputs = ("nu",), ("tensor",)
        _label(contents, "nu", (SAMPLE, *space))
        _label(contents, "tensor", (SAMPLE, SINGLE, *space))
        return
    contents.outputs = tuple(n for n in ("tensor", *_PDEBENCH_FLOW) if n in contents.arrays)
    for name in contents.outputs:
        spare = len(contents[name].shape) - len(space) - 2
        _label(contents, name, (SINGLE,) * spare + (SAMPLE, TIME, *space))
    # Burgers' files give π times the viscosity; diffusion-reaction's, which have a rho, do not.
    if "Nu" in contents.attributes:
        scale = 1.0 if "rho" in contents.attributes else math.pi
        contents.attributes["nu"] = contents.attributes.pop("Nu") / scale


def label_histories(contents: Contents) -> None:
    """An array as large as the file's x and t, in either order, is one solution in time."""
    lengths = {len(contents.coordinates.get(label, ())): label for label in ("x", TIME)}
    for name in contents.candidates():
        stored = contents[name]
        if not stored.labels and len(lengths) == 2 and sorted(stored.shape) == sorted(lengths):
            _label(contents, name, tuple(lengths[size] for size in stored.shape))


def _label(contents: Contents, name: str, labels: Labels) -> None:
    stored = contents[name]
    if len(labels) != len(stored.shape):
        raise FormatError(f"{name}: got {list(stored.shape)}; expected [{', '.join(labels)}].")
    contents.arrays[name] = replace(stored, labels=labels)


def _is_vector(stored: Stored) -> bool:
    return stored.size == max(stored.shape, default=1)


def starts(initial: str, trajectory: str) -> bool:
    """Whether a name marks an array as another's initial state, as u0 does for u."""
    name = re.escape(trajectory)
    return bool(re.fullmatch(rf"{name}_?(0|init|initial|ic)|(initial|init)_?{name}", initial))
