"""`python -m tests.stored.make FOLDER` stores what users keep, in the present formats."""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from app.http.codecs.numpy_files import write_npz
from app.jobs.store import BUNDLE, RESULT, UPLOAD, Job, JobStore
from app.jobs.uploads import JobOptions
from benchmarks.peer import peer_model
from data_gen.datasets.dataset import MemoryDataset
from data_gen.datasets.generated import Request, write_dataset
from data_gen.datasets.sample_sets import RaggedDataset
from data_gen.datasets.windows import log_windows, sensor_windows
from data_gen.equations import EQUATIONS
from data_gen.equations.terms.equation import FISHER
from data_gen.formats import open_dataset
from data_gen.masks import encode_mask
from data_gen.numerics.particles.description import material_variable, particle_signature
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.validation import check_batch
from models.architectures import ARCHITECTURES
from models.bundles.bundle import Bundle, bundle_folders
from models.bundles.destination import writing_bundle
from models.bundles.history import kept_versions, roll_back
from models.inference.batch_prediction import Cancelled, FileTask, bundle_data, predict_file
from models.inference.predictor import Policy, Predictor
from models.inference.results.targets import Target
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows import defaults
from models.workflows.fit import FitSpec
from models.workflows.importing.checkpoint import read_checkpoint
from models.workflows.importing.convert import convert
from models.workflows.train import train
from tests.model_zoo import CPU, FNO, SIGNATURES, from_data, from_equation, untrained
from tests.models.architectures.mesh_fno.test_mesh_fno import washers
from tests.simulators import barometers, beads, channel, heated_tank, pipes, rod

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


def trained_on_gaps_and_a_schedule():
    runs, absent = rod.runs(48, steps=5, cells=12), np.arange(12) // 2 == 3
    frames = np.where(absent, np.nan, runs["T"]).astype(np.float32)
    field = {"units": "K", "gaps": True, "mask": encode_mask(absent)}
    signature = Signature(
        axes=(
            Axis(name="t", kind="steps", size=4),
            Axis(name="x", size=12, stop=rod.LENGTH, convention="centres", units="m"),
        ),
        inputs=(Variable(name="T0", axes=("x",), **field), Variable(name="flux", axes=("t",))),
        outputs=(Variable(name="T", axes=("t", "x"), **field),),
        rollout=Rollout(state=(("T0", "T"),), forcing=("flux",), interval=rod.INTERVAL, units="s"),
    )
    # Runs start from the state that their first step leaves, so that they differ.
    arrays = {
        "T0": frames[:, 1],
        "flux": runs["flux"][:, 1:].astype(np.float32),
        "T": frames[:, 2:],
    }
    return trained(FNO.replace(**SMALL), MemoryDataset(signature, arrays))


def pod_of_the_channel():
    signature = Signature(
        axes=(Axis(name="x", size=12, stop=1.5), Axis(name="y", size=8)),
        inputs=tuple(Variable(name=name) for name in channel.PARAMETERS),
        outputs=(Variable(name="speed", axes=("x", "y"), gaps=True),),
    )
    return trained(ARCHITECTURES["pod"](), MemoryDataset(signature, channel.runs(24, grid=(12, 8))))


def gns_of_beads():
    runs = [beads.run(seed, frames=20) for seed in range(8)]
    samples = [
        {
            "position_history": run["position"][None, :6] - beads.ORIGIN[:2],
            "position": run["position"][None, 6:] - beads.ORIGIN[:2],
            "material": run["material"][None],
        }
        for run in runs
    ]
    others = (material_variable(),)
    signature = particle_signature((14, 15, 2), "mm", "float64", others, beads.INTERVAL, "s")
    architecture = ARCHITECTURES["gns"](width=4, rounds=2, batch=30)
    return trained(architecture, RaggedDataset(signature, samples))


def discovered():
    terms = ARCHITECTURES["terms"](system=FISHER)
    example = {name: np.float32(x) for name, x in EQUATIONS["terms"]().samples(0, [0]).items()}
    return replace(untrained(terms.signature, terms, None, example), examples=example)


def of_graphs():
    plain, placed, narrow = pipes.networks(24), pipes.networks(24, True), {"width": 4}
    cases = {
        "gcde": (washers(24, 0), {}),
        "gread": (plain, {"potentials": 1}),
        "panda": (placed, {"potentials": 1, "layers": 1, "directed": True}),
        "attention": (plain, {"potentials": 0, "layers": 1, "tokens": 2}),
    }
    return {
        name: trained(ARCHITECTURES[name](**narrow, **settings), data)
        for name, (data, settings) in cases.items()
    }


def of_series():
    log = heated_tank.ordinary_log(400, 1).to_numpy().T
    outputs, controls = {"water": log[3]}, {"power": log[1], "flow": log[2]}
    tank = log_windows(log[0], outputs, controls, history=4, horizon=8)
    readings = {"p": barometers.readings(300).to_numpy()}
    hours = np.arange(300)
    daily, aperiodic = (sensor_windows(hours, readings, 4, 2, period=x) for x in (24, None))
    small_log, small_network = {"width": 4, "members": 2}, {"width": 4, "precedents": 2}
    cases = {
        "node": (tank, small_log),
        "ncde": (tank, small_log),
        "reservoir": (tank, {"units": 16}),
        "mtgnn": (daily, small_network),
        "stg-ncde": (daily, small_network),
        "gcde-gru": (aperiodic, small_network),
    }
    return {
        name: trained(ARCHITECTURES[name](**settings), data)
        for name, (data, settings) in cases.items()
    }


