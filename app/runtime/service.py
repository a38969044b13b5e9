"""What every route, protocol and job asks for, whatever the wire format."""

from collections.abc import AsyncGenerator, Collection, Mapping
from dataclasses import replace
from functools import partial

from app.runtime.batching import Batcher
from app.runtime.catalogue import Catalogue
from app.runtime.derivative import Derivative, replaced
from app.runtime.devices import NODE_BYTES, find_devices, usable_memory
from app.runtime.extents import Extent, measure
from app.runtime.front import Front, raise_refusals
from app.runtime.memory import MemoryBudget
from app.runtime.metrics import Metrics
from app.runtime.served import Served
from app.runtime.solver import SolverQueue, with_notes
from app.runtime.threads import Turns, Work, WorkThreads
from app.settings import MB, ServerSettings
from data_gen.equations.base import Equation
from data_gen.errors import LimitError
from data_gen.signature import Arrays, Signature
from data_gen.validation import Batch
from models.engine.cores import usable_cores
from models.inference.derivatives import solver_refusal, varied
from models.inference.predictor import Policy, Prediction

PLACES = 64
SLOW_ROLLOUT_SECONDS = 0.5
STREAM_SAMPLES = 16
"""A stream's doubted samples are solved all at once, so this is its cap on solver work."""


