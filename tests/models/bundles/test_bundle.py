import json
import shutil

import numpy as np
import pytest
import torch

from data_gen.errors import BundleError
from data_gen.signature import Axis, Signature, Variable
from models.architectures.fno import FNO
from models.bundles.bundle import MANIFEST, SHIPPED, Bundle
from models.bundles.manifest import Manifest, Named

SIGNATURE = Signature(
    axes=(Axis(name="x", size=12),),
    inputs=(Variable(name="k", axes=("x",)),),
    outputs=(Variable(name="p", axes=("x",)),),
)


@pytest.fixture
def saved(tmp_path):
    architecture = FNO(width=4, modes=3, layers=1)
    surrogate = architecture.build(SIGNATURE, None)
    surrogate.fit_scaling([{"k": 10 ** (-15 + 3 * torch.rand(5, 12)), "p": torch.rand(5, 12)}])
    bundle = Bundle(Manifest(signature=SIGNATURE, architecture=Named.of(architecture)), surrogate)
    bundle.save(tmp_path)
    return bundle


def test_a_bundle_alone_gives_the_same_answers(saved, tmp_path):
    loaded, inputs = Bundle.load(tmp_path), {"k": 1e-13 * torch.rand(2, 12)}
    assert torch.equal(loaded.surrogate(inputs)["p"], saved.surrogate(inputs)["p"])
    assert loaded.version == saved.version


def test_damaged_weights_are_noticed(saved, tmp_path):
    [weights] = tmp_path.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(BundleError, match="checksum"):
        Bundle.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "format 3.*Upgrade"),
        ({"signature": 3}, "signature"),
        ({"architecture": {"name": "mystery", "settings": {}}}, "mystery"),
        ({"architecture": {"name": "fno", "settings": {"width": 5}}}, "not a usable bundle"),
        ({"checksum": "../../elsewhere"}, "not a usable bundle"),
    ],
)
def test_a_wrong_manifest_is_reported(saved, tmp_path, change, message):
    path = tmp_path / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BundleError, match=message):
        Bundle.load(tmp_path)


def test_further_tensors_are_kept_exactly(saved, tmp_path):
    saved.seen = {"mean.k": np.array([0.1, 1e300]), "hashes": np.array([-(2**62) + 1])}
    saved.groups = {"basis": {"p.modes": torch.tensor([0.5, 0.25])}}
    saved.save(tmp_path)
    loaded = Bundle.load(tmp_path)
    np.testing.assert_equal(loaded.seen, saved.seen)
    torch.testing.assert_close(loaded.groups, saved.groups, rtol=0, atol=0)


def test_other_line_ends_do_not_change_the_version(saved, tmp_path):
    path = tmp_path / MANIFEST
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle.load(tmp_path).version == saved.version


def test_an_error_that_is_not_finite_does_not_spoil_the_bundle(saved, tmp_path):
    saved.manifest = saved.manifest.replace(errors={"test": {"worst": np.inf, "note": "kept"}})
    saved.save(tmp_path)
    assert Bundle.load(tmp_path).manifest.errors == {"test": {"worst": None, "note": "kept"}}


@pytest.mark.parametrize("name", ["navier-stokes-fno", "navier-stokes-hybrid", "cdr-hyper-lr-pinn"])
def test_a_model_that_is_built_from_its_equation_names_a_missing_one(tmp_path, name):
    path = shutil.copytree(SHIPPED / name, tmp_path / name) / MANIFEST
    fields = json.loads(path.read_bytes())
    fields["equation"]["name"] = "gone"
    path.write_text(json.dumps(fields))
    with pytest.raises(BundleError, match="equation gone, which is not installed"):
        Bundle.load(path.parent)
