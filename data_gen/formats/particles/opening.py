"""From gathered tracks to a dataset, for a model that is given or one that is yet to be trained."""

from collections.abc import Iterator

import numpy as np

from data_gen.choices import typed_value
from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.clock import Clock
from data_gen.formats.layout.grids import pass_over
from data_gen.formats.layout.meaning import (
    UNITS,
    ModelNeeds,
    check_spacing,
    constant_units,
    constants,
    is_bookkeeping,
    is_count,
    unused_arrays,
)
from data_gen.formats.layout.options import renames
from data_gen.formats.layout.published import usual_name
from data_gen.formats.layout.verdicts import reported_failures
from data_gen.formats.layout.views import Viewer
from data_gen.formats.layout.words import unused_words
from data_gen.formats.particles.dataset import Cuts, ParticleFiles, Source
from data_gen.formats.particles.finding import IDS, MATERIALS, NUMBERED, PROPERTIES, first_named
from data_gen.formats.particles.tracks import Tracks
from data_gen.formats.readers.contents import TIME, Stored, in_memory
from data_gen.numerics.mesh_geometry.description import NODE
from data_gen.numerics.particles.description import (
    COORDINATE,
    HISTORY,
    MATERIAL,
    PARTICLE,
    PAST_FRAMES,
    POSITION,
    STEP,
    material_variable,
    particle_signature,
)
from data_gen.signature import Variable
from data_gen.units import conversion, step_units
from data_gen.validation import MAX_CELLS, MAX_STEPS

WINDOW = 200
LEAST_SAMPLES = 8
"""Runs are cut into shorter windows than `WINDOW` if it takes that to give this many."""
ROUNDING = 1e-3
"""Positions stay in float64 if float32 would move an acceleration by this share."""


def match_particles(viewer: Viewer, model: ModelNeeds, with_outputs: bool) -> ParticleFiles:
    contents, signature = viewer.contents, model.signature
    if not contents.tracks:
        expected = f"{HISTORY} or {POSITION} [time, particle, coordinate], or VTK files in time"
        raise InputError(HISTORY, f"a file with {contents.listing()}", expected)
    tracks = Tracks(viewer)
    if tracks.dimensions < (wanted := signature.axis(COORDINATE).size):
        raise InputError(tracks.name, f"{tracks.dimensions} coordinates", f"{wanted}")
    cuts, clock = _cuts(viewer, tracks, with_outputs), _clock(viewer, tracks)
    assert signature.rollout is not None
    if clock and (clock.units == NUMBERED) != (signature.rollout.units == NUMBERED):
        clock = None  # The guard tells from the motion whether the frames are as far apart.
    if clock:
        last = cuts.start + PAST_FRAMES - 1 + with_outputs * int(cuts.steps.max())
        check_spacing(model, clock.spacing(cuts.kept, cuts.start, last), clock.units)
    sources = {v.name: _source(viewer, model, v) for v in signature.inputs if v.name != HISTORY}
    sources[POSITION] = _converted(viewer, tracks.name, signature.outputs[0])
    used, fixed = {*contents.tracks, *(x.array for x in sources.values())}, model.fixed()
    spare = [n for n in contents.candidates() if n not in used and _each_particle(contents[n])]
    for name in (name for name in spare if usual_name(name) not in fixed):
        if MATERIALS.fullmatch(name) and len(_distinct(tracks, cuts, name)) > 1:
            raise InputError(name, "several materials", "one, as in training", pass_over(name))
        used.add(name)
    unused = unused_arrays(viewer, cuts.kept, tracks.runs, model, used, ())
    unused += [name for name in spare if name in used and not IDS.fullmatch(name)]
    if with_outputs:
        window = viewer.layout.steps or signature.axis(STEP).size
        signature = signature.resized({STEP: _window(tracks, cuts, window)})
    else:
        signature = signature.replace(outputs=())
    return ParticleFiles(tracks, cuts, signature, sources, clock, unused)


