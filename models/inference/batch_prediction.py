"""Streams a file's samples through a model into an HDF5 result, for `predict` and for jobs."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from data_gen.datasets.cluster import ordered_map
from data_gen.datasets.dataset import Dataset
from data_gen.errors import FieldcastError
from data_gen.formats import FileDataset, Layout, open_dataset
from data_gen.signature import Arrays, Signature
from data_gen.validation import Batch, cells, check_batch
from models.bundles.bundle import Bundle
from models.inference.predictor import Policy, Prediction, Predictor
from models.inference.result_file import Columns, ResultFile, discard, partial_path

__all__ = ["Cancelled", "Summary", "bundle_data", "discard", "partial_path", "predict_file"]

CHUNK_CELLS = 2**21
"""Inputs and outputs in one chunk: enough to fill a GPU, and about a second of a CPU."""
MAX_CHUNK = 4096
MIN_CHUNKS = 8
"""Even a short run shows progress, and gives a cluster something to share out."""
REASON_BYTES = 320

Predict = Callable[[Batch], Prediction]


class Cancelled(FieldcastError):
    """The caller asked for the run to stop. It can be resumed."""


@dataclass(frozen=True)
class Summary:
    samples: int
    solver: int
    refused: int
    first_reason: str
    """Why the first refused sample was refused, or else why the first solved one was solved."""
    worst_bound: float | None = None


def bundle_data(
    bundle: Bundle,
    path: Path,
    layout: Layout = Layout(),  # noqa: B008 - immutable
    with_outputs: bool = True,
    untrusted: bool = False,
) -> FileDataset:
    """A file's samples for this model, provided that they pose the problem that it learned."""
    known = (bundle.equation, bundle.manifest.data)
    return open_dataset(path, layout, bundle.signature, with_outputs, untrusted, *known)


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


def predict_file(
    dataset: Dataset,
    signature: Signature,
    predict: Predict,
    path: Path,
    *,
    steps: int | None = None,
    identity: str = "",
    progress: Callable[[int, int], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
) -> Summary:
    """Write each output, `source`, `error_bound` and `reason` to `path`, which appears only whole.

    A run that was stopped in any way goes on where it was, if `identity` is the same. That must
    cover everything that decides the answers: the model, the policy and the inputs.
    """

    def batch(start: int, stop: int) -> Batch:
        arrays = dataset.read(start, stop)
        inputs = {variable.name: arrays[variable.name] for variable in signature.inputs}
        return check_batch(signature, inputs, steps, start)

    first, total = batch(0, 1), len(dataset)
    fitting = CHUNK_CELLS // cells(signature, first.inputs, first.steps)
    size = max(1, min(fitting, MAX_CHUNK, -(-total // MIN_CHUNKS)))
    orders = _axis_orders(dataset, signature)
    samples = total if getattr(dataset, "batched", True) else None
    result = ResultFile(path, _columns(signature, first, orders), samples, identity)
    report = progress or (lambda done, total: None)
    answer = predict.map if isinstance(predict, OnCluster) else functools.partial(map, predict)
    try:
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            done, writing = result.done, None
            report(done, total)
            spans = ((start, min(start + size, total)) for start in range(done, total, size))
            for prediction in answer(_read_ahead(reader, batch, spans, cancelled)):
                if writing:
                    writing.result()
                writing = writer.submit(_write, result, prediction, orders)
                done += len(prediction)
                report(done, total)
            if writing:
                writing.result()
        result.finish()
    except BaseException:
        result.abandon()
        raise
    return summarise(path)


def _read_ahead(
    reader: Executor,
    batch: Callable[[int, int], Batch],
    spans: Iterable[tuple[int, int]],
    cancelled: Callable[[], bool] | None,
) -> Iterator[Batch]:
    futures: Iterator[Future[Batch]] = (reader.submit(batch, *span) for span in spans)
    pending = next(futures, None)
    while pending:
        if cancelled and cancelled():
            raise Cancelled("The run was cancelled.")
        ready, pending = pending.result(), next(futures, None)
        yield ready


def _axis_orders(dataset: Dataset, signature: Signature) -> dict[str, list[int]]:
    """How to turn each batched output so that its space axes lie as the input file's did."""
    space = getattr(dataset, "file_order", None) or range(len(signature.space))
    orders = {}
    for variable in signature.outputs:
        turned = space if {a.name for a in signature.space} <= set(variable.axes) else ()
        others = 1 + len(variable.axes) - len(turned)
        orders[variable.name] = [*range(others), *(others + axis for axis in turned)]
    return orders


def _columns(signature: Signature, first: Batch, orders: dict[str, list[int]]) -> Columns:
    shapes = signature.output_shapes(first.inputs, first.steps)
    return {
        **{n: (tuple(shape[a - 1] for a in orders[n][1:]), "<f4") for n, shape in shapes.items()},
        "source": ((), "S9"),
        "error_bound": ((), "<f4"),
        "reason": ((), f"S{REASON_BYTES}"),
    }


def _write(result: ResultFile, prediction: Prediction, orders: dict[str, list[int]]) -> None:
    arrays: Arrays = {n: prediction.outputs[n].transpose(order) for n, order in orders.items()}
    reasons = np.zeros(len(prediction), f"S{REASON_BYTES}")
    for sample, reason in enumerate(prediction.reasons):
        if reason:
            # The cut must not fall inside a character.
            reasons[sample] = reason.encode()[:REASON_BYTES].decode(errors="ignore").encode()
    marks = {"source": prediction.source, "error_bound": prediction.error_bound, "reason": reasons}
    result.append(arrays | marks)


def summarise(path: Path) -> Summary:
    counts, firsts, worst = {b"solver": 0, b"refused": 0}, {}, np.nan
    with h5py.File(path, locking=False) as file:
        single, total = file["source"].ndim == 0, file["source"].size
        for start in range(0, total, 2**16):
            part = () if single else slice(start, start + 2**16)
            sources = np.atleast_1d(file["source"][part])
            worst = np.fmax.reduce(np.atleast_1d(file["error_bound"][part]), initial=worst)
            for source in counts:
                places = np.flatnonzero(sources == source)
                counts[source] += len(places)
                if len(places) and source not in firsts:
                    sample = start + int(places[0])
                    reason = file["reason"].asstr()[() if single else sample]
                    firsts[source] = reason if single else f"sample {sample}: {reason}"
    reason = firsts.get(b"refused") or firsts.get(b"solver", "")
    bound = None if np.isnan(worst) else float(worst)
    return Summary(total, counts[b"solver"], counts[b"refused"], reason, bound)
