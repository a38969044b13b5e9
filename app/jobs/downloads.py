"""A job's result in the type of file that a client asks for."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from app.errors import NotFound
from app.jobs.store import RESULT
from data_gen.errors import InputError
from data_gen.files import sole_writer
from data_gen.settings import Settings
from models.inference.results.stored import Result
from models.inference.results.targets import FILE_TYPES

Format = Literal["h5", "nc", "npz", "npy", "csv", "vti", "vtr", "vtu", "zip"]
MEDIA: dict[Format, str] = {
    "h5": "application/x-hdf5",
    "nc": "application/x-netcdf",
    "csv": "text/csv",
    "zip": "application/zip",
}
WAIT_SECONDS = 600


class ResultOptions(Settings):
    format: Format = Field("h5", description="`zip` has RUN.vtu for each run, and summary.csv.")


def result_path(folder: Path, format: Format) -> Path:
    return (folder / RESULT).with_suffix(f".{format}")


def convert(folder: Path, format: Format) -> None:
    """Make this form of the result. It is kept, so that a download can be resumed."""
    path = result_path(folder, format)
    kind = FILE_TYPES[path.suffix]
    with sole_writer(path, wait=WAIT_SECONDS):
        if not (folder / RESULT).is_file():
            raise NotFound("The job's result has been deleted.")
        if kind.write is None or path.is_file():
            return
        with Result(folder / RESULT) as result:
            try:
                kind.check(result.description)
            except InputError as error:
                expected = error.expected.replace("FOLDER/", ".zip")
                raise InputError("format", error.got, expected) from None
            kind.write(path, result)
