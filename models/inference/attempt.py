"""One batch's way through the engine, which a rollout may take a few steps at a time."""

import numpy as np

from data_gen.arrays import sample_count
from data_gen.series import CARRIED
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch, during
from models.engine import Engine
from models.trust.guards import Guard, Verdict


class Attempt:
    """Calls the engine for a batch, and for the reference that the guard may ask to see as well.

    A model that does not step in time is one step long.
    """

    def __init__(self, engine: Engine, guard: Guard, batch: Batch) -> None:
        self.engine, self.guard, self.batch = engine, guard, batch
        self.steps = batch.steps or 1
        self.done = 0
        self.results: Arrays = {}
        """The outputs so far, with what the guard observed of them."""
        reference = guard.reference(batch)
        self.reference = Attempt(engine, guard, reference) if reference else None
        self._inputs = batch.inputs
        self._observer = guard.observer(batch)
        self._outputs: Arrays = {}

    @property
    def finished(self) -> bool:
        return self.done == self.steps

    def advance(self, steps: int | None = None) -> None:
        """Take at most this many more steps; by default, all."""
        count = min(steps or self.steps, self.steps - self.done)
        if count == self.steps:
            self.results = self.engine.predict(self._inputs, self.batch.steps, self._observer)
        else:
            self._extend(count)
        self.done += count
        if self.reference:
            self.reference.advance(count)

    def adopt(self, outputs: Arrays) -> None:
        """Finish with the surrogate's outputs from a pass that was made elsewhere."""
        self.results = self.engine.observe(self._inputs, outputs, self._observer)
        self.done = self.steps
        if self.reference:
            self.reference.advance()

    def verdict(self) -> Verdict:
        """The guard's view of the steps so far."""
        batch = self.batch
        if not self.finished:
            batch = Batch(during(self.guard.signature, batch.inputs, 0, self.done), self.done)
        reference = self.reference.results if self.reference else None
        return self.guard.judge(batch, self.results, reference)

    def _extend(self, count: int) -> None:
        signature, stop = self.guard.signature, self.done + count
        inputs = during(signature, self._inputs, self.done, stop)
        if signature.is_series and not self.done:
            # An empty hidden state starts from the history, and asks for the last state back.
            inputs = inputs | {CARRIED: np.empty((sample_count(inputs), 0), np.float32)}
        latest = self.engine.predict(inputs, count, self._observer)
        carried = {CARRIED: latest.pop(CARRIED)} if CARRIED in latest else {}
        frames = {variable.name: latest[variable.name] for variable in signature.outputs}
        for name, value in frames.items():
            if not self.done:
                shape = (len(value), self.steps, *value.shape[2:])
                self._outputs[name] = np.empty(shape, value.dtype)
            self._outputs[name][:, self.done : stop] = value
        observed = self.guard.extended(self.results, latest) if self.done else latest
        self.results = observed | {name: value[:, :stop] for name, value in self._outputs.items()}
        advanced = self.engine.surrogate.advance(
            to_tensors(self._inputs), to_tensors(frames | carried)
        )
        self._inputs = to_arrays(advanced)
