"""Results that are many VTK files: one for each run, or one for each frame of each run."""

import functools
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from xml.sax.saxutils import quoteattr

from data_gen.errors import InputError
from data_gen.files import replacing
from models.inference.results.description import Description
from models.inference.results.meshes import check_mesh, places
from models.inference.results.stored import Result
from models.inference.results.tables import (
    is_earlier_summary,
    is_earlier_table,
    is_tabular,
    summarised_runs,
    write_summary,
    write_table,
)
from models.inference.results.vtk_files import (
    MARK,
    VtkWriter,
    begins,
    distinct,
    is_earlier_vtk,
    step_label,
)

SUMMARY, SERIES = "summary.csv", "series.csv"
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.')
_MAX_STEM_BYTES = 200

Part = tuple[str, Callable[[Path], None]]
"""A file's name, and what writes it."""


def check_folder(description: Description) -> None:
    """Outputs that lie on no mesh go into the tables alone."""
    if not is_tabular(description):
        check_mesh(description)


def files_in(folder: Path) -> list[Path]:
    return [folder / SUMMARY, folder / SERIES, *folder.glob("*.vtu")]


def is_earlier_in_folder(path: Path, description: Description) -> bool:
    tables = {SUMMARY: is_earlier_summary, SERIES: is_earlier_table}
    return tables.get(path.name, is_earlier_vtk)(path, description)


def write_folder(folder: Path, result: Result) -> None:
    """`RUN.vtu` for each run, and a summary. The runs that an earlier summary listed make way."""
    earlier = {f"{stem}.vtu" for stem in _stems(summarised_runs(folder / SUMMARY))}
    written = {name.casefold() for name in _publish(folder, _runs(result))}
    for path in (folder / name for name in earlier if name.casefold() not in written):
        if path.is_file() and begins(path, MARK):
            path.unlink()


def write_zip(path: Path, result: Result) -> None:
    """The same files in an archive."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch,
    ):
        archive.comment = result.description.fingerprint.encode()
        for name, write in _runs(result):
            write(Path(scratch, "part"))
            archive.write(Path(scratch, "part"), name)


def is_earlier_zip(path: Path, description: Description) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == description.fingerprint.encode()


def frames_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}_frames")


def check_series(description: Description) -> None:
    check_mesh(description)
    if all(dimension.kind != "time" for dimension in description.dimensions):
        raise InputError("--output", ".pvd, which is a series in time", ".vtu or FOLDER/")


def write_series(path: Path, result: Result) -> None:
    """A .pvd file, from which ParaView plays the frames in the folder beside it."""
    writer, folder = VtkWriter("UnstructuredGrid", result), frames_folder(path)
    time = next(e for e in result.description.having("coordinate") if e.axes == (writer.time,))
    lines = [f"{MARK}{result.description.fingerprint} -->", '<VTKFile type="Collection">']
    lines.append("<Collection>")
    parts: list[Part] = []
    for index, stem in enumerate(_stems(result.run_names(slice(None)))):
        for step, moment in enumerate(result.sample(time, index).tolist()):
            name, run = f"{stem}_{step_label(step)}.vtu", range(index, index + 1)
            parts.append((name, functools.partial(writer.write, samples=run, frame=step)))
            file = quoteattr(f"{folder.name}/{name}")
            lines.append(f'<DataSet timestep="{moment}" part="{index}" file={file}/>')
    folder.mkdir(exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes("\n".join([*lines, "</Collection>", "</VTKFile>", ""]).encode())
        _publish(folder, parts)


def _stems(runs: Iterable[str]) -> list[str]:
    """Names that any file system takes, and that lead nowhere else."""
    safe = (_UNSAFE.sub("_", run).encode()[:_MAX_STEM_BYTES] for run in runs)
    return distinct([stem.decode(errors="ignore") or "_" for stem in safe])


def _runs(result: Result) -> Iterator[Part]:
    yield SUMMARY, lambda path: write_summary(path, result)
    if not places(result.description):
        if any(entry.axes for entry in result.description.having("output")):
            yield SERIES, lambda path: write_table(path, result)
        return
    writer = VtkWriter("UnstructuredGrid", result)
    for index, stem in enumerate(_stems(result.run_names(slice(None)))):
        yield f"{stem}.vtu", functools.partial(writer.write, samples=range(index, index + 1))


def _publish(folder: Path, parts: Iterable[Part]) -> list[str]:
    """No file is replaced until all are written, so a full disk leaves no mix of old and new."""
    names = []
    with ExitStack() as drafts:
        for name, write in parts:
            write(drafts.enter_context(replacing(folder / name)))
            names.append(name)
    return names
