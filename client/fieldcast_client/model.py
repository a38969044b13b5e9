"""One served model."""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fieldcast_client.arrays import NPZ, Arrays, as_arrays, decode, encode
from fieldcast_client.batches import Answer, Batch, samples_per_request
from fieldcast_client.connection import Connection, route
from fieldcast_client.errors import (
    InputError,
    RefusedError,
    RefusedWarning,
    UnreachableError,
    from_problem,
)
from fieldcast_client.prediction import Prediction
from fieldcast_client.progress import Progress, reporting

Named = Mapping[str, ArrayLike]
Inputs = Named | ArrayLike
"""Arrays by name, or a bare array for a model that requires only one."""


class Policy(TypedDict, total=False):
    """What is left out is the model's default."""

    steps: int | None
    tolerance: float | None
    fallback: Literal["solver", "refuse", "none"] | None


class Options(Policy, total=False):
    batch_size: int
    """Samples per request, instead of about 8 MB of them."""
    progress: Progress


class Model:
    """Each method takes one sample, or a batch of any size along one extra leading axis."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self.name = name
        self.card: dict[str, Any] = connection.json("GET", route("models", name))
        self.signature: dict[str, Any] = self.card["signature"]

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(self._ranks(side)) for side in ("inputs", "outputs"))
        return f"<Model {self.name}: {inputs} -> {outputs}>"

    def example(self, seed: int = 0) -> Arrays:
        """One ordinary input, with no sample axis. Each seed gives its own."""
        path = route("models", self.name, "example")
        response = self._connection.fetch(
            "GET", path, query={"seed": seed}, headers={"Accept": NPZ}
        )
        return decode(response.content)

    def predict(
        self, inputs: Inputs, *, strict: bool = False, **options: Unpack[Options]
    ) -> Prediction:
        """A lone sample that is refused raises `RefusedError`.

        In a batch its outputs are NaN and a `RefusedWarning` says so, unless `strict` is set.
        """
        prediction = Prediction.of(*self._call("predict", {"": self._named(inputs)}, options))
        refused = np.flatnonzero(prediction.refused).tolist()
        if refused:
            message = (
                f"{self.name} refused {len(refused)} of {prediction.source.size} samples."
                f" Sample {refused[0]}: {prediction.reason[refused[0]]}"
            )
            if strict:
                raise RefusedError(message, {"samples": refused})
            warnings.warn(f"{message} Their outputs are NaN.", RefusedWarning, stacklevel=2)
        return prediction

    def solve(self, inputs: Inputs, **options: Unpack[Options]) -> Prediction:
        """The classical solver's answer, for the equation on which the model was trained."""
        return Prediction.of(*self._call("solve", {"": self._named(inputs)}, options))

    def frames(self, inputs: Inputs, **policy: Unpack[Policy]) -> Iterator[Prediction]:
        """A rollout's frames as the server computes them, each with no steps axis."""
        with self._connection.open(
            "POST",
            route("models", self.name, "predict"),
            query={**policy, "stream": True},
            body=encode(self._named(inputs)),
            headers={"Content-Type": NPZ, "Accept": "application/x-ndjson"},
        ) as response:
            for line in map(json.loads, response.iter_lines()):
                if "error" in line:
                    raise from_problem(line["error"])
                if line.get("done"):
                    return
                yield _frame(line, response.headers.get("Fieldcast-Version", ""))
        raise UnreachableError("The rollout ended before its last frame.")

    def vjp(self, inputs: Inputs, cotangents: Named, **options: Unpack[Options]) -> Arrays:
        """The gradient of sum(cotangents * outputs) with respect to each input that was given."""
        groups = {"inputs.": self._named(inputs), "cotangents.": as_arrays(cotangents)}
        return self._call("vjp", groups, options)[0]

    def jvp(self, inputs: Inputs, tangents: Named, **options: Unpack[Options]) -> Arrays:
        """How each output changes as the inputs move along `tangents`."""
        groups = {"inputs.": self._named(inputs), "tangents.": as_arrays(tangents)}
        return self._call("jvp", groups, options)[0]

    def hvp(
        self, inputs: Inputs, cotangents: Named, tangents: Named, **options: Unpack[Options]
    ) -> Arrays:
        """How the result of `vjp` changes as the inputs move along `tangents`."""
        groups = {
            "inputs.": self._named(inputs),
            "cotangents.": as_arrays(cotangents),
            "tangents.": as_arrays(tangents),
        }
        return self._call("hvp", groups, options)[0]

    def _call(self, action: str, groups: dict[str, Arrays], options: Options) -> Answer:
        """Post `groups` of arrays, each under its prefix. The first group is the inputs."""
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"{action}() has no option {min(unknown)!r}. Its options are {known}.")
        query = {name: options.get(name) for name in Policy.__optional_keys__}

        def send(arrays: Arrays) -> Answer:
            response = self._connection.fetch(
                "POST",
                route("models", self.name, action),
                query=query,
                body=encode(arrays),
                headers={"Content-Type": NPZ, "Accept": NPZ},
            )
            return decode(response.content), response.headers.get("Fieldcast-Version", "")

        arrays: Arrays = {}
        batched = []
        for prefix, group in groups.items():
            ranks = self._ranks("outputs" if prefix == "cotangents." else "inputs")
            arrays |= {prefix + name: array for name, array in group.items()}
            batched += [prefix + n for n, a in group.items() if a.ndim - 1 == ranks.get(n)]
        inputs = next(iter(groups.values()))
        shared = [name for name in inputs if f"inputs.{name}" not in batched]
        batch = Batch(arrays, batched, send, summed=shared if "cotangents." in groups else ())
        size = options.get("batch_size") or samples_per_request(
            self.signature, inputs, options.get("steps")
        )
        with reporting(options.get("progress"), self.name) as report:
            return batch.run(max(1, size), report)

    def _named(self, inputs: Inputs) -> Arrays:
        if isinstance(inputs, Mapping):
            return as_arrays(inputs)
        variables = self.signature["inputs"]
        required = [v["name"] for v in variables if v["default"] is None and not v["domain"]]
        if len(required) != 1:
            names = ", ".join(self._ranks("inputs"))
            raise InputError(f"{self.name} takes {names}. Pass them in a dict, by name.")
        return as_arrays({required[0]: inputs})

    def _ranks(self, side: str) -> dict[str, int]:
        return {variable["name"]: len(variable["axes"]) for variable in self.signature[side]}


def _frame(line: dict[str, Any], version: str) -> Prediction:
    source = np.asarray(line["source"])
    arrays = {name: _floats(value) for name, value in line["outputs"].items()}
    arrays |= {"source": source, "error_bound": np.asarray(line["error_bound"], np.float32)}
    if "reason" in line:
        reasons = [reason or "" for reason in np.ravel(line["reason"])]
        arrays["reason"] = np.reshape(reasons, source.shape)
    return Prediction.of(arrays, version)


def _floats(value: Any) -> np.ndarray:
    """JSON writes a refused sample of a batch as one null."""
    if isinstance(value, list) and None in value:
        return np.stack(np.broadcast_arrays(*(np.asarray(row, np.float32) for row in value)))
    return np.asarray(value, np.float32)