def infer_particles(viewer: Viewer) -> ParticleFiles:
    tracks, contents = Tracks(viewer), viewer.contents
    cuts, clock = _cuts(viewer, tracks, True), _clock(viewer, tracks)
    spacing = clock and clock.spacing(cuts.kept, cuts.start, None)
    if spacing and not spacing.even:
        got = f"frames {spacing.shortest:g} to {spacing.longest:g} apart"
        raise InputError(TIME, got, "one interval for all frames of particles", pass_over(TIME))
    others = dict(_others(viewer, tracks, cuts))
    window = min(WINDOW, max(1, int(cuts.steps.sum()) // LEAST_SAMPLES))
    window = _window(tracks, cuts, viewer.layout.steps or window)
    first = tracks.frames(int(cuts.kept[0]), cuts.start, cuts.start + PAST_FRAMES + window)
    first = first[: tracks.lengths[cuts.kept[0]] - cuts.start]
    kick = np.sqrt(np.mean(np.diff(first, 2, axis=0) ** 2))
    far = np.finfo(np.float32).eps * np.abs(first).max() > ROUNDING * kick
    precise = far and (first.astype(np.float32) != first).any()
    signature = particle_signature(
        (window, 1, _dimensions(tracks, cuts)),
        tracks.units,
        "float64" if precise else "float32",
        tuple(others),
        spacing.mean if spacing else None,
        step_units(clock.units) if clock else "",
    )
    sources = {variable.name: Source(array) for variable, array in others.items()}
    used = {*contents.tracks, *others.values()}
    unused = [n for n in contents.candidates() if n not in used and not IDS.fullmatch(n)]
    sources[POSITION] = Source(tracks.name)
    dataset = ParticleFiles(tracks, cuts, signature, sources, clock, unused)
    each = {n: _distinct(tracks, cuts, n) for n in unused if _each_particle(contents[n])}
    alike = {
        usual_name(name): float(values[0]) for name, values in each.items() if len(values) == 1
    }
    dataset.equation = None
    dataset.provenance |= {
        "constants": constants(contents, unused, cuts.kept) | alike,
        "constant_units": constant_units(contents, unused),
        "words": unused_words(viewer.data, used, cuts.kept),
        "tracks": list(contents.tracks),
        "arrays": {variable.name: array for variable, array in others.items()},
    }
    return dataset


def _cuts(viewer: Viewer, tracks: Tracks, with_outputs: bool) -> Cuts:
    data, start = viewer.data, viewer.layout.start or 0
    needed = start + PAST_FRAMES + with_outputs
    lengths = np.where(tracks.counts > 0, tracks.lengths, 0)
    faults = {
        run: f"it has {lengths[run]} of the {needed} frames that are needed"
        for run in np.flatnonzero(lengths < needed).tolist()
    }
    faults |= dict.fromkeys(data.unlisted, "it has no row in the table")
    faults |= reported_failures(viewer, tracks.runs) if with_outputs else {}
    by_file = [j.misfits(True) for name, j in data.joined.items() if name in data.contents.tracks]
    for found in (*by_file, data.faults):
        faults |= {run: why for part, why in found.items() for run in data.samples(part)}
    left_out = {tracks.called(run): why for run, why in sorted(faults.items())}
    if len(faults) == tracks.runs or (faults and not with_outputs):
        raise FormatError("{}: {}.".format(*next(iter(left_out.items()))))
    kept = np.setdiff1d(np.arange(tracks.runs), list(faults))
    steps = lengths[kept] - start - PAST_FRAMES
    return Cuts(kept, left_out, start, steps.clip(max=viewer.layout.steps or steps.max()))


def _window(tracks: Tracks, cuts: Cuts, wanted: int) -> int:
    """At most the longest run's steps, and as many as one batch can hold."""
    fitting = MAX_CELLS // 4 // (tracks.dimensions * int(tracks.counts.max()))
    return max(1, min(wanted, int(cuts.steps.max()), MAX_STEPS, fitting))


def _clock(viewer: Viewer, tracks: Tracks) -> Clock | None:
    frames = [stored.shape[-3] for stored in tracks.parts]
    return Clock.of(viewer, frames[-1], sum(frames))


def _dimensions(tracks: Tracks, cuts: Cuts) -> int:
    """VTK gives a plane a third coordinate of zero."""
    ends = ((run, at) for run in cuts.kept.tolist() for at in (0, tracks.lengths[run] - 1))
    return 3 if any(tracks.frames(run, at, at + 1)[..., 2:].any() for run, at in ends) else 2


def _each_particle(stored: Stored) -> bool:
    return NODE in (stored.labels or ())


def _is_usable(tracks: Tracks, stored: Stored) -> bool:
    """Whether it holds a number for each particle, for each run, or for all."""
    return _each_particle(stored) or stored.size == 1 or stored.shape == (tracks.runs,)


def _distinct(tracks: Tracks, cuts: Cuts, name: str) -> np.ndarray:
    return np.unique(np.hstack([np.unique(tracks.values(name, run)) for run in cuts.kept]))


def _others(viewer: Viewer, tracks: Tracks, cuts: Cuts) -> Iterator[tuple[Variable, str]]:
    """The further inputs with their arrays: those that are named, or else those that vary."""
    contents = viewer.contents
    named = {n: x for n, x in renames(viewer.layout.inputs).items() if x not in contents.tracks}
    for name in () if viewer.layout.inputs else contents.candidates():
        stored = contents[name]
        physical = MATERIALS.fullmatch(name) or PROPERTIES.fullmatch(name)
        wanted = physical if _each_particle(stored) else not is_bookkeeping(name, stored.units)
        if wanted and _is_usable(tracks, stored):
            values = _distinct(tracks, cuts, name)
            named |= {name: name} if len(values) > 1 and not is_count(name, values[0]) else {}
    material = MATERIAL if MATERIAL in named else first_named(MATERIALS, named)
    for name, array in named.items():
        stored = _usable(tracks, array)
        if stored.choices:
            remedy = f"Give each word a number. {pass_over(array)}"
            raise InputError(array, "words", "numbers, for a model of particles", remedy)
        axes = (PARTICLE,) if _each_particle(stored) else ()
        plain_number = Variable(name=name, axes=axes, units=stored.units)
        yield material_variable() if name == material else plain_number, array


def _usable(tracks: Tracks, name: str) -> Stored:
    if not _is_usable(tracks, stored := tracks.contents[name]):
        expected = "a number for each run, or for each particle"
        raise InputError(name, f"shape {list(stored.shape)}", expected)
    return stored


def _source(viewer: Viewer, model: ModelNeeds, variable: Variable) -> Source:
    contents, layout, name = viewer.contents, viewer.layout, variable.name
    names = [renames(layout.inputs).get(name), name, model.trained_on.get("arrays", {}).get(name)]
    names += [first_named(MATERIALS, contents.arrays)] if name == MATERIAL else []
    numbers = dict(layout.defaults) | contents.attributes | dict(layout.values)
    array = next((each for each in names if each in contents.arrays or each in numbers), None)
    if array is None:
        raise InputError(name, f"a file with {contents.listing()}", "this input too")
    if array not in contents.arrays or array in dict(layout.values):
        contents.supplied[array] = in_memory(typed_value(variable, numbers[array]))
    return _converted(viewer, array, variable)


def _converted(viewer: Viewer, array: str, variable: Variable) -> Source:
    units = "" if UNITS in viewer.layout.ignore else viewer.contents[array].units
    if (factor := conversion(units, variable.units)) is None:
        raise InputError(array, f"units of {units}", variable.units, pass_over(UNITS))
    return Source(array, factor)
