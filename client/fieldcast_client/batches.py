"""Sends a batch of any size as requests that a server will take, and joins the answers."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldcast_client.arrays import Arrays
from fieldcast_client.errors import ConflictError, FieldcastError, InputError, LimitError
from fieldcast_client.progress import Report

NUMBERS_PER_REQUEST = 2**21
"""Inputs and outputs together: 8 MB, which hides a round trip and leaves the queue to others."""
IN_FLIGHT = 2
"""One request is computed while the next one travels."""

Answer = tuple[Arrays, str]
"""Named arrays, and the version of the model that gave them."""


@dataclass
class Batch:
    """`arrays` whose names are in `batched` lead with a sample axis; the samples share the rest."""

    arrays: Arrays
    batched: Collection[str]
    send: Callable[[Arrays], Answer]
    summed: Collection[str] = ()
    """Answers with no sample axis, to be added up: the gradients of shared inputs."""

    def __post_init__(self) -> None:
        counts = {name: len(self.arrays[name]) for name in self.batched}
        self.count = max(counts.values(), default=0)
        if len(set(counts.values())) > 1:
            got = ", ".join(f"{count} in {name}" for name, count in counts.items())
            raise InputError(f"The arrays differ in their number of samples: {got}.")

    def run(self, size: int, report: Report) -> Answer:
        """Ask `size` samples at a time. One version of the model answers them all."""
        if not self.count:
            return self.send(self.arrays)
        for _ in range(3):
            answer = self._run_on_one_version(size, report)
            if answer is not None:
                return answer
        raise ConflictError(
            "The model's version kept changing. Do the replicas serve the same one?"
        )

    def _run_on_one_version(self, size: int, report: Report) -> Answer | None:
        joined: Arrays = {}
        versions = set()
        for part, (arrays, version) in self._answers(size):
            versions.add(version)
            if len(versions) > 1:
                return None
            self._place(joined, part, arrays)
            report(part.stop, self.count)
        return joined, versions.pop()

    def _answers(self, size: int) -> Iterator[tuple[slice, Answer]]:
        if self.count <= size:
            yield from self._ask(slice(0, self.count))
            return
        pool = ThreadPoolExecutor(IN_FLIGHT)
        pending: deque[Future[list[tuple[slice, Answer]]]] = deque()
        try:
            for start in range(0, self.count, size):
                pending.append(pool.submit(self._ask, slice(start, min(start + size, self.count))))
                if len(pending) == IN_FLIGHT:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, part: slice) -> list[tuple[slice, Answer]]:
        arrays = self.arrays | {name: self.arrays[name][part] for name in self.batched}
        try:
            return [(part, self.send(arrays))]
        except FieldcastError as error:
            middle = (part.start + part.stop) // 2
            if not isinstance(error, LimitError) or middle == part.start:
                error.renumber(part.start)
                raise
        return self._ask(slice(part.start, middle)) + self._ask(slice(middle, part.stop))

    def _place(self, joined: Arrays, part: slice, arrays: Arrays) -> None:
        for name, value in arrays.items():
            if name in self.summed:
                joined[name] = np.asarray(joined.get(name, 0) + value, value.dtype)
                continue
            if name not in joined:
                shape = (self.count, *value.shape[1:])
                text = value.dtype.kind == "U"
                joined[name] = np.full(shape, "", object) if text else np.empty(shape, value.dtype)
            joined[name][part] = value


def samples_per_request(signature: dict[str, Any], inputs: Arrays, steps: int | None) -> int:
    sizes = {axis["name"]: axis["size"] for axis in signature["axes"]}
    sizes |= {a["name"]: steps for a in signature["axes"] if steps and a["kind"] == "steps"}
    for variable in signature["inputs"]:
        if variable["name"] in inputs:
            shape = inputs[variable["name"]].shape
            sizes.update(zip(reversed(variable["axes"]), reversed(shape), strict=False))
    variables = signature["inputs"] + signature["outputs"]
    numbers = sum(math.prod(sizes[axis] for axis in v["axes"]) for v in variables)
    return max(1, NUMBERS_PER_REQUEST // max(1, numbers))
