"""NetCDF files, opened by xarray."""

import threading
from typing import Any

import numpy as np

from data_gen.formats.readers import cf
from data_gen.formats.readers.contents import Contents, Index, Stored, in_memory
from data_gen.formats.readers.storage import Opened, check_count
from data_gen.signature import Array

_LIBRARY = threading.RLock()
"""The NetCDF library is not thread-safe, and xarray locks only its reads of values."""
_NAME = np.dtype("U64")
"""For a list of texts of any length, such as stations' names."""


def read_netcdf(opened: Opened, classic: bool) -> Contents:
    # A store, unlike a Dataset, reads no coordinates before their size is known.
    from xarray.backends import NetCDF4DataStore, ScipyDataStore

    path = str(opened.path.absolute())
    contents = Contents("NetCDF classic" if classic else "NetCDF-4")

    def close() -> None:
        with _LIBRARY:
            store.close()

    def stored(variable: Any) -> Stored:
        names = variable.encoding.get("dtype") is str and variable.ndim == 1

        def read(index: Index) -> Array:
            with _LIBRARY:
                values = variable[index].to_numpy()
                # SciPy reads in part only through a mapping. Closing it gives its pages back.
                if classic:
                    store.close()
            return values.astype(_NAME) if names else values

        return Stored(variable.shape, _NAME if names else variable.dtype, read)

    with _LIBRARY:
        # The NetCDF library would read zeros past the end of a classic file that was cut short.
        store = ScipyDataStore(path) if classic else NetCDF4DataStore.open(path, auto_complex=True)
        opened.callback(close)
        try:
            check_count(len(store.ds.variables))
        except ValueError as error:
            # Only the traceback holds SciPy's half-opened file, which closes as that goes.
            raise error.with_traceback(None) from None
        found, attributes = store.get_variables(), store.get_attrs()
    for name, value in attributes.items():
        if np.size(value) == 1 and np.asarray(value).dtype.kind in "fiu":
            contents.attributes[name] = float(np.ravel(value)[0])
        elif isinstance(value, str):
            contents.add_words(name, in_memory(value))
    variables = {
        name: cf.Variable(stored(v), v.attrs, tuple(map(str, v.dims))) for name, v in found.items()
    }
    opened.check_unpacked(sum(variable.stored.nbytes for variable in variables.values()))
    cf.add_variables(contents, variables, netcdf=True)
    return contents
