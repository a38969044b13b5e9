"""Streams a file's samples through a model into an HDF5 result, for `predict` and for jobs."""

import functools
import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

from data_gen.datasets.cluster import ordered_map
from data_gen.datasets.writer import SampleWriter, attributes_of
from data_gen.errors import FieldcastError
from data_gen.formats import FileDataset, Layout, open_dataset
from data_gen.signature import Arrays
from data_gen.validation import Batch, check_batch
from models.bundles.bundle import Bundle
from models.inference.predictor import Policy, Prediction, Predictor
from models.inference.results.recorder import Recorder
from models.inference.results.stored import Result, lay_out_result
from models.inference.results.summary import Summary, summarise

CHUNK_CELLS = 2**21
"""Inputs and outputs in one chunk: enough to fill a GPU, and about a second of a CPU."""
MAX_CHUNK = 4096
MIN_CHUNKS = 8
"""Even a short run shows progress, and gives a cluster something to share out."""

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
    known = (bundle.equation, bundle.manifest.data)
    return open_dataset(paths, layout, bundle.signature, with_outputs, untrusted, *known)


class OnCluster:
    """Predicts on Ray's workers, each of which builds its engine once."""

    def __init__(self, bundle: Bundle, policy: Policy, device: str, address: str) -> None:
        self.bundle, self.policy, self.device, self.address = bundle, policy, device, address
        self.predictor: Predictor | None = None

    def __call__(self, batch: Batch) -> Prediction:
        self.predictor = self.predictor or Predictor(self.bundle, self.device)
        return self.predictor.predict(batch, self.policy)

    def map(self, batches: Iterable[Batch]) -> Iterator[Prediction]:
        return ordered_map(self, batches, self.address, gpu=self.device == "cuda")


class FileTask:
    """A dataset to be answered by a model, which the result calls `name`."""

    def __init__(
        self, dataset: FileDataset, bundle: Bundle, name: str, steps: int | None = None
    ) -> None:
        self.dataset, self.signature, self.steps = dataset, bundle.signature, steps
        self.recorder = Recorder(dataset, self.signature, self._batch(0, 1), steps)
        self.description = self.recorder.describe(name, bundle.version)

    def spans(self, start: int, stop: int | None = None) -> Iterator[tuple[int, int]]:
        shapes = map(self.description.shape, self.description.having("output"))
        fitting = CHUNK_CELLS // (self.dataset.sample_bytes // 4 + sum(map(math.prod, shapes)))
        size = max(1, min(fitting, MAX_CHUNK, -(-len(self.dataset) // MIN_CHUNKS)))
        return self.dataset.spans(size, start, stop)

    def read(self, start: int, stop: int) -> tuple[Batch, Arrays]:
        """The inputs, and what the result keeps of them."""
        batch = self._batch(start, stop)
        return batch, self.recorder.given(start, batch)

    def open(self, path: Path, identity: str) -> SampleWriter:
        """Go on with the unfinished result at `path` if it is this run's, or else begin one."""
        digest = hashlib.sha256(repr((identity, self.description)).encode()).hexdigest()[:32]
        if attributes_of(path).get("identity") != digest:
            path.unlink(missing_ok=True)
            lay_out_result(path, self.description, self.recorder.shared, digest)
        return SampleWriter(path)

    def _batch(self, start: int, stop: int) -> Batch:
        arrays = self.dataset.read(start, stop)
        inputs = {variable.name: arrays[variable.name] for variable in self.signature.inputs}
        return check_batch(self.signature, inputs, self.steps, start)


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
    cover what decides the answers beside the model: the policy and the inputs.
    """
    answer = predict.map if isinstance(predict, OnCluster) else functools.partial(map, predict)
    given: deque[Arrays] = deque()
    file = task.open(path, identity)

    def write(rows: Arrays, prediction: Prediction) -> None:
        file.append(rows | task.recorder.answered(prediction))

    def batches(reader: Executor) -> Iterator[Batch]:
        for batch, rows in _read_ahead(reader, task, task.spans(file.written)):
            if cancelled():
                raise Cancelled("The run was cancelled.")
            given.append(rows)
            yield batch

    try:
        with file, ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            done, writing = file.written, None
            progress(done, file.samples)
            for prediction in answer(batches(reader)):
                if writing:
                    writing.result()
                writing = writer.submit(write, given.popleft(), prediction)
                done += len(prediction)
                progress(done, file.samples)
            if writing:
                writing.result()
    finally:
        if not file.written:
            path.unlink(missing_ok=True)
    with Result(path) as result:
        return summarise(result)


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
