"""Tells a file's format from its content."""

import zipfile

import h5py

from data_gen.errors import FormatError
from data_gen.formats.readers import (
    csv_files,
    hdf5,
    matlab,
    mesh_files,
    netcdf,
    numpy_files,
    octave,
    own_files,
    torch_files,
    well,
)
from data_gen.formats.readers.contents import Contents
from data_gen.formats.readers.csv_grids import ANY, Wanted
from data_gen.formats.readers.storage import Opened
from data_gen.mesh_files import kinds

_AS_CSV = "Save the sheet as CSV UTF-8."
_AS_ARRAYS = "Save its arrays as NetCDF, HDF5 or npz."
_NOT_READ = {
    b"CDF\x05": "NetCDF's CDF-5 is not read. Convert it: nccopy -k nc4 OLD NEW.",
    b"\x80": "Pickles are not read. Save the arrays with numpy.savez or torch.save.",
    b"\x1f\x8b": "The file is packed with gzip. Unpack it first.",
    b"\xd0\xcf\x11\xe0": f"Excel workbooks are not read. {_AS_CSV}",
    b"PAR1": "Parquet is not read. Save the table as CSV.",
    b"GRIB": "GRIB is not read. Convert it to NetCDF.",
    b"Octave-1-": "Octave's binary format is not read. Save the file with save -v7.",
    b"<?xml": f"XML files, such as VTK's grids, are not read unless they are meshes. {_AS_ARRAYS}",
    b"<VTKFile": f"VTK's grids are not read, though its meshes are. {_AS_ARRAYS}",
    b"version https://git-lfs": "This is Git LFS's pointer to the file. Run git lfs pull.",
}


def read_contents(opened: Opened, wanted: Wanted = ANY) -> Contents:
    return read_arrays(opened) or csv_files.read_csv(opened, wanted)


def read_arrays(opened: Opened) -> Contents | None:
    """None for a file that can only be a table."""
    head = opened.bytes.read(0, min(opened.size, kinds.HEAD_BYTES))
    if kind := kinds.kind_of(head, opened.path):
        return mesh_files.read_mesh(opened, kind)
    head = head[:128]
    if not head:
        raise FormatError("The file is empty.")
    if head.startswith(b"\x93NUMPY"):
        return numpy_files.read_npy(opened)
    if head.startswith(b"PK\x03\x04"):
        return _read_zip(opened)
    if head[:4] in (b"CDF\x01", b"CDF\x02"):
        return netcdf.read_netcdf(opened, classic=True)
    if head.startswith(b"\x89HDF") or h5py.is_hdf5(opened.path):
        return _read_hdf5(opened, from_matlab=head.startswith(b"MATLAB"))
    if head[124:] in (b"\x00\x01IM", b"\x01\x00MI"):
        return matlab.read_matlab(opened)
    if matlab.v4_endian(head):
        return matlab.read_v4(opened)
    if octave.is_octave(head):
        return octave.read_octave(opened)
    for signature, message in _NOT_READ.items():
        if head.startswith(signature):
            raise FormatError(message)
    return None


def _read_zip(opened: Opened) -> Contents:
    archive = opened.enter_context(zipfile.ZipFile(opened.path))
    if torch_files.is_torch(archive):
        return torch_files.read_torch(opened, archive)
    if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()):
        raise FormatError(f"Workbooks are not read. {_AS_CSV}")
    return numpy_files.read_npz(opened, archive)


def _read_hdf5(opened: Opened, from_matlab: bool) -> Contents:
    file = hdf5.open_hdf5(opened)
    if file.id.links.exists(b"VTKHDF"):
        return mesh_files.read_mesh(opened, kinds.VTKHDF)
    if well.is_well(file):
        return well.read_well(opened, file)
    # An upload is read through the handle on which its links, filters and chunks are checked.
    if not opened.untrusted and hdf5.is_flat_netcdf(file):
        contents = netcdf.read_netcdf(opened, classic=False)
    else:
        contents = hdf5.read_hdf5(opened, file, from_matlab)
    if hdf5.has_attribute(file, "format"):
        own_files.recognise(contents, file.attrs)
    return contents
