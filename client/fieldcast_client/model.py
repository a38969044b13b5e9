"""One served model."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import unquote

import numpy as np
from numpy.typing import ArrayLike

from fieldcast_client.arrays import (
    NPY,
    NPZ,
    Arrays,
    as_arrays,
    decode,
    decode_one,
    encode,
    encode_one,
)
from fieldcast_client.batches import Answer, Batch, samples_per_request
from fieldcast_client.connection import Connection, Response, route
from fieldcast_client.errors import (
    InputError,
    RefusedError,
    RefusedWarning,
    UnreachableError,
    from_problem,
)
from fieldcast_client.prediction import Prediction
from fieldcast_client.progress import Progress, reporting
from fieldcast_client.variables import DATES, as_seconds, in_order

Named = Mapping[str, ArrayLike | Mapping[str, ArrayLike]]
Inputs = Named | ArrayLike
"""Arrays by name, or a bare array for a model that requires only one."""


class Policy(TypedDict, total=False):
    """What is left out is the model's default."""

    steps: int | None
    tolerance: float | None
    fallback: Literal["solver", "refuse", "none"] | None
    quantity: Mapping[str, str] | Sequence[str] | str | None
    """As {"peak": "max(T)"}, or "peak:max(T)"."""
    within: Mapping[str, float] | Sequence[str] | str | None
    fields: bool | None
    bands: bool | None


def as_query(policy: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: [f"{k}:{v}" for k, v in value.items()] if isinstance(value, Mapping) else value
        for name, value in policy.items()
    }


class Options(Policy, total=False):
    batch_size: int
    """Samples per request, instead of about 8 MB of them."""
    progress: Progress


