"""Training Darcy to an error of 0.0085

Both sides get the same 1,000 samples on 85², and are scored on 200 others. fieldcast trains a
small stencil FNO on patches of 5² nodes, with SOAP and the square's symmetries, for a fixed number
of steps, set-up included. neuraloperator's Trainer then runs the paper's recipe (width 32, 12
modes, Adam at 1e-3 halved every 100 epochs, batch 20) until it reaches the error, has had 25 times
our time, or the benchmark's time is up; its scoring is not timed. Where it does not get there, the
ratio is only a lower limit.
"""

import time
import warnings
from collections.abc import Iterator

import torch

from benchmarks.harness import Row, Run
from data_gen.datasets.dataset import Dataset
from models.architectures.fno import FNO
from models.engine import Engine
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit
from models.workflows.recipes.base import Split, as_dataset, solved
from models.workflows.recipes.fno import DARCY
from models.workflows.scores import sample_errors

SECONDS = {"cpu": 3300, "cuda": 90}
TARGET, RATIO = 0.0085, 25
BATCH, STEPS = 8, 950
OURS = FNO(
    width=32,
    modes=3,
    layers=6,
    stencil=True,
    patch=5,
    shifts=False,
    batch=BATCH,
    training_precision="float16",
)


def measure(run: Run) -> Iterator[Row]:
    deadline = time.time() + run.seconds
    training, test = (
        as_dataset(DARCY, solved(DARCY, split, count, run.device), split)
        for split, count in ((Split.TRAINING, 1000), (Split.TEST, 200))
    )
    task = Task(run.device, DARCY, training)
    fit(FitSpec(OURS, task, Budget(2)))  # Loads the device's libraries, which the peer then shares.
    start = time.perf_counter()
    bundle = fit(FitSpec(OURS, task, Budget(STEPS)))
    ours = time.perf_counter() - start
    error = float(sample_errors(Engine(bundle.surrogate, run.device), test).mean())
    yield {
        "Trainer": "fieldcast",
        "Epochs": round(STEPS * BATCH / 1000),
        "Time (s)": ours,
        "Error": error,
    }
    seconds, best = 0.0, float("inf")
    for epochs, (spent, reached) in enumerate(_peer(training, test, run.device), 1):  # noqa: B007
        seconds, best = seconds + spent, min(best, reached)
        if best <= TARGET or seconds >= RATIO * ours or time.time() > deadline:
            break
    ratio = f"{'' if best <= TARGET else 'over '}{seconds / ours:.3g}" if error <= TARGET else None
    yield {
        "Trainer": "neuraloperator",
        "Epochs": epochs,
        "Time (s)": seconds,
        "Error": best,
        "Ratio": ratio,
    }


def _peer(training: Dataset, test: Dataset, device: torch.device) -> Iterator[tuple[float, float]]:
    """Each epoch's seconds and test error."""
    from neuralop import LpLoss, Trainer, models
    from neuralop.data.transforms.data_processors import DefaultDataProcessor
    from neuralop.data.transforms.normalizers import UnitGaussianNormalizer

    def tensors(data: Dataset) -> tuple[torch.Tensor, ...]:
        arrays = data.read(0, len(data))
        return tuple(torch.from_numpy(arrays[name])[:, None].to(device) for name in "au")

    (x, y), (test_x, test_y) = tensors(training), tensors(test)
    scale_x, scale_y = (UnitGaussianNormalizer(dim=[0, 2, 3]) for _ in "xy")
    scale_x.fit(x)
    scale_y.fit(y)
    warnings.filterwarnings("ignore", ".*unexpected keyword")  # Its Trainer warns about itself.
    torch.manual_seed(0)
    model = models.FNO((24, 24), 1, 1, 32, domain_padding=9 / 170).to(device)
    processor = DefaultDataProcessor(scale_x, scale_y).to(device)
    trainer = Trainer(model=model, n_epochs=1, device=device, data_processor=processor)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 100, 0.5)
    samples = [{"x": a, "y": u} for a, u in zip(x, y, strict=True)]
    loader = torch.utils.data.DataLoader(samples, batch_size=20, shuffle=True)
    for _ in range(500):
        start = time.perf_counter()
        trainer.train(loader, {}, optimiser, schedule, training_loss=LpLoss(d=2))
        seconds = time.perf_counter() - start
        with torch.no_grad():
            parts = [model(scale_x.transform(part)) for part in test_x.split(20)]
            miss = scale_y.inverse_transform(torch.cat(parts)) - test_y
        yield seconds, float((miss.flatten(1).norm(dim=1) / test_y.flatten(1).norm(dim=1)).mean())