class Service(Front[Served]):
    """Slow work has threads of its own, so it never holds up a surrogate's answer."""

    def __init__(self, settings: ServerSettings, ledger: memoryview) -> None:
        super().__init__(settings, MemoryBudget(int(settings.max_queue_mb * MB), ledger))
        self.devices = find_devices(settings.device)
        self.device_memory = min(map(usable_memory, self.devices))
        self.metrics = metrics = Metrics(self.counts)
        self.batcher = Batcher(self.devices, settings.max_wait, metrics)
        self.catalogue = Catalogue(settings, self.devices)
        # A GPU's libraries keep their plans by thread, so there the threads stay.
        on_cpu = self.devices[0].type == "cpu"
        for_torch = partial(WorkThreads, make_way=self.batcher.make_way if on_cpu else None)
        # Each waiting request has a thread, and a job has one more, so that any can have a turn.
        slots = min(4, max(2, usable_cores() // 4))
        solving = Turns(slots, spare=1, memory=self.device_memory)
        self.solvers = for_torch("solver", PLACES + 1, PLACES, turns=solving)
        # The kernels of a model's derivative may be used by one thread at a time.
        differentiating = Turns(1, memory=self.device_memory * 3 // 4)
        self.derivatives = for_torch("derivatives", PLACES, PLACES, turns=differentiating)
        # A stream takes no turns: one that paused might be holding its model's engine.
        self.streams = for_torch("streams", PLACES, PLACES)
        self.uploads = for_torch("uploads", 2, places=32)
        self.examples = for_torch("examples", 2, places=256)
        self._solver = SolverQueue(
            self.solvers, self.codecs, self.devices[0], settings.max_solver_seconds
        )
        self._slow = (self.streams, self.solvers, self.derivatives, self.uploads, self.examples)
        for threads in self._slow:
            metrics.busy_threads.labels(threads.name).set_function(partial(len, threads.busy))
        metrics.queue_requests.set_function(lambda: self.batcher.outstanding()[0])
        metrics.queue_seconds.set_function(lambda: self.batcher.outstanding()[1])
        metrics.queue_bytes.set_function(lambda: self.memory.used)
        metrics.solver_requests.set_function(lambda: self.solvers.taken)
        metrics.models.set_function(lambda: len(self.catalogue.models))
        metrics.failed_bundles.set_function(lambda: len(self.catalogue.failed))

    def close(self) -> None:
        self.catalogue.close()
        for threads in (*self._slow, self.codecs):
            threads.close()
        self.batcher.close()

    @property
    def waiting(self) -> int:
        return self.batcher.waiting

    async def find(self, name: str, version: str | None) -> Served:
        return await self.catalogue.find(name, version)

    async def check_queue(self, model: Served, body_bytes: int) -> None:
        self.batcher.check(model)

    async def predict(
        self, model: Served, batch: Batch, policy: Policy, background: bool = False
    ) -> Prediction:
        """A `background` caller yields to all others, and has no cap on its time in the solver."""
        extent = self._measured(model.signature, batch)
        if not background:
            model.predictor.selector.check(policy.selection)
            self.batcher.check(model)
        unsolvable = await self._foresee(model, batch, policy, background) if batch.steps else None
        if unsolvable:
            policy = replace(policy, fallback="refuse")
        ticket = self.batcher.submit(model, batch, extent, policy, background)
        prediction = await ticket.future
        if not ticket.trusted:
            prediction = await self._settled(model, batch, prediction, policy, background)
        self.metrics.labelled(self.metrics.samples, model.name).inc(ticket.count)
        return with_notes(prediction, unsolvable) if unsolvable else prediction

    async def frames(
        self, model: Served, batch: Batch, policy: Policy
    ) -> AsyncGenerator[Prediction, None]:
        model.predictor.selector.check(policy.selection)
        self._measured(model.signature, batch)
        if len(batch) > STREAM_SAMPLES:
            expected = f"at most {STREAM_SAMPLES} in a stream"
            raise LimitError("inputs", f"{len(batch)} samples", expected, "Split the batch.")
        with self.streams.place():
            frames, last = model.predictor.frames(batch, policy), None
            work = partial(Work, self.settings.max_solver_seconds)
            while (frame := await self.streams.run(next, frames, None, work=work())) is not None:
                yield frame
                last = frame
        if last is not None:
            self._count_fallbacks(model, last)
        self.metrics.labelled(self.metrics.samples, model.name).inc(len(batch))

    async def solve(self, equation: Equation, signature: Signature, batch: Batch) -> Prediction:
        self._measured(signature, batch)
        return await self._solver.solve(equation, signature, batch)

    async def differentiate(
        self,
        model: Served,
        batch: Batch,
        policy: Policy,
        wanted: Collection[str],
        directions: Mapping[str, Arrays],
    ) -> tuple[Arrays, Prediction]:
        """A prediction, and the derivative of whatever gave each sample of it.

        With cotangents, the derivative is in the `wanted` inputs; otherwise of those outputs.
        """
        remedy = "Pass fallback=none to differentiate the surrogate anyway."
        equation = model.predictor.equation if policy.fallback == "solver" else None
        if equation and (refusal := solver_refusal(equation, varied(wanted, **directions))):
            policy, remedy = replace(policy, fallback="refuse"), f"{refusal} {remedy}"
        model.predictor.selector.check(policy.selection)
        self._measured(model.signature, batch)
        derivative = Derivative(model, batch, policy, wanted, directions, self.device_memory // 4)
        with self.derivatives.place():
            result, prediction = await self._of_surrogate(derivative)
            raise_refusals(prediction, batch.batched, remedy)
            if not (solved := prediction.source == "solver").any():
                return result, prediction
            work = Work(self.settings.max_solver_seconds, derivative.memory_needed)
            of_solver = await self.solvers.run(derivative.of_solver, solved, work=work)
        if solved.all():
            return of_solver, prediction
        return await self.codecs.run(replaced, result, solved, of_solver), prediction

    async def _of_surrogate(self, derivative: Derivative) -> tuple[Arrays, Prediction]:
        """Its derivative, which may be left out if it answers no sample, and the prediction."""
        model, batch, policy = derivative.model, derivative.batch, derivative.policy
        # Only alone, as the engine must not wait for another derivative's turn to end.
        brief = derivative.brief and self.derivatives.make_way and self.derivatives.taken == 1
        work, on = Work(memory=derivative.memory_needed), self.batcher.errands if brief else None
        try:
            result, estimate = await self.derivatives.run(derivative.of_surrogate, work=work, on=on)
        except LimitError:
            # The solver's tape may still fit, and a refusal says more than this error.
            prediction = await self.predict(model, batch, policy)
            if "surrogate" in prediction.source:
                raise
            return {}, prediction
        prediction = await self._settled(model, batch, estimate, policy, background=False)
        self.metrics.labelled(self.metrics.samples, model.name).inc(len(batch))
        return result, prediction

    async def _foresee(
        self, model: Served, batch: Batch, policy: Policy, background: bool
    ) -> list[str]:
        """Before a slow rollout, why the solver could answer none of its samples, if so."""
        equation = model.predictor.equation
        if equation is None or policy.fallback != "solver":
            return []
        if model.times.seconds(measure(model.signature, batch)) < SLOW_ROLLOUT_SECONDS:
            return []
        causes = await self._solver.unsolvable(equation, batch, background)
        return [f"The solver cannot answer either: {cause}" for cause in causes]

    async def _settled(
        self, model: Served, batch: Batch, prediction: Prediction, policy: Policy, background: bool
    ) -> Prediction:
        doubted = model.predictor.doubted(prediction, policy)
        # The engine itself refuses a rollout that it sees to be hopeless.
        ended_early = batch.steps is not None and "refused" in prediction.source
        if ended_early:
            doubted &= prediction.source != "refused"
        if unsettled := any(doubted.tolist()):
            prediction = await self._solver.settle(model, batch, prediction, policy, background)
        if ended_early or unsettled:
            self._count_fallbacks(model, prediction)
        return prediction

    def _measured(self, signature: Signature, batch: Batch) -> Extent:
        """Refuses a grid that would not fit in memory."""
        extent = measure(signature, batch)
        if (nodes := extent.nodes) > (most := self.device_memory // NODE_BYTES):
            field = max(batch.inputs, key=lambda name: batch.inputs[name].size)
            expected = f"at most {most:,}, which is what this server's memory allows"
            raise LimitError(field, f"a grid of {nodes:,} nodes", expected, "Use a coarser grid.")
        return extent

    def _count_fallbacks(self, model: Served, prediction: Prediction) -> None:
        self.metrics.fallbacks.labels(model.name).inc(int((prediction.source == "solver").sum()))
        self.metrics.refusals.labels(model.name).inc(int((prediction.source == "refused").sum()))
