"""Finds a trained model's variables in a file."""

import itertools
from collections.abc import Iterator, Sequence

from data_gen.errors import InputError
from data_gen.formats.layout.axes import likeliest_in_time, off_grid
from data_gen.formats.layout.meaning import (
    Model,
    check_domain,
    check_interval,
    check_meaning,
    plain,
)
from data_gen.formats.layout.options import renames
from data_gen.formats.layout.points import gather_points
from data_gen.formats.layout.views import (
    FileDataset,
    Source,
    Timeline,
    View,
    Viewer,
    sample_count,
    shared,
)
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    TIME,
    Contents,
    Labels,
    in_memory,
    is_space,
)
from data_gen.formats.readers.numpy_files import LONE
from data_gen.signature import Signature, Variable
from data_gen.validation import MAX_STEPS, MIN_AXIS

_HISTORY = "_history"
"""An input named like an output with this suffix holds that output's earlier frames."""


def match(viewer: Viewer, model: Model, with_outputs: bool) -> FileDataset:
    named = renames(viewer.layout.inputs)
    if not any(variable.domain and variable.name in named for variable in model.signature.inputs):
        gather_points(viewer.contents, model.signature)
    matcher = _Matcher(viewer, model, with_outputs)
    matcher.find()
    views = list(matcher.views.values())
    outputs = [matcher.views[v.name] for v in matcher.signature.outputs if v.name in matcher.views]
    count = sample_count(views, outputs)
    signature = matcher.signature.resized(matcher.sizes)
    used = set(matcher.arrays.values())
    unused = check_meaning(viewer.contents, model, used, count or 1, matcher.defaults)
    if not with_outputs:
        signature = signature.replace(outputs=())
    dataset = FileDataset(viewer, signature, matcher.sources, count)
    dataset.origins = matcher.origins
    dataset.provenance |= {"samples": len(dataset), "unused": unused[:100]}
    field = next((view for view in views if view.space), None)
    if field:
        labels = dict(zip((axis.name for axis in signature.space), field.space, strict=False))
        check_domain(viewer.contents, Model(signature, model.equation), labels)
        stored = tuple(field.space.index(label) for label in field.labels if is_space(label))
        dataset.file_order = None if stored == tuple(sorted(stored)) else stored
    return dataset


