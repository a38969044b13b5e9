"""Meshes beside Transolver

`mesh-fno`, with its default settings, beside PhysicsNeMo's Transolver. Both learn the stress of 300
plates, from the same features at the nodes, with this project's SOAP, loss and schedule, for 45 s
of one core. Transolver is named by its layers × width, and each size has a training of its own.
Errors are relative to the whole field, on 40 new plates. The second table has the milliseconds to
answer a mesh that has not been seen, geometry included. Transolver has no bound to work out.
Times are of one core, by CPU time. It measures nothing unless `nvidia-physicsnemo` can be imported.
"""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any, ClassVar
from unittest.mock import MagicMock

import numpy as np
import torch

from benchmarks.harness import Row, Run
from benchmarks.plates import estimated, shipped_predictor
from data_gen.datasets.dataset import Dataset, Subset
from data_gen.datasets.generation import generate_dataset
from data_gen.equations.base import Equation
from data_gen.equations.plate import STRESS, Plate
from data_gen.numerics.plate_meshing import Hole, mesh_plate
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_tensors
from data_gen.validation import check_batch
from models.architectures.mesh_fno.model import MeshFNO
from models.architectures.supervised import Supervised
from models.surrogates.base import Surrogate
from models.surrogates.meshes import MeshSurrogate, Sites, box_of
from models.surrogates.shapes import ShapeFeatures
from models.training.stage import Precision, Stage, Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit

SECONDS = {"cpu": 240}
ONE_CORE = True
TRAINING_SECONDS, TRAINED, NEW = 45, 300, 40
SIZES = (2, 32), (2, 64), (4, 64)
REPEATS = {0.036: 21, 0.0034: 1}
"""By the spacing between nodes."""
UNUSED = "s3fs", "timm", "timm.layers", "timm.layers.attention", "timm.models.swin_transformer"
"""PhysicsNeMo imports these for other models, and timm needs a torchvision that matches torch."""


class Transolver(Supervised):
    name: ClassVar[str] = "transolver"

    layers: int = 8
    width: int = 128
    batch: int | None = 1
    learning_rate: float = 5e-3
    training_precision: Precision = "float32"

    def build(self, signature: Signature, equation: Equation | None) -> "_OnNodes":
        for name in UNUSED:
            sys.modules.setdefault(name, MagicMock(__spec__=ModuleSpec(name, None)))
        peer: Any = importlib.import_module("physicsnemo.models.transolver")
        surrogate = _OnNodes(signature)
        surrogate.network = peer.Transolver(
            functional_dim=surrogate.shape.feature_count - 2,
            embedding_dim=2,
            out_dim=1,
            n_layers=self.layers,
            n_hidden=self.width,
            n_head=self.width // 16,
            slice_num=self.width // 2,
            mlp_ratio=1,
            unified_pos=False,
            use_te=False,
        )
        return surrogate

    def stages(self, surrogate: Surrogate, task: Task) -> list[Stage]:
        assert isinstance(surrogate, _OnNodes) and task.training is not None
        surrogate.shape.cover(box_of(task.training))
        return super().stages(surrogate, task)


class _OnNodes(MeshSurrogate):
    def __init__(self, signature: Signature) -> None:
        super().__init__(signature)
        self.shape = ShapeFeatures(2)

    def described(self, inputs: Tensors) -> Tensors:
        return self.on_meshes(inputs, partial(self.at_sites, self.shape))

    def scaled(self, inputs: Tensors, encoded: list[torch.Tensor]) -> dict[Sites, torch.Tensor]:
        """For one sample, without its padding, which Transolver cannot be told of."""
        [nodes] = self.sites
        shown, count = inputs[nodes.geometry].mT, int(inputs[nodes.shares].count_nonzero())
        found = self.network(shown[:, :count, 2:], shown[:, :count, :2])
        return {nodes: torch.nn.functional.pad(found, [0, 0, 0, shown.shape[1] - count])}


def measure(run: Run) -> Iterator[Row]:
    if importlib.util.find_spec("physicsnemo") is None:
        return
    scale = min(1, run.seconds / SECONDS["cpu"])
    trained, new = (max(2, round(scale * count)) for count in (TRAINED, NEW))
    data = generate_dataset(Plate(), 4, range(trained + new))
    task = Task(run.device, None, Subset(data, np.arange(trained)))
    rivals = {f"Transolver, {n} × {w}": Transolver(layers=n, width=w) for n, w in SIZES}
    for name, architecture in ({"mesh-fno": MeshFNO()} | rivals).items():
        bundle = fit(FitSpec(architecture, task, Budget(None, scale * TRAINING_SECONDS)))
        errors = _errors(bundle.surrogate, Subset(data, np.arange(trained, len(data))))
        yield {"Model": name, "Steps": bundle.manifest.training["steps"], **errors}
    yield from _serving()


def _errors(surrogate: Surrogate, data: Dataset) -> Row:
    pairs = [(surrogate(to_tensors(x))[STRESS].numpy(), x[STRESS]) for x in data.chunks(1)]
    return {
        "Error": float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])),
        "Error of the peak": float(np.mean([abs(a.max() / b.max() - 1) for a, b in pairs])),
    }


def _serving() -> Iterator[Row]:
    peer = Transolver().build(Plate().signature, None).eval()
    peer.shape.cover(np.array([[0.0, 0.0], [1.0, 1.0]]))

    @torch.inference_mode()
    def theirs(plate: Arrays) -> object:
        return peer(to_tensors({name: value[None] for name, value in plate.items()}))

    def unbounded(plate: Arrays) -> object:
        return predictor.engine.predict(check_batch(predictor.signature, plate).inputs, None)

    predictor = shipped_predictor()
    sides: list[Callable[[Arrays], object]] = [unbounded, theirs, partial(estimated, predictor)]
    rng, hole = np.random.default_rng(0), Hole(0.4 + 0.5j, 0.1, 0.08)
    for spacing, repeats in REPEATS.items():
        times = np.zeros((repeats, len(sides)))
        for repeat, side in np.ndindex(times.shape):
            points, cells = mesh_plate([hole], spacing, rng)
            start = time.process_time()
            sides[side]({"points": points, "cells": cells})
            times[repeat, side] = 1e3 * (time.process_time() - start)
        ours, peers, bounded = np.median(times, 0).tolist()
        yield {
            "Nodes": len(points),
            "plate-mesh-fno, ms": ours,
            "Transolver at 8 × 128, ms": peers,
            "Times as fast": peers / ours,
            "With the bound, ms": bounded,
            "Times as fast, with the bound": peers / bounded,
        }
