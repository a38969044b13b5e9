"""Streams a file's samples through a model into an HDF5 result, for `predict` and for jobs."""

import functools
import hashlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

from data_gen.datasets.cluster import ordered_map
from data_gen.datasets.writer import SampleWriter, attributes_of
from data_gen.errors import FieldcastError
from data_gen.formats import FileDataset, Layout, open_dataset
from data_gen.own_solver.solver import OwnSolver
from data_gen.signature import Arrays
from data_gen.validation import Batch, during
from models.bundles.bundle import Bundle
from models.inference.predictor import Policy, Prediction, Predictor
from models.inference.quantities.selector import Selector
from models.inference.regridded import OwnNodes
from models.inference.results.recorder import Recorder
from models.inference.results.stored import Result, lay_out_result
from models.inference.results.summary import Summary, summarise

CHUNK_CELLS = 2**21
"""Inputs and outputs in one chunk: enough to fill a GPU, and about a second of a CPU."""
MAX_CHUNK = 4096
MIN_CHUNKS = 8
"""Even a short run shows progress, and gives a cluster something to share out."""
SOLVER_SECONDS = 5
"""A chunk may be longer than that share if the solver would take no more than this over it."""

Predict = Callable[[Batch], Prediction]


class Cancelled(FieldcastError):
    """The caller asked for the run to stop. It can be resumed."""


def bundle_data(
    bundle: Bundle,
    paths: Path | Sequence[Path],
    layout: Layout = Layout(),  # noqa: B008 - immutable
    with_outputs: bool = True,
    untrusted: bool = False,
) -> FileDataset:
    """Samples for this model, provided that they pose the problem that it learned."""
    known = (bundle.equation, bundle.manifest.data, bundle.examples)
    return open_dataset(paths, layout, bundle.signature, with_outputs, untrusted, *known)


class OnCluster:
    """Predicts on Ray's workers, each of which builds its engine once."""

    def __init__(
        self,
        bundle: Bundle,
        policy: Policy,
        device: str,
        address: str,
        solver: OwnSolver | None = None,
    ) -> None:
        self.bundle, self.policy, self.device, self.address = bundle, policy, device, address
        # Ray already has a worker on each core.
        self.solver = solver and solver.replace(workers=1, threads=1)
        self.predictor: Predictor | None = None

    def __call__(self, batch: Batch) -> Prediction:
        self.predictor = self.predictor or Predictor(self.bundle, self.device, self.solver)
        return self.predictor.predict(batch, self.policy)

    def map(self, batches: Iterable[Batch]) -> Iterator[Prediction]:
        return ordered_map(self, batches, self.address, gpu=self.device == "cuda")


