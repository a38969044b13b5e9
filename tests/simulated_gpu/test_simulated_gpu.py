"""The stand-in's rules, which a real GPU checks too, and the quicker GPU tests run on it."""

import subprocess
import sys

import pytest
import torch

from models.engine.gpu.graphs import Graphs

FILES = (
    "tests/simulated_gpu",
    "tests/app/server/test_gpu.py",
    "tests/models/workflows/test_on_a_gpu.py",
)
SLOW = (
    "cnn xd hybrid chips rods coolers washers gread panda attention ncde and_answers[particles"
    " navier-stokes-fno navier-stokes-transport networks metals-pod"
)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU itself runs them")
def test_the_gpus_code_runs_on_the_stand_in(pytestconfig):
    chosen = ["-m", "cuda", "-k", f"not ({' or '.join(SLOW.split())})", *FILES]
    command = [sys.executable, "-m", "pytest", "--simulate-gpu=plain", "-q", "--tb=short", *chosen]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout


@pytest.mark.cuda
@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu, host: gpu + host,
        lambda gpu, host: torch.cat([gpu.sin()[1:], host]),
        lambda gpu, host: host[gpu.long()],
        lambda gpu, host: host.sum().add_(gpu.sum()),
        lambda gpu, host: gpu.numpy(),
        lambda gpu, host: torch.rand(3, device=gpu.device, generator=torch.Generator()),
    ],
)
def test_devices_do_not_mix(mix):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        mix(torch.ones(3, device="cuda"), torch.ones(3))


@pytest.mark.cuda
def test_a_gradient_comes_back_to_the_host():
    host = torch.ones(3, requires_grad=True)
    (host.cuda() * torch.tensor(2.0)).sum().backward()
    assert host.grad.numpy().tolist() == [2, 2, 2]


@pytest.mark.cuda
@pytest.mark.parametrize(
    "waiting", [lambda x: x * x.sum().item(), lambda x: x[x > 0], lambda x: x.cpu().cuda()]
)
def test_a_capture_cannot_wait_for_a_value(waiting):
    graphs, x = Graphs(torch.device("cuda")), torch.ones(1, 3)

    def function(inputs):
        return {"y": waiting(inputs["x"] + 1)}

    for _ in range(2):
        graphs.call(function, {"x": x})
    assert graphs.failures[function] == 1 and not graphs.graphs


@pytest.mark.cuda
def test_a_replay_takes_new_inputs_but_nothing_from_the_host():
    graphs, factor = Graphs(torch.device("cuda")), [2.0]

    def function(inputs):
        return {"y": inputs["x"] * factor[0]}

    for _ in range(2):
        graphs.call(function, {"x": torch.ones(1)})
    factor[0] = 3.0
    assert graphs.call(function, {"x": torch.full((1,), 5.0)})["y"].item() == 10