class _Matcher:
    def __init__(self, viewer: Viewer, model: Model, with_outputs: bool) -> None:
        self.viewer, self.contents, self.layout = viewer, viewer.contents, viewer.layout
        self.model, self.signature, self.with_outputs = model, model.signature, with_outputs
        self.arrays = _paired(viewer, self.signature)
        self.views: dict[str, View] = {}
        self.sources: dict[str, Source] = {}
        self.origins: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        self.defaults: list[str] = []

    def find(self) -> None:
        signature = self.signature
        variables = {v.name: v for v in signature.inputs + signature.outputs}
        for initial, name in signature.state.items():
            self._rollout(variables[initial], variables[name])
        for output in signature.outputs:
            past = variables.get(output.name + _HISTORY)
            if past and past.name not in self.arrays and output.name in self.arrays:
                self._history(past, output)
        if self.layout.start and not self.sources:
            raise InputError("--start", str(self.layout.start), "none, as no trajectory is read")
        if self.layout.steps and not signature.stepping:
            expected = "none, as this model does not step in time"
            raise InputError("--steps", str(self.layout.steps), expected)
        for variable in signature.inputs + (signature.outputs if self.with_outputs else ()):
            if variable.name in self.sources:
                continue
            if variable.name not in self.arrays and not variable.required:
                self.defaults.append(variable.name)
                self.arrays[variable.name] = f"the default {variable.name}"
                default = in_memory(variable.default_value())
                self.contents.supplied[self.arrays[variable.name]] = default
            view = self._view(variable, self._is_timed(variable))
            self.sources[variable.name] = view.source()
            if view.frames:
                timeline = Timeline(view)
                count = self.sizes[variable.axes[0]]
                self.sources[variable.name] = timeline.span(self.layout.start or 0, count)

    def _is_timed(self, variable: Variable) -> bool:
        return any(self.signature.axis(axis).kind == "steps" for axis in variable.axes)

    def _rollout(self, state: Variable, output: Variable) -> None:
        start = self.layout.start or 0
        if state.name in self.arrays and not (self.with_outputs or start):
            return
        if output.name not in self.arrays and not self.with_outputs and not start:
            raise self._missing(state)
        initial = self._view(state, timed=False) if state.name in self.arrays else None
        later = self._view(output, timed=True)
        sample_count([later, *([initial] if initial else [])], [later])
        timeline = Timeline.joining(later, initial)
        self.sources[state.name] = timeline.state(start)
        if initial is None or start:
            frame = start - (timeline.initial is not None)
            self.origins[state.name] = f"frame {frame} of {later.name}"
        if self.with_outputs or start:
            check_interval(self.contents, self.model)
        if self.with_outputs:
            wanted = self.layout.steps or self.sizes.get(output.axes[0])
            steps = self.sizes[output.axes[0]] = min(timeline.steps(start, wanted), MAX_STEPS)
            self.sources[output.name] = timeline.span(start + 1, steps)
        elif start >= len(timeline):
            raise InputError("--start", str(start), f"under {len(timeline)}, the file's states")

    def _history(self, past: Variable, future: Variable) -> None:
        """Cut a run of frames, and the run that follows it, from one trajectory."""
        frames = self._view(future.replace(axes=future.axes[1:]), timed=True)
        start = self.layout.start or 0
        before, after = (self.signature.axis(v.axes[0]).size for v in (past, future))
        needed = start + before + (after if self.with_outputs else 0)
        if (frames.frames or 0) < needed:
            raise InputError(frames.name, f"{frames.frames} frames", f"at least {needed}")
        self.sources[past.name] = Timeline(frames).span(start, before)
        self.sources[future.name] = Timeline(frames).span(start + before, after)
        self.origins[past.name] = f"frames {start} to {start + before - 1} of {frames.name}"
        # The trajectory's own initial state comes before every frame that is used.
        self.contents.auxiliary.update((f"{frames.name}0", *self.contents.inputs))

    def _missing(self, variable: Variable) -> InputError:
        flag = "--inputs" if variable in self.signature.inputs else "--outputs"
        remedy = f"Name it with {flag} {variable.name}=ARRAY."
        if not variable.axes and flag == "--inputs":
            remedy = f"Name it with --inputs, or give --value {variable.name}=NUMBER."
        got = f"a file with {self.contents.listing()}"
        return InputError(variable.name, got, "an array of that name", remedy)

    def _view(self, variable: Variable, timed: bool) -> View:
        if variable.name not in self.arrays:
            raise self._missing(variable)
        name, signature = self.arrays[variable.name], self.signature
        stored, given = self.contents[name], self.viewer.given(name)
        axes = [axis for axis in map(signature.axis, variable.axes) if axis.kind != "steps"]
        space = tuple(axis.name for axis in axes if axis.kind == "space")
        if stored.dtype.kind == "c" and not any(a.kind == "component" for a in axes):
            raise InputError(variable.name, "complex numbers", "real numbers")
        if given:
            options = [self._given(name, given, space, timed)]
        else:
            components = len(axes) - len(space) - (stored.dtype.kind == "c")
            readings = _readings(stored.shape, (TIME,) * timed, (COMPONENT,) * components, space)
            options = [self.viewer(name, labels) for labels in readings]
        options = [view for view in options if _fits(view, variable, signature, timed)]
        if not options:
            wanted = [str(a.size) if a.kind == "component" else a.name for a in axes]
            expected = f"[{', '.join(['samples', *['steps'] * timed, *wanted])}], or one sample"
            got = f"shape {list(stored.shape)}" + (f" as [{', '.join(given)}]" if given else "")
            raise InputError(variable.name, got, expected, "--axes names a file's axes.")
        options = [view for view in options if bool(view.samples) == bool(options[0].samples)]
        if timed:
            grid = tuple(self.sizes.get(axis, signature.axis(axis).size) for axis in space)
            options = likeliest_in_time(self.viewer, options, grid)
        view = options[0]
        for axis, size in zip(axes, view.frame_shape, strict=True):
            if self.sizes.setdefault(axis.name, size) != size:
                expected = f"{self.sizes[axis.name]} along {axis.name}, like the other arrays"
                raise InputError(variable.name, f"shape {list(stored.shape)}", expected)
        self.views[variable.name], self.origins[variable.name] = view, view.describe()
        return shared(view)

    def _given(self, name: str, labels: Labels, space: Labels, timed: bool) -> View:
        labels = labels if space else off_grid(labels)
        if TIME in labels and not timed:
            # Frames are a stack of channels to a model that does not step, or else its samples.
            role = COMPONENT if SAMPLE in labels else SAMPLE
            labels = tuple(role if label == TIME else label for label in labels)
        # Plain arrays' axes were only called x, y, z in turn, which says nothing of which is which.
        named = self.model.equation or self.model.trained_on.get("named_axes") or self.layout.axes
        matching = named and set(filter(is_space, labels)) == set(space)
        return self.viewer(name, labels, space if matching else None)


