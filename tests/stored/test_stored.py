"""What users stored in each format must open, and answer as it did."""

import io
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from app.jobs import store
from data_gen.datasets import generated as dataset_writer
from data_gen.formats import open_dataset
from data_gen.validation import check_batch
from models.architectures import ARCHITECTURES
from models.bundles import bundle, history, manifest
from models.inference.predictor import Predictor
from models.inference.results import description as result_file
from models.training.metrics import relative_errors
from tests.app.server.conftest import serving

HERE = Path(__file__).parent

# As the release that wrote them reported them.
VERSIONS = {
    "format-1/bundles/cnn": "a15b09cecb70",
    "format-1/bundles/fno-own-data": "8ff3148b5b5c",
    "format-1/bundles/fno": "095821cf0781",
    "format-1/bundles/hybrid": "f3a8bfa08bd0",
    "format-1/bundles/hyper-lr-pinn": "16d3483f5779",
    "format-1/bundles/neuraloperator": "f9636a1647a1",
    "format-1/bundles/pinn": "ef95d2a2650f",
    "format-1/bundles/xd": "bbaa7f5347d9",
    "format-1/state/jobs/queued/bundle": "095821cf0781",
    "format-1/state/jobs/running/bundle": "095821cf0781",
}


def stored(pattern):
    return pytest.mark.parametrize(
        "path", sorted(HERE.glob(f"format-*/{pattern}")), ids=lambda p: str(p.relative_to(HERE))
    )


def arrays(path):
    with np.load(path) as file:
        return dict(file)


def test_the_newest_format_and_every_architecture_have_samples():
    newest = max(part.FORMAT_VERSION for part in (store, dataset_writer, manifest, result_file))
    folders = bundle.bundle_folders(HERE / f"format-{newest}" / "bundles").values()
    kept = {bundle.Bundle.load(folder).manifest.architecture.name for folder in folders}
    assert kept >= {name for name, row in ARCHITECTURES.rows.items() if isinstance(row, str)}


@stored("datasets/*.h5")
def test_a_dataset_opens_whole(path):
    expected = arrays(path.with_suffix(".npz"))
    with open_dataset(path) as data:
        assert data.equation.name == path.stem
        found = data.read(0, len(data))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert_array_equal(found[name], values)


@stored("bundles/*/manifest.json")
def test_a_bundle_gives_the_same_answer_and_bound(path):
    path = path.parent
    predictor = Predictor(bundle.Bundle.load(path), "cpu")
    inputs, expected = (arrays(f"{path}.{part}.npz") for part in ("inputs", "answer"))
    answer = predictor.estimate(check_batch(predictor.signature, inputs))
    assert_allclose(answer.error_bound, expected.pop("error_bound"), rtol=0.01)
    assert relative_errors(answer.outputs, expected).max() < 1e-4


@pytest.mark.parametrize("name", VERSIONS)
def test_a_bundle_and_its_copy_keep_their_version(name, tmp_path):
    loaded = bundle.Bundle.load(HERE / name)
    loaded.copy_to(tmp_path / "copy")
    assert loaded.version == bundle.Bundle.load(tmp_path / "copy").version == VERSIONS[name]


@stored("bundles/versions.json")
def test_every_kept_version_opens_and_can_be_gone_back_to(path, tmp_path):
    recorded = json.loads(path.read_text())
    for name, versions in recorded.items():
        folder = path.with_name(name)
        assert [kept.version for kept in history.kept_versions(folder)] == versions
        assert [bundle.Bundle.load(folder, version).version for version in versions] == versions
    shutil.copytree(path.with_name("history"), tmp_path / "history")
    assert history.roll_back(tmp_path / "history") == tuple(recorded["history"][1:])


@stored("state")
def test_jobs_are_kept_and_resumed_with_their_own_model(path, tmp_path):
    shutil.copytree(path, tmp_path / "state")
    results = {}
    with serving(state=tmp_path / "state") as api:
        for job in ("queued", "running", "succeeded"):
            assert api.finished(job)["status"] == "succeeded"
            content = api.get(f"/v1/jobs/{job}/result").raise_for_status().content
            with h5py.File(io.BytesIO(content)) as file:
                results[job] = {"u": file["u"][()]}
        assert api.metric("samples_total") == 12  # Half of one job was done already.
    for job in ("queued", "running"):
        assert relative_errors(results[job], results["succeeded"]).max() < 1e-4
