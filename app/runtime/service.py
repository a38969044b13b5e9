"""What every route, protocol and job asks for, whatever the wire format."""

import math
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from functools import partial

import numpy as np

from app.errors import Refused, ServiceError
from app.runtime.batching import Batcher, join_predictions
from app.runtime.catalogue import Catalogue
from app.runtime.memory import MemoryBudget, find_devices, measure, usable_memory
from app.runtime.metrics import Metrics
from app.runtime.served import Served
from app.runtime.threads import WorkThreads
from app.settings import MB, ServerSettings
from data_gen.arrays import join
from data_gen.equations.base import Equation
from data_gen.errors import LimitError
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.engine.cores import usable_cores
from models.inference.derivatives import differentiate
from models.inference.predictor import Policy, Prediction
from models.inference.solving import solve_batch

NODE_BYTES = 2048
"""Memory allowed for each node of one field: a few layers' activations, or a solver's vectors."""
SOLVER_TURN_SECONDS = 0.25
STREAM_SAMPLES = 16
"""A stream's doubted samples are solved all at once, so this is its cap on solver work."""


class Service:
    """Slow work has threads of its own, so it never holds up a surrogate's answer."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.devices = find_devices(settings.device)
        self.device_memory = min(map(usable_memory, self.devices))
        self.metrics = metrics = Metrics()
        self.memory = MemoryBudget(int(settings.max_queue_mb * MB))
        self.batcher = Batcher(self.devices, settings.max_wait, metrics)
        self.catalogue = Catalogue(settings, self.devices)
        # A GPU's libraries keep their plans by thread, so there the threads stay.
        for_torch = partial(WorkThreads, passing=self.devices[0].type == "cpu")
        self.solvers = for_torch("solver", min(4, max(2, usable_cores() // 4)), places=64)
        self.derivatives = for_torch("derivatives", 1, places=64)
        self.streams = for_torch("streams", 16, places=64)
        self.uploads = for_torch("uploads", 2, places=32)
        self.examples = for_torch("examples", 2, places=256)
        self.codecs = WorkThreads("codecs", 2, places=0)
        metrics.queue_requests.set_function(lambda: self.batcher.waiting)
        metrics.queue_seconds.set_function(lambda: self.batcher.backlog)
        metrics.queue_bytes.set_function(lambda: self.memory.used)
        metrics.solver_requests.set_function(lambda: self.solvers.taken)
        metrics.models.set_function(lambda: len(self.catalogue.models))
        metrics.failed_bundles.set_function(lambda: len(self.catalogue.failed))

    def close(self) -> None:
        self.catalogue.close()
        slow = (self.streams, self.solvers, self.derivatives, self.uploads, self.examples)
        for pool in (*slow, self.codecs):
            pool.close()
        self.batcher.close()

    async def predict(
        self, model: Served, batch: Batch, policy: Policy, background: bool = False
    ) -> Prediction:
        """A `background` caller yields to all others, and has no cap on its time in the solver."""
        self._check_grid(model.signature, batch)
        if not background:
            self.batcher.check()
        prediction = await self.batcher.submit(model, batch, background)
        doubted = model.predictor.doubted(prediction, policy)
        if doubted.any():
            if policy.fallback != "solver" or model.predictor.equation is None:
                settle = model.predictor.settle
                prediction = await self.codecs.run(settle, batch, prediction, policy)
            elif background:
                prediction = await self._settle(model, batch, prediction, policy, math.inf)
            else:
                with self.solvers.place():
                    seconds = self.settings.max_solver_seconds
                    prediction = await self._settle(model, batch, prediction, policy, seconds)
            self._count_fallbacks(model, prediction)
        self.metrics.labelled(self.metrics.samples, model.name).inc(len(batch))
        return prediction

    async def frames(
        self, model: Served, batch: Batch, policy: Policy
    ) -> AsyncGenerator[Prediction, None]:
        """A rollout a frame at a time. The next is not computed until it is asked for."""
        self._check_grid(model.signature, batch)
        if len(batch) > STREAM_SAMPLES:
            expected = f"at most {STREAM_SAMPLES} in a stream"
            raise LimitError("inputs", f"{len(batch)} samples", expected, "Split the batch.")
        with self.streams.place():
            frames, last = model.predictor.frames(batch, policy), None
            while (frame := await self.streams.run(next, frames, None)) is not None:
                yield frame
                last = frame
        if last is not None:
            self._count_fallbacks(model, last)
        self.metrics.labelled(self.metrics.samples, model.name).inc(len(batch))

    async def solve(self, equation: Equation, signature: Signature, batch: Batch) -> Prediction:
        self._check_grid(signature, batch)

        def solved(samples: slice) -> Prediction:
            return solve_batch(equation, batch[samples], self.devices[0])

        seconds = self.settings.max_solver_seconds
        with self.solvers.place():
            parts, done = await self._take_turns(solved, np.ones(len(batch), bool), seconds)
        if done < len(batch):
            got = f"{len(batch)} samples, which would take longer"
            raise LimitError("inputs", got, f"at most {seconds:g} s of solving", "Split the batch.")
        return await self.codecs.run(join_predictions, parts)

    async def differentiate(
        self, model: Served, batch: Batch, policy: Policy, **directions: Arrays
    ) -> tuple[Arrays, Prediction]:
        """A derivative of the surrogate, and the prediction at which it was taken.

        The solver's answer has no derivative here, so what it would have answered is refused.
        """
        if policy.fallback == "solver":
            policy = replace(policy, fallback="refuse")
        with self.derivatives.place():
            prediction = await self.predict(model, batch, policy)
            raise_refusals(prediction, batch.batched, "Pass fallback=none to differentiate anyway.")
            surrogate = await self.derivatives.run(model.differentiable, len(directions))
            pieces = differentiate(surrogate, batch, self.device_memory // 4, **directions)
            parts = []
            while (part := await self.derivatives.run(next, pieces, None)) is not None:
                parts.append(part)
        return await self.codecs.run(join, parts), prediction

    async def _settle(
        self, model: Served, batch: Batch, estimate: Prediction, policy: Policy, seconds: float
    ) -> Prediction:
        def settle(policy: Policy, samples: slice) -> Prediction:
            return model.predictor.settle(batch[samples], estimate[samples], policy)

        doubted = model.predictor.doubted(estimate, policy)
        parts, done = await self._take_turns(partial(settle, policy), doubted, seconds)
        if done < len(batch):
            refusing = replace(policy, fallback="refuse")
            rest = await self.codecs.run(settle, refusing, slice(done, None))
            note = f" This request's {seconds:g} s in the solver ran out; submit a job."
            parts.append(replace(rest, reasons=[r and r + note for r in rest.reasons]))
        return await self.codecs.run(join_predictions, parts)

    async def _take_turns(
        self, work: Callable[[slice], Prediction], costly: Array, seconds: float
    ) -> tuple[list[Prediction], int]:
        """Run `work` on ever longer slices until `seconds` are spent; say how far it got.

        Between slices other requests get the solver, and one whose client has left ends.
        """

        def timed(samples: slice) -> tuple[Prediction, float]:
            began = time.perf_counter()
            return work(samples), time.perf_counter() - began

        pending = np.flatnonzero(costly)
        parts, done, count = [], 0, 1
        while done < len(costly) and seconds > 0:
            pending = pending[count:]
            stop = int(pending[0]) if len(pending) else len(costly)
            part, spent = await self.solvers.run(timed, slice(done, stop))
            parts.append(part)
            done, seconds = stop, seconds - spent
            # On a GPU a batch costs about what one sample does, however long that is.
            if spent < SOLVER_TURN_SECONDS * (16 if self.devices[0].type == "cuda" else 1):
                count *= 4
        return parts, done

    def _check_grid(self, signature: Signature, batch: Batch) -> None:
        nodes = measure(signature, batch).nodes
        if nodes > (most := self.device_memory // NODE_BYTES):
            field = max(batch.inputs, key=lambda name: batch.inputs[name].size)
            expected = f"at most {most:,}, which is what this server's memory allows"
            raise LimitError(field, f"a grid of {nodes:,} nodes", expected, "Use a coarser grid.")

    def _count_fallbacks(self, model: Served, prediction: Prediction) -> None:
        self.metrics.fallbacks.labels(model.name).inc(int((prediction.source == "solver").sum()))
        self.metrics.refusals.labels(model.name).inc(int((prediction.source == "refused").sum()))


def raise_refusals(
    prediction: Prediction, batched: bool, remedy: str = "", error: type[ServiceError] = Refused
) -> None:
    """For an answer that has no way to mark a refused sample."""
    refused = [i for i, source in enumerate(prediction.source.tolist()) if source == "refused"]
    if not refused:
        return
    reason = prediction.reasons[refused[0]].rstrip(".") + "."
    if not batched:
        raise error(f"Refused: {reason} {remedy}".rstrip(), reason=reason)
    summary = f"Refused {len(refused)} of {len(prediction)} samples. Sample {refused[0]}: {reason}"
    raise error(f"{summary} {remedy}".rstrip(), reason=reason, samples=refused[:100])