def _fits(view: View, variable: Variable, signature: Signature, timed: bool) -> bool:
    axes = [axis for axis in map(signature.axis, variable.axes) if axis.kind != "steps"]
    dimensions = sum(axis.kind == "space" for axis in axes)
    if (len(view.frame_shape), len(view.grid), bool(view.frames)) != (len(axes), dimensions, timed):
        return False
    sizes = zip(axes, view.frame_shape, strict=True)
    fixed = all(size == axis.size for axis, size in sizes if axis.kind == "component")
    return fixed and min(view.grid, default=MIN_AXIS) >= MIN_AXIS


def _readings(
    shape: Sequence[int], time: Labels, components: Labels, space: Labels
) -> Iterator[Labels]:
    """Ways to label a plain array, the signature's own first."""
    orders = dict.fromkeys(
        (
            time + components + space,
            time + space + components,
            components + space + time,
            space + time + components,
            components + time + space,
        )
    )
    everything = list(range(len(shape)))
    inner = [axis for axis in everything if axis == 0 or shape[axis] > 1]
    longer = [axis for axis in everything if shape[axis] > 1]
    for axes, lead, order in itertools.product(
        (everything, inner, longer), ((SAMPLE,), ()), orders
    ):
        # Dropping axes of 1 must not turn a batch of lines into one plane.
        if len(axes) == len(lead + order) and (lead or axes is everything or len(shape) <= 2):
            named = dict(zip(axes, lead + order, strict=True))
            yield tuple(named.get(axis, SINGLE) for axis in everything)


def _paired(viewer: Viewer, signature: Signature) -> dict[str, str]:
    """The array that holds each variable, as far as the file has them."""
    contents, layout = viewer.contents, viewer.layout
    arrays = _requested(signature.inputs, layout.inputs, contents, "--inputs")
    arrays |= _requested(signature.outputs, layout.outputs, contents, "--outputs")
    inputs = {plain(variable.name): variable.name for variable in signature.inputs}
    for name, value in layout.values:
        if plain(name) not in inputs:
            expected = ", ".join(inputs.values())
            raise InputError(name, "an input that this model does not take", expected)
        arrays[inputs[plain(name)]] = f"--value {name}"
        contents.supplied[f"--value {name}"] = in_memory(value)
        contents.auxiliary.add(name)
    held = {plain(name): name for name in (*contents.attributes, *contents.arrays)}
    for variable in signature.inputs + signature.outputs:
        name = variable.name
        if name in contents.arrays or name in contents.unreadable:
            arrays.setdefault(name, name)
        elif not variable.axes and plain(name) in held and name not in arrays:
            arrays[name] = held[plain(name)]
            if arrays[name] not in contents.arrays:
                contents.supplied[arrays[name]] = in_memory(contents.attributes[arrays[name]])
    nameless = [n for n in (*contents.candidates(), *contents.unreadable) if n in (LONE, "arr_0")]
    if contents.kind == "CSV" and len(contents.candidates()) == 1 and signature.space:
        nameless = contents.candidates()
    required = [variable for variable in signature.inputs if variable.required] or signature.inputs
    for variables, known in ((required, contents.inputs), (signature.outputs, contents.outputs)):
        missing = [variable.name for variable in variables if variable.name not in arrays]
        if len(missing) > 1:  # A field is told from numbers, whose absence is then reported.
            missing = [v.name for v in variables if v.name in missing and v.axes]
        spare = [n for n in (*known, *nameless) if n not in arrays.values()]
        # A history is cut from the trajectory, and is not the state that comes before it.
        cut = any(name.endswith(_HISTORY) for name in missing) and contents.outputs
        if len(missing) == len(spare) == 1 and not cut:
            arrays[missing[0]] = spare[0]
    return arrays


def _requested(
    variables: Sequence[Variable], entries: Sequence[str], contents: Contents, flag: str
) -> dict[str, str]:
    """Arrays that are not named like a variable go to the required ones that are left, in turn."""
    names, requested = [variable.name for variable in variables], renames(entries)
    left = [v.name for v in variables if v.required and v.name not in requested]
    left.sort(key=lambda name: name in contents.arrays)
    arrays = {}
    for name, array in requested.items():
        if name not in names and (name != array or not left):
            raise InputError(flag, repr(name), f"the model's {', '.join(names)}, as in NAME=ARRAY")
        arrays[name if name in names else left.pop(0)] = array
    return arrays
