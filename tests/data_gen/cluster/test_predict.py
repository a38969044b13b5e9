import os
import signal

import h5py
import numpy as np
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.equations.darcy import Darcy
from models.architectures.fno import FNO
from models.bundles.bundle import Bundle
from models.bundles.manifest import Manifest, Named
from models.inference import batch_prediction


def test_predicting_on_a_cluster_that_loses_a_worker(ray_address, tmp_path, monkeypatch):
    torch.manual_seed(0)
    architecture, signature = FNO(width=4, modes=2, layers=1), Darcy(grid=8).signature
    fields = np.random.default_rng(0).uniform(0.1, 2, (16, 8, 8)).astype(np.float32)
    manifest = Manifest(signature=signature, architecture=Named.of(architecture))
    Bundle(manifest, architecture.build(signature, None), {"a": fields}).save(tmp_path / "model")
    np.save(tmp_path / "in.npy", fields)
    marker = tmp_path / "killed"

    class Fragile(batch_prediction.OnCluster):
        def __call__(self, batch):
            if (batch.inputs["a"][0] == fields[8]).all() and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    monkeypatch.setattr(batch_prediction, "OnCluster", Fragile)
    for name, flags in {"alone.h5": [], "cluster.h5": ["--ray", ray_address]}.items():
        paths = [tmp_path / "model", tmp_path / "in.npy", "-o", tmp_path / name]
        CliRunner().invoke(cli, ["predict", *map(str, paths), *flags], catch_exceptions=False)
    assert marker.exists()
    with h5py.File(tmp_path / "alone.h5") as alone, h5py.File(tmp_path / "cluster.h5") as cluster:
        np.testing.assert_allclose(cluster["u"], alone["u"], rtol=0, atol=1e-6)
        np.testing.assert_array_equal(cluster["source"], alone["source"])
