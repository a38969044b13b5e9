"""Every format gives the same numbers, streams, and fails clearly when it is damaged."""

import os
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from data_gen.errors import FieldcastError, FormatError, InputError, LimitError
from data_gen.formats import Layout, open_dataset
from data_gen.formats.readers import hdf5, storage
from data_gen.formats.readers.contents import in_memory

NAMED = {"inputs": ["k", "rate"], "outputs": ["p"]}


def test_every_format_gives_the_same_samples(every_kind, write, load, noise):
    arrays = {
        "k": (noise(7, 9, 6) * 100).astype(np.int32),
        "rate": noise(7),
        "p": noise(7, 9, 6).astype(np.float64) * 1e-13,
    }
    dataset, found = load(write(every_kind, **arrays), untrusted=True, **NAMED)
    assert dataset.signature.grid == (9, 6)
    for name, array in arrays.items():
        assert_array_equal(found[name], array.astype(np.float32))
        assert found[name].flags.c_contiguous


@pytest.mark.parametrize("kind", ["hdf5", "npz compressed", "pt column-major", "mat", "mat 7.3"])
def test_memory_stays_level_at_ten_times_the_data(kind, write, noise, monkeypatch):
    monkeypatch.setattr(storage, "PIECE_BYTES", 2**17)

    def peak(count):
        k = noise(count, 64, 48)
        path = write(kind, k=k, p=k[:, :, ::-1].copy())
        tracemalloc.start()
        with open_dataset(path, Layout(inputs=["k"], outputs=["p"], periodic=[])) as dataset:
            for index, chunk in enumerate(dataset.chunks(10)):
                assert_array_equal(chunk["k"], k[10 * index : 10 * index + 10])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    small, large = peak(30), peak(300)
    assert large < small + 2**20


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_rearranging_by_sample_keeps_every_value(tmp_path_factory, shape, random):
    array = np.arange(np.prod(shape) * 40.0).reshape(*shape, 40)
    path = tmp_path_factory.getbasetemp() / "any"
    path.touch()
    index = tuple(slice(random.randrange(n), n) for n in array.shape)
    with storage.Opened(path) as opened, pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "PIECE_BYTES", 2**12)
        stored = storage.by_sample(in_memory(array), random.randrange(array.ndim), opened)
        assert_array_equal(stored.read(index), array[index])


def test_bad_values_are_reported_with_their_field_and_sample(write, load, noise):
    k, p = noise(70, 8, 8), noise(70, 8, 8).astype(np.float64)
    for bad in (np.inf, 1e39):
        p[66, 2, 3] = bad
        assert load(write(k=k, rate=noise(70), p=p), **NAMED)[0].left_out == {
            "sample 66": "p is infinite"
        }
    p[66, 2, 3] = np.nan
    with pytest.raises(InputError, match=r"^p: got nan in sample 66 at \[2, 3\]"):
        load(write(k=k, rate=noise(70), p=p), **NAMED)


@pytest.mark.parametrize("kind", ["hdf5", "npz", "pt", "mat", "mat compressed"])
def test_complex_data_keeps_its_imaginary_part(kind, write, load, noise):
    psi = noise(5, 8) + 1j * noise(5, 8)
    _, found = load(write(kind, v=noise(5, 8), psi=psi), inputs=["v"], outputs=["psi"])
    assert_array_equal(found["psi"], np.stack([psi.real, psi.imag], 1))


def test_torch_views_booleans_and_bfloat16(tmp_path, load):
    base = torch.arange(2000.0).reshape(10, 20, 10)
    x, y = base[3:9, ::2] % 3 == 0, base.bfloat16()[2:8, 5:15].transpose(1, 2)
    torch.save({"x": x, "y": y}, tmp_path / "data")
    _, found = load(tmp_path / "data")
    assert_array_equal(found["x"], x)
    assert_array_equal(found["y"], y.float())


