"""Reads the files of a series, which may lie in folders and archives."""

import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from data_gen.errors import FormatError
from data_gen.formats.layout import folders
from data_gen.formats.layout.options import Request
from data_gen.formats.layout.run_files import RunReader
from data_gen.formats.readers.storage import Opened, reading
from data_gen.formats.series.clocks import may_be_time
from data_gen.formats.series.parts import Source
from data_gen.formats.series.sheets import read_sheet
from data_gen.formats.series.stated import Stated, logs_in

_TARS = (".tar", ".tar.gz", ".tgz")


def read_source(paths: Sequence[Path], request: Request) -> Source:
    title = paths[0].absolute().name + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    source = Source("upload" if request.untrusted else title, [], [])
    _add(source, paths, request)
    if not any(may_be_time(name) for sheet in source.sheets for name in sheet.numbers):
        # A download may be a list of the stations beside an archive of their readings.
        inside = sorted(each for path in paths if path.is_dir() for each in path.iterdir())
        _add(source, [x for x in inside if x.name.lower().endswith((*_TARS, ".zip"))], request)
    if not source.sheets:
        raise FormatError(f"{source.title}: holds no data files, such as .csv, .txt or .npz.")
    return source


def _add(source: Source, paths: Sequence[Path], request: Request) -> None:
    upload, places, titles, graph = None, [], {}, request.layout.graph
    with ExitStack() as resources:
        for path in paths:
            place = path
            if path.is_file():
                opened = resources.enter_context(Opened(path, request.untrusted))
                titles[path.absolute()] = "file" if request.untrusted else path.name
                with reading(titles[path.absolute()]):
                    place = _unpacked(opened)
                upload = opened if request.untrusted else None
            places.append(place)
        reader = RunReader(request, upload)
        listed = folders.list_paths(places, ())
        stated = _files_in(listed, reader)
        files = [x for x in stated if not (graph and x.samefile(graph))]
        beside = [x for folder in listed for run in folder.runs for x in run.settings_paths()]
        read = (x.absolute() for x in (*files, *beside, *reader.settings.shared_files))
        own = (x for x in read if any(x.is_relative_to(path.absolute()) for path in paths))
        source.files += dict.fromkeys([*titles, *own])
        stems = [folders.stem(path.name) for path in files]
        # Runs in folders of their own may all have a file of one name.
        alike = len(set(stems)) < len(stems)
        for path, stem in zip(files, stems, strict=True):
            with reader.open(path) as opened, reading(called := titles.get(path, path.name)):
                name = f"{path.parent.name}/{stem}" if alike else stem
                sheet = read_sheet(opened, name, called)
            source.sheets.append(replace(sheet, stated=stated[path] | sheet.stated))


def _files_in(listed: Sequence[folders.Folder], reader: RunReader) -> dict[Path, Stated]:
    files = dict[Path, Stated]()
    for folder in listed:
        own = ((path, Stated()) for run in folder.runs for path in run.paths())
        found = logs_in(folder, reader.settings) if _has_controls(reader.request) else own
        files |= {path.absolute(): stated for path, stated in found}
    for path in (path for folder in listed for path in (*folder.shared, *folder.tables)):
        files.setdefault(path.absolute(), {})
    return files


def _has_controls(request: Request) -> bool:
    """Beside a forecast's readings, a table or a file of settings describes the sensors."""
    layout, signature = request.layout, request.signature
    if signature:
        return signature.stepping
    of_sensors = layout.sensor or layout.graph or layout.geometry == "sensors"
    return bool(layout.outputs) and not (of_sensors or (layout.horizon and not layout.inputs))


def _unpacked(opened: Opened) -> Path:
    if folders.is_zipped_folder(opened):
        return folders.unzip(opened)
    if opened.untrusted or not opened.path.name.lower().endswith(_TARS):
        return opened.path
    scratch = opened.enter_context(tempfile.TemporaryDirectory(prefix="fieldcast-"))
    try:
        with tarfile.open(opened.path) as archive:
            archive.extractall(scratch, filter="data")
    except tarfile.TarError as error:
        raise FormatError(f"{opened.path.name}: cannot be unpacked: {error}") from None
    return Path(scratch)
