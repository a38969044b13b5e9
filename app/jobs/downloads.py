"""A job's result in the type of file that a client asks for."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from app.errors import NotFound
from app.jobs.store import RESULT, Job
from app.jobs.studies import FILES
from data_gen.errors import InputError
from data_gen.files import sole_writer
from data_gen.settings import Settings
from models.inference.results.stored import Result
from models.inference.results.targets import FILE_TYPES

Format = Literal["h5", "nc", "npz", "npy", "csv", "vti", "vtr", "vtu", "zip", "json", "html"]
MEDIA = {
    "json": "application/json",
    "html": "text/html",
    "h5": "application/x-hdf5",
    "nc": "application/x-netcdf",
    "csv": "text/csv",
    "zip": "application/zip",
}
WAIT_SECONDS = 600


class ResultOptions(Settings):
    format: Format | None = Field(
        None, description="`h5` by default, or `json` for a study. `zip` has RUN.vtu for each run."
    )


def result_path(folder: Path, job: Job, format: Format | None) -> Path:
    """A study's files are all there. Other results may have to be converted."""
    if job.study:
        held = {kind: folder / name for kind, name in FILES.items() if (folder / name).is_file()}
        if (format or "json") not in held:
            raise InputError("format", repr(format), f"one of {', '.join(held)}, for this study")
        return held[format or "json"]
    path = (folder / RESULT).with_suffix(f".{format or 'h5'}")
    if path.suffix not in FILE_TYPES:
        raise InputError("format", repr(format), "h5, nc or another of arrays, as this is no study")
    return path


def convert(folder: Path, path: Path) -> None:
    """Make this form of the result. It is kept, so that a download can be resumed."""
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