def test_damaged_files_give_a_fieldcast_error(every_kind, write, load, noise):
    path = write(every_kind, k=noise(4, 6, 6), rate=noise(4), p=noise(4, 6, 6))
    content = path.read_bytes()
    for share in (0, 0.05, 0.5, 0.9):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(FieldcastError) as caught:
            load(path, **NAMED)
        assert "\n" not in str(caught.value)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_refused_and_never_unpickled(write, load, noise, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"x": Payload(), "y": torch.ones(3, 8)}, "data.pt")
    for path in ("data.pt", write("npz", x=np.array([Payload()]), y=noise(3, 8))):
        with pytest.raises(FormatError, match=r"x: holds .*object"):
            load(path, inputs=["x"], outputs=["y"])
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("way", ["link", "link in a group", "virtual", "external storage"])
def test_an_upload_cannot_read_other_files(way, write, load, noise, tmp_path):
    secret = noise(3, 8)
    other, raw, path = write(x=secret), tmp_path / "raw", write(y=noise(3, 8))
    raw.write_bytes(secret.tobytes())
    with h5py.File(path, "a") as file:
        if way.startswith("link"):
            file["x" if way == "link" else "group/x"] = h5py.ExternalLink(other, "x")
        elif way == "virtual":
            layout = h5py.VirtualLayout((3, 8), "f4")
            layout[:] = h5py.VirtualSource(other, "x", (3, 8))
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", (3, 8), "f4", external=[(raw, 0, secret.nbytes)])
    assert_array_equal(load(path)[1]["x"], secret)
    with pytest.raises(FormatError, match="must hold its own data"):
        load(path, untrusted=True)


@pytest.mark.parametrize("kind", ["hdf5 gzip", "npz compressed", "mat compressed"])
def test_an_upload_may_not_unpack_without_bound(kind, write, load, monkeypatch):
    monkeypatch.setattr(storage, "UNPACKED_FLOOR", 0)
    monkeypatch.setattr(storage, "UNPACKED_RATIO", 20)
    path = write(kind, x=np.zeros((50, 64, 64)), y=np.zeros((50, 64, 64)))
    with pytest.raises(LimitError, match="unpack to"):
        load(path, untrusted=True)


def test_an_uploaded_chunk_may_not_outgrow_its_size(write, load, noise, monkeypatch):
    monkeypatch.setattr(hdf5, "MAX_CHUNK_BYTES", 2**16)
    path = write("hdf5 gzip", y=noise(4, 512))
    with h5py.File(path, "a") as file:
        x = file.create_dataset("x", (4, 512), "f4", chunks=(4, 512), compression="gzip")
        x.id.write_direct_chunk((0, 0), zlib.compress(bytes(2**21)))
    with pytest.raises(FormatError, match="more than its stated size"):
        load(path, untrusted=True)


def _classic(path, dimensions, variables):
    with scipy.io.netcdf_file(path, "w") as file:
        for name, size in dimensions.items():
            file.createDimension(name, size)
        for name, (axes, values, attributes) in variables.items():
            variable = file.createVariable(name, values.dtype, axes)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)


def _netcdf4(path, dimensions, variables):
    with h5py.File(path, "w") as file:
        for name, (_, values, attributes) in variables.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
        for name, size in dimensions.items():
            if name in variables:
                file[name].make_scale(name)
            else:
                note = "This is a netCDF dimension but not a netCDF variable."
                file.create_dataset(name, (size,), "f4").make_scale(note)
        for name, (axes, *_) in variables.items():
            for dim, axis in zip(file[name].dims, axes if name not in axes else (), strict=False):
                dim.attach_scale(file[axis])


@pytest.mark.parametrize("save", [_classic, _netcdf4])
def test_netcdf_names_its_axes_and_packs_its_values(save, tmp_path, load):
    packed = np.random.default_rng(0).integers(0, 999, (4, 20, 6, 7)).astype(np.int16)
    packing = {"scale_factor": 0.5, "add_offset": 200.0, "_FillValue": np.int16(-1), "units": "K"}
    variables = {
        "time": (("time",), np.arange(4) * 0.25, {}),
        "lon": (("lon",), np.linspace(10, 22, 7), {}),
        "T": (("time", "member", "lat", "lon"), packed, packing),
    }
    dimensions = {"time": 4, "member": 20, "lat": 6, "lon": 7}
    save(tmp_path / "data", dimensions, variables)
    dataset, found = load(tmp_path / "data", periodic=[])
    signature = dataset.signature
    assert_array_equal(found["T"], 200 + 0.5 * packed[1:].swapaxes(0, 1))
    assert signature.outputs[0].axes == ("steps", "lat", "lon")
    assert (signature.outputs[0].units, signature.rollout.interval) == ("K", 0.25)
    assert signature.axis("lon").nodes() == pytest.approx(np.linspace(10, 22, 7))
    packed[2, 11, 0, 0] = -1
    save(tmp_path / "data", dimensions, variables)
    with pytest.raises(InputError, match="T: got nan in sample 11"):
        load(tmp_path / "data")