class Model:
    """Each method takes one sample, or a batch of any size along one extra leading axis."""

    def __init__(self, connection: Connection, name: str, version: str | None = None) -> None:
        self._connection = connection
        self._pin = {"version": version}
        self.name = name
        self.card: dict[str, Any] = connection.json("GET", route("models", name), query=self._pin)
        self.signature: dict[str, Any] = self.card["signature"]
        variables = self.signature["inputs"] + self.signature["outputs"]
        self._gaps = {v["name"] for v in variables if v.get("gaps")}
        self.choices = {v["name"]: v["choices"] for v in variables if v.get("choices")}
        """The words that each input takes, if it is a choice."""
        wide = [v["name"] for v in variables if v.get("dtype", "float32") != "float32"]
        self._exact = {prefix + name for name in wide for prefix in ("", "inputs.")}
        self.labels = {a["name"]: a["labels"] for a in self.signature["axes"] if a.get("labels")}
        """The names along each axis that has them, such as the sensors'."""
        self._variables = {v["name"]: v for v in variables}
        required = [v for v in self.signature["inputs"] if v["default"] is None and not v["domain"]]
        self._required = [v["name"] for v in required]
        self._fits_npy = len(required) == 1 and bool(required[0]["axes"])
        self._as_on_card = True
        """npy holds no name, and so is used only until another version answers."""
        precise = any(v.get("dtype") == "float64" for v in self.signature["outputs"])
        self._dtype = "float64" if precise else "float32"

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(self._ranks(side)) for side in ("inputs", "outputs"))
        return f"<Model {self.name}: {inputs} -> {outputs}>"

    def example(self, seed: int = 0) -> Arrays:
        """One ordinary input, with no sample axis. Each seed gives its own."""
        path = route("models", self.name, "example")
        response = self._connection.fetch(
            "GET", path, query={"seed": seed, **self._pin}, headers={"Accept": NPZ}
        )
        inputs = decode(response.content)
        return inputs | {n: np.asarray(words[inputs[n]]) for n, words in self.choices.items()}

    def predict(
        self, inputs: Inputs, *, strict: bool = False, **options: Unpack[Options]
    ) -> Prediction:
        """A lone sample that is refused raises `RefusedError`.

        In a batch its outputs are NaN and a `RefusedWarning` says so, unless `strict` is set.
        """
        prediction = Prediction.of(*self._call("predict", {"": self._named(inputs)}, options))
        if prediction.source.ndim and (refused := np.flatnonzero(prediction.refused).tolist()):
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
        """A rollout's frames as they are computed, each with its `time` and no steps axis."""
        with self._connection.open(
            "POST",
            route("models", self.name, "predict"),
            query={**as_query(policy), **self._pin, "stream": True},
            body=encode(self._named(inputs), self._exact),
            headers={"Content-Type": NPZ, "Accept": "application/x-ndjson"},
        ) as response:
            for line in map(json.loads, response.lines()):
                if "error" in line:
                    raise from_problem(line["error"])
                if line.get("done"):
                    return
                yield _frame(line, response.headers.get("Fieldcast-Version", ""), self._dtype)
        raise UnreachableError("The rollout ended before its last frame.")

    def vjp(self, inputs: Inputs, cotangents: Named, **options: Unpack[Options]) -> Arrays:
        """The gradient of sum(cotangents * outputs) for each input of floats but a mesh."""
        groups = {"inputs.": self._named(inputs), "cotangents.": self._arrays(cotangents)}
        return self._call("vjp", groups, options)[0]

    def jvp(self, inputs: Inputs, tangents: Named, **options: Unpack[Options]) -> Arrays:
        """How each output changes as the inputs move along `tangents`."""
        groups = {"inputs.": self._named(inputs), "tangents.": self._arrays(tangents)}
        return self._call("jvp", groups, options)[0]

    def hvp(
        self, inputs: Inputs, cotangents: Named, tangents: Named, **options: Unpack[Options]
    ) -> Arrays:
        """How the result of `vjp` changes as the inputs move along `tangents`."""
        groups = {
            "inputs.": self._named(inputs),
            "cotangents.": self._arrays(cotangents),
            "tangents.": self._arrays(tangents),
        }
        return self._call("hvp", groups, options)[0]

    def _call(self, action: str, groups: dict[str, Arrays], options: Options) -> Answer:
        """Post `groups` of arrays, each under its prefix. The first group is the inputs."""
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"{action}() has no option {min(unknown)!r}. Its options are {known}.")
        asked = {name: value for name, value in options.items() if name in Policy.__optional_keys__}
        query = as_query(asked) | self._pin
        arrays: Arrays = {}
        batched = []
        for prefix, group in groups.items():
            ranks = self._answer_ranks(query) if prefix == "cotangents." else self._ranks("inputs")
            arrays |= {prefix + name: array for name, array in group.items()}
            batched += [prefix + n for n, a in group.items() if a.ndim - 1 == ranks.get(n)]
        if not batched:
            return self._post(action, query, arrays, lone="" in groups)
        inputs, send = next(iter(groups.values())), partial(self._post, action, query)
        shared = [name for name in inputs if f"inputs.{name}" not in batched]
        batch = Batch(arrays, batched, send, summed=shared if "cotangents." in groups else ())
        size = options.get("batch_size") or samples_per_request(
            self.signature, inputs, options.get("steps")
        )
        with reporting(options.get("progress"), self.name) as report:
            return batch.run(max(1, size), report)

    def _post(
        self, action: str, query: Mapping[str, Any], arrays: Arrays, lone: bool = False
    ) -> Answer:
        """npy is quicker, where it will do. Only a `lone` prediction has its marks in headers."""
        unnamed, lone = self._fits_npy and self._as_on_card, lone and self._as_on_card
        if unnamed and list(arrays) == self._required:
            [(name, array)] = arrays.items()
            media, body = NPY, encode_one(array, name in self._exact)
        else:
            media, body = NPZ, encode(arrays, self._exact)
        headers = {"Content-Type": media, "Accept": f"{NPY}, {NPZ};q=0.5" if lone else NPZ}
        path = route("models", self.name, action)
        response = self._connection.fetch("POST", path, query=query, body=body, headers=headers)
        version = response.headers.get("Fieldcast-Version", "")
        if version != self.card["version"] and NPY in (media, response.headers["Content-Type"]):
            self._as_on_card = False
            return self._post(action, query, arrays)
        return self._decoded(response), version

    def _decoded(self, response: Response) -> Arrays:
        headers = response.headers
        if headers.get("Content-Type") != NPY:
            return decode(response.content)
        return {
            self.signature["outputs"][0]["name"]: decode_one(response.content),
            "source": np.asarray(headers["Fieldcast-Source"]),
            "error_bound": np.asarray(float(headers.get("Fieldcast-Error-Bound", "nan")), "f4"),
            "reason": np.asarray(unquote(headers.get("Fieldcast-Reason", ""))),
        }

    def _named(self, inputs: Inputs) -> Arrays:
        if isinstance(inputs, Mapping):
            return self._arrays(inputs)
        if len(self._required) != 1:
            names = ", ".join(self._ranks("inputs"))
            raise InputError(f"{self.name} takes {names}. Pass them in a dict, by name.")
        return self._arrays({self._required[0]: inputs})

    def _arrays(self, named: Named) -> Arrays:
        values: dict[str, Any] = dict(named)
        for name in values.keys() & self._variables.keys():
            variable = self._variables[name]
            if variable["units"] == DATES:
                values[name] = as_seconds(name, values[name], self.card["data"].get("zoned"))
            elif variable["axes"] and (labels := self.labels.get(variable["axes"][-1])):
                values[name] = in_order(name, values[name], labels)
        return as_arrays(values, self._gaps, self.choices)

    def _answer_ranks(self, query: Mapping[str, Any]) -> dict[str, int]:
        """A quantity keeps its output's steps and components, and loses its other axes."""
        kept = {a["name"] for a in self.signature["axes"] if a["kind"] in ("steps", "component")}
        axes = {v["name"]: v["axes"] for v in self.signature["outputs"]}
        ranks = self._ranks("outputs")
        for name, output in quantity_outputs(query).items():
            ranks[name] = len(kept.intersection(axes.get(output, ())))
        return ranks

    def _ranks(self, side: str) -> dict[str, int]:
        return {variable["name"]: len(variable["axes"]) for variable in self.signature[side]}


