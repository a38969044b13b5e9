"""Pairs a trained model's variables with the data's arrays, by name."""

from collections.abc import Sequence
from dataclasses import replace

from data_gen.choices import typed_value
from data_gen.errors import InputError
from data_gen.formats.layout.options import renames
from data_gen.formats.layout.points import gather_points
from data_gen.formats.layout.published import usual_name
from data_gen.formats.layout.views import Viewer
from data_gen.formats.layout.words import as_choices
from data_gen.formats.readers.contents import Contents, in_memory
from data_gen.formats.readers.numpy_files import LONE
from data_gen.signature import Signature, Variable


def paired_arrays(viewer: Viewer, signature: Signature) -> dict[str, str]:
    """The array that holds each variable, as far as the file has them."""
    contents, layout = viewer.contents, viewer.layout
    named = renames(layout.inputs)
    if not any(variable.domain and variable.name in named for variable in signature.inputs):
        gather_points(contents, signature)
    arrays = _requested(signature.inputs, layout.inputs, contents, "--inputs")
    arrays |= _requested(signature.outputs, layout.outputs, contents, "--outputs")
    inputs = {usual_name(variable.name): variable for variable in signature.inputs}

    def supply(name: str, value: float | str) -> None:
        variable = inputs[usual_name(name)]
        arrays[variable.name] = f"--value {name}"
        stored = in_memory(typed_value(variable, value))
        contents.supplied[f"--value {name}"] = replace(stored, choices=variable.choices)

    for name, value in layout.values:
        if usual_name(name) not in inputs:
            expected = ", ".join(variable.name for variable in signature.inputs)
            raise InputError(name, "an input that this model does not take", expected)
        supply(name, value)
        contents.auxiliary.add(name)
        viewer.data.words.pop(name, None)
    held = {usual_name(name): name for name in (*contents.attributes, *contents.arrays)}
    for variable in signature.variables:
        name = variable.name
        if name in contents.auxiliary and signature.rollout and name == signature.rollout.durations:
            continue  # The file's times say the same, for every step.
        worded = variable.choices and name in viewer.data.words
        if name in contents.arrays or name in contents.unreadable or worded:
            arrays.setdefault(name, name)
        elif not variable.axes and usual_name(name) in held and name not in arrays:
            arrays[name] = held[usual_name(name)]
            if arrays[name] not in contents.arrays:
                contents.supplied[arrays[name]] = in_memory(contents.attributes[arrays[name]])
    nameless = [n for n in (*contents.candidates(), *contents.unreadable) if n in (LONE, "arr_0")]
    if contents.kind == "CSV" and len(contents.candidates()) == 1 and signature.space:
        nameless = contents.candidates()
    required = [variable for variable in signature.inputs if variable.required] or signature.inputs
    rollout = signature.rollout
    histories = dict(rollout.state) if rollout and rollout.history > 1 else {}
    for variables, known in ((required, contents.inputs), (signature.outputs, contents.outputs)):
        missing = [variable.name for variable in variables if variable.name not in arrays]
        if len(missing) > 1:  # A field is told from numbers, whose absence is then reported.
            missing = [v.name for v in variables if v.name in missing and v.axes]
        spare = [n for n in (*known, *nameless) if n not in arrays.values()]
        # A history is cut from the trajectory, and is not the state that comes before it.
        cut = any(name in histories for name in missing) and contents.outputs
        if len(missing) == len(spare) == 1 and not cut:
            arrays[missing[0]] = spare[0]
    for name, value in layout.defaults if arrays else ():
        if any(name == variable.name for variable in signature.inputs) and name not in arrays:
            supply(name, value)
    for variable in signature.inputs:
        if variable.choices and variable.name in arrays:
            as_choices(viewer.data, arrays[variable.name], variable)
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
