import errno
import multiprocessing
import os
import shutil
import signal
import tracemalloc
import warnings
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_gen.datasets import writer
from models.inference import batch_prediction
from models.inference.batch_prediction import Cancelled, predict_file
from models.inference.predictor import Prediction
from models.inference.results.targets import Target
from tests.models.inference.conftest import Runs, task_for


def double(batch):
    """Solves samples that begin over 1, and refuses those that begin under -1."""
    k = batch.inputs["k"]
    source = np.select([k[:, 0, 0] > 1, k[:, 0, 0] < -1], ["solver", "refused"], "surrogate")
    reasons = ["" if name == "surrogate" else f"{name} " + "é" * 400 for name in source]
    return Prediction({"p": 2 * k}, source, np.abs(k[:, 0, 1]), reasons)


class Counting:
    def __init__(self):
        self.samples = 0

    def __call__(self, batch):
        self.samples += len(batch)
        return double(batch)


@pytest.fixture
def run(signature, fields, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_prediction, "SOLVER_SECONDS", 0)  # `double` is a quick solver.
    task, target = task_for(Runs(signature, {"k": fields})), Target.named(tmp_path / "out.h5")

    def run(predict=double, **options):
        summary = predict_file(task, predict, target.working, **options)
        target.deliver()
        return summary

    return run


def test_the_result_holds_every_answer_and_its_marks(run, fields, tmp_path):
    seen = []
    summary = run(progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (0, 1) and len(seen) > 2
    assert list(tmp_path.iterdir()) == [tmp_path / "out.h5"]
    refused = np.flatnonzero(fields[:, 0, 0] < -1)
    assert (summary.solver, summary.refused) == ((fields[:, 0, 0] > 1).sum(), len(refused))
    assert summary.first_reason.startswith(f"sample {refused[0]}: refused é")
    with h5py.File(tmp_path / "out.h5") as file:
        assert_array_equal(file["p"], 2 * fields)
        assert_array_equal(file["error_bound"], np.abs(fields[:, 0, 1]))
        assert_array_equal(np.flatnonzero(file["source"].asstr()[:] == "refused"), refused)


@pytest.mark.parametrize(
    ("source", "seconds", "sizes"),
    [("solver", 1, [5, 5, 25, 5]), ("solver", 60, [5] * 8), ("surrogate", 1, [5] * 8)],
)
def test_only_a_solver_that_has_proved_quick_gets_longer_chunks(
    source, seconds, sizes, run, fields, tmp_path, monkeypatch
):
    seen = []

    def predict(batch):
        seen.append(len(batch))
        return replace(double(batch), source=np.full(len(batch), source))

    clock = SimpleNamespace(perf_counter=lambda: seconds * sum(seen) / 5)
    monkeypatch.setattr(batch_prediction, "time", clock)
    monkeypatch.setattr(batch_prediction, "SOLVER_SECONDS", 5)
    run(predict)
    assert seen == sizes
    with h5py.File(tmp_path / "out.h5") as file:
        assert_array_equal(file["p"], 2 * fields)


def test_a_killed_run_resumes_with_every_sample_once(run, fields, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0)

    def die(done, total):
        if done >= 25:
            os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(target=lambda: run(progress=die))
    with warnings.catch_warnings(action="ignore"):  # The child touches no other thread's locks.
        child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and not (tmp_path / "out.h5").exists()
    predict = Counting()
    run(predict)
    assert 15 <= predict.samples <= 20
    with h5py.File(tmp_path / "out.h5") as file:
        assert_array_equal(file["p"], 2 * fields)


@pytest.mark.parametrize(("identity", "repeated"), [("first", False), ("another model", True)])
def test_only_the_same_run_resumes_a_cancelled_one(identity, repeated, run):
    first, second = Counting(), Counting()
    with pytest.raises(Cancelled):
        run(first, identity="first", cancelled=lambda: first.samples >= 20)
    run(second, identity=identity)
    assert second.samples == (40 if repeated else 20)


@pytest.mark.parametrize("when", ["at the start", "on the way"])
def test_a_full_disk_fails_clearly_and_keeps_the_old_result(when, run, tmp_path, monkeypatch):
    def full(self, arrays):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out.h5").write_text("old")
    if when == "at the start":
        usage = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    else:
        monkeypatch.setattr(writer.SampleWriter, "append", full)
    with pytest.raises(OSError) as caught:
        run()
    assert caught.value.errno == errno.ENOSPC
    assert (tmp_path / "out.h5").read_text() == "old"
    assert list(tmp_path.iterdir()) == [tmp_path / "out.h5"]


def test_memory_stays_level_at_ten_times_the_samples(signature, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_prediction, "CHUNK_CELLS", 2**15)

    def peak(count):
        large = signature.resized({"x": 64, "y": 64})
        task = task_for(Runs(large, {"k": np.zeros((count, 64, 64), "f4")}))
        tracemalloc.start()
        predict_file(task, double, tmp_path / "out.h5")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(400) < 2 * peak(40)