def quantity_outputs(query: Mapping[str, Any]) -> dict[str, str]:
    """Each quantity's name, and that of the output which it is taken from."""
    texts = query.get("quantity") or []
    pairs = (text.partition(":") for text in ([texts] if isinstance(texts, str) else texts))
    return {
        name.strip(): expression.partition("(")[2].rpartition(")")[0].partition(",")[0].strip()
        for name, _, expression in pairs
    }


def _frame(line: dict[str, Any], version: str, dtype: str) -> Prediction:
    source = np.asarray(line["source"])
    values = dict(line["outputs"])
    for name, quantity in line.get("quantities", {}).items():
        values |= {name: quantity["value"], f"{name}_bound": quantity["bound"]}
    for name, band in line.get("bands", {}).items():
        values |= {f"{name}_band": band, f"{name}_error_bound": line["error_bounds"][name]}
    arrays = {name: _floats(value, source, dtype) for name, value in values.items()}
    arrays |= {"source": source, "error_bound": np.asarray(line["error_bound"], np.float32)}
    if "reason" in line:
        reasons = [reason or "" for reason in np.ravel(line["reason"])]
        arrays["reason"] = np.reshape(reasons, source.shape)
    return replace(Prediction.of(arrays, version), time=np.asarray(line["time"], float)[()])


def _floats(value: Any, source: np.ndarray, dtype: str) -> np.ndarray:
    """JSON writes a gap as null, and a refused sample of a batch as one null."""
    if (source == "refused").any():
        return np.stack(np.broadcast_arrays(*(np.asarray(row, dtype) for row in value)))
    return np.asarray(value, dtype)
