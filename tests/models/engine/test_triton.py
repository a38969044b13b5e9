"""The Triton kernels against the plain blocks: on a GPU if there is one, else interpreted."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from data_gen.datasets.dataset import MemoryDataset
from models.architectures.layers import FourierNetwork
from models.engine import Engine
from models.engine.fusion import FusedNetwork
from models.engine.replacement import accelerate
from models.workflows.precision import lowest_safe_precision

network = pytest.importorskip("models.engine.gpu.network", exc_type=ImportError)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = {
    "neuraloperator": (("gated", 8, (4, 3)), {}, (2, 3, 7)),
    "one dimension, split rows": (("residual", 40, (3,), (True,)), {"layers": 1}, (1, 70)),
    "stencil, long rows": (("residual", 8, (4, 3), (False, True)), {}, (1, 2, 40)),
    "three dimensions": (
        ("paper", 8, (2, 2, 2), (True, False, False)),
        {"layers": 1},
        (1, 2, 2, 3),
    ),
    "margins": (
        ("paper", 8, (4, 3)),
        {"padding": [(0.4, 0.4), (0, 0.2)], "outputs": 3, "layers": 1},
        (1, 2, 7),
    ),
}


def fuse(plain, precision="float32", choice=0):
    fused = network.TritonNetwork(plain.to(DEVICE), precision, network.tunings(8, 8)[choice])
    return fused.prepare() if DEVICE == "cuda" else fused


@pytest.mark.parametrize("case", CASES)
def test_float32_matches_the_plain_network(make_network, miss, case):
    arguments, options, shape = CASES[case]
    plain, x = make_network(*arguments, **options), torch.randn(*shape, 3, device=DEVICE)
    assert network.TritonNetwork.accepts(plain)
    assert miss(fuse(plain)(x), plain, x) < 1e-5


def test_programs_may_take_several_rows_of_several_tiles(make_network, miss, monkeypatch):
    monkeypatch.setattr(network, "PROGRAMS", 1)
    plain, x = make_network("gated", 8, (4, 3)), torch.randn(1, 5, 40, 3, device=DEVICE)
    fused = fuse(plain, choice=1)
    fused.tuning = fused.tuning._replace(programs=2)
    assert miss(fused(x), plain, x) < 1e-5


def test_patches_bring_many_inputs_and_outputs(make_fno, miss):
    plain = make_fno((10, 15), "endpoints", patch=5, layers=1, stencil=True).network.network
    x = torch.randn(1, 2, 3, 75, device=DEVICE)
    assert miss(fuse(plain)(x), plain, x) < 1e-5


def test_float16_is_close(make_network, miss):
    plain, x = make_network("residual", 8, (3,), layers=1), torch.randn(2, 9, 3, device=DEVICE)
    assert miss(fuse(plain, "float16")(x), plain, x) < 5e-3


def test_each_sample_keeps_its_accuracy_at_any_size(make_network, miss):
    plain, x = make_network("residual", 8, (3,), layers=1), torch.randn(3, 9, 3, device=DEVICE)
    x *= torch.tensor([1e-9, 1, 1e12], device=DEVICE)[:, None, None]
    for answer, sample in zip(fuse(plain)(x), x, strict=True):
        assert miss(answer[None], plain, sample[None]) < 1e-5


def test_unknown_options_are_left_to_the_plain_network(make_network):
    assert not network.TritonNetwork.accepts(make_network("paper", 130, (2,)))
    odd = make_network("residual", 8, (3,))
    odd.blocks[1].local = nn.Sequential(odd.blocks[1].local, nn.Tanh())
    assert not network.TritonNetwork.accepts(odd)


def test_every_kernel_compiles_for_a_gpu(tmp_path):
    """The interpreter accepts code that the compiler does not."""
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    engine = {"rows_kernel", "transform_kernel", "mix_kernel"}
    assert set(done.stdout.split()) == engine | {"_apply", "_outer", "_stage"}


@pytest.mark.parametrize(("capability", "fused"), [((7, 5), False), ((8, 0), True)])
def test_older_gpus_keep_the_plain_network(make_fno, monkeypatch, capability, fused):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(network.TritonNetwork, "prepare", lambda self: self)
    fast = accelerate(make_fno(), torch.device("cuda"), "float32")
    assert type(fast.network) is (network.TritonNetwork if fused else FourierNetwork)


@pytest.mark.cuda
def test_the_engine_uses_the_kernels(make_fno):
    fused = isinstance(Engine(make_fno(), "cuda")._fast.network, FusedNetwork)
    assert fused == (torch.cuda.get_device_capability() >= (8, 0))


@pytest.mark.parametrize(("noise", "expected"), [(0.1, "float16"), (1e-5, "float32")])
def test_precision_drops_only_where_the_error_hides_it(make_fno, device, noise, expected):
    surrogate, a = make_fno(), torch.randn(8, 12, 10)
    u = surrogate({"a": a})["u"]
    truth = u * (1 + noise * torch.randn_like(u))
    dataset = MemoryDataset(surrogate.signature, {"a": a.numpy(), "u": truth.numpy()})
    found = lowest_safe_precision(surrogate, dataset, device)
    assert found == (expected if device.type == "cuda" else "float32")
