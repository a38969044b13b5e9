import json

import pytest
import torch

from data_gen.errors import BundleError
from data_gen.signature import Axis, Signature, Variable
from models.architectures.fno import FNO
from models.bundles.bundle import MANIFEST, Bundle, Manifest, Named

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
