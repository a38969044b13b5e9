"""How every command writes: what it may replace, one writer at a time, and whole files only."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from data_gen.errors import FieldcastError

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READER_SECONDS = 2 if os.name == "nt" else 0
PICTURE_MARK = "Drawn by fieldcast"
"""In the metadata of each picture, so that a later one may replace it."""


class Occupied(FieldcastError):
    """An output's place is taken: by an input, by something unrelated, or by another writer."""


def check_output(
    path: Path,
    overwrite: bool,
    unrelated: Callable[[Path], str | None],
    inputs: Iterable[Path] = (),
) -> None:
    """The one rule: an earlier result is replaced, anything else only with `overwrite`.

    An input is never replaced. `unrelated` is asked about an output that exists and is not empty.
    It says what that holds, as in "another model", or None if it is an earlier result of this
    shape. Call this before any work, and under `sole_writer` where the work is long.
    """
    if not path.exists():
        return
    inputs = [source for source in inputs if source.exists()]
    if any(path.samefile(source) for source in inputs):
        raise Occupied(f"{path} is an input of this command. Choose another name.")
    if not (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        return
    holds = unrelated(path)
    inside = any(path.resolve().is_relative_to(source.resolve()) for source in inputs)
    if holds and inside and path.is_file():
        raise Occupied(f"{path} is in an input folder of this command. Choose another name.")
    if holds and not overwrite:
        raise Occupied(f"{path} holds {holds}. Choose another name, or pass --overwrite.")


def unrelated_picture(path: Path) -> str | None:
    ours = path.is_file() and path.stat().st_size < 2**26
    ours = ours and PICTURE_MARK.encode() in path.read_bytes()
    return None if ours else "something other than a picture from fieldcast"


@contextmanager
def sole_writer(path: Path, *, folder: bool = False, wait: float = 0) -> Iterator[None]:
    """Keep other processes and threads from writing `path`, which is a file or a `folder`.

    The holder may enter again. The system frees the lock of a process that dies. A `folder` is
    made if need be, and goes again if nothing was put in it.
    """
    from filelock import FileLock, Timeout  # `fieldcast --help` need not load it.

    whole = path.resolve()
    name = whole / ".fieldcast.lock" if folder else whole.with_name(f".{whole.name}.lock")
    made = not name.parent.exists()
    with naming(path):
        name.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(name, is_singleton=True)
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise Occupied(f"{path}: another command is writing it. Wait for that.") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Removed while held, so that nobody locks a file that is about to go. Windows
            # forbids that, and there filelock removes the file as it lets go.
            with suppress(OSError):
                name.unlink()
        lock.release()
        if made:
            with suppress(OSError):
                name.parent.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write and close. It then becomes `path`, or on any failure is removed."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with naming(path):
            yield draft
            # Windows syncs only a handle that may write, and renames only a closed file.
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            rename(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def rename(source: Path, path: Path) -> None:
    """Put a closed file in place of `path`. Windows refuses that while anyone is reading `path`."""
    deadline = time.monotonic() + READER_SECONDS
    while True:
        try:
            source.replace(path)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.05)
        else:
            return


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Report a full disk, or a failure on a hidden file, under the name that the user gave."""
    try:
        yield
    except OSError as error:
        hidden = Path(str(error.filename)).name.startswith(".")
        if error.errno not in FULL and not (hidden and error.errno):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def check_room(path: Path, needed: int) -> None:
    """Fail before the work, and before the disk is full for everyone else."""
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        sizes = f"it needs {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB are free"
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)}: {sizes}", str(path))
