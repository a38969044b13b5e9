"""Takes over a job that a server of format 1 left halfway."""

import os
import struct
from pathlib import Path

import h5py

from models.inference.batch_prediction import FileTask
from models.inference.results.description import MARKS

PARTIAL = ".result.h5.partial"
_TRAILER = struct.Struct("<32sQ")
"""Follows the HDF5 data: a digest, and the number of samples that are done."""


def carry_over(task: FileTask, working: Path, identity: str) -> None:
    """Copy the answers that are done into `working`, if the upload is still read as it was."""
    earlier = working.with_name(PARTIAL)
    if not earlier.exists():
        return
    # Format 1 took a descending axis for an ascending one.
    if task.description.samples and not any(a.descending for a in task.dataset.arrangement.space):
        _copy(earlier, task, working, identity)
    earlier.unlink()


def _copy(earlier: Path, task: FileTask, working: Path, identity: str) -> None:
    shapes = task.description.output_shapes
    try:
        with earlier.open("rb") as raw:
            raw.seek(-_TRAILER.size, os.SEEK_END)
            _, done = _TRAILER.unpack(raw.read())
        file = h5py.File(earlier, locking=False)
    except OSError:  # The server died as it laid the file out.
        return
    with file:
        found = {name: array.shape for name, array in file.items() if name not in MARKS}
        if found != shapes or done > len(task.dataset):
            return
        with task.open(working, identity) as writer:
            for start, stop in task.spans(writer.written, done):
                _, given = task.read(start, stop)
                writer.append(given | {name: array[start:stop] for name, array in file.items()})
