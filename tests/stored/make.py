"""`python -m tests.stored.make FOLDER` stores what users keep, in the present formats."""

import contextlib
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import torch

from app.http.codecs.numpy_files import write_npz
from app.jobs.store import BUNDLE, RESULT, UPLOAD, Job, JobStore
from app.jobs.uploads import JobOptions
from benchmarks.peer import peer_model
from data_gen.datasets.generated import Request, write_dataset
from data_gen.equations import EQUATIONS
from data_gen.formats import open_dataset
from data_gen.validation import check_batch
from models.architectures import ARCHITECTURES
from models.bundles.bundle import Bundle
from models.inference.batch_prediction import Cancelled, bundle_data, predict_file
from models.inference.predictor import Policy, Predictor
from models.workflows.importing.checkpoint import read_checkpoint
from models.workflows.importing.convert import convert
from tests.model_zoo import CPU, FNO, SIGNATURES, from_data, from_equation

LINE = EQUATIONS["burgers"](grid=32, solver_grid=64, viscosity_max=0.2)
PLANE = EQUATIONS["darcy"](grid=9, solver_grid=17)
FLOW = EQUATIONS["navier-stokes"](grid=8, solver_grid=16, viscosity=0.02, horizon=2)
POINTS = EQUATIONS["convection"]()
SMALL = {"width": 4, "layers": 1, "head": 4}
JOB_SAMPLES = 8


def store_datasets(folder):
    for equation in (LINE, PLANE, FLOW):
        path = folder / f"{equation.name}.h5"
        write_dataset(Request(equation, 0, 3, CPU, None), path, False, lambda *_: None)
        with open_dataset(path) as data:
            np.savez(path.with_suffix(".npz"), **data.read(0, len(data)))


def imported(folder):
    peer_model((4, 4), 4).save_checkpoint(folder, "model")
    bundle = convert(read_checkpoint(folder), (8, 8))
    shutil.rmtree(folder)
    return bundle


def store_bundles(folder):
    bundles = {
        "fno": from_equation(PLANE, FNO.replace(stencil=True, **SMALL)),
        "fno-own-data": from_data(SIGNATURES["several"]),
        "hybrid": from_equation(FLOW, ARCHITECTURES["hybrid"](modes=2, **SMALL)),
        "xd": from_equation(LINE, ARCHITECTURES["xd"](taps=3, **SMALL)),
        "cnn": from_equation(LINE, ARCHITECTURES["cnn"](taps=3, **SMALL)),
        "hyper-lr-pinn": from_equation(POINTS, ARCHITECTURES["hyper-lr-pinn"](width=4)),
        "pinn": from_equation(POINTS, ARCHITECTURES["pinn"](width=4, depth=2)),
        "neuraloperator": imported(folder / "checkpoint"),
    }
    for name, bundle in bundles.items():
        bundle.save(folder / name)
        predictor = Predictor(Bundle.load(folder / name), CPU)
        inputs = predictor.example()
        if "points" in inputs:
            inputs["points"] = inputs["points"][::101]
        answer = predictor.estimate(check_batch(bundle.signature, inputs))
        (folder / f"{name}.inputs.npz").write_bytes(*write_npz(inputs))
        np.savez(folder / f"{name}.answer.npz", error_bound=answer.error_bound, **answer.outputs)


def store_jobs(state, bundle):
    """One that has not begun, one that a server left halfway, and one that has ended."""
    store, policy = JobStore(state, keep_seconds=1e10), Policy(fallback="none")
    options = JobOptions(model="gone", fallback=policy.fallback).model_dump_json()
    predictor, inputs = Predictor(bundle, CPU), PLANE.samples(1, range(JOB_SAMPLES))
    for name, stop in {"queued": 0, "running": JOB_SAMPLES // 2, "succeeded": None}.items():
        folder = store.folder(name)
        bundle.save(folder / BUNDLE)
        with (folder / UPLOAD).open("wb") as file:
            np.save(file, inputs["a"])
        store.add(Job(name, "", "gone", bundle.version, options, "{}", JOB_SAMPLES, time.time()))
        answers = []

        def predict(batch, answers=answers):
            answers.append(predictor.predict(batch, policy))
            return answers[-1]

        with bundle_data(bundle, folder / UPLOAD, with_outputs=False) as data:  # noqa: SIM117
            with contextlib.suppress(Cancelled):
                predict_file(
                    data,
                    bundle.signature,
                    predict,
                    folder / RESULT,
                    identity=name,
                    cancelled=lambda answers=answers, stop=stop: len(answers) == stop,
                )
        if stop is None:
            store.finish(name, "succeeded", done=JOB_SAMPLES)
            store.clear(name, RESULT)
        else:
            store.update(name, status=name, done=stop)
    store.close()
    (store.root / "lock").unlink(missing_ok=True)


def main(folder):
    torch.set_num_threads(1)
    for name in ("datasets", "bundles"):
        (folder / name).mkdir(parents=True)
    store_datasets(folder / "datasets")
    store_bundles(folder / "bundles")
    store_jobs(folder / "state", Bundle.load(folder / "bundles" / "fno"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
