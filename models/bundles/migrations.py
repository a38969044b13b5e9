"""Brings a manifest of an earlier format up to date, in memory. The stored one never changes."""

from collections.abc import Callable
from typing import Any

from models.bundles.manifest import FORMAT_VERSION

Json = dict[str, Any]


def migrate(fields: Json) -> Json:
    for version in range(fields["format_version"], FORMAT_VERSION):
        fields = MIGRATIONS[version](fields) | {"format_version": version + 1}
    return fields


def _from_format_1(fields: Json) -> Json:
    """Format 1 wrote a domain of [0, 1] and an interval of 1 where the data gave none."""
    signature, from_equation = fields["signature"], fields.get("equation") is not None
    axes = [
        axis | {"located": from_equation or (axis["start"], axis["stop"]) != (0, 1)}
        if axis["kind"] == "space"
        else axis
        for axis in signature["axes"]
    ]
    rollout = signature["rollout"] or _history_by_name(signature)
    if rollout:
        rollout = rollout | {"timed": from_equation or rollout["interval"] != 1}
    return fields | {"signature": signature | {"axes": axes, "rollout": rollout}}


def _history_by_name(signature: Json) -> Json | None:
    """Format 1 knew the past frames of an output `X` only by their name, `X_history`."""
    frames = {
        axis["name"]: axis["size"] for axis in signature["axes"] if axis["kind"] == "component"
    }
    inputs = {variable["name"]: variable["axes"] for variable in signature["inputs"]}
    state, lengths = [], set()
    for output in signature["outputs"]:
        name, future = f"{output['name']}_history", output["axes"]
        past = inputs.get(name)
        if past and future and past[1:] == future[1:] and {past[0], future[0]} <= frames.keys():
            state.append((name, output["name"]))
            lengths.add(frames[past[0]])
    if len(lengths) != 1:
        return None
    return {"state": state, "history": lengths.pop(), "interval": 1.0}


MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_format_1}
"""From each format to the next."""
