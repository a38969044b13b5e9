import h5py
import numpy as np
import pytest
import scipy.io
import torch

from data_gen.formats import Layout, open_dataset


def _hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(options if np.ndim(array) else {}))


def _matlab_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(array).T, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _npz(save, change=np.asarray):
    def write(path, arrays):
        with path.open("wb") as file:
            save(file, **{name: change(array) for name, array in arrays.items()})

    return write


def _torch(change=np.array):
    return lambda path, arrays: torch.save(
        {name: torch.from_numpy(change(array)) for name, array in arrays.items()}, path
    )


def _fortran(array):
    return np.array(array, order="F")


WRITERS = {
    "hdf5": _hdf5,
    "hdf5 gzip": lambda path, arrays: _hdf5(path, arrays, compression="gzip", shuffle=True),
    "npz": _npz(np.savez),
    "npz compressed": _npz(np.savez_compressed),
    "npz fortran big-endian": _npz(
        np.savez, lambda a: _fortran(a).astype(np.asarray(a).dtype.newbyteorder(">"))
    ),
    "pt": _torch(),
    "pt column-major": _torch(_fortran),
    "mat": lambda path, arrays: scipy.io.savemat(path, arrays, appendmat=False),
    "mat compressed": lambda path, arrays: scipy.io.savemat(
        path, arrays, appendmat=False, do_compression=True, oned_as="column"
    ),
    "mat 7.3": _matlab_73,
}


@pytest.fixture(params=WRITERS)
def every_kind(request):
    return request.param


@pytest.fixture
def write(tmp_path):
    """Saves arrays under a name with no suffix, so that only the content tells the format."""

    def save(kind="hdf5", /, **arrays):
        path = tmp_path / f"file{len(list(tmp_path.iterdir()))}"
        WRITERS[kind](path, arrays)
        return path

    return save


@pytest.fixture
def load():
    """A closed dataset, and all of its samples."""

    def read(path, *args, equation=None, trained_on=None, untrusted=False, **flags):
        known = {"equation": equation, "trained_on": trained_on, "untrusted": untrusted}
        with open_dataset(path, Layout(**flags), *args, **known) as dataset:
            return dataset, dataset.read(0, len(dataset))

    return read


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.uniform(1, 2, shape).astype(np.float32)


@pytest.fixture
def waves():
    """Periodic waves that travel and decay, as [samples, frames, *grid]."""

    def make(samples, frames, *grid):
        rng = np.random.default_rng(1)
        nodes = np.meshgrid(np.arange(frames), *(np.arange(n) / n for n in grid), indexing="ij")
        phase = rng.uniform(0, 7, (samples,) + (1,) * len(nodes))
        angle = 2 * np.pi * sum(nodes[1:]) + 0.1 * nodes[0] + phase
        return (np.exp(-0.05 * nodes[0]) * np.sin(angle)).astype(np.float32)

    return make
