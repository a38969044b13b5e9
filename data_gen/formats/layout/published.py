"""Recognises the layouts that others have published, which need no flags."""

import math
import re

from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Contents,
    Stored,
)

_PAIRS = (("x", "y"), ("input", "output"), ("inputs", "outputs"), ("coeff", "sol"))
# What the FNO paper's files keep beside the arrays that it learns from.
_FNO_EXTRAS = ("a_smooth", "a_smooth_x", "a_x", "Kcoeff", "Kcoeff_x", "Kcoeff_y")
_PDEBENCH_FLOW = ("density", "pressure", "Vx", "Vy", "Vz")


def recognise(contents: Contents) -> None:
    """Fill in the inputs, outputs and axes of a layout that others have published."""
    if contents.signature or contents.outputs:
        return
    names = set(contents.arrays)
    if "x-coordinate" in names and names & {"tensor", "density"}:
        _pdebench(contents)
    elif {"data", "x", "t"} <= names and "one group per sample" in contents.kind:
        shape = contents["data"].shape
        channels = COMPONENT if shape[-1] > 1 else SINGLE
        contents.label("data", (SAMPLE, TIME, *SPACE_NAMES[: len(shape) - 3], channels))
        contents.kind, contents.outputs = "PDEBench", ("data",)
    elif {"a", "u"} <= names and contents.kind.startswith("MATLAB"):
        contents.inputs, contents.outputs = ("a",), ("u",)
        if len(contents["a"].shape) == 3 and contents["u"].shape[:-1] == contents["a"].shape:
            contents.label("a", (SAMPLE, "x", "y"))
            contents.label("u", (SAMPLE, "x", "y", TIME))
            contents.initial = {"u": "a"}
    else:
        for first, second in _PAIRS:
            # Vectors named x and y are coordinates.
            if {first, second} <= names and not _is_vector(contents[second]):
                contents.inputs, contents.outputs = (first,), (second,)
    if contents.kind.startswith("MATLAB") and contents.inputs:
        contents.auxiliary.update(_FNO_EXTRAS)


def _pdebench(contents: Contents) -> None:
    space = tuple(name for name in SPACE_NAMES if f"{name}-coordinate" in contents.arrays)
    contents.kind = "PDEBench"
    contents.conventions = dict.fromkeys(space, "centres")
    if "nu" in contents.arrays and len(space) == 2:
        contents.inputs, contents.outputs = ("nu",), ("tensor",)
        contents.label("nu", (SAMPLE, *space))
        contents.label("tensor", (SAMPLE, SINGLE, *space))
        return
    contents.outputs = tuple(n for n in ("tensor", *_PDEBENCH_FLOW) if n in contents.arrays)
    for name in contents.outputs:
        spare = len(contents[name].shape) - len(space) - 2
        contents.label(name, (SINGLE,) * spare + (SAMPLE, TIME, *space))
    # Burgers' files give π times the viscosity; diffusion-reaction's, which have a rho, do not.
    if "Nu" in contents.attributes:
        scale = 1.0 if "rho" in contents.attributes else math.pi
        contents.attributes["nu"] = contents.attributes.pop("Nu") / scale


def label_histories(contents: Contents) -> None:
    """An array as large as the file's x and t, in either order, is one solution in time."""
    lengths = {len(contents.coordinates.get(label, ())): label for label in ("x", TIME)}
    for name in contents.candidates():
        stored = contents[name]
        if not stored.labels and len(lengths) == 2 and sorted(stored.shape) == sorted(lengths):
            contents.label(name, tuple(lengths[size] for size in stored.shape))


def _is_vector(stored: Stored) -> bool:
    return stored.size == max(stored.shape, default=1)


def starts(initial: str, trajectory: str) -> bool:
    """Whether a name marks an array as another's initial state, as u0 does for u."""
    name = re.escape(trajectory)
    return bool(re.fullmatch(rf"{name}_?(0|init|initial|ic)|(initial|init)_?{name}", initial))
