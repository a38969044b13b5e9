"""Logs and sensor networks beside torchcde and torch-geometric

Each peer is the same model with the same weights, in which the solver is torchcde's or the graph
layer is torch-geometric's `SimpleConv`. `gcde-gru` also takes its solver from torchdiffeq. Answers
and gradients must agree before they are timed. Both sides use float32. A CPU with bfloat16
gets rows for that too, as sensor networks then train in it by default. A log's forecast is 128
steps from 10 rows, with one control and one output. A network's is 12 rows from 12, at 207 sensors.
A training step is the loss and its gradient on the default batch; the optimiser's update, which is
the same for both, is left out.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.series_peers import peer_of
from data_gen.datasets.windows import Windows, log_windows, sensor_windows
from data_gen.hardware import has_bfloat16
from data_gen.tensors import Tensors, to_tensors
from models.architectures import ARCHITECTURES
from models.architectures.base import Architecture
from models.surrogates.base import Surrogate
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, as_sized, fit

SECONDS = {"cpu": 15}
ONE_CORE = True
METHODS = ("node", "ncde", "mtgnn", "stg-ncde", "gcde-gru")
HALVED = "Training step in bfloat16"


def measure(run: Run) -> Iterator[Row]:
    for name in METHODS:
        data = _data(ARCHITECTURES[name]())
        task = Task(run.device, training=data)
        # A few steps, as an untrained head answers zero whatever it is given.
        bundle = fit(FitSpec(ARCHITECTURES[name](), task, Budget(6)))
        architecture, ours = as_sized(ARCHITECTURES[name](), bundle), bundle.surrogate
        library, peer = peer_of(ours.requires_grad_(True))
        inputs = to_tensors(data.read(0, 1))
        tasks: dict[str, list[Callable[[], torch.Tensor]]] = {
            "Forecast": [partial(_forecast, model, inputs) for model in (ours, peer)],
            "Training step": [_step(architecture, model, task) for model in (ours, peer)],
        }
        if architecture.geometry == "sensors" and has_bfloat16():
            halved = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)
            tasks[HALVED] = [_step(architecture, model, task, halved) for model in (ours, peer)]
        for label, sides in tasks.items():
            found, expected = (side() for side in sides)
            difference = float((found - expected).norm() / expected.norm())
            assert difference < (0.05 if label == HALVED else 1e-5), (name, label, difference)
            seconds = run.seconds / len(METHODS) / len(tasks)
            own, other = median_seconds(dict(enumerate(sides)), seconds, run.device).values()
            yield {
                "Method": f"`{name}`",
                "Task": label,
                "Peer": library,
                "Difference": difference,
                "fieldcast, ms": 1e3 * own,
                "Peer, ms": 1e3 * other,
                "Ratio": other / own,
            }


def _data(architecture: Architecture) -> Windows:
    rng, times = np.random.default_rng(0), np.arange(1000)
    waves = np.sin(2 * np.pi * (times[:, None] / 288 + rng.random(207)))
    waves += 0.1 * rng.normal(size=waves.shape)
    if architecture.geometry == "log":
        return log_windows(times, {"y": waves[:, 0]}, {"u": waves[:, 1]}, 10, 128)
    return sensor_windows(times, {"v": waves}, 12, 12, period=288)


@torch.inference_mode()
def _forecast(model: Surrogate, inputs: Tensors) -> torch.Tensor:
    return next(iter(model(inputs).values()))


def _step(
    architecture: Architecture,
    model: Surrogate,
    task: Task,
    precision: AbstractContextManager[object] | None = None,
) -> Callable[[], torch.Tensor]:
    stage = architecture.stages(model, task)[-1]
    batch, weights = stage.draw(torch.Generator().manual_seed(0)), list(model.parameters())

    def step() -> torch.Tensor:
        with precision or nullcontext():
            loss = stage.loss(batch)
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, weights)])

    return step