def trained(architecture, data):
    """By the flow of `fieldcast train`, so that it holds all that a user's model does."""
    spec = defaults.from_data(FitSpec(architecture, Task(CPU, None, data), Budget(30), 0))
    with tempfile.TemporaryDirectory() as scratch, writing_bundle(Path(scratch)) as destination:
        return train({destination: spec})[destination.folder]


def store_history(folder):
    """A bundle of format 1 that was replaced twice, and then rolled back once."""
    shutil.copytree(Path(__file__).with_name("format-1") / "bundles" / "fno", folder)
    for width in (2, 3):
        from_equation(PLANE, FNO.replace(**SMALL | {"width": width})).save(folder)
    roll_back(folder)


def store_bundles(folder):
    bundles = {
        "fno": from_equation(PLANE, FNO.replace(stencil=True, **SMALL)),
        "fno-own-data": from_data(SIGNATURES["several"]),
        "hybrid": from_equation(FLOW, ARCHITECTURES["hybrid"](modes=2, **SMALL)),
        "transport": from_equation(
            FLOW, ARCHITECTURES["transport"](modes=2, flow_layers=1, detail_layers=1, **SMALL)
        ),
        "xd": from_equation(LINE, ARCHITECTURES["xd"](taps=3, **SMALL)),
        "cnn": from_equation(LINE, ARCHITECTURES["cnn"](taps=3, **SMALL)),
        "hyper-lr-pinn": from_equation(POINTS, ARCHITECTURES["hyper-lr-pinn"](width=4)),
        "pinn": from_equation(POINTS, ARCHITECTURES["pinn"](width=4, depth=2)),
        "neuraloperator": imported(folder / "checkpoint"),
        "fno-gaps-schedule": trained_on_gaps_and_a_schedule(),
        "pod": pod_of_the_channel(),
        "mesh-fno": trained(
            ARCHITECTURES["mesh-fno"](resolution=8, modes=2, **SMALL), washers(24, 0)
        ),
        "terms": discovered(),
        "gns": gns_of_beads(),
        **of_series(),
        **of_graphs(),
    }
    for name, bundle in bundles.items():
        bundle.save(folder / name)
    store_history(folder / "history")
    versions = {}
    for name, path in bundle_folders(folder).items():
        versions[name] = [kept.version for kept in kept_versions(path)]
        predictor = Predictor(Bundle.load(path), CPU)
        inputs = predictor.example()
        if predictor.signature.geometry == "points":
            inputs["points"] = inputs["points"][::101]
        answer = predictor.estimate(check_batch(predictor.signature, inputs))
        (folder / f"{name}.inputs.npz").write_bytes(*write_npz(inputs))
        np.savez(folder / f"{name}.answer.npz", error_bound=answer.error_bound, **answer.outputs)
    (folder / "versions.json").write_text(json.dumps(versions, indent=1) + "\n")


def store_jobs(state, bundle):
    """One that has not begun, one that a server left halfway, and one that has ended."""
    store, policy = JobStore(state, keep_seconds=1e10), Policy(fallback="none")
    options = JobOptions(model="gone", fallback=policy.fallback).model_dump_json()
    predictor, inputs = Predictor(bundle, CPU), PLANE.samples(1, range(JOB_SAMPLES))
    for name, stop in {"queued": 0, "running": JOB_SAMPLES // 2, "succeeded": None}.items():
        folder = store.folder(name)
        bundle.copy_to(folder / BUNDLE)
        with (folder / UPLOAD).open("wb") as file:
            np.save(file, inputs["a"])
        store.add(Job(name, "", "gone", bundle.version, options, "{}", JOB_SAMPLES, time.time()))
        answers = []

        def predict(batch, answers=answers):
            answers.append(predictor.predict(batch, policy))
            return answers[-1]

        target = Target.named(folder / RESULT)
        with bundle_data(bundle, folder / UPLOAD, with_outputs=False) as data:  # noqa: SIM117
            with contextlib.suppress(Cancelled):
                predict_file(
                    FileTask(data, bundle, "gone", policy),
                    predict,
                    target.working,
                    identity=name,
                    cancelled=lambda answers=answers, stop=stop: len(answers) == stop,
                )
        if stop is None:
            target.deliver()
            store.finish(name, "succeeded", done=JOB_SAMPLES)
            store.clear(name, [folder / BUNDLE, folder / UPLOAD])
        else:
            store.update(name, status=name, done=stop)
    store.close()
    for name in ("lock", "jobs.sqlite-journal"):
        (store.root / name).unlink(missing_ok=True)


def main(folder):
    torch.set_num_threads(1)
    for name in ("datasets", "bundles"):
        (folder / name).mkdir(parents=True)
    store_datasets(folder / "datasets")
    store_bundles(folder / "bundles")
    store_jobs(folder / "state", Bundle.load(folder / "bundles" / "fno"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
