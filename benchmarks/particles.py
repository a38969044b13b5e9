"""Particles

The first table is `particles-gns` on new runs of 200 steps, with the trained 100 to 200 discs and
with 400 to 800. Errors are relative to the displacements, against the solver at its default step.
The flow is chaotic, so the solver at another step shows how low an error can be. A disc has
escaped if its centre is outside the box. Times are of one core, by CPU time, for one run alone and
as one of 16 in a batch. The solver is the faster, except beside batches of small runs.

The second table times the same model and weights on torch-geometric, with
SciPy's k-d tree for the neighbours. Its training step is the loss, its gradient and Adam, on
about 600 particles. The third is `gns` with default settings after 1,500 steps on 30 runs.
"""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.particles_peer import Peer
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.particles import Particles
from data_gen.numerics.particles.description import HISTORY, POSITION
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_tensors
from data_gen.validation import check_batch
from models.architectures.particles.gns import GNS
from models.architectures.particles.stretches import Stretches
from models.architectures.particles.surrogate import ParticleSurrogate
from models.bundles.bundle import SHIPPED, Bundle
from models.engine import Engine
from models.inference.predictor import Predictor
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit
from models.workflows.particle_baseline import FreeFall
from models.workflows.seen import trained_means

SECONDS = {"cpu": 200}
ONE_CORE = True
CASES = {200: 16, 800: 4}
"""By the most discs: how many runs."""
BATCH = 16


def measure(run: Run) -> Iterator[Row]:
    share = min(1, run.seconds / SECONDS["cpu"])
    predictor = Predictor(Bundle.load(SHIPPED / "particles-gns"), "cpu")
    predictor.warm()
    cases = {}
    for most, count in CASES.items():
        data = generate_dataset(Particles(count=most), 9, range(max(1, round(share * count))))
        cases[most] = list(data.chunks(1))
        yield from _accuracy(predictor, most, cases[most])
    for samples in cases.values():
        yield from _beside_peer(predictor, samples[0], run)
    training = generate_dataset(Particles(), 8, range(max(2, round(30 * share))))
    for seed in range(3):
        budget = Budget(max(10, round(1500 * share)))
        bundle = fit(FitSpec(GNS(), Task(run.device, None, training), budget, seed))
        engine = Engine(bundle.surrogate, "cpu")
        answers = [engine.predict({HISTORY: x[HISTORY]})[POSITION] for x in cases[200]]
        seconds = bundle.manifest.training["seconds"]
        yield {"Seed": seed, "Training, s": seconds} | _errors(predictor, answers, cases[200])


def _accuracy(predictor: Predictor, most: int, samples: list[Arrays]) -> Iterator[Row]:
    def solved(resolution: int, sample: Arrays) -> Array:
        inputs = to_tensors({HISTORY: sample[HISTORY]})
        return Particles(resolution=resolution).solve(inputs)[POSITION].numpy()

    estimates = []

    def estimated(sample: Arrays) -> Array:
        batch = check_batch(predictor.signature, {HISTORY: sample[HISTORY]})
        estimates.append(predictor.estimate(batch))
        return estimates[-1].outputs[POSITION]

    falling = FreeFall(**trained_means(predictor.bundle))
    methods: dict[str, Callable[[Arrays], Array]] = {
        "Surrogate, with its bound": estimated,
        "Free fall with bounces": lambda sample: falling.predict(sample)[POSITION],
        "Solver": partial(solved, 20),
        "Solver, with twice the step": partial(solved, 10),
    }
    for name, method in methods.items():
        answers, seconds = zip(*(_timed(method, sample) for sample in samples), strict=True)
        row: Row = {"Discs": f"{most // 2} to {most}", "Method": name}
        row |= _errors(predictor, list(answers), samples)
        row |= {"ms": 1e3 * float(np.median(seconds)), "ms in a batch": None}
        row |= {"Kept": None, "Within the bound": None}
        if method is estimated:
            bounds = np.concatenate([estimate.error_bound for estimate in estimates])
            errors = np.concatenate(
                [
                    predictor.guard.measure.errors(estimate.outputs, sample)
                    for estimate, sample in zip(estimates, samples, strict=True)
                ]
            )
            row["Kept"] = float(np.mean(bounds <= (predictor.tolerance or 0)))
            row["Within the bound"] = float(np.mean(errors <= bounds))
            middling = sorted(samples, key=lambda x: x[HISTORY].size)[len(samples) // 2]
            batch = {HISTORY: middling[HISTORY].repeat(BATCH, 0)}
            row["ms in a batch"] = 1e3 * _timed(method, batch)[1] / BATCH
        yield row


def _errors(predictor: Predictor, answers: list[Array], samples: list[Arrays]) -> Row:
    scale = predictor.guard.measure.scale(POSITION)
    pairs = [(answer, sample[POSITION]) for answer, sample in zip(answers, samples, strict=True)]
    return {
        "Error": float(np.mean([scale.running(*pair) for pair in pairs])),
        "Error in bulk": float(np.mean([scale.bulk(*pair) for pair in pairs])),
        "Escaped": sum(int((~(np.abs(x - 0.5) < 0.5)).any((1, 3)).sum()) for x in answers),
    }


def _timed(method: Callable[[Arrays], Array], sample: Arrays) -> tuple[Array, float]:
    start = time.process_time()
    return method(sample), time.process_time() - start


def _beside_peer(predictor: Predictor, sample: Arrays, run: Run) -> Iterator[Row]:
    ours = copy.deepcopy(predictor.bundle.surrogate)
    assert isinstance(ours, ParticleSurrogate)
    peer, inputs = Peer(ours), {HISTORY: sample[HISTORY]}
    history = torch.tensor(inputs[HISTORY][0])
    steps = Stretches(ours, GNS().noise, GNS().batch, [to_tensors(sample)], 1)
    wanted = torch.tensor(0.1)
    example = steps.example([0] * steps.count)
    past, samples = example.crowd.past.permute(2, 0, 1).contiguous(), example.crowd.samples
    adam = torch.optim.Adam(ours.parameters(), 0.0, fused=True)

    def accelerations(by_peer: bool) -> torch.Tensor:
        if by_peer:
            return peer.accelerations(past, samples).T
        return ours.accelerations(ours.scene(example.crowd))

    def train(by_peer: bool) -> None:
        adam.zero_grad()
        (accelerations(by_peer) - wanted).norm(dim=0).mean().backward()
        adam.step()

    torch.testing.assert_close(accelerations(True), accelerations(False), atol=0.01, rtol=0.01)
    ours.requires_grad_(True)
    works = {
        "Forecast of 200 steps": [
            partial(predictor.engine.predict, inputs),
            torch.inference_mode()(partial(peer, history, 200)),
        ],
        "Training step": [partial(train, False), partial(train, True)],
    }
    for name, sides in works.items():
        seconds = median_seconds(dict(enumerate(sides)), run.seconds / 60, run.device)
        yield {
            "Work": name,
            "Discs in a run": history.shape[1],
            "fieldcast, ms": 1e3 * seconds[0],
            "torch-geometric, ms": 1e3 * seconds[1],
            "Speed-up": seconds[1] / seconds[0],
        }