class FileTask:
    """A dataset to be answered by a model, which the result calls `name`.

    The answers are on the dataset's own nodes. Its batches are to be predicted by `self.policy`.
    """

    def __init__(
        self,
        dataset: FileDataset,
        bundle: Bundle,
        name: str,
        policy: Policy,
        steps: int | None = None,
    ) -> None:
        Selector(bundle).check(policy.selection)
        self.dataset, self.steps = dataset, steps
        self._own = OwnNodes(bundle, dataset.signature, policy)
        self.policy = self._own.policy
        # Under any other fallback, each answer has been judged already.
        self.tolerance = self._own.acceptance.tolerance if policy.fallback == "none" else None
        self._recorder = Recorder(dataset, self._own.signature, self._batches(0, 1)[1], steps)
        self.description = self._recorder.describe(name, bundle.version)
        self._solved_quickly = 0

    def spans(self, start: int, stop: int | None = None) -> Iterator[tuple[int, int]]:
        model = self._own.model
        sizes = {axis.name: axis.size for axis in (*model.axes, *self.dataset.signature.axes)}
        sizes |= {a.name: self.steps for a in model.axes if a.kind == "steps" and self.steps}
        # The fields take memory even where only quantities are kept.
        answers = {*model.outputs, *self._own.signature.outputs}
        cells = sum(math.prod(sizes[axis] for axis in variable.axes) for variable in answers)
        fitting = CHUNK_CELLS // (self.dataset.sample_bytes // 4 + cells)
        share = -(-len(self.dataset) // MIN_CHUNKS)
        stop = len(self.dataset) if stop is None else stop
        while start < stop:
            size = max(1, min(fitting, MAX_CHUNK, max(share, self._solved_quickly)))
            span = next(self.dataset.spans(size, start, min(stop, start + size)))
            yield span
            start = span[1]

    def timed(self, predict: Predict, batch: Batch) -> Prediction:
        """Much of a solver's cost is for each call, so one that is quick gets longer `spans`."""
        began = time.perf_counter()
        prediction = predict(batch)
        if solved := int((prediction.source == "solver").sum()):
            self._solved_quickly = int(solved * SOLVER_SECONDS / (time.perf_counter() - began))
        return prediction

    def read(self, start: int, stop: int) -> tuple[Batch, Arrays]:
        """The inputs, and what the result keeps of them."""
        batch, given = self._batches(start, stop)
        return batch, self._recorder.given(start, given)

    def answered(self, prediction: Prediction, start: int) -> Arrays:
        """What the result keeps of the prediction for the samples from `start` on."""
        return self._recorder.answered(self._own.answer(prediction), start)

    def open(self, path: Path, identity: str) -> SampleWriter:
        """Go on with the unfinished result at `path` if it is this run's, or else begin one."""
        run = repr((identity, self.policy, self.description))
        digest = hashlib.sha256(run.encode()).hexdigest()[:32]
        if attributes_of(path).get("identity") != digest:
            path.unlink(missing_ok=True)
            lay_out_result(path, self.description, self._recorder.shared, digest)
        return SampleWriter(path)

    def _batches(self, start: int, stop: int) -> tuple[Batch, Batch]:
        """These samples as the model takes them, and as the dataset has them."""
        arrays = self.dataset.read(start, stop)
        batch = self._own.batch(arrays, self.steps, start)
        return batch, Batch(during(self._own.model, arrays, 0, batch.steps or 0), batch.steps)


def predict_file(
    task: FileTask,
    predict: Predict,
    path: Path,
    *,
    identity: str = "",
    progress: Callable[[int, int], None] = lambda done, total: None,
    cancelled: Callable[[], bool] = lambda: False,
) -> Summary:
    """Fill the working file `path`, which the caller has to itself and then delivers.

    A run that was stopped in any way goes on where it was, if `identity` is the same. That must
    cover what decides the answers beside the model and the policy: the inputs.
    """
    in_turn = functools.partial(map, functools.partial(task.timed, predict))
    answer = predict.map if isinstance(predict, OnCluster) else in_turn
    given: deque[Arrays] = deque()
    file = task.open(path, identity)

    def write(rows: Arrays, prediction: Prediction) -> None:
        file.append(rows | task.answered(prediction, file.written))

    def batches(reader: Executor) -> Iterator[Batch]:
        for batch, rows in _read_ahead(reader, task, task.spans(file.written)):
            if cancelled():
                raise Cancelled("The run was cancelled.")
            given.append(rows)
            yield batch

    try:
        with file, ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            writing: Future[None] = writer.submit(lambda: None)
            for prediction in answer(batches(reader)):
                writing.result()
                progress(file.written, file.samples)
                writing = writer.submit(write, given.popleft(), prediction)
            writing.result()
            progress(file.written, file.samples)
    finally:
        if not file.written:
            path.unlink(missing_ok=True)
    with Result(path) as result:
        return summarise(result, task.tolerance)


def _read_ahead(
    reader: Executor, task: FileTask, spans: Iterable[tuple[int, int]]
) -> Iterator[tuple[Batch, Arrays]]:
    futures: Iterator[Future[tuple[Batch, Arrays]]] = (
        reader.submit(task.read, *span) for span in spans
    )
    pending = next(futures, None)
    while pending:
        ready, pending = pending.result(), next(futures, None)
        yield ready
